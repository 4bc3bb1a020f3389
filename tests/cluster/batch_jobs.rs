//! A batch script on its node: what it starts with, and how it ends.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Cluster, assert_mentions, is_alive, wait_until};

pub fn small(options: &str) -> Cluster {
    Cluster::up(&format!("--controllers 1 {options}"))
}

/// The process whose id a job writes to this file.
pub fn pid_in(cluster: &Cluster, file: &str) -> Pid {
    wait_until(&format!("{file} is written"), || cluster.run(&format!("test -s {file}")).status == Some(0));
    Pid::from_raw(cluster.ok(&format!("cat {file}")).parse().unwrap())
}

#[test]
fn script_gets_slurms_variables_and_only_those_that_were_asked_for() {
    let cluster = small("--nodes 2");
    cluster.ok("sbatch -W -o rich -J envjob -N2 -n3 -c2 --mem=100 --wrap env");
    let expected = [
        "\nSLURM_JOB_NODELIST=n[1-2]\n",
        "\nSLURM_NTASKS=3\n",
        "\nSLURM_CPUS_PER_TASK=2\n",
        "\nSLURM_MEM_PER_NODE=100\n",
        "\nSLURM_JOB_NAME=envjob\n",
        "\nSLURMD_NODENAME=n1\n",
        "/run/n1.sock\n",
    ];
    assert_mentions(&cluster.ok("cat rich"), &expected);

    cluster.ok("SLURM_NTASKS=9 SLURM_STEP_ID=1 SLURM_ARRAY_TASK_ID=4 sbatch -W -o plain --wrap env");
    assert_eq!(cluster.run("grep -E '^SLURM_(NTASKS|STEP|ARRAY|CPUS_PER_TASK)' plain").stdout, "");

    cluster.ok("sbatch -W -o task_%a --array=2-6:2 --wrap 'echo $SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT'");
    assert_eq!(cluster.ok("cat task_*"), "2/3\n4/3\n6/3");

    cluster.ok("FOO=1 BAR=2 sbatch -W -o login --export=FOO,BAZ=3 --wrap 'echo $FOO-$BAR-$BAZ $USER'");
    assert_eq!(cluster.ok("cat login"), format!("1--3 {}", cluster.ok("id -un")));
}

#[test]
fn files_directory_and_umask_are_the_submitters() {
    let cluster = small("--nodes 1");
    cluster.script("job", "pwd; cat; echo \"$1\" >&2; umask");
    cluster.ok("mkdir dir; echo in >dir/input; echo old | tee dir/out >dir/err");
    cluster.ok("umask 027; sbatch -W -D dir -i input -o out -e err job 'two words'");
    assert_eq!(cluster.ok("cat dir/out dir/err"), format!("{}\nin\n0027\ntwo words", cluster.path("dir").display()));
    cluster.ok("sbatch -W -o dir/err --open-mode=append --wrap 'echo more'");
    assert_eq!(cluster.ok("cat dir/err"), "two words\nmore");
}

#[test]
fn jobs_in_quick_succession_inherit_nothing_and_leave_no_supervisor() {
    let cluster = small("--nodes 1 --cpus 1");
    cluster.script("job", "echo $PPID >>supervisors; ulimit -n; exit $SLURM_ARRAY_TASK_ID");
    cluster.run("sbatch -W --array=0-19 -o out%a job");
    assert_eq!(cluster.ok("cat out* | uniq -c | xargs"), format!("20 {}", cluster.ok("ulimit -n")));
    let codes = cluster.ok("sacct -nPX -o ExitCode | sort -n | xargs");
    assert_eq!(codes, (0..20).map(|code| format!("{code}:0")).collect::<Vec<_>>().join(" "));
    for supervisor in cluster.ok("sort -u supervisors").lines() {
        wait_until("the supervisor has gone", || !is_alive(Pid::from_raw(supervisor.parse().unwrap())));
    }
}

#[test]
fn term_for_an_idle_supervisor_does_not_reach_its_next_job() {
    let cluster = small("--nodes 1");
    for _ in 0..4 {
        let job = cluster.submit("--no-requeue --wrap 'echo $PPID >supervisor'");
        cluster.wait_for_job(&job, "%T", "COMPLETED");
        // It may have left by itself.
        let _ = kill(pid_in(&cluster, "supervisor"), Signal::SIGTERM);
    }
}

