//! What a job can reach, and what is left of it afterwards.

use crate::batch_jobs::{pid_in, small};
use crate::harness::{ADA, Cluster, assert_mentions, is_alive, needs_root};

/// Ends the test with a printed reason unless the agent can make cgroups.
macro_rules! needs_cgroups {
    () => {
        needs_root!();
        let writable = |path| nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).is_ok();
        if !["/sys/fs/cgroup/memory/tasks", "/sys/fs/cgroup/cgroup.subtree_control"].into_iter().any(writable) {
            return eprintln!("skipped: no cgroups can be made here");
        }
    };
}

const DAEMONIZE: &str =
    "(setsid env -i sh -c 'trap \"\" TERM; echo $$ >pid; exec sleep 100' &); until [ -s pid ]; do sleep 0.1; done";

#[test]
fn no_process_outlives_its_job() {
    let cluster = small("--nodes 1");
    cluster.script("job", DAEMONIZE);
    for command in ["sbatch -W job", "sbatch -W --mem=200 job", "srun ./job"] {
        cluster.ok(&format!("rm -f pid; {command}"));
        cluster.wait_for("squeue -h", "");
        assert!(!is_alive(pid_in(&cluster, "pid")), "{command}");
    }
}

#[test]
fn agent_without_root_runs_its_own_users_jobs_only() {
    needs_root!();
    let cluster = Cluster::unstarted();
    let ada = cluster.user(ADA);
    cluster.ok(&format!("mkdir -m755 \"$CLUSTER\"; chown {ADA} \"$CLUSTER\""));
    // RocksDB's library may be in root's home.
    cluster.ok("ldd ../programs/berth-controller | awk '$3 ~ /^\\// && $3 !~ /^\\/(usr\\/)?lib/ { print $3 }' | xargs -r cp -t .");
    ada.ok("LD_LIBRARY_PATH=$WORK berth up \"$CLUSTER\" --controllers 1 --nodes 1");
    cluster.script("job", DAEMONIZE);
    ada.ok("sbatch -W job");
    assert!(!is_alive(pid_in(&cluster, "pid")));
    for socket in ["login", "n1"] {
        let refusal = cluster.fails(&format!("BERTH_SOCKET=\"$CLUSTER\"/run/{socket}.sock sbatch --wrap true"));
        assert_mentions(&refusal, &["not as root"]);
    }
}

#[test]
fn job_that_passes_its_memory_ends_out_of_memory() {
    needs_cgroups!();
    let cluster = small("--nodes 1");
    let fill = |megabytes| format!("dd if=/dev/zero of=/dev/null bs={megabytes}M count=1");
    let modest = cluster.submit(&format!("--mem=100 --wrap '{}'", fill(40)));
    let greedy = cluster.submit(&format!("--mem=100 -o out --wrap '{}'", fill(200)));
    cluster.wait_for_job(&greedy, "%T", "OUT_OF_MEMORY");
    assert_mentions(&cluster.ok("cat out"), &["oom-kill"]);
    cluster.wait_for_job(&modest, "%T", "COMPLETED");
    let used = cluster.ok(&format!("sacct -nP --units=K -j {modest}.batch -o MaxRSS,TotalCPU"));
    let (peak, cpu) = used.split_once("K|").unwrap();
    assert!((40_000.0..100_000.0).contains(&peak.parse::<f64>().unwrap()) && cpu != "00:00:00", "{used}");

    assert_mentions(&cluster.fails(&format!("srun -J alone --mem=100 {}", fill(200))), &["task 0: Out Of Memory"]);
    cluster.wait_for("squeue -h -t all -n alone -o %T", "OUT_OF_MEMORY");
}

