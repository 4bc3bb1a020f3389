//! The same command lines on Debian's Slurm and on Berth. `differential.txt` has the lines and the rules.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;

use crate::harness::{ADA, BOB, Cluster, Outcome, Shell, needs_root};

const SCRIPT: &str = include_str!("differential.txt");
const GUIDE: &str = include_str!("../../docs/slurm.md");
const LAUNCHER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/private-slurm");
const SETTINGS: &str = "--nodes 4 --cpus 4 --set Licenses=matlab:4 --set SelectTypeParameters=CR_CPU \
    --set 'PartitionName=batch Nodes=n[1-4] Default=YES' --set 'PartitionName=debug Nodes=n[3-4] MaxTime=30 DefaultTime=10'";
/// Each side has a directory of its own under `$WORK`.
const NORMALIZE: &str = r#"sed -E -e "s|$PWD|DIR|g" -e 's/20[0-9-]{8}T[0-9:]{8}/YYYY-MM-DDThh:mm:ss/g' \
    -e 's/^[A-Z][a-z]{2} [A-Z][a-z]{2} [0-9: ]{16}$/DATE/' -e 's/ [0-4]:[0-9]{2}( |$)/ m:ss\1/g'"#;

struct Case {
    user: &'static str,
    /// The row of the guide's table that explains why the two differ.
    difference: Option<&'static str>,
    line: &'static str,
    /// The line is repeated until it prints this, and is not compared.
    until: Option<&'static str>,
}

fn cases() -> Vec<Case> {
    let parse = |text: &'static str| {
        let (head, line) = text.split_once("$ ").unwrap();
        let (user, difference) = head.split_once(' ').map_or((head, None), |(user, topic)| (user, Some(topic)));
        let (line, until) = line.split_once(" ==> ").map_or((line, None), |(line, until)| (line, Some(until)));
        let user = [("ada", ADA), ("bob", BOB), ("root", "root")].into_iter().find(|entry| entry.0 == user).unwrap().1;
        Case { user, difference: difference.map(|topic| topic.trim_matches(['(', ')'])), line, until }
    };
    SCRIPT.lines().filter(|text| !text.is_empty() && !text.starts_with('#')).map(parse).collect()
}

/// Stops Slurm when its input closes, which happens however the test ends.
struct Janitor(Child);

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

fn play(shells: &[(&str, Shell)], side: &str, setup: &str) -> Vec<Outcome> {
    let directory = shells[0].1.path(side);
    fs::create_dir(&directory).unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o777)).unwrap();
    let run = |case: Case| {
        let shell = &shells.iter().find(|(user, _)| *user == case.user).unwrap().1;
        let line = format!(
            "cd {side}; {setup}; umask 0; ({}) >.out 2>.err; status=$?; {NORMALIZE} .out; {NORMALIZE} .err >&2; exit $status",
            case.line
        );
        if let Some(expected) = case.until {
            shell.wait_for(&line, expected);
        }
        shell.run(&line)
    };
    cases().into_iter().map(run).collect()
}

/// Berth may follow Slurm's words with lines that give the cause.
fn agree(slurm: &Outcome, berth: &Outcome) -> bool {
    let mut lines = berth.stderr.lines().map(str::trim_end);
    slurm.status == berth.status
        && slurm.stdout == berth.stdout
        && slurm.stderr.is_empty() == berth.stderr.is_empty()
        && slurm.stderr.lines().all(|line| lines.next() == Some(line.trim_end()))
        && lines.all(|line| line.contains(": error: "))
}

#[test]
fn commands_answer_as_slurms_do_but_for_the_documented_differences() {
    needs_root!();
    if !Path::new("/usr/sbin/slurmctld").exists() {
        return eprintln!("skipped: Debian's Slurm is not installed");
    }
    let home = tempfile::Builder::new()
        .prefix("berth-slurm")
        .permissions(Permissions::from_mode(0o755))
        .tempdir()
        .unwrap()
        .keep();
    let mut janitor = Command::new("/bin/sh");
    janitor.args(["-c", r#"read -r _; "$0" down "$1"; rm -rf "$1""#, LAUNCHER]).arg(&home);
    let _janitor = Janitor(janitor.stdin(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn().unwrap());
    let cluster = Cluster::up(&format!("--controllers 1 {SETTINGS}"));
    let home = home.display();
    let eager = "--set SchedulerParameters=batch_sched_delay=0,sched_interval=1 --set SchedulerType=sched/builtin";
    let started = cluster.run(&format!("'{LAUNCHER}' up {home} {SETTINGS} {eager}"));
    if started.stderr.contains("is not a loopback name") {
        return eprintln!("skipped: {}", started.stderr);
    }
    assert_eq!(started.status, Some(0), "{started:?}");

    let shells = ["root", ADA, BOB].map(|user| (user, cluster.user(user)));
    let (slurm, berth) = thread::scope(|scope| {
        let slurm =
            scope.spawn(|| play(&shells, "slurm", &format!("export SLURM_CONF={home}/slurm.conf PATH=/usr/bin:/bin")));
        let berth = play(&shells, "berth", "true");
        (slurm.join().unwrap(), berth)
    });

    let mut surprises = String::new();
    for ((case, slurm), berth) in cases().iter().zip(slurm).zip(berth).filter(|((case, _), _)| case.until.is_none()) {
        let is_documented = case.difference.is_some_and(|topic| GUIDE.contains(&format!("\n| {topic} | Different |")));
        if agree(&slurm, &berth) == is_documented {
            let show = |it: &Outcome| format!("exit {:?}\n{}\n[stderr] {}", it.status, it.stdout, it.stderr);
            let verdict = if is_documented { "no longer differs" } else { "differs" };
            surprises +=
                &format!("\n$ {} {verdict}\n--- Slurm: {}\n--- Berth: {}\n", case.line, show(&slurm), show(&berth));
        }
    }
    assert!(surprises.is_empty(), "{surprises}");
}
