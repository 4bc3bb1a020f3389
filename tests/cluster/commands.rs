//! Slurm's commands, in what the comparison with Slurm cannot show.

use serde_json::Value;

use crate::harness::{ADA, BOB, Cluster, assert_mentions, field, needs_root};

fn small_cluster() -> Cluster {
    Cluster::up("--controllers 1 --nodes 2")
}

#[test]
fn sacct_lists_jobs_and_steps() {
    let cluster = small_cluster();
    assert_eq!(cluster.run("sbatch -W -J steps -n2 --wrap 'srun true; srun -n1 sh -c \"exit 4\"'").status, Some(4));
    let expected = "\
JobID           JobName  Partition    Account  AllocCPUS      State ExitCode 
------------ ---------- ---------- ---------- ---------- ---------- -------- 
1                 steps      batch                     2     FAILED      4:0";
    assert_eq!(cluster.ok("sacct -X"), expected);
    assert_eq!(
        cluster.ok("sacct -P -j 1 -o jobid,jobname,state,exitcode,ntasks,derivedexitcode"),
        "JobID|JobName|State|ExitCode|NTasks|DerivedExitCode\n1|steps|FAILED|4:0||4:0\n1.batch|batch|FAILED|4:0|1|\n\
         1.0|true|COMPLETED|0:0|2|\n1.1|sh|FAILED|4:0|1|"
    );
    assert_eq!(cluster.ok("sacct -np -j 1.0 -j 1.batch,1.7 -o JobID"), "1.batch|\n1.0|");

    let sleeper = cluster.submit("-J a-rather-long-name --wrap 'touch started; sleep 600'");
    let array = cluster.submit("-H --array=0-9%2 --wrap true");
    cluster.wait_for("ls started", "started");
    let list = |options: &str| cluster.ok(&format!("sacct -XnP --delimiter=, -o JobID,State {options}"));
    assert_eq!(list("-M all -S now-1hour -E now"), "1,FAILED\n2,RUNNING\n3_[0-9%2],PENDING");
    assert_eq!(list("-s pending,f"), "1,FAILED\n3_[0-9%2],PENDING");
    assert_eq!(list("-S now-1hour -s running"), "1,FAILED\n2,RUNNING");
    assert_eq!(list("-S 2020-01-01 -E 2020-01-02T12:00"), "");
    assert_eq!(list("--name=steps"), "1,FAILED");
    assert_eq!(list(&format!("-j {array}_4")), "3_4,PENDING");

    cluster.ok(&format!("scancel {sleeper}"));
    let uid = nix::unistd::getuid();
    let cancelled = format!("2|CANCELLED by {uid}|0:0\n2.batch|CANCELLED|0:15");
    cluster.wait_for("sacct -nP -j 2 -o JobID,State,ExitCode", &cancelled);
    assert_eq!(cluster.ok("sacct -Xn -j 2 -o JobName,State,NodeList%-4"), "a-rather-+ CANCELLED+ n1");
    for (line, words) in [
        ("sacct -j abc", "Bad job/step specified: abc"),
        ("sacct -o Elasped", "did you mean Elapsed?"),
        ("sacct -S bogus", "\"bogus\" is not a time"),
        ("sacct -M elsewhere", "no cluster \"elsewhere\""),
        ("sacct '|' tail -1", "sacct:"),
    ] {
        assert_mentions(&cluster.fails(line), &[words]);
    }
}

#[test]
fn sacct_shows_users_their_own_jobs_unless_asked() {
    needs_root!();
    let cluster = small_cluster();
    cluster.ok(&format!("scontrol create reservation=course StartTime=now Duration=10 Nodes=n1 Users={BOB}"));
    let (ada, bob) = (cluster.user(ADA), cluster.user(BOB));
    ada.submit("-H --wrap true");
    bob.submit("--reservation=course -t 1 --wrap true");
    let ids = |options: &str| ada.ok(&format!("sacct -XnP -o JobID {options} 2>&1 | xargs"));
    assert_eq!([ids(""), ids("-a"), ids("-j 2"), ids("-a --reservation=course")], ["1", "1 2", "2", "2"]);
    assert_mentions(&ada.ok("script -qc sacct /dev/null"), &["showing your own jobs; -a shows everyone's"]);
}

