//! Users get their own rights and no more, and only holders of a certificate get any.

use crate::batch_jobs::{pid_in, small};
use crate::harness::{ADA, BOB, Cluster, assert_mentions, needs_root};

#[test]
fn a_user_cannot_touch_anothers_job_reserve_nodes_or_be_someone_else() {
    needs_root!();
    let cluster = Cluster::up("--controllers 1 --nodes 1");
    let (ada, bob) = (cluster.user(ADA), cluster.user(BOB));
    let job = ada.submit("--wrap 'sleep 600'");
    ada.wait_for_job(&job, "%T", "RUNNING");

    assert_mentions(&bob.fails(&format!("scancel {job}")), &["Access/permission denied"]);
    bob.fails(&format!("scontrol requeue {job}"));
    bob.fails(&format!("scontrol update JobId={job} Name=mine"));
    bob.run(&format!("scancel -u {ADA}"));
    assert_eq!(ada.job(&job, "%T %j"), "RUNNING wrap");

    bob.fails(&format!("scontrol create reservation=r StartTime=now+1day Duration=5 Nodes=n1 Users={BOB}"));
    bob.fails("scontrol update NodeName=n1 State=DRAIN Reason=mine");
    bob.fails("scontrol reconfigure");
    assert_eq!(cluster.ok("scontrol show reservation"), "No reservations in the system");

    bob.fails("sbatch --uid=0 --wrap 'touch owned'");
    bob.ok("USER=root LOGNAME=root SLURM_JOB_UID=0 sbatch --wait -o out --wrap 'id -un; id -G'");
    assert_eq!(cluster.ok("cat out; stat -c %U out"), cluster.ok(&format!("echo {BOB}; id -G {BOB}; echo {BOB}")));
}

#[test]
fn an_agent_with_another_clusters_certificate_is_refused() {
    let cluster = Cluster::up("--controllers 1 --nodes 1 --set 'NodeName=spare CPUs=1'");
    // It trusts this cluster's authority too, so it is the controller that has to refuse.
    cluster.ok("berth init other && cat \"$CLUSTER/tls/ca.crt\" >>other/tls/agent/ca.crt");
    let status: serde_json::Value = serde_json::from_str(&cluster.ok("berth status --json")).unwrap();
    let address = status["controllers"][0]["address"].as_str().unwrap();
    let errors = cluster.fails(&format!(
        "timeout 60 berth-agent --node-name spare --spool-dir $WORK/spool --socket $WORK/socket --listen 127.0.0.1:0 \
            --controllers {address} --tls-dir other/tls/agent 2>log &
         agent=$!; trap 'kill $agent' EXIT
         until [ -S socket ] || ! kill -0 $agent; do sleep 0.1; done
         BERTH_SOCKET=$WORK/socket BERTH_TIMEOUT=2 sbatch --wrap true"
    ));
    assert_mentions(&errors, &["Unable to contact slurm controller"]);
    cluster.wait_for_text("cat \"$CLUSTER/log/ctl1.log\"", "certificate");
    assert_eq!(cluster.ok("squeue -h -t all"), "");
    assert_mentions(&cluster.ok("berth status"), &["not responding 1         spare"]);
}

#[test]
fn job_reaches_no_file_through_a_symlink_that_its_owner_could_not() {
    needs_root!();
    let cluster = small("--nodes 1");
    let ada = cluster.user(ADA);
    cluster.ok("echo precious >secret; chmod 600 secret");
    ada.ok("ln -s secret link");
    for option in ["-o", "-e", "-i"] {
        ada.fails(&format!("sbatch -W {option} link --wrap 'cat; echo spoiled; echo spoiled >&2'"));
        ada.fails(&format!("ln -sf secret link0; srun {option} link%t sh -c 'cat; echo spoiled'"));
    }
    // The line about a cancellation is written long after the file was first opened.
    let swapped = ada.submit("-o swapped --wrap 'ln -sf secret swapped; echo $$ >pid; sleep 100'");
    pid_in(&cluster, "pid");
    ada.ok(&format!("scancel {swapped}"));
    cluster.wait_for_job(&swapped, "%T", "CANCELLED");
    assert_eq!(cluster.ok("cat secret"), "precious");
}

#[test]
fn nothing_that_runs_for_a_job_keeps_the_agents_groups_or_descriptors() {
    needs_root!();
    let cluster = Cluster::unstarted();
    let hooks = "--set TaskProlog=$WORK/look --set TaskEpilog=$WORK/look";
    cluster.ok(&format!("setpriv --groups 4242 berth up \"$CLUSTER\" --controllers 1 --nodes 1 {hooks} 7<."));
    // The fourth descriptor is the directory that `ls` reads.
    cluster.script("look", "echo $(id -u; id -G; ls /proc/self/fd) >>seen");
    let ada = cluster.user(ADA);
    ada.ok("sbatch -W look; srun --mpi=none --task-prolog=./look --task-epilog=./look ./look");
    assert_eq!(cluster.ok("uniq -c seen | xargs"), cluster.ok(&format!("echo 8 $(id -u {ADA}; id -G {ADA}) 0 1 2 3")));
}

#[test]
fn job_cannot_read_keys_or_reach_anothers_job() {
    needs_root!();
    let cluster = small("--nodes 1");
    let (ada, bob) = (cluster.user(ADA), cluster.user(BOB));
    let bobs = bob.submit("--wrap 'echo $0 >script; echo $PPID >supervisor; sleep 100'");
    let supervisor = pid_in(&cluster, "supervisor");
    let private = cluster.ok("cat script; find \"$CLUSTER\" -name '*.key' -o -path '*/attempts/*'");
    assert_mentions(&private, &["tls.key", "/scripts/", "/attempts/"]);
    for file in private.lines().chain([format!("/proc/{supervisor}/environ").as_str()]) {
        assert_mentions(&ada.fails(&format!("srun cat {file}")), &[file]);
    }
    assert_mentions(&ada.fails("srun ls \"$CLUSTER\"/spool/n1/sockets"), &["Permission denied"]);
    // The owner's step leaves a connection between the agents, which the next caller takes over.
    bob.ok(&format!("srun --jobid={bobs} --overlap true"));
    assert_mentions(&ada.fails(&format!("srun --jobid={bobs} --overlap true")), &["another user"]);
}

#[test]
fn users_environment_never_reaches_a_hook() {
    let cluster = small("--nodes 1 --set Prolog=$WORK/hook --set Epilog=$WORK/hook");
    cluster.script("hook", &format!("env >>{}", cluster.path("seen").display()));
    for command in ["sbatch -W --export=ALL,X=smuggled --wrap true", "srun --export=ALL,X=smuggled true", "salloc true"]
    {
        cluster.ok(&format!("PATH=$PATH:/smuggled LD_LIBRARY_PATH=/smuggled SLURM_EXTRA=smuggled {command}"));
    }
    cluster.wait_for("grep -c epilog_slurmd seen", "3");
    let seen = cluster.ok("cat seen");
    assert_mentions(&seen, &["SLURM_SCRIPT_CONTEXT=prolog_slurmd", "SLURM_SCRIPT_CONTEXT=epilog_slurmd"]);
    assert!(!seen.contains("smuggled"), "{seen}");
}
