/* submit COUNT: queues COUNT jobs through libslurm, one call at a time. */
#include <slurm/slurm.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: submit COUNT\n", stderr);
        return EXIT_FAILURE;
    }
    slurm_init(NULL);

    static char *environment[] = {"PATH=/usr/bin:/bin"};
    job_desc_msg_t request;
    slurm_init_job_desc_msg(&request);
    request.user_id = geteuid();
    request.group_id = getegid();
    request.name = "queued";
    request.work_dir = "/";
    request.std_out = "/dev/null";
    request.time_limit = 10;
    request.script = "#!/bin/sh\ntrue\n";
    request.environment = environment;
    request.env_size = sizeof environment / sizeof *environment;

    long count = strtol(argv[1], NULL, 10);
    for (long done = 0; done < count; done++) {
        submit_response_msg_t *response = NULL;
        if (slurm_submit_batch_job(&request, &response) != 0) {
            slurm_perror("slurm_submit_batch_job");
            return EXIT_FAILURE;
        }
        slurm_free_submit_response_response_msg(response);
    }
    return EXIT_SUCCESS;
}