#[test]
fn step_is_held_to_its_own_memory_and_leaves_no_group() {
    needs_cgroups!();
    let cluster = small("--nodes 1");
    let fill = "dd if=/dev/zero of=/dev/null bs=100M count=1 status=none";
    cluster.script("daemon", DAEMONIZE);
    let script = format!("srun --mem=50 {fill}; srun --mem=200 {fill} && srun {fill} && srun --mem=50 ./daemon");
    cluster.script("job", &format!("echo $BERTH_ATTEMPT >name; {script}"));
    cluster.ok("sbatch -W --mem=300 -o out job");
    assert_mentions(&cluster.ok("cat out"), &["task 0: Out Of Memory"]);
    let states = cluster.ok("sacct -nP -o JobID,State | grep '^1\\.[0-9]' | xargs");
    assert_eq!(states, "1.0|OUT_OF_MEMORY 1.1|COMPLETED 1.2|COMPLETED 1.3|COMPLETED");
    assert!(!is_alive(pid_in(&cluster, "pid")));
    assert_eq!(cluster.run("find /sys/fs/cgroup -name $(cat name)").stdout, "");
}

#[test]
fn step_is_not_blamed_for_the_memory_of_another_process() {
    needs_cgroups!();
    let cluster = small("--nodes 1");
    let script = "srun sh -c 'touch begun; until [ -e killed ]; do sleep 0.1; done; exit 3' &
        until [ -e begun ]; do sleep 0.1; done
        choom -n 1000 -- dd if=/dev/zero of=/dev/null bs=400M count=1; touch killed; wait";
    cluster.script("job", script);
    let job = cluster.submit("--mem=200 job");
    cluster.wait_for_job(&job, "%T", "OUT_OF_MEMORY");
    assert_eq!(cluster.ok("sacct -nP -o JobID,State,ExitCode | grep '^1.0'"), "1.0|FAILED|3:0");
}

#[test]
fn group_that_is_still_busy_at_the_jobs_end_is_emptied_and_removed() {
    needs_cgroups!();
    let cluster = small("--nodes 1");
    let job = cluster
        .submit("--mem=100 --wrap 'echo $BERTH_ATTEMPT >name; echo $$ >pid; until [ -e go ]; do sleep 0.1; done'");
    let script = pid_in(&cluster, "pid");
    let groups = "find /sys/fs/cgroup -name $(cat name) 2>/dev/null";
    let home = format!("grep -rlx {script} --include=cgroup.procs $({groups})");
    let join = format!("echo $$ >$({home}) && echo $$ >guest && exec sleep 100");
    let mut guest = cluster.command(&join).spawn().unwrap();
    pid_in(&cluster, "guest");
    cluster.ok("touch go");
    cluster.wait_for_job(&job, "%T", "COMPLETED");
    cluster.wait_for("sinfo -h -o %T", "idle");
    assert_eq!(cluster.run(groups).stdout, "");
    assert!(!guest.wait().unwrap().success());
}

#[test]
fn real_node_gives_jobs_their_own_cpus_and_drains_if_it_has_too_few() {
    needs_cgroups!();
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return eprintln!("skipped: needs two CPUs");
    }
    let cluster = small("--nodes 2 --cpus 2 --set SlurmdParameters=none --set 'NodeName=n2 CPUs=9999 RealMemory=100'");
    assert_mentions(&cluster.ok("sinfo -h -n n2 -o '%T %E'"), &["drain", "9999"]);
    // Widening its own affinity must not get a job past its cpuset.
    cluster.script("job", "taskset -c 0-1023 grep Cpus_allowed_list /proc/self/status >>cpus; sleep 100");
    cluster.ok("sbatch job; sbatch job");
    cluster.wait_for("wc -l <cpus", "2");
    assert_eq!(cluster.ok("grep -v '[-,]' cpus | sort -u | wc -l"), "2");
}

