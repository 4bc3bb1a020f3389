//! Prologs, epilogs and the other programs that a site has its nodes run.

use crate::batch_jobs::{pid_in, small};
use crate::harness::{Cluster, assert_mentions, is_alive, wait_until};

const BOTH: &str = "--set Prolog=$WORK/prolog --set Epilog=$WORK/epilog";

/// Hooks get no variable of the test's, so the script is told its directory.
fn hook(cluster: &Cluster, name: &str, body: &str) {
    cluster.script(
        name,
        &format!("cd {}\nawait() {{ until [ -e $1 ]; do sleep 0.1; done; }}\n{body}", cluster.path("").display()),
    );
}

#[test]
fn second_prolog_starts_only_after_the_first_epilog() {
    let cluster = small(&format!("--nodes 1 {BOTH}"));
    hook(&cluster, "prolog", "echo prolog $SLURM_JOB_NUM_NODES >>log");
    hook(&cluster, "epilog", "sleep 1; echo epilog $SLURM_JOB_EXIT_CODE2 >>log");
    cluster.ok("scontrol create reservation=r StartTime=now Duration=60 Nodes=n1 Users=$(id -un)");
    let first = cluster.submit("--exclusive --reservation=r -t30 --wrap 'echo $$ >pid; exec sleep 100'");
    pid_in(&cluster, "pid");
    cluster.ok("scontrol --force update reservation=r EndTime=now+3");
    cluster.ok("sbatch -W --exclusive --wrap 'exit 3'; [ $? = 3 ]");
    assert_eq!(cluster.job(&first, "%T"), "TIMEOUT");
    assert_eq!(cluster.ok("cat log"), "prolog 1\nepilog 0:15\nprolog 1\nepilog 3:0");
}

#[test]
fn cleaning_epilog_spares_the_users_other_job_through_an_election() {
    let cluster = Cluster::up("--nodes 1 --set Epilog=$WORK/epilog");
    let ask = "others=$(squeue -h -u $SLURM_JOB_USER -w $SLURMD_NODENAME -t running) || exit 0";
    hook(&cluster, "epilog", &format!("echo $$ >asking; await ask\n{ask}\n[ \"$others\" ] || kill $(cat pid)"));
    let second = cluster.submit("--wrap 'echo $$ >pid; exec sleep 100'");
    let pid = pid_in(&cluster, "pid");
    let first = cluster.submit("--wrap true");
    pid_in(&cluster, "asking");
    cluster.kill(&cluster.leader());
    cluster.ok("touch ask");
    cluster.wait_for_job(&first, "%T", "COMPLETED");
    assert!(is_alive(pid));
    assert_eq!(cluster.job(&second, "%T"), "RUNNING");
}

#[test]
fn script_waits_for_an_epilog_that_began_during_its_prolog() {
    let cluster = small(&format!("--nodes 1 {BOTH}"));
    hook(
        &cluster,
        "prolog",
        "[ \"$SLURM_JOB_COMMENT\" ] || exit 0; echo $$ >preparing; await cleaning; touch prepared",
    );
    hook(
        &cluster,
        "epilog",
        "[ \"$SLURM_JOB_COMMENT\" ] && exit; touch cleaning; await prepared; sleep 1; echo cleaned >>log",
    );
    let second = cluster.submit("--comment=second --wrap 'echo ran >>log'");
    pid_in(&cluster, "preparing");
    cluster.submit("--wrap true");
    cluster.wait_for_job(&second, "%T", "COMPLETED");
    assert_eq!(cluster.ok("cat log"), "cleaned\nran");
}

/// Only a job's first node knows when the job has left the state CF, in which a cleaning epilog does not see it.
#[test]
fn first_tasks_on_another_node_wait_for_their_owners_epilog_there() {
    let cluster = small("--nodes 2 --set Epilog=$WORK/epilog");
    hook(&cluster, "epilog", "[ $SLURM_JOB_NAME = short ] || exit 0; touch cleaning; sleep 2; echo cleaned >>log");
    hook(&cluster, "job", "echo $$ >pid; await cleaning; srun -w n2 echo ran >>log");
    let wide = cluster.submit("-N2 job");
    pid_in(&cluster, "pid");
    cluster.submit("-J short -w n2 --wrap true");
    cluster.wait_for_job(&wide, "%T", "COMPLETED");
    assert_eq!(cluster.ok("cat log"), "cleaned\nran");
}

#[test]
fn other_nodes_come_free_when_one_agent_is_lost_during_clean_up() {
    let cluster = small("--nodes 3 --set Epilog=$WORK/epilog");
    hook(&cluster, "epilog", "echo >>begun; await go");
    let job = cluster.submit("-N3 --exclusive --wrap true");
    cluster.wait_for("wc -l <begun", "3");
    cluster.kill("n2");
    cluster.ok("touch go");
    cluster.wait_for_job(&job, "%T %N", "COMPLETING n2");
    assert_eq!(cluster.ok("srun -N2 --exclusive printenv SLURMD_NODENAME | sort | xargs"), "n1 n3");
    cluster.restart();
    cluster.wait_for_job(&job, "%T", "COMPLETED");
}

#[test]
fn failed_epilog_drains_with_its_last_line_and_gives_waiting_jobs_back() {
    let cluster = small("--nodes 1 --set Epilog=$WORK/epilog");
    hook(
        &cluster,
        "epilog",
        "[ -e mended ] && exit; scontrol show node n1; await go; echo 'GPU 3 has fallen off the bus'; exit 1",
    );
    let first = cluster.submit("--wrap true");
    cluster.wait_for_job(&first, "%T", "COMPLETING");
    let waiting = cluster.submit("--no-requeue --wrap 'echo ran$SLURM_RESTART_COUNT >>runs'");
    cluster.wait_for_job(&waiting, "%T", "CONFIGURING");
    cluster.ok("touch go");
    cluster.wait_for_job(&waiting, "%T", "PENDING");
    assert_mentions(&cluster.ok("sinfo -h -o '%T %E'"), &["drain", "Epilog", "GPU 3 has fallen off the bus"]);
    cluster.ok("touch mended; scontrol update node=n1 state=resume");
    cluster.wait_for_job(&waiting, "%T", "COMPLETED");
    assert_eq!(cluster.ok("cat runs"), "ran");
}