#[test]
fn listings_print_json_with_slurms_keys() {
    let cluster = Cluster::up("--controllers 1 --nodes 2 --set Licenses=matlab:4");
    cluster.ok("scontrol create reservation=r StartTime=now+1day Duration=10 Nodes=n1 Users=0 Flags=DAILY,PURGE_COMP");
    cluster.submit("-J 'två \"ord\"' -t 5 -c 2 --wrap 'sleep 600'");
    cluster.wait_for_job("1", "%T", "RUNNING");
    for (line, pointer, expected) in [
        ("squeue --json", "/jobs/0/name", Value::from("två \"ord\"")),
        ("squeue --json", "/jobs/0/job_state/0", "RUNNING".into()),
        ("squeue --json -t pd", "/jobs", Value::Array(Vec::new())),
        ("scontrol show job 1 --json", "/jobs/0/time_limit/number", 5.into()),
        ("sacct --json", "/jobs/0/state/current/0", "RUNNING".into()),
        ("sinfo --json", "/nodes/0/alloc_cpus", 2.into()),
        ("scontrol --json show partition", "/partitions/0/nodes/configured", "n[1-2]".into()),
        ("scontrol --json show reservation", "/reservations/0/users", "root".into()),
        ("sinfo -T --json", "/reservations/0/purge_completed/time/number", 300.into()),
        ("scontrol --json show licenses", "/licenses/0/Free", 4.into()),
    ] {
        let document: Value = serde_json::from_str(&cluster.ok(line)).unwrap();
        assert_eq!(document.pointer(pointer), Some(&expected), "{line}");
    }
}

#[test]
fn users_text_survives_and_never_reaches_a_terminal_raw() {
    let cluster = small_cluster();
    let hostile = r#""$(printf 'a\033[2Jb\nc\302\233')""#;
    cluster.submit(&format!("-H -J {hostile} --comment={hostile} --wrap true"));
    cluster.submit("-H -J '计算 två' --wrap true");
    cluster.ok(&format!("scontrol update node=n1 state=drain reason={hostile}"));
    assert_eq!(cluster.ok("squeue -h -o '%8j|'"), "a\\u{1b}[|\n计算 två  |");
    for line in [
        "squeue -o %all",
        "squeue --json",
        "sacct -P -o ALL",
        "scontrol show job",
        "scontrol show node",
        "sinfo -o %E",
        "berth status --json",
        &format!("sbatch -p {hostile} --wrap true"),
        &format!("scontrol show res {hostile}"),
    ] {
        let shown = cluster.run(&format!("{line} 2>&1")).stdout;
        assert!(shown.contains("[2Jb\\nc") && !shown.contains(['\x1b', '\u{9b}']), "{line}: {shown:?}");
    }
}

#[test]
fn a_closed_pipe_ends_a_listing_quietly() {
    let cluster = small_cluster();
    cluster.submit("-H --array=1-100000 --wrap true");
    let outcome = cluster.run("(squeue -r -h -o %i; echo $? >status) | head -1; cat status");
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("1_1\n0", ""));
    assert_mentions(&cluster.fails("squeue >/dev/full"), &["cannot write the output"]);
}

#[test]
fn a_cancel_with_an_empty_filter_cancels_nothing() {
    let cluster = small_cluster();
    cluster.submit("-H --wrap true");
    for option in ["-u", "-n", "-p", "-A", "-w", "-R", "-t", ""] {
        cluster.run(&format!("scancel {option} '' --state=pending"));
        assert_eq!(cluster.job("1", "%T"), "PENDING", "{option}");
    }
}

#[test]
fn variables_narrow_a_cancel_unless_options_override_them() {
    let cluster = small_cluster();
    cluster.ok("for name in a b c; do sbatch -H -J $name --wrap true; done");
    cluster.ok("SCANCEL_NAME=a scancel --me; SCANCEL_NAME=b scancel --name=c; SCANCEL_PARTITION=other scancel 2");
    assert_mentions(&cluster.fails("scancel --me -u daemon"), &["give one of them"]);
    assert_eq!(cluster.ok("squeue -h -o %j"), "b");
    assert_mentions(&cluster.fails("SCANCEL_INTERACTIVE=true scancel 2"), &["SCANCEL_INTERACTIVE is not supported"]);
}

