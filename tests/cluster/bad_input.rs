//! Bad input gets an error that names it, and changes nothing.

use crate::harness::{Cluster, assert_mentions};

#[test]
fn a_bad_option_script_or_reservation_is_named_and_changes_nothing() {
    let cluster = Cluster::up("--controllers 1 --nodes 2");
    cluster.script("typo", "#SBATCH --tiem=5\ntrue");
    cluster.script("wrapped", "#SBATCH --wrap=hostname\ntrue");
    cluster.ok("echo true >bare; printf '#!/bin/sh\\r\\ntrue\\r\\n' >dos");
    let reserve = "scontrol create reservation StartTime=now+1hour Users=root";
    for (line, named) in [
        ("sbatch --bogus --wrap true", "--bogus"),
        ("sbatch -p nowhere --wrap true", "nowhere"),
        ("sbatch typo", "--tiem"),
        ("sbatch wrapped", "--wrap"),
        ("SLURM_HINT=memory_bound sbatch --wrap true", "SLURM_HINT"),
        ("SBATCH_PROFILE=all sbatch --wrap true", "SBATCH_PROFILE"),
        ("scontrol update JobId= JobName=a Nice=1", "not a job id"),
        ("sbatch bare", "#!"),
        ("sbatch dos", "DOS line breaks"),
        ("sbatch missing", "missing"),
        (&format!("{reserve} EndTime=now+5minutes Nodes=n1"), "end before it starts"),
        (&format!("{reserve} Duration=5 Nodes=n1 Flags=DAILY,WEEKLY"), "WEEKLY"),
        (&format!("{reserve} Duration=5 Nodes=n9"), "n9"),
        (&format!("{reserve} Duration=5 NodeCnt=99"), "99"),
        ("scontrol create reservation StartTime=now Duration=5 Nodes=n1 Users=nosuchuser", "nosuchuser"),
    ] {
        assert_mentions(&cluster.fails(line), &[named]);
    }
    assert_eq!(cluster.ok("squeue -h -t all; scontrol show reservation"), "No reservations in the system");
}

#[test]
fn a_bad_conf_line_is_named_and_starts_nothing() {
    let cluster = Cluster::unstarted();
    cluster.ok("printf 'NodeName=n1\\nAccountingStoragePass=sesame\\nKillWait=soon\\nUsePAM=1\\n' >bad.conf");
    let expected = ["bad.conf:3: KillWait", "\"soon\"", "bad.conf:4: UsePAM"];
    assert_mentions(&cluster.fails("berth up \"$CLUSTER\" --conf bad.conf"), &expected);
    assert_mentions(&cluster.fails("berth up \"$CLUSTER\" --set KilWait=5"), &["did you mean KillWait?"]);
    assert_mentions(&cluster.fails("berth up \"$CLUSTER\" --conf gone.conf"), &["cannot read gone.conf"]);
    assert_eq!(cluster.ok("ls \"$CLUSTER\""), "");

    let check = cluster.run("berth check bad.conf");
    assert_eq!(check.status, Some(1));
    assert_mentions(&check.stdout, &expected);
    assert!(!format!("{check:?}").contains("sesame"));
}

#[test]
fn a_simulation_refuses_an_unknown_zone_and_a_file_without_reservations() {
    let shell = Cluster::unstarted();
    shell.ok(
        "printf '; MaxProcs: 1\\n1 0 0 9 1 -1 -1 1 60 -1 1 1 1 -1 -1 -1 -1 -1\\n' >swf; : >empty; berth simulate swf",
    );
    assert_mentions(&shell.fails("berth simulate swf --reservations empty"), &["empty: it has no"]);
    assert_mentions(&shell.fails("echo '; TimeZoneString: Mars' >>swf; berth simulate swf"), &["\"Mars\" is no zone"]);
}
