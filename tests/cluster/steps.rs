//! `srun` and `salloc`.

use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::batch_jobs::{pid_in, small};
use crate::harness::{Cluster, assert_mentions, is_alive, needs_root, wait_until};

#[test]
fn tasks_run_across_nodes_with_labels_input_and_statuses() {
    let cluster = small("--nodes 2");
    let places = "srun -N2 --ntasks-per-node=2 -l sh -c 'echo $SLURMD_NODENAME $SLURM_LOCALID $SLURM_NODEID' | sort";
    assert_eq!(cluster.ok(places), "0: n1 0 0\n1: n1 1 0\n2: n2 0 1\n3: n2 1 1");
    let cyclic = "srun -N2 --ntasks-per-node=2 -m cyclic -l printenv SLURMD_NODENAME | sort | xargs";
    assert_eq!(cluster.ok(cyclic), "0: n1 1: n2 2: n1 3: n2");
    assert_eq!(cluster.ok("echo in | srun -N2 cat"), "in\nin");
    assert_eq!(cluster.ok("echo in | srun -N2 -l -i 1 cat"), "1: in");
    assert_eq!(cluster.ok("ulimit -Ss 4321; ulimit -Sn 99; srun sh -c 'ulimit -s; ulimit -n'"), "4321\n99");

    for (command, status, error) in [
        ("-w n1 sh -c 'echo err >&2; exit 3'", 3, "err\nsrun: error: n1: task 0: Exited with exit code 3"),
        ("-N2 sh -c 'exit $SLURM_PROCID'", 1, "srun: error: n2: task 1: Exited with exit code 1"),
        ("-w n1 sh -c 'kill $$'", 143, "srun: error: n1: task 0: Terminated"),
        ("-w n1 nosuchcommand", 2, "slurmstepd-n1: error: execve(): nosuchcommand: No such file or directory\n"),
        ("-N2 -K sh -c '[ $SLURM_PROCID = 0 ] || exit 7; sleep 100'", 7, "srun: Terminating StepId="),
        ("-n2 -o missing/out%t true", 2, "cannot open the output file"),
        ("-o out%t -D missing true", 2, "cannot enter the working directory"),
        ("-p nope true", 1, "Unable to allocate resources: Invalid partition name specified"),
        ("-r1 true", 1, "--relative counts the nodes of a job"),
        ("-i . true", 1, "is a directory"),
        ("-n2 -i 7 true", 1, "7: No such file"),
        ("--pty -o p%t true", 1, "--pty"),
        ("--mpi=pmix true", 255, "mpirun"),
    ] {
        let outcome = cluster.run(&format!("srun {command}"));
        assert_eq!(outcome.status, Some(status), "{outcome:?}");
        assert_mentions(&outcome.stderr, &[error]);
    }
}

#[test]
fn output_goes_to_one_file_or_to_one_for_each_task() {
    let cluster = small("--nodes 2");
    cluster.script("task", "echo out$SLURM_PROCID; echo err$SLURM_PROCID >>/dev/stderr");
    cluster.ok("echo old | tee both task0 >n1; srun -N2 -o both ./task; srun -N2 -o task%t ./task; srun -w n1 -n2 -o %N -e none ./task");
    assert_eq!(cluster.ok("sort both | xargs"), "err0 err1 out0 out1");
    assert_eq!(cluster.ok("cat task0 task1 | xargs"), "out0 err0 out1 err1");
    assert_eq!(cluster.ok("sort n? | xargs"), "out0 out1");
    assert_eq!(cluster.ok("srun -n2 -o 007 ./task; sort 007 | xargs"), "err0 err1 out0 out1");
}

#[test]
fn steps_of_a_batch_job_share_its_cpus_and_are_recorded() {
    let cluster = small("--nodes 2");
    let script = "env -i PATH=$PATH BERTH_SOCKET=$BERTH_SOCKET SLURM_JOB_ID=$SLURM_JOB_ID srun printenv SLURM_NTASKS
        for n in 1 2; do srun -n1 sh -c 'echo $SLURMD_NODENAME >>busy; until [ -e go ]; do sleep 0.1; done' & done
        until [ $(cat busy | wc -l) = 2 ]; do sleep 0.1; done 2>/dev/null
        srun --overlap -w n2 echo overlapped
        srun -n1 sh -c 'test -e go && exit 4'
        wait";
    cluster.script("job", script);
    let job = cluster.submit("-N2 -n2 -o out job");
    cluster.wait_for_text("cat out", "step creation temporarily disabled");
    cluster.ok("touch go");
    cluster.wait_for_job(&job, "%T", "COMPLETED");
    assert!(cluster.ok("cat out").starts_with("2\n2\noverlapped\n"));
    assert_eq!(cluster.ok("sort busy | xargs"), "n1 n2");
    let recorded = cluster.ok(&format!("sacct -nP -j {job}.0,{job}.4 -o JobName,State,ExitCode,NNodes"));
    assert_mentions(&recorded, &["printenv|COMPLETED|0:0|2", "sh|FAILED|4:0|1"]);
}