#[test]
fn signed_names_change_an_access_list_and_do_not_replace_it() {
    let cluster = small_cluster();
    cluster.ok("scontrol create reservation=r StartTime=now Duration=5 Nodes=n1 Users=daemon,bin");
    for (change, users) in [
        ("Users=-bin", "daemon"),
        ("Users=+root", "daemon,root"),
        ("Users=+bin,-root", "daemon,bin"),
        ("Users= Users=-bin", "-bin"),
        ("Users=root", "root"),
    ] {
        let shown = cluster.ok(&format!("scontrol update reservation=r {change} && scontrol show reservation r"));
        assert_eq!(field(&shown, "Users"), users, "{change}");
    }
}

#[test]
fn scontrol_changes_pending_jobs_and_tests_reservations() {
    let cluster = small_cluster();
    let running = cluster.submit("-N2 --exclusive -t 30 --wrap 'sleep 600'");
    cluster.wait_for_job(&running, "%T", "RUNNING");
    let waiting = cluster.submit("-t 20 --wrap true");
    cluster.ok(&format!("scontrol update job {waiting} NumNodes=2 TimeLimit+=10 Nice=5 MinMemoryNode=1G"));
    assert_eq!(cluster.job(&waiting, "%D %l %y %m"), "2 30:00 5 1G");
    let cleared = cluster.ok(&format!("scontrol update job {waiting} TimeMin=0 && scontrol show job {waiting}"));
    assert_eq!(field(&cleared, "TimeMin"), "N/A");

    let words = "reservation=m StartTime=now+40minutes Duration=60 Nodes=ALL Users=root Flags=WEEKLY Until=now+20days";
    let forecast = cluster.ok(&format!("scontrol --test-only create {words}"));
    assert_mentions(&forecast, &["Nodes=n[1-2]", &format!("Job {waiting} of "), "nothing has changed"]);
    assert_eq!(cluster.ok("scontrol show reservation"), "No reservations in the system");
    assert_mentions(&cluster.fails(&format!("scontrol --test-only hold {waiting}")), &["--test-only"]);
    cluster.ok(&format!("scontrol create {words}"));
    let shown = cluster.ok("scontrol show reservation m");
    assert_eq!(field(&shown, "TimeZone"), "UTC");
    assert!(field(&shown, "Until") > field(&shown, "EndTime"));

    cluster.ok("scontrol update PartitionName=batch Nodes-=n2 MaxTime=2:00:00");
    assert_eq!(cluster.ok("sinfo -h -o '%N %l'"), "n1 2:00:00");
    cluster.ok("echo KillWait=7 >>\"$CLUSTER/slurm.conf\"; scontrol reconfigure");
    assert_eq!(
        cluster.ok("sinfo -h -o '%N %l'; scontrol show config KillWait | tail -1"),
        "n[1-2] infinite\nKillWait                = 7 sec"
    );
}

#[test]
fn commands_work_or_fail_clearly_without_a_cluster() {
    let shell = Cluster::unstarted();
    let unreachable = "Unable to contact slurm controller (connect failure)";
    let complaint = shell.fails("berth sbatch --wrap true");
    assert!(
        complaint.starts_with(&format!("sbatch: error: Batch job submission failed: {unreachable}\n")),
        "{complaint}"
    );
    let listing = shell.run("berth squeue");
    assert!(listing.stderr.starts_with(&format!("slurm_load_jobs error: {unreachable}\n")), "{listing:?}");
    assert_eq!((listing.status, listing.stdout.as_str()), (Some(1), ""));
    for command in ["sacct", "sinfo", "scancel 1", "scontrol show job"] {
        assert_mentions(&shell.fails(&format!("berth {command}")), &[unreachable, "berth env"]);
    }
    assert_mentions(
        &shell.fails("SBATCH_SPREAD_JOB=1 berth sbatch --wrap true"),
        &["SBATCH_SPREAD_JOB is not supported"],
    );
    assert_eq!(shell.ok("SLURM_NODELIST='n[08-10]' berth scontrol show hostnames"), "n08\nn09\nn10");
    assert!(shell.ok("berth sinfo --version").starts_with("slurm 23.11.0\nberth "));
    assert_mentions(&shell.ok("berth sbatch --help"), &["--any-reservation", "Examples:"]);
    assert_mentions(&shell.ok("berth manual man && cat man/squeue.1"), &[".TH SQUEUE 1"]);
    assert_mentions(&shell.ok("cat man/berth.1 man/berth-why.1"), &[".TH berth 1", "berth why job 1234"]);
    let complete = "source <(berth completions bash); COMP_WORDS=(sbatch --any); COMP_CWORD=1; _sbatch sbatch --any sbatch; echo $COMPREPLY";
    assert_eq!(shell.ok(&format!("bash -c '{complete}'")), "--any-reservation");
}