#[test]
fn jobs_keep_their_file_limit_when_the_supervisors_parent_is_replaced() {
    let cluster = Cluster::unstarted();
    cluster.ok("ulimit -Sn 999; berth up \"$CLUSTER\" --controllers 1 --nodes 1");
    cluster.ok("srun sh -c 'cut -d\" \" -f4 /proc/$PPID/stat >parent'");
    let parent = pid_in(&cluster, "parent");
    kill(parent, Signal::SIGKILL).unwrap();
    wait_until("it is a zombie", || cluster.ok(&format!("cut -d' ' -f3 /proc/{parent}/stat")) == "Z");
    assert_eq!(cluster.ok("sbatch -QW -o out --wrap 'ulimit -n' >/dev/null; cat out"), "999");
}

#[test]
fn job_that_cannot_start_says_why() {
    let cluster = small("--nodes 1");
    cluster.ok("printf '#!/no/such/shell\\n' >job");
    for (arguments, cause) in [
        ("-o missing/out --wrap true", "missing/out: No such file"),
        ("-D missing --wrap true", "working directory"),
        ("job", "/no/such/shell"),
    ] {
        let job = cluster.submit(arguments);
        cluster.wait_for_job(&job, "%T", "FAILED");
        assert_mentions(&cluster.ok(&format!("berth why job {job}")), &[cause]);
    }
    cluster.wait_for("sinfo -h -o %T", "idle");
}

#[test]
fn job_that_blocks_on_its_output_file_can_be_cancelled() {
    let cluster = small("--nodes 1");
    let job = cluster.submit("$(mkfifo pipe) -o pipe --wrap true");
    cluster.wait_for_job(&job, "%T", "RUNNING");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_job(&job, "%T", "CANCELLED");
}

#[test]
fn cancelled_job_gets_term_and_then_kill() {
    let cluster = small("--nodes 1 --set KillWait=5");
    cluster.script("job", "trap 'echo ignored' TERM; echo $$ >pid; while :; do sleep 1 & wait; done");
    let job = cluster.submit("-o out job");
    let pid = pid_in(&cluster, "pid");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_job(&job, "%T", "CANCELLED");
    assert!(!is_alive(pid));
    assert_mentions(&cluster.ok("cat out"), &[&format!("error: *** JOB {job} ON n1 CANCELLED AT 2"), "ignored"]);
}

#[test]
fn warning_comes_before_the_reservations_end_which_needs_no_daemon() {
    let cluster = small("--nodes 1");
    cluster.script("job", "trap 'echo warned' USR1; echo $$ >pid; while :; do sleep 100 & wait; done");
    cluster.ok("scontrol create reservation=r StartTime=now Duration=60 Nodes=n1 Users=$(id -un)");
    let job = cluster.submit("--reservation=r -t30 --signal=B:USR1@4 -o out job");
    let pid = pid_in(&cluster, "pid");
    cluster.ok("scontrol --force update reservation=r EndTime=now+7");
    cluster.wait_for_text("cat out", "warned");
    cluster.kill("n1");
    cluster.kill("ctl1");
    wait_until("the job has ended", || !is_alive(pid));
    let output = cluster.ok("cat out");
    assert!(output.starts_with("warned\n") && output.contains("DUE TO TIME LIMIT ***"), "{output}");
    cluster.restart();
    cluster.wait_for_job(&job, "%T", "TIMEOUT");
}

#[test]
fn signals_reach_the_shell_or_the_steps_as_asked() {
    let cluster = small("--nodes 2");
    let listen =
        |who: &str| format!("trap 'echo {who} >>heard' USR1 ALRM; echo >>ready; while :; do sleep 100 & wait; done");
    cluster.script("task", &listen("task"));
    cluster.script("job", &format!("srun ./task &\n{}", listen("shell")));
    let job = cluster.submit("-N2 job");
    cluster.wait_for("wc -l <ready", "3");
    for (target, heard) in
        [(job.clone(), "task task"), (format!("-b {job}"), "shell"), (format!("{job}.0"), "task task")]
    {
        cluster.ok(&format!(": >heard; scancel -s USR1 {target}"));
        cluster.wait_for("xargs <heard", heard);
    }
    // An `srun` that got these itself would die of the first, and pass the second on once more.
    for signal in ["ALRM", "USR1"] {
        cluster.ok(&format!(": >heard; scancel --full -s {signal} {job}"));
        cluster.wait_for("sort heard | xargs", "shell task task");
    }
}