#[test]
fn script_starts_steps_without_a_controller() {
    let cluster = small("--nodes 2");
    cluster.submit("-N2 -o out --wrap 'echo $$ >pid; until [ -e go ]; do sleep 0.1; done; srun echo task'");
    pid_in(&cluster, "pid");
    cluster.wait_for("ls \"$CLUSTER\"/spool/n2/attempts", "1.1");
    cluster.kill("ctl1");
    cluster.ok("touch go");
    cluster.wait_for("cat out", "task\ntask");
}

#[test]
fn salloc_holds_nodes_for_its_command() {
    let cluster = small("--nodes 2");
    let outcome =
        cluster.run("salloc -N2 sh -c 'echo $SLURM_JOB_NODELIST; srun -l printenv SLURMD_NODENAME | sort; exit 5'");
    assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(5), "n[1-2]\n0: n1\n1: n2"));
    assert_mentions(&outcome.stderr, &["salloc: Granted job allocation 1\nsalloc: Relinquishing job allocation 1"]);
    cluster.wait_for_job("1", "%T", "FAILED");
    assert_mentions(&cluster.fails("salloc -N1 srun -N2 true"), &["srun: error: Only allocated 1 nodes asked for 2"]);
    assert_mentions(&cluster.fails("salloc sh -c 'scancel $SLURM_JOB_ID; exec sleep 100'"), &["has been revoked"]);

    cluster.ok("salloc --no-shell -N2 --exclusive");
    assert_eq!(cluster.ok("srun --jobid=4 -w n2 printenv SLURMD_NODENAME"), "n2");
    assert_mentions(&cluster.fails("srun --immediate true"), &["Requested nodes are busy"]);
    let waited = "srun echo waited 2>err & until grep -q queued err; do sleep 0.1; done; scancel 4; wait; cat err";
    assert_mentions(&cluster.ok(waited), &["waited\nsrun: job 6 queued and waiting", "job 6 has been allocated"]);
    assert_mentions(&cluster.fails("srun --jobid=4 true"), &["has ended"]);
}

#[test]
fn options_of_a_step_are_carried_out_or_answered() {
    let cluster = small("--nodes 1");
    cluster.ok("salloc --no-shell -n2 --mem=100");
    for (options, error) in [
        ("--mem=101", "the job has up to 100 MB"),
        ("--mem-per-cpu=51", "the job has up to 100 MB"),
        ("-J $(printf %04097d 0)", "4096 bytes"),
        ("-C fast", "use --nodelist"),
        ("--cpus-per-gpu=1", "use --cpus-per-task"),
        ("--gres=gpu:a100:1", "type a100"),
    ] {
        assert_mentions(&cluster.fails(&format!("srun --jobid=1 {options} true")), &[error]);
    }
    assert_mentions(&cluster.ok("srun --jobid=1 -p other true 2>&1"), &["--partition applies to a job"]);
    let inner = "srun --jobid=1 -n1 --mem=41 --immediate true";
    assert_mentions(&cluster.fails(&format!("srun --jobid=1 -n1 --mem=60 {inner}")), &["Requested nodes are busy"]);
    cluster.ok(&format!("srun --jobid=1 -n1 --mem=59 {inner}"));
}

#[test]
fn enclosing_jobs_variables_are_not_taken_for_anothers() {
    let cluster = small("--nodes 1");
    cluster.ok("salloc --no-shell -n2");
    let enclosing = "SLURM_JOB_ID=9 SLURM_NTASKS=1 SLURM_CPUS_PER_TASK=8 SLURM_JOB_GPUS=0";
    assert_eq!(cluster.ok(&format!("{enclosing} srun --jobid=1 echo task")), "task\ntask");
    let shown = "echo $SLURM_JOB_ID $SLURM_NTASKS $SLURM_CPUS_PER_TASK $SLURM_JOB_GPUS";
    assert_eq!(cluster.ok(&format!("{enclosing} salloc sh -c '{shown}'")), "2");
}