#[test]
fn request_options_decide_what_a_job_gets() {
    let cluster = Cluster::unstarted();
    let conf = "SelectType=select/cons_tres\nSelectTypeParameters=CR_Core_Memory\nSlurmdParameters=config_overrides\n\
        NodeName=c[1-2] Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=8000 Features=intel,ib\n\
        NodeName=g[1-2] CPUs=8 RealMemory=8000 Gres=gpu:a100:2,gpu:t4:2 Features=amd,ib Weight=10\n\
        PartitionName=cpu Nodes=c[1-2] Default=YES\nPartitionName=gpu Nodes=g[1-2]\nDefMemPerCPU=100\n";
    std::fs::write(cluster.path("site.conf"), conf).unwrap();
    cluster.ok("berth up \"$CLUSTER\" --controllers 1 --conf site.conf");
    for (options, expected) in [
        ("-N2 --ntasks-per-node=2 -c2 --mem-per-cpu=1G", "c[1-2] cpu=8,mem=8G,node=2,billing=8"),
        ("-x c1 --mem=0", "c2 cpu=2,mem=8000M,node=1,billing=2"),
        ("-w c2 -n4 --ntasks-per-socket=1", "c[1-2] cpu=4,mem=400M,node=2,billing=4"),
        ("-p cpu,gpu -C 'amd&ib' --exclusive --mem=1G", "g1 cpu=8,mem=1G,node=1,billing=8,gres/gpu=4"),
        ("-p gpu --gres=gpu:t4:1 --cpus-per-gpu=2 --mem-per-gpu=1G", "g1 cpu=2,mem=1G,node=1,billing=2,gres/gpu=1"),
        ("-p gpu -n2 --gpus-per-task=a100:2", "g[1-2] cpu=2,mem=200M,node=2,billing=2,gres/gpu=4"),
        ("-p gpu --gpus=2 --ntasks-per-gpu=2", "g1 cpu=4,mem=400M,node=1,billing=4,gres/gpu=2"),
    ] {
        let job = cluster.submit(&format!("--wait {options} --wrap true"));
        assert_eq!(
            cluster.ok(&format!("squeue -h -t all -j {job} -O 'NodeList: ,tres-alloc:'")),
            expected,
            "{options}"
        );
    }
    for (options, cause) in [("--gres=gpu", "GPU"), ("-N9", "9 nodes"), ("--deadline=now+5minutes -t 10", "deadline")] {
        assert_mentions(&cluster.fails(&format!("sbatch {options} --wrap true")), &["submission failed", cause]);
    }
}

#[test]
fn dependencies_order_jobs_and_array_tasks() {
    let cluster = small_cluster();
    let first = cluster.submit("-H --array=0-2 --wrap 'test $SLURM_ARRAY_TASK_ID != 1'");
    let follow = |options: &str| cluster.submit(&format!("{} --wrap true", options.replace("ID", &first)));
    let followers = [
        ("-d after:ID", "CD"),
        ("-d afterany:ID", "CD"),
        ("-d afternotok:ID", "CD"),
        ("-d afterok:ID", "PD"),
        ("-d afterok:ID --kill-on-invalid-dep=yes", "CA"),
        ("-d afterok:ID_0:ID_2", "CD"),
        ("-d 'afterok:ID_1?afterok:ID_2'", "CD"),
        ("-d afterok:ID_1,afterok:ID_2", "PD"),
        ("-d aftercorr:ID --array=0-2", "CD\nPD\nCD"),
    ]
    .map(|(options, states)| (follow(options), states));
    assert_eq!(cluster.ok("squeue -h -o %r | sort -u"), "Dependency\nJobHeldUser");
    cluster.ok(&format!("scontrol release {first}"));
    cluster.wait_for("squeue -h -o %r | sort -u", "DependencyNeverSatisfied");
    for (job, states) in followers {
        assert_eq!(cluster.ok(&format!("squeue -h -t all -S i -j {job} -o %t")), states, "job {job}");
    }
}