#[test]
fn job_requeues_itself_and_appends_to_its_output() {
    let cluster = small("--nodes 1");
    cluster.script(
        "job",
        "echo run $SLURM_RESTART_COUNT\n[ \"$SLURM_RESTART_COUNT\" ] || { scontrol requeue $SLURM_JOB_ID; sleep 100; }",
    );
    cluster.ok("sbatch -W -o out job");
    assert_eq!(cluster.ok("grep ^run out"), "run\nrun 1");
}

#[test]
fn restarted_agent_adopts_its_job() {
    let cluster = small("--nodes 1");
    let job = cluster.submit("--wrap 'echo $$ >pid; exec sleep 100'");
    let pid = pid_in(&cluster, "pid");
    cluster.kill("n1");
    cluster.restart();
    assert!(is_alive(pid));
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_job(&job, "%T", "CANCELLED");
    assert!(!is_alive(pid));
    cluster
        .wait_for("find \"$CLUSTER\" -path '*/attempts/*' -o -path '*/scripts/*' -o -path '*/sockets/*' | wc -l", "0");
}

#[test]
fn supervisor_that_cannot_be_reached_for_a_while_keeps_its_job() {
    let cluster = small("--nodes 1");
    let job = cluster.submit("--no-requeue --wrap 'echo $$ >pid; while [ -e pid ]; do sleep 0.1; done'");
    pid_in(&cluster, "pid");
    cluster.kill("n1");
    // A link to itself fails a connection as the lack of a descriptor does: without saying that nobody listens.
    let in_sockets = "cd \"$CLUSTER\"/spool/n1/sockets";
    cluster.ok(&format!("{in_sockets}; mv 1.1 aside; ln -s 1.1 1.1"));
    cluster.restart();
    cluster.ok("srun true");
    cluster.ok(&format!("rm pid; {in_sockets}; mv aside 1.1"));
    cluster.wait_for_job(&job, "%T", "COMPLETED");
}

#[test]
fn job_that_loses_its_supervisor_is_killed_and_requeued() {
    let cluster = small("--nodes 1");
    let unmarked = "env -i sh -c 'echo $$ >pid; exec sleep 100' & wait";
    cluster.script("job", &format!("[ \"$SLURM_RESTART_COUNT\" ] && exit\necho $PPID >supervisor; {unmarked}"));
    let job = cluster.submit("job");
    let pid = pid_in(&cluster, "pid");
    kill(pid_in(&cluster, "supervisor"), Signal::SIGKILL).unwrap();
    cluster.wait_for_job(&job, "%T", "COMPLETED");
    assert!(!is_alive(pid));
}

#[test]
fn job_of_a_silent_node_runs_elsewhere_and_its_old_attempt_is_killed() {
    let cluster = small("--nodes 2 --set SlurmdTimeout=5");
    let job = cluster.submit("--wrap 'echo $$ >$SLURMD_NODENAME; exec sleep 100'");
    cluster.wait_for_job(&job, "%T", "RUNNING");
    let first = cluster.job(&job, "%N");
    let old = pid_in(&cluster, &first);
    cluster.kill(&first);
    let new = pid_in(&cluster, if first == "n1" { "n2" } else { "n1" });
    cluster.restart();
    cluster.wait_for(&format!("sinfo -h -n {first} -o %T"), "idle");
    wait_until("the old attempt is killed", || !is_alive(old));
    assert!(is_alive(new));
}

/// A power cut leaves the start marker, which was synced, and perhaps nothing of its content.
#[test]
fn rebooted_host_reports_its_job_lost_and_does_not_run_it_again() {
    let cluster = small("--nodes 1 --set Epilog=/bin/false");
    let job =
        cluster.submit("--no-requeue --wrap 'echo ran >>runs; echo $PPID >supervisor; echo $$ >pid; exec sleep 100'");
    let processes = [pid_in(&cluster, "supervisor"), pid_in(&cluster, "pid")];
    cluster.kill("n1");
    processes.into_iter().for_each(|pid| kill(pid, Signal::SIGKILL).unwrap());
    cluster.ok("find \"$CLUSTER\" -path '*/attempts/*' -exec truncate -s0 {} +");
    cluster.restart();
    cluster.wait_for_job(&job, "%T", "NODE_FAIL");
    assert_eq!(cluster.ok("cat runs"), "ran");
    // An epilog would have drained it.
    cluster.wait_for("sinfo -h -o %T", "idle");
}