#[test]
fn streams_that_do_not_block_lose_nothing() {
    let cluster = small("--nodes 1");
    // `dd` leaves the flag on the pipes that it shares with `srun`.
    let srun = "dd iflag=nonblock oflag=nonblock count=0 status=none; srun sh -c 'touch begun; sleep 1; cat'";
    let late = "until [ -e begun ]; do sleep 0.1; done";
    let line = format!("({late}; head -c 3000000 /dev/zero) | ({srun}) | ({late}; sleep 2; wc -c)");
    assert_eq!(cluster.ok(&line), "3000000");
}

#[test]
fn allocation_is_released_when_its_client_is_killed() {
    let cluster = small("--nodes 1");
    let start = |line: &str| cluster.command(line).stderr(Stdio::null()).spawn().unwrap();
    let mut running = start("exec srun --exclusive sh -c 'echo $$ >pid; exec sleep 100'");
    let task = pid_in(&cluster, "pid");
    let mut queued = start("exec salloc true 2>said");
    cluster.wait_for_text("cat said", "queued");
    for (client, job) in [(&mut queued, "2"), (&mut running, "1")] {
        client.kill().unwrap();
        client.wait().unwrap();
        cluster.wait_for_job(job, "%T", "CANCELLED");
    }
    assert!(!is_alive(task));
}

#[test]
fn second_ctrl_c_interrupts_the_tasks() {
    let cluster = small("--nodes 1");
    cluster.script("task", "trap 'exit 9' INT; echo $$ >pid; sleep 100 & wait");
    let mut srun = cluster.command("exec env --default-signal=INT srun ./task 2>said").spawn().unwrap();
    let (task, client) = (pid_in(&cluster, "pid"), Pid::from_raw(srun.id() as i32));
    kill(client, Signal::SIGINT).unwrap();
    cluster.wait_for_text("cat said", "one more within 1 sec");
    assert!(is_alive(task));
    wait_until("the task is interrupted", || {
        let told = std::fs::read_to_string(cluster.path("said")).unwrap().contains("sending Ctrl-C");
        told || kill(client, Signal::SIGINT).is_err()
    });
    assert!(matches!(srun.wait().unwrap().code(), Some(9 | 137)));
    assert!(!is_alive(task));
}

#[test]
fn client_can_be_ended_while_it_waits_for_a_file_or_for_the_leader() {
    let cluster = small("--nodes 1");
    let patient = "BERTH_TIMEOUT=600 exec setpriv --pdeathsig KILL";
    let start = |line: &str| cluster.command(&format!("{patient} {line} 2>>said")).spawn().unwrap();
    let end = |mut client: Child| {
        let pid = client.id();
        let caught = format!("echo $((0x$(awk '/^SigCgt/ {{ print $2 }}' /proc/{pid}/status) >> 14 & 1))");
        cluster.wait_for(&caught, "1");
        kill(Pid::from_raw(pid as i32), Signal::SIGTERM).unwrap();
        wait_until("the client has exited", || client.try_wait().unwrap().is_some());
    };
    cluster.ok("mkfifo pipe");
    let opening = start("srun -i pipe cat");
    cluster.wait_for("squeue -hs -o %i | grep -c '^1.0$'", "1");
    end(opening);

    let running = start("srun --exclusive sh -c 'echo $$ >pid; exec sleep 100'");
    pid_in(&cluster, "pid");
    let queued = start("salloc true");
    cluster.wait_for_text("cat said", "job 3 queued");
    cluster.signal("ctl1", Signal::SIGSTOP);
    [start("srun true"), queued, running].into_iter().for_each(end);
    cluster.signal("ctl1", Signal::SIGCONT);
}

#[test]
fn pty_gives_the_first_task_a_controlling_terminal() {
    let cluster = small("--nodes 1");
    cluster.script("task", "test -t 0 && stty size; read -r line </dev/tty; echo \"got $line\"; exit 4");
    let outcome = cluster.run("echo typed | script -qec 'stty rows 31 cols 97; srun --pty ./task' /dev/null");
    assert_eq!(outcome.status, Some(4), "{outcome:?}");
    assert_mentions(&outcome.stdout, &["31 97", "got typed"]);
    assert_mentions(&cluster.ok("printf abc | timeout 60 srun --pty sh -c 'echo got $(wc -c)'"), &["got 3"]);
}

#[test]
fn slow_reader_holds_a_task_back_and_one_that_leaves_ends_it() {
    let cluster = small("--nodes 1");
    let flood = "srun sh -c 'touch begun; head -c 30000000 /dev/zero; touch done'";
    let reader = "until [ -e begun ]; do sleep 0.1; done; sleep 1; ls done 2>/dev/null; wc -c";
    assert_eq!(cluster.ok(&format!("{flood} | {{ {reader}; }}")), "30000000");
    assert_eq!(cluster.ok("srun yes | head -1"), "y");
}

