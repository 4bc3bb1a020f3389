//! Accounts, limits, priority, preemption and the submission hook, as several users meet them.

use crate::harness::{ADA, BOB, Cluster, assert_mentions, needs_root};

#[test]
fn members_run_within_their_limits_and_are_charged_for_it() {
    needs_root!();
    let cluster = Cluster::up(
        "--controllers 1 --nodes 1 --set AccountingStorageEnforce=limits --set PriorityType=priority/multifactor \
         --set PriorityWeightQOS=500",
    );
    let (ada, bob) = (cluster.user(ADA), cluster.user(BOB));
    cluster.ok(&format!(
        "sacctmgr -i add account Science GrpJobs=1 && sacctmgr -i add account physics parent=science &&
         sacctmgr -i add user {ADA} account=physics && sacctmgr -i modify qos normal set priority=7"
    ));
    assert_mentions(&bob.fails("sbatch --wrap true"), &["Invalid account", "has no account"]);
    assert_mentions(&bob.fails(&format!("sacctmgr -i add user {BOB} account=physics")), &["only operators"]);
    assert_mentions(&ada.fails("sbatch --qos nosuch --wrap true"), &["Invalid qos specification"]);
    assert_eq!(ada.ok(&format!("sacctmgr -n -s list user {ADA} format=account%256")).trim(), "physics");
    assert_eq!(ada.ok("sshare -U --format Account%256 --noheader").trim(), "physics");
    assert_eq!(
        ada.ok(&format!("sacctmgr -nP show users withassoc format=account,qos where user={ADA}")),
        "physics|normal"
    );

    let (first, second) = (ada.submit("--wrap 'sleep 600'"), ada.submit("--wrap true"));
    ada.wait_for_job(&second, "%a %q %r", "physics normal AssocGrpJobsLimit");
    assert_mentions(&ada.ok(&format!("berth why job {second}")), &["GrpJobs limit of account \"science\" is 1"]);
    assert_eq!(ada.ok("sprio -h -o '%i %Y %Q'"), format!("{second} 500 500"));
    ada.ok(&format!("scancel {first}"));
    ada.wait_for_job(&second, "%T", "COMPLETED");
    assert_eq!(ada.ok("sshare -nP -A science -o EffectvUsage"), "1.000000");
    assert_mentions(&ada.ok("berth usage --by account,user"), &["physics", ADA]);
}

#[test]
fn a_dump_of_slurms_loads_and_our_own_gives_the_same_again() {
    let cluster = Cluster::up("--controllers 1 --nodes 1");
    let dump = "\u{feff}# A comment: with a colon\r\n\
        QOS - 'high':Description='it's urgent: #1':MaxTRESPerUser=cpu=8,mem=2048:MaxWallDurationPerJob=90\r\n\
        Cluster - 'old':Fairshare=1:QOS='normal'\r\nParent - 'root'\r\n\
        User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1\r\n\
        Account - 'lab':Description='the lab':Organization='uni':Fairshare=20:GrpTRES=gres/gpu=4:QOS='+high'\r\n\
        Parent - 'lab'\r\nUser - 'ada':DefaultAccount='lab':Fairshare=2147483647:MaxJobs=3\r\n";
    std::fs::write(cluster.path("old.cfg"), dump).unwrap();
    let listing = "sacctmgr -nP list assoc account=lab format=account,user,share,grptres,maxjobs,qos
        sacctmgr -nP list qos high format=descr,maxtrespu,maxwall";
    let expected =
        "lab||20|gres/gpu=4||high,normal\nlab|ada|parent||3|high,normal\nit's urgent: #1|cpu=8,mem=2G|01:30:00";
    cluster.ok("sacctmgr -i load old.cfg");
    assert_eq!(cluster.ok(listing), expected);
    cluster.ok("sacctmgr dump file=new.cfg && sacctmgr -i delete account lab && sacctmgr -i delete qos high");
    assert_eq!(cluster.ok(listing), "");
    let errors = cluster.fails("(cat new.cfg; echo \"User - 'x':GrpWall=5\") >bad.cfg; sacctmgr -i load bad.cfg");
    assert_mentions(&errors, &["bad.cfg, line", "GrpWall: not supported"]);
    cluster.ok("sacctmgr -i load file=new.cfg");
    assert_eq!(cluster.ok(listing), expected);
}

#[test]
fn the_submission_hook_amends_and_refuses_and_a_stuck_one_stalls_nobody() {
    let cluster = Cluster::unstarted();
    cluster.script(
        "hook",
        r#"case $(cat) in
           *'"name":"stuck"'*) touch "$(dirname "$0")/stuck"; sleep 600 ;;
           *'"name":"garbled"'*) echo '{"colour": 1}' ;;
           *'"time_limit":600'*) echo 'ten hours is too long' >&2; exit 1 ;;
           *'"time_limit":null'*) echo '{"time_limit": 7, "message": "you get seven minutes"}' ;;
           esac"#,
    );
    cluster.ok(
        "berth up \"$CLUSTER\" --controllers 1 --nodes 1 --set JobSubmitProgram=$WORK/hook --set JobSubmitTimeout=8",
    );
    let stuck = std::thread::spawn({
        let shell = (*cluster).clone();
        move || shell.fails("sbatch -J stuck --wrap true")
    });
    cluster.wait_for("ls stuck", "stuck");
    let amended = cluster.run("sbatch --parsable --hold --wrap true");
    assert_mentions(&amended.stderr, &["you get seven minutes"]);
    let update = format!("scontrol update JobId={} TimeLimit=+593", amended.stdout);
    for line in ["sbatch -t 600 --wrap true", "sbatch --test-only -t 600 --wrap true", "srun -t 600 true", &update] {
        assert_mentions(&cluster.fails(line), &["ten hours is too long"]);
    }
    assert_mentions(&cluster.fails("sbatch -J garbled --wrap true"), &["unknown field `colour`"]);
    assert_mentions(&stuck.join().unwrap(), &["JobSubmitProgram failed", "killed it"]);
    assert_eq!(cluster.ok("squeue -h -t all -o %l"), "7:00");
}

#[test]
fn a_preempted_job_is_requeued_and_runs_again() {
    let cluster = Cluster::up("--controllers 1 --nodes 1 --set PreemptType=preempt/qos --set PreemptMode=REQUEUE");
    cluster.ok("sacctmgr -i add qos high Preempt=normal && sacctmgr -i modify qos normal set GraceTime=1");
    let low = cluster.submit("--exclusive -o low --wrap 'echo run ${SLURM_RESTART_COUNT:-0}; sleep 600'");
    cluster.wait_for("cat low", "run 0");
    cluster.ok("srun --qos high true");
    assert_mentions(&cluster.wait_for_text("cat low", "run 1"), &["DUE TO PREEMPTION"]);
    cluster.wait_for_job(&low, "%T", "RUNNING");
}