#[test]
fn endless_epilog_is_killed_and_drains_its_node() {
    let cluster = small("--nodes 1 --set Epilog=$WORK/epilog --set PrologEpilogTimeout=2");
    hook(&cluster, "epilog", "echo waiting for the file server; sleep 100 & echo $! >pid; wait");
    cluster.ok("sbatch -W --wrap true");
    assert_mentions(&cluster.ok("sinfo -h -o '%T %E'"), &["drain", "timed out", "waiting for the file server"]);
    let pid = pid_in(&cluster, "pid");
    wait_until("its child is killed too", || !is_alive(pid));
}

#[test]
fn hook_that_loses_its_supervisor_is_killed_and_its_daemon_is_not() {
    let cluster = small("--nodes 1 --set Epilog=$WORK/epilog");
    let daemon = "setsid sh -c 'echo $$ >daemon; while [ -e daemon ]; do sleep 0.1; done' &";
    hook(&cluster, "epilog", &format!("{daemon}\necho $PPID >supervisor; echo $$ >pid; exec sleep 100"));
    cluster.submit("--mem=100 --wrap true");
    let (epilog, daemon) = (pid_in(&cluster, "pid"), pid_in(&cluster, "daemon"));
    cluster.ok("kill -KILL $(cat supervisor)");
    cluster.wait_for("squeue -h", "");
    assert_eq!((is_alive(epilog), is_alive(daemon)), (false, true));
}

#[test]
fn failed_prolog_drains_its_node_and_the_job_runs_elsewhere() {
    let cluster = small("--nodes 2 --set Prolog=$WORK/prolog.d/*");
    cluster.ok("mkdir prolog.d");
    let fails_once = "[ -e failed ] || { echo $SLURMD_NODENAME >failed; echo scratch is full; exit 2; }";
    hook(&cluster, "prolog.d/check", fails_once);
    for line in ["sbatch -Q -W -o out --wrap 'echo $SLURMD_NODENAME' && cat out", "srun printenv SLURMD_NODENAME"] {
        let mut nodes = [cluster.ok(line), cluster.ok("cat failed")];
        nodes.sort();
        assert_eq!(nodes, ["n1", "n2"]);
        assert_mentions(&cluster.ok("sinfo -h -n $(cat failed) -o '%T %E'"), &["drain", "Prolog", "scratch is full"]);
        cluster.ok("scontrol update node=$(cat failed) state=resume && rm failed");
    }
}

#[test]
fn task_prolog_shapes_the_environment_and_task_epilog_follows() {
    let cluster = small("--nodes 1 --set TaskProlog=$WORK/before --set TaskEpilog=$WORK/after");
    hook(&cluster, "before", "echo export A=task$SLURM_PROCID; echo unset B; echo print hello");
    hook(&cluster, "after", "echo $SLURM_PROCID >>ended");
    assert_eq!(cluster.ok("B=1 srun -n2 sh -c 'echo $A$B' | sort | xargs"), "hello hello task0 task1");
    assert_eq!(cluster.ok("sort ended | xargs"), "0 1");
    cluster.ok("sbatch -W -o out --wrap 'echo $A'");
    assert_eq!(cluster.ok("cat out; wc -l <ended"), "hello\ntask0\n3");
}

#[test]
fn task_epilog_follows_the_tasks_of_a_cancelled_job() {
    let cluster = small("--nodes 1 --set TaskEpilog=$WORK/after --set KillWait=2");
    hook(&cluster, "after", "echo $SLURM_JOB_ID >>ended");
    for (job, trap) in [(1, "-"), (2, "\"\"")] {
        let line = format!("exec srun sh -c 'trap {trap} TERM; echo $$ >pid{job}; exec sleep 100' 2>said");
        let mut srun = cluster.command(&line).spawn().unwrap();
        pid_in(&cluster, &format!("pid{job}"));
        cluster.ok(&format!("scancel {job}"));
        assert!(!srun.wait().unwrap().success());
    }
    assert_eq!(cluster.ok("cat ended"), "1\n2");
}

#[test]
fn scripts_task_epilog_is_cut_short_with_its_job() {
    let cluster = small("--nodes 1 --set TaskEpilog=$WORK/after --set KillWait=1");
    hook(&cluster, "after", "echo $$ >pid$SLURM_JOB_ID; exec sleep 100");
    cluster.ok("scontrol create reservation=r StartTime=now Duration=60 Nodes=n1 Users=$(id -un)");
    for end in ["scancel 1", "scontrol --force update reservation=r EndTime=now+3"] {
        let job = cluster.submit("--reservation=r -t30 --wrap true");
        let epilog = pid_in(&cluster, &format!("pid{job}"));
        cluster.ok(end);
        cluster.wait_for("squeue -h", "");
        assert!(!is_alive(epilog));
    }
}

#[test]
fn health_check_can_drain_its_node() {
    let cluster = small("--nodes 1 --set HealthCheckProgram=$WORK/check --set HealthCheckInterval=1");
    hook(&cluster, "check", "scontrol update node=$SLURMD_NODENAME state=drain reason=unwell");
    cluster.wait_for("sinfo -h -o '%T %E'", "drained unwell");
}