#[test]
fn job_can_open_only_its_own_gpus() {
    needs_cgroups!();
    let cluster = Cluster::unstarted();
    // Two harmless devices play the GPUs.
    cluster.ok("printf 'Name=gpu File=/dev/zero\\nName=gpu File=/dev/full\\n' >gres.conf");
    cluster.ok(
        "printf 'GresTypes=gpu\\nNodeName=n1 CPUs=4 Gres=gpu:2\\nPartitionName=p Nodes=n1 Default=YES\\n' >slurm.conf",
    );
    cluster.ok("berth up \"$CLUSTER\" --controllers 1 --conf slurm.conf");
    let look = "echo $(for d in zero full; do head -c0 /dev/$d 2>/dev/null && echo $d; done) $CUDA_VISIBLE_DEVICES";
    cluster.script("look", &format!("{look}/$ROCR_VISIBLE_DEVICES"));
    assert_eq!(cluster.ok("CUDA_VISIBLE_DEVICES=1 srun ./look"), "/");
    assert_eq!(cluster.ok("srun -n2 --gpus-per-task=1 ./look | sort"), "zero full 0/0\nzero full 1/1");
    let paired = "-G2 --ntasks-per-gpu=2";
    for launch in [format!("srun {paired}"), format!("salloc -G2 -n4 srun {paired}"), format!("salloc {paired} srun")] {
        assert_eq!(cluster.ok(&format!("{launch} printenv CUDA_VISIBLE_DEVICES | sort | xargs")), "0 0 1 1");
    }
    assert_eq!(cluster.ok("salloc -G2 srun --gres=none sh -c 'echo ${CUDA_VISIBLE_DEVICES-all}.'"), ".");
    cluster.wait_for("squeue -h", "");
    cluster.submit("--gres=gpu:1 -o first --wrap './look; sleep 100'");
    cluster.wait_for("cat first", "zero 0/0");
    assert_eq!(cluster.ok("srun --gres=gpu:1 ./look"), "full 0/0");
}

#[test]
fn flags_of_gres_conf_choose_the_variables_that_name_gpus() {
    let cluster = Cluster::unstarted();
    cluster.ok("echo Name=gpu File=/dev/full Flags=amd_gpu_env >gres.conf");
    cluster.ok("printf 'NodeName=n1 Gres=gpu:1\\nPartitionName=p Nodes=n1 Default=YES\\n' >slurm.conf");
    cluster.ok("berth up \"$CLUSTER\" --controllers 1 --conf slurm.conf");
    assert_eq!(cluster.ok("srun -G1 env | grep -E 'VISIBLE|ORDINAL|AFFINITY'"), "ROCR_VISIBLE_DEVICES=0");
}

/// A frozen process cannot act on SIGKILL under cgroup v1, like one that is stuck in a driver.
#[test]
fn process_that_will_not_die_drains_the_node() {
    needs_root!();
    let cluster = small("--nodes 1 --set KillWait=1 --set UnkillableStepTimeout=1");
    let group = format!("/sys/fs/cgroup/freezer/berth-test-{}", cluster.pid("n1"));
    if std::fs::create_dir(&group).is_err() {
        return eprintln!("skipped: needs the freezer of cgroup v1");
    }
    let thaw = format!(
        "read -r _; echo THAWED >{group}/freezer.state; for _ in $(seq 50); do rmdir {group} && break; sleep 0.2; done"
    );
    let mut thawer = cluster.command(&thaw).stdin(std::process::Stdio::piped()).spawn().unwrap();
    let job = cluster.submit("--wrap 'echo $$ >pid; exec sleep 100'");
    cluster.ok(&format!("echo {} >{group}/cgroup.procs; echo FROZEN >{group}/freezer.state", pid_in(&cluster, "pid")));
    cluster.wait_for(&format!("cat {group}/freezer.state"), "FROZEN");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_text("sinfo -h -o '%T %E'", "Kill task failed");
    assert_eq!(cluster.job(&job, "%T"), "COMPLETING");
    thawer.wait().unwrap();
    cluster.wait_for_job(&job, "%T", "CANCELLED");
}
