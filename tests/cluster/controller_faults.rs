//! What has gone wrong with other schedulers' controllers.

use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, thread};

use berth_model::{Answer, Query, RequestId};
use berth_protocol::frame::blocking;
use berth_protocol::local::LocalRequest;
use berth_protocol::{Ask, Call};
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::controllers::THREE;
use crate::harness::{Cluster, assert_mentions, needs_root, wait_until};

const UNTIL_TOLD: &str = "--wrap 'echo ran >> runs; until [ -e finish ]; do sleep 0.1; done'";

#[test]
fn a_long_time_without_a_leader_downs_no_node_and_repeats_no_job() {
    let cluster = Cluster::up("--nodes 1 --set SlurmdTimeout=5 --set ReturnToService=0");
    let job = cluster.submit(UNTIL_TOLD);
    cluster.wait_for("cat runs", "ran");
    cluster.kill("ctl1");
    cluster.kill("ctl2");
    thread::sleep(Duration::from_secs(7));
    assert_eq!((cluster.get("ctl3", "/livez").0, cluster.get("ctl3", "/readyz").0), (200, 503));
    cluster.restart();
    cluster.ok("touch finish");
    cluster.wait_for_job(&job, "%T", "COMPLETED");
    cluster.wait_for("cat runs; sinfo -h -o '%t %E'", "ran\nidle none");
}

#[test]
fn a_member_starts_with_everything_after_its_log_was_compacted_and_after_a_snapshot() {
    const COMMITS: usize = 120;
    let cluster = Cluster::unstarted();
    cluster.ok("BERTH_SNAPSHOT_INTERVAL=50 berth up \"$CLUSTER\" --nodes 1");
    let absent = cluster.follower();
    cluster.kill(&absent);
    cluster.submit_held(COMMITS);
    let leader = cluster.leader();
    wait_until("the log is compacted", || cluster.metric(&leader, "berth_raft_purged_index") > Some(50.0));
    cluster.restart();
    cluster.wait_for_log(&absent, "installing a snapshot");
    wait_until("it has caught up", || cluster.member(&absent).lag == 0);

    THREE.iter().for_each(|name| cluster.kill(name));
    cluster.restart();
    for name in [leader, absent] {
        cluster.wait_for_voters(&THREE);
        cluster.ok(&format!("berth members lead {name}"));
        assert_eq!(cluster.ok("squeue -h | wc -l"), COMMITS.to_string());
    }
}

#[test]
fn a_member_with_a_damaged_record_refuses_to_start_and_says_how_to_rejoin() {
    let cluster = Cluster::up("--nodes 1");
    let job = cluster.submit("--hold --wrap true");
    cluster.stop("ctl3");
    for table in cluster.ok("ls \"$CLUSTER\"/data/ctl3/state-*/*.sst").lines() {
        let mut bytes = fs::read(table).unwrap();
        bytes[10] ^= 0xff;
        fs::write(table, bytes).unwrap();
    }
    let errors = cluster.fails(&cluster.controller_line("ctl3", "ctl3", &["ctl1", "ctl2"]));
    assert_mentions(&errors, &["damaged", "move this directory aside"]);

    cluster.ok("mv \"$CLUSTER\"/data/ctl3 aside");
    cluster.restart();
    cluster.wait_for_voters(&THREE);
    cluster.ok("berth members lead ctl3");
    assert_eq!(cluster.job(&job, "%T"), "PENDING");
}

#[test]
fn a_node_that_fails_every_launch_drains_and_the_job_keeps_its_requeues() {
    let cluster = Cluster::unstarted();
    cluster.script("prolog", "[ \"$SLURMD_NODENAME\" != n1 ] || { echo no scratch; exit 1; }");
    cluster.ok("berth up \"$CLUSTER\" --controllers 1 --nodes 2 --set Prolog=$WORK/prolog --set MaxBatchRequeue=1");
    cluster.ok("scontrol update NodeName=n2 State=DRAIN Reason=later");
    let job = cluster.submit("--wrap 'echo $SLURMD_NODENAME ${SLURM_RESTART_COUNT:-0}'");
    cluster.wait_for_text("sinfo -h -n n1 -o %t", "drain");
    cluster.ok("scontrol update NodeName=n2 State=RESUME");
    cluster.wait_for_job(&job, "%T", "COMPLETED");
    assert_eq!(cluster.ok(&format!("cat slurm-{job}.out")), "n2 0");
    assert_mentions(&cluster.ok("sinfo -h -n n1 -o '%t %E'"), &["drain", "no scratch"]);
}

#[test]
fn a_leader_whose_scheduling_stalls_fails_its_liveness_probe_and_is_replaced() {
    needs_root!();
    let cluster = Cluster::up("--nodes 1");
    let leader = cluster.leader();
    let threads =
        fs::read_dir(format!("/proc/{}/task", cluster.pid(&leader))).unwrap().map(|task| task.unwrap().path());
    let actor = threads.into_iter().find(|task| fs::read_to_string(task.join("comm")).unwrap().starts_with("actix"));
    let actor = Pid::from_raw(actor.unwrap().file_name().unwrap().to_str().unwrap().parse().unwrap());
    assert_eq!(cluster.get(&leader, "/livez").0, 200);

    ptrace::seize(actor, ptrace::Options::PTRACE_O_EXITKILL).and_then(|()| ptrace::interrupt(actor)).unwrap();
    waitpid(actor, Some(WaitPidFlag::__WALL)).unwrap();
    wait_until("the probe fails", || cluster.get(&leader, "/livez") == (503, "scheduling has stalled\n".into()));
    cluster.submit("--wait --wrap true");
    assert_ne!(cluster.leader(), leader);
    ptrace::detach(actor, None).unwrap();
    wait_until("the probe passes again", || cluster.get(&leader, "/livez").0 == 200);
}

