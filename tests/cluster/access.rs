//! Users get their own rights and no more, and only holders of a certificate get any.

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
