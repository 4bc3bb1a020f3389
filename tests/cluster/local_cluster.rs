//! `berth up`, `env`, `status`, `down` and `init`.

use nix::unistd::Pid;

use crate::harness::{ADA, Cluster, assert_mentions, is_alive, needs_root, wait_until};

#[test]
fn a_script_runs_in_a_reservation_through_the_leaders_death() {
    let cluster = Cluster::up("");
    cluster.wait_for("sinfo -h -o '%P %N %c %m %t'", "batch* n[1-4] 4 4000 idle");
    cluster.ok("scontrol create reservation=demo StartTime=now Duration=10 Nodes=n3 Users=$(id -un)");
    cluster.script(
        "job",
        "#SBATCH --reservation=demo -t 5 -o out\n\
         echo $SLURM_JOB_RESERVATION $SLURM_JOB_NODELIST\nuntil [ -e go ]; do sleep 0.1; done\necho done",
    );
    let job = cluster.submit("job");
    cluster.wait_for("cat out", "demo n3");

    let leader = cluster.leader();
    cluster.kill(&leader);
    cluster.ok("touch go");
    cluster.wait_for_job(&job, "%T", "COMPLETED");
    assert_eq!(cluster.ok("cat out"), "demo n3\ndone");
    assert_ne!(cluster.leader(), leader);
}

#[test]
fn env_leads_to_the_cluster_and_up_starts_only_what_is_missing() {
    let cluster = Cluster::up("--controllers 1 --nodes 2 --cpus 2 --set 'NodeName=n2 Features=fast'");
    let fresh_shell = "env -i PATH=/usr/bin:/bin sh -c \"$(berth env \"$CLUSTER\"); sinfo -h -N -o '%N %c %f'\"";
    assert_eq!(cluster.ok(fresh_shell), "n1 2 (null)\nn2 2 fast");

    let (controller, agent) = (cluster.pid("ctl1"), cluster.pid("n1"));
    cluster.kill("n1");
    cluster.wait_for("sinfo -h -n n2 -o %t", "idle");
    cluster.restart();
    assert_eq!(cluster.pid("ctl1"), controller);
    assert_ne!(cluster.pid("n1"), agent);
    assert_mentions(&cluster.fails("berth up \"$CLUSTER\" --nodes 3"), &["other options"]);
}

#[test]
fn down_keeps_the_queue_and_records_running_jobs_as_cancelled() {
    let cluster = Cluster::up("--controllers 1 --nodes 1 --cpus 1");
    let running = cluster.submit("--wrap 'sleep 600'");
    let waiting = cluster.submit("--wrap true");
    cluster.wait_for_job(&running, "%T", "RUNNING");
    cluster.ok("berth down \"$CLUSTER\"");
    cluster.restart();
    cluster.wait_for_job(&waiting, "%T", "COMPLETED");
    assert_eq!(cluster.job(&running, "%T"), "CANCELLED");
}

#[test]
fn down_leaves_no_process_even_without_a_quorum_or_an_agent() {
    let cluster = Cluster::up("--nodes 1");
    cluster.script(
        "job",
        "trap '' TERM\nsetsid -f env -i /bin/sh -c 'echo $$ >>pids; exec sleep 600'\necho $$ $PPID >>pids\nsleep 600",
    );
    cluster.submit("job");
    cluster.wait_for("wc -w <pids", "3");
    let pids = cluster.ok("cat pids \"$CLUSTER\"/run/*.pid");
    ["ctl1", "ctl2", "n1"].iter().for_each(|daemon| cluster.kill(daemon));
    cluster.ok("berth down \"$CLUSTER\"");
    for pid in pids.split_whitespace() {
        assert!(!is_alive(Pid::from_raw(pid.parse().unwrap())), "{pid} of {pids} survived");
    }
}

#[test]
fn an_ordinary_user_runs_and_administers_their_own_cluster() {
    needs_root!();
    let cluster = Cluster::unstarted();
    cluster.ok(&format!("install -d -o {ADA} \"$CLUSTER\""));
    let ada = cluster.user(ADA);
    // A RocksDB that was not linked in may be in root's home.
    cluster.ok("ldd ../programs/berth-controller | awk '/librocksdb/ { print $3 }' | xargs -r dirname >libraries");
    cluster.ok("ldd ../programs/berth-controller | grep -Ff libraries | awk '{ print $3 }' | xargs -r cp -t .");
    ada.ok("LD_LIBRARY_PATH=$WORK berth up \"$CLUSTER\" --controllers 1 --nodes 1");
    ada.ok(&format!("scontrol create reservation=own StartTime=now Duration=10 NodeCnt=1 Users={ADA}"));
    ada.ok("sbatch --wait --reservation=own -o out --wrap 'id -un'");
    assert_eq!(ada.ok("cat out"), ADA);
    let agent = cluster.pid("n1");
    ada.ok("berth down \"$CLUSTER\"");
    wait_until("the agent is gone", || !is_alive(agent));
}

#[test]
fn a_sites_conf_runs_and_a_bad_reconfigure_changes_nothing() {
    let cluster = Cluster::unstarted();
    let conf = "\u{feff}ControlMachine=head\r\nFirstJobId=7000\r\nNodeName=c[01-02] CPUs=64\r\n\
        PartitionName=main Nodes=c[01-02] Default=YES";
    std::fs::write(cluster.path("site.conf"), conf).unwrap();
    cluster.ok("berth up \"$CLUSTER\" --controllers 1 --conf site.conf");
    assert_eq!(cluster.submit("--wait -N2 --wrap true"), "7000");

    cluster.ok("printf '\\nPartitionName=extra Nodes=c01\\nKillWait=soon' >>site.conf");
    assert_mentions(&cluster.fails("scontrol reconfigure"), &["site.conf:6", "KillWait"]);
    assert_eq!(cluster.ok("sinfo -h -o %R"), "main");
    cluster.ok("sed -i /KillWait/d site.conf && scontrol reconfigure");
    assert_eq!(cluster.ok("sinfo -h -o %R | sort"), "extra\nmain");
}

#[test]
fn init_makes_a_usable_conf_and_replaces_certificates_only_on_request() {
    let cluster = Cluster::unstarted();
    cluster.ok("berth init site && berth check site/slurm.conf && cp -r site first");
    assert_mentions(&cluster.fails("berth init site"), &["--renew"]);
    cluster.ok("berth init site --renew && cmp first/tls/ca.crt site/tls/agent/ca.crt");
    cluster.fails("cmp first/tls/agent/tls.crt site/tls/agent/tls.crt");
}
