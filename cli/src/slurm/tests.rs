//! The rules of command lines. What needs a cluster is in the whole-cluster tests.

use berth_model::{GpusPer, MailEvents, Memory, Shape, Submission};
use itertools::Itertools;

use super::export::Export;
use super::job_options::JobOptions;
use super::sbatch::PROGRAM as SBATCH;
use super::{PROGRAMS, manual};

/// The submission, or what is printed instead.
fn submission(line: &str) -> Result<Submission, String> {
    let mut job = JobOptions::default();
    let line = SBATCH.parse(line.split(' ').map(Into::into).collect());
    let submission = line.and_then(|line| job.take(&line)).and_then(|()| job.submission(&SBATCH, "default"));
    submission.map_err(|failure| failure.lines(&SBATCH).join("\n"))
}

fn shape(line: &str) -> Shape {
    submission(line).unwrap().spec.shape
}

#[test]
fn options_follow_getopt_long() {
    for line in [
        "--job-name=a",
        "--job-name a",
        "--job a",
        "-Ja",
        "-J a",
        "-HJa",
        "-HJ a",
        "-J b -J a",
        "-Ja script -Jb",
        "-Ja -- -Jb",
    ] {
        assert_eq!(submission(line).unwrap().spec.name, "a", "{line}");
    }
    assert_eq!(submission("-J=a").unwrap().spec.name, "=a");
    assert_eq!(submission("--nice 5").unwrap().spec.nice, 100);
    assert_eq!(submission("--nice=-5").unwrap().spec.nice, -5);
    assert_eq!(shape("--tasks=2").tasks_per_node, Some(2));
    assert_eq!(shape("--mem 1G").memory, Some(Memory::PerNode(1024)));
    assert_eq!(
        submission("--mail-type=begin --mail-type=END").unwrap().spec.mail_events,
        MailEvents::BEGIN | MailEvents::END
    );
}

#[test]
fn bad_options_are_named() {
    let cases = [
        ("--bogus=1", "sbatch: unrecognized option '--bogus=1'"),
        ("--partiton=a", "did you mean --partition?"),
        ("--node=1", "option '--node=1' is ambiguous; possibilities: '--nodes' '--nodelist' '--nodefile'"),
        ("-Z", "invalid option -- 'Z'"),
        ("-J", "option requires an argument -- 'J'"),
        ("--time", "option '--time' requires an argument"),
        ("--hold=yes", "option '--hold' doesn't allow an argument"),
        ("--mem=1.5G", "sbatch: error: Invalid --mem specification\nsbatch: error: \"1.5G\" is not a size"),
        ("--mem=1G --mem-per-cpu=1G", "mutually exclusive"),
        ("--contiguous", "--contiguous is not supported"),
        ("--exclusive=user", "\"user\" is not supported"),
        ("--gres=gpu:a:1,gpu:b:1", "one type of GPU"),
        ("--gpus=5 --gpus-per-node=2", "not a multiple"),
        ("--gres=gpu:2 --gpus-per-task=1 --ntasks-per-node=4", "more than the 2 GPUs"),
    ];
    for (line, words) in cases {
        let complaint = submission(line).unwrap_err();
        assert!(complaint.contains(words), "{line}: {complaint}");
    }
}

#[test]
fn one_option_does_not_take_back_the_whole_cores_of_another() {
    assert!(shape("--threads-per-core=1 --ntasks-per-core=2").whole_cores);
    assert!(shape("--ntasks-per-core=2 --threads-per-core=1").whole_cores);
    assert!(!shape("--hint=nomultithread --hint=multithread").whole_cores);
}

#[test]
fn gpu_options_combine() {
    let summary = |line| {
        let Shape { gpus, nodes, tasks, tasks_per_node, .. } = shape(line);
        (gpus.map(|(per, group)| (per, group.count)), nodes, tasks, tasks_per_node)
    };
    assert_eq!(summary("--gres=gpu:0"), (None, None, None, None));
    assert_eq!(summary("--gpus=8 --gpus-per-node=4"), (Some((GpusPer::Node, 4)), Some((2, 2)), None, None));
    assert_eq!(summary("--gpus=8 --gpus-per-task=2"), (Some((GpusPer::Job, 8)), None, Some(4), None));
    assert_eq!(summary("--gres=gpu:4 --gpus-per-task=1"), (Some((GpusPer::Node, 4)), None, None, Some(4)));
    assert_eq!(summary("-n 5 --ntasks-per-gpu=2"), (Some((GpusPer::Job, 3)), None, Some(5), None));
    assert_eq!(summary("--gpus=2 --ntasks-per-gpu=2"), (Some((GpusPer::Job, 2)), None, Some(4), None));
}

#[test]
fn export_selects_variables() {
    let exported = |text: &str| {
        let export: Export = text.parse().unwrap();
        let environment = export.select(["A", "B", "SLURM_X"].map(|name| (name.into(), "1".into())));
        let entries =
            environment.iter().map(|(name, value)| format!("{}={}", name.display(), value.display())).join(" ");
        (entries, export.needs_login_environment())
    };
    assert_eq!(exported("ALL,B=2"), ("A=1 B=2 SLURM_X=1".into(), false));
    assert_eq!(exported("none"), ("SLURM_X=1".into(), true));
    assert_eq!(exported("NIL"), ("SLURM_X=1".into(), false));
    assert_eq!(exported("A,C='x,y',D"), ("A=1 C=x,y SLURM_X=1".into(), true));
    assert_eq!(exported("C=it's,A"), ("A=1 C=it's SLURM_X=1".into(), true));
}

#[test]
fn help_and_manual_cover_every_option() {
    for (program, (_, page)) in PROGRAMS.iter().zip(manual::pages()) {
        let help = manual::help(program);
        for spec in program.specs().iter().unique_by(|spec| spec.long()) {
            let name = format!("--{}", spec.long());
            assert!(!spec.supported || help.contains(&name), "{} {name}", program.name);
            assert!(page.contains(&name.replace('-', "\\-")), "{} {name}", program.name);
        }
    }
    manual::outlines().for_each(clap::Command::debug_assert);
}

#[test]
fn damaged_options_are_read_or_refused() {
    let line =
        "-N2-4 -n8 -c2 --mem=4G -t1-2:03 --gres=gpu:a100:2 -a1-9:2%3 -dafterok:7 --nice=5 -HJx --signal=B:USR1@60";
    crate::fuzz::assert_survives(line, |line| submission(line).is_ok());
    crate::fuzz::assert_survives("12,13_[4-9%2],14.0,15.batch", |text| {
        super::selection::Selection::default().add_jobs(text).is_ok()
    });
    crate::fuzz::assert_survives("ALL,A=\"b,c\",D", |text| text.parse::<Export>().is_ok());
}