#[test]
fn a_paused_leader_is_replaced_and_does_no_harm_when_it_continues() {
    let cluster = Cluster::up("--nodes 1 --cpus 1");
    let first = cluster.submit(UNTIL_TOLD);
    let cancelled = cluster.submit("--begin now+3 --wrap 'echo wrong >> runs'");
    cluster.wait_for("cat runs", "ran");
    let paused = cluster.leader();
    cluster.signal(&paused, Signal::SIGSTOP);
    cluster.ok(&format!("scancel {cancelled} && touch finish"));
    let second = cluster.submit("--wait --wrap 'echo second >> runs'");
    assert_ne!(cluster.leader(), paused);

    cluster.signal(&paused, Signal::SIGCONT);
    cluster.wait_for_voters(&THREE);
    cluster.ok(&format!("berth members lead {paused}"));
    let states = [&first, &cancelled, &second].map(|job| cluster.job(job, "%T"));
    assert_eq!(states, ["COMPLETED", "CANCELLED", "COMPLETED"]);
    assert_eq!(cluster.ok("cat runs"), "ran\nsecond");
}

#[test]
fn commands_keep_working_while_controllers_restart_one_at_a_time() {
    let cluster = Cluster::up("--nodes 1");
    let line = "until [ -e finish ]; do sbatch --parsable --hold --wrap true || exit; sleep 0.02; done";
    let submitted = thread::scope(|scope| {
        let submitting = scope.spawn(|| cluster.ok(&format!("timeout 120 sh -c '{line}'")));
        for name in THREE {
            cluster.stop(name);
            cluster.restart();
            cluster.wait_for_voters(&THREE);
        }
        cluster.ok("touch finish");
        submitting.join().unwrap()
    });
    assert_eq!(cluster.ok("squeue -h -S i -o %i"), submitted);
    assert!(THREE.iter().any(|name| cluster.log(name).contains("handing over the leadership")));
}

#[test]
fn a_command_that_never_reads_its_answer_holds_up_nobody() {
    const JOBS: usize = 1920;
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    thread::scope(|scope| (0..16).for_each(|_| drop(scope.spawn(|| cluster.submit_held(JOBS / 16)))));
    let query = Query::Jobs { filter: Box::default(), with_steps: false };
    let (id, patience) = (RequestId(Default::default()), Duration::from_secs(30));
    let call = Call { id, trace: None, patience, ask: Ask::Query(query.clone()) };
    let mut deaf = UnixStream::connect(cluster.dir().join("run/login.sock")).unwrap();
    blocking::send_greeting(&mut deaf).unwrap();
    blocking::send(&mut deaf, &LocalRequest::Call(Box::new(call))).unwrap();

    assert!(matches!(cluster.client().query(query), Ok(Answer::Jobs(rows)) if rows.len() == JOBS));
    cluster.submit("--wait --wrap true");
}

#[test]
fn an_edited_conf_is_applied_at_restart_but_a_stale_one_undoes_nothing() {
    let cluster = Cluster::up("--nodes 1 --set KillWait=11");
    let kill_wait = "scontrol show config | awk '$1 == \"KillWait\" { print $3 }'";
    let edit = |from, to| cluster.ok(&format!("sed -i s/KillWait={from}/KillWait={to}/ \"$CLUSTER\"/slurm.conf"));
    cluster.wait_for_text("ls \"$CLUSTER\"/data/*/conf-at-last-start | wc -l", "3");
    edit(11, 12);
    cluster.ok("cp -p \"$CLUSTER\"/slurm.conf stale");
    cluster.stop(&cluster.follower());
    cluster.restart();
    cluster.wait_for(kill_wait, "12");

    edit(12, 13);
    cluster.ok("scontrol reconfigure && mv stale \"$CLUSTER\"/slurm.conf");
    THREE.iter().for_each(|name| cluster.kill(name));
    cluster.restart();
    cluster.wait_for_text("cat \"$CLUSTER\"/log/ctl*", "older than the cluster's definition");
    assert_eq!(cluster.ok(kill_wait), "13");
}

#[test]
fn reservation_hooks_and_mail_run_and_one_that_hangs_holds_up_nothing() {
    let cluster = Cluster::unstarted();
    let work = cluster.path("").display().to_string();
    cluster.script("begin", &format!("echo \"begin $1\" >> {work}/hooks; exec sleep 60"));
    cluster.script("end", &format!("echo \"end $1\" >> {work}/hooks"));
    cluster.script("mail", &format!("echo \"$1|$2|$3\" >> {work}/mails"));
    cluster.ok("berth up \"$CLUSTER\" --controllers 1 --nodes 1 --set PrologEpilogTimeout=2 \
                --set ResvProlog=$WORK/begin --set ResvEpilog=$WORK/end --set MailProg=$WORK/mail");
    cluster.ok("scontrol create reservation Name=r Users=root StartTime=now Duration=60 NodeCnt=1");
    cluster.wait_for("cat hooks", "begin r");
    cluster.ok("scontrol delete ReservationName=r");
    cluster.wait_for("cat hooks", "begin r\nend r");
    cluster.wait_for_log("ctl1", "killed it after 2s");

    let job = cluster.submit("--mail-type END --mail-user ada@example.org --wrap true");
    assert_mentions(&cluster.wait_for_text("cat mails", "|ada@example.org"), &["-s|", &job]);
}