#[test]
fn srun_that_is_stuck_behind_its_reader_can_be_ended() {
    let cluster = small("--nodes 1 --set KillWait=1");
    let mut srun = cluster.command("exec srun sh -c 'echo $$ >pid; exec yes'").stdout(Stdio::piped()).spawn().unwrap();
    let task = pid_in(&cluster, "pid");
    kill(Pid::from_raw(srun.id() as i32), Signal::SIGTERM).unwrap();
    wait_until("srun has exited", || srun.try_wait().unwrap().is_some());
    cluster.wait_for("squeue -h", "");
    assert!(!is_alive(task));
}

#[test]
fn cancelling_an_allocation_or_losing_its_node_ends_srun() {
    let cluster = small("--nodes 2 --set SlurmdTimeout=5 --set KillWait=1");
    let sleep = "exec srun -N2 sh -c 'echo $$ >$SLURM_JOB_ID.$SLURMD_NODENAME; exec sleep 100' 2>said";
    let mut srun = cluster.command(sleep).spawn().unwrap();
    let tasks = [pid_in(&cluster, "1.n1"), pid_in(&cluster, "1.n2")];
    cluster.ok("scancel 1");
    assert_eq!(srun.wait().unwrap().code(), Some(143));
    assert_mentions(&cluster.ok("cat said"), &["*** STEP 1.0 ON n1 CANCELLED AT"]);
    assert!(!tasks.into_iter().any(is_alive));
    cluster.wait_for("sacct -nP -j 1.0 -o State,ExitCode | tail -1", "CANCELLED|0:15");

    let mut srun = cluster.command(sleep).spawn().unwrap();
    let stranded = [pid_in(&cluster, "2.n1"), pid_in(&cluster, "2.n2")][1];
    cluster.kill("n2");
    assert!(!srun.wait().unwrap().success());
    assert_mentions(&cluster.ok("cat said"), &["DUE TO NODE FAILURE", "n2: lost 1 tasks"]);
    cluster.restart();
    wait_until("the task that was cut off is killed", || !is_alive(stranded));
}

#[test]
fn step_loses_no_byte_when_the_leader_and_every_agent_restart() {
    let cluster = Cluster::up("--nodes 2");
    let source = "i=0; until [ -e enough ]; do seq $i $((i + 999)); i=$((i + 1000)); done";
    let line = format!("({source}) | tee sent | srun -N2 -o 1 cat >received");
    let mut srun = cluster.command(&line).spawn().unwrap();
    let flows = || {
        let size = || std::fs::metadata(cluster.path("received")).map_or(0, |file| file.len());
        let before = size();
        wait_until("more has arrived", || size() > before);
    };
    flows();
    cluster.kill(&cluster.leader());
    flows();
    ["n1", "n2", "login"].iter().for_each(|agent| cluster.kill(agent));
    cluster.restart();
    flows();
    cluster.ok("touch enough");
    assert!(srun.wait().unwrap().success());
    cluster.ok("cmp sent received");
    cluster.wait_for_job("1", "%T", "COMPLETED");
}

#[test]
fn step_starts_when_the_connection_that_was_kept_for_it_has_died() {
    let cluster = small("--nodes 1");
    cluster.ok("salloc --no-shell");
    assert_eq!(cluster.ok("for n in 1 2 3; do srun --jobid=1 echo $n; done"), "1\n2\n3");
    cluster.kill("n1");
    cluster.restart();
    assert_eq!(cluster.ok("srun --jobid=1 echo 4"), "4");
}

#[test]
fn step_crosses_network_namespaces() {
    needs_root!();
    let cluster = Cluster::unstarted();
    // The end of a pid namespace's first process ends all the others.
    let isolated = "unshare --net --mount --pid --fork --kill-child --mount-proc";
    if cluster.run(&format!("PATH=$PATH:/usr/sbin {isolated} ip link add a type veth peer b")).status != Some(0) {
        return eprintln!("skipped: needs iproute2, and the right to make namespaces");
    }
    cluster.script("hosts", include_str!("namespaces.sh"));
    let seen = cluster.ok(&format!("timeout -s KILL 60 {isolated} ./hosts"));
    assert_eq!(seen, "0: typed at 10.0.0.2/24\n1: typed at 10.0.0.3/24");
}

#[test]
fn program_is_looked_for_on_the_path_and_then_in_the_working_directory() {
    let cluster = small("--nodes 1");
    cluster.script("myapp", "echo mine");
    cluster.script("echo", "echo mine");
    assert_eq!(cluster.ok("srun myapp; srun echo system"), "mine\nsystem");
}
