//! The workloads. Each gets a fresh cluster, and checks that the work was really done.

use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use berth_model::{Command, JobSpec, Payload, Span, Submission, Time};
use berth_protocol::now;
use jiff::tz::TimeZone;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, Uid, User};

use crate::report::Target::{self, Below, LeadBelow, Times};
use crate::report::{Measure, Samples};
use crate::restart;
use crate::site::Profile::{Default, Defer, Eager, Guide};
use crate::site::System::{self, Slurm, TracedBerth};
use crate::site::{Site, mebibytes, source, succeed, wait_until};

pub struct Scenario {
    pub name: &'static str,
    pub rounds: usize,
    /// Of Slurm's profiles, those that have done best at one of its measures.
    pub rivals: &'static [System],
    pub run: fn(&Site, Scale) -> Result<Samples>,
}

#[derive(Clone, Copy)]
pub struct Scale {
    pub divisor: usize,
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario { name: "sbatch", rounds: 3, rivals: &[Slurm(Default), Slurm(Eager), Slurm(Guide)], run: sbatch },
    Scenario { name: "library", rounds: 3, rivals: &[Slurm(Default), Slurm(Defer)], run: library },
    Scenario { name: "start", rounds: 1, rivals: &[Slurm(Eager), Slurm(Defer)], run: start },
    Scenario { name: "srun", rounds: 3, rivals: &[Slurm(Default), Slurm(Eager)], run: srun },
    Scenario { name: "array", rounds: 3, rivals: &[Slurm(Default)], run: array },
    Scenario { name: "deep-queue", rounds: 1, rivals: &[Slurm(Defer)], run: deep_queue },
    Scenario { name: "reservations", rounds: 1, rivals: &[Slurm(Default)], run: reservations },
    Scenario { name: "window", rounds: 1, rivals: &[Slurm(Default)], run: window },
    Scenario { name: "footprint", rounds: 1, rivals: &[Slurm(Default)], run: footprint },
    Scenario { name: "failover", rounds: 1, rivals: &[], run: failover },
    Scenario { name: "every-command", rounds: 1, rivals: &[], run: crate::every_command::run },
    Scenario { name: "agents", rounds: 1, rivals: &[], run: crate::many_agents::run },
    Scenario { name: "tracing", rounds: 5, rivals: &[TracedBerth], run: tracing },
];

const HELD_JOB: &str = "sbatch --hold -o /dev/null --wrap true";
const CLOCK_SCRIPT: &str = "date +%s%N";

impl Scale {
    pub fn of(self, count: usize) -> usize {
        count.div_ceil(self.divisor)
    }
}

pub fn samples(name: &'static str, unit: &'static str, target: Target, values: Vec<f64>) -> (Measure, Vec<f64>) {
    (Measure { name, unit, target }, values)
}

pub fn milliseconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let begun = Instant::now();
    work().map(|()| begun.elapsed().as_secs_f64() * 1e3)
}

/// Calls a second, when each of the clients makes `calls` of them.
pub fn rate(clients: usize, calls: usize, call: impl Fn() -> Result<()> + Sync) -> Result<f64> {
    let time = milliseconds(|| {
        thread::scope(|scope| {
            let threads: Vec<_> = (0..clients).map(|_| scope.spawn(|| (0..calls).try_for_each(|_| call()))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a client panicked"))
        })
    })?;
    Ok((clients * calls) as f64 / time * 1e3)
}

fn timings(site: &Site, count: usize, line: &str) -> Result<Vec<f64>> {
    (0..count).map(|_| milliseconds(|| site.run(line))).collect()
}

fn expect_pending(site: &Site, expected: usize) -> Result<()> {
    let pending = site.output("squeue -h -t pending -o %i")?.lines().count();
    ensure!(pending == expected, "{pending} jobs are pending, and not {expected}");
    Ok(())
}

fn user() -> Result<String> {
    Ok(User::from_uid(Uid::effective())?.context("this user has no name")?.name)
}

fn sbatch(site: &Site, scale: Scale) -> Result<Samples> {
    let single = timings(site, scale.of(200), HELD_JOB)?;
    let crowd = rate(8, scale.of(100), || site.run(HELD_JOB))?;
    expect_pending(site, scale.of(200) + 8 * scale.of(100))?;
    Ok(vec![
        samples("One sbatch call", "ms", Times(2.0), single),
        samples("sbatch from eight clients", "calls/s", Times(2.0), vec![crowd]),
    ])
}

fn take_every_node(site: &Site) -> Result<()> {
    site.script("blocker", "sleep 3000")?;
    site.run("sbatch -N4 --exclusive -t 60 -o /dev/null blocker")?;
    wait_until(|| Ok(!site.output("squeue -h -t running")?.is_empty()))
}

/// Queues jobs through each system's own library, from programs that each wait for every answer. Returns their rate.
fn fill_queue(site: &Site, programs: usize, jobs: usize) -> Result<f64> {
    let (each, program) = (jobs / programs, site.path("submit"));
    if !site.system.is_berth() {
        succeed(site.command("cc").args(["-O2", "-o"]).arg(&program).arg(source("submit.c")).arg("-lslurm"))?;
    }
    let spec = JobSpec {
        name: "queued".into(),
        work_dir: "/".into(),
        stdout: Some("/dev/null".into()),
        time_limit: Some(Span::minutes(10)),
        ..JobSpec::default()
    };
    let environment = vec!["PATH=/usr/bin:/bin".into()];
    let payload = Payload { script: "#!/bin/sh\ntrue\n".into(), environment, ..Payload::default() };
    let submit = Command::Submit(Box::new(Submission { spec, payload, ..Submission::default() }));
    let programs_per_second = rate(programs, 1, || {
        if !site.system.is_berth() {
            return succeed(site.command(&program).arg(each.to_string()));
        }
        let mut client = site.client();
        Ok((0..each).try_for_each(|_| client.command(submit.clone()).map(drop))?)
    })?;
    Ok(programs_per_second * each as f64)
}

fn library(site: &Site, scale: Scale) -> Result<Samples> {
    take_every_node(site)?;
    let few = fill_queue(site, 4, scale.of(6000))?;
    let many = fill_queue(site, 20, scale.of(6000))?;
    expect_pending(site, scale.of(12_000))?;
    Ok(vec![
        samples("Submissions from four programs", "jobs/s", Times(5.0), vec![few]),
        samples("Submissions from twenty programs", "jobs/s", Times(5.0), vec![many]),
    ])
}

/// How long after `since` the job that writes to this file ran [`CLOCK_SCRIPT`].
fn started_after(site: &Site, output: &str, since: Duration) -> Result<f64> {
    let read = || fs::read_to_string(site.path(output)).ok()?.strip_suffix('\n')?.parse::<f64>().ok();
    wait_until(|| Ok(read().is_some()))?;
    Ok(read().unwrap_or_default() / 1e6 - since.as_secs_f64() * 1e3)
}

fn start(site: &Site, scale: Scale) -> Result<Samples> {
    site.script("clock", CLOCK_SCRIPT)?;
    let once = |number| {
        // At no fixed phase of a scheduler's timers.
        thread::sleep(Duration::from_millis(fastrand::u64(100..1100)));
        let asked = SystemTime::UNIX_EPOCH.elapsed()?;
        site.run(&format!("sbatch -o start{number} clock"))?;
        started_after(site, &format!("start{number}"), asked)
    };
    // Slurm's times are spread evenly over a second, so a median of few would be luck.
    let delays = (0..scale.of(50)).map(once).collect::<Result<_>>()?;
    Ok(vec![samples("sbatch to the job's first instruction", "ms", Times(50.0), delays)])
}

fn srun(site: &Site, scale: Scale) -> Result<Samples> {
    let times = timings(site, scale.of(20), "srun --quiet true")?;
    Ok(vec![samples("srun true", "ms", Times(3.0), times)])
}

fn array_rate(site: &Site, tasks: usize) -> Result<f64> {
    let time = milliseconds(|| {
        site.run(&format!("sbatch --array=1-{tasks} -o /dev/null --wrap true"))?;
        wait_until(|| Ok(site.output("squeue -h -o %i")?.is_empty()))
    })?;
    let completed = site.output("squeue -h -t completed -o %i")?.lines().count();
    ensure!(completed == tasks, "{completed} of {tasks} tasks completed");
    Ok(tasks as f64 / time * 1e3)
}

fn array(site: &Site, scale: Scale) -> Result<Samples> {
    Ok(vec![samples("An array of 2,000 true", "jobs/s", Times(15.0), vec![array_rate(site, scale.of(2000))?])])
}

fn tracing(site: &Site, scale: Scale) -> Result<Samples> {
    let rate = array_rate(site, scale.of(2000))?;
    site.confirm_tracing()?;
    Ok(vec![samples("The same array, without and with tracing", "jobs/s", LeadBelow(1.05), vec![rate])])
}

fn deep_queue(site: &Site, scale: Scale) -> Result<Samples> {
    let jobs = scale.of(100_000);
    take_every_node(site)?;
    fill_queue(site, 20, jobs)?;
    // Slurm saves its state within five seconds.
    thread::sleep(Duration::from_secs(6));
    let sizes = site.controllers().iter().map(|name| mebibytes(site.pid(name)?, "Rss")).collect::<Result<Vec<_>>>()?;
    let listings = timings(site, 5, "squeue")?;
    let restarts = (0..7).map(|_| restart::time(site, jobs)).collect::<Result<_>>()?;
    expect_pending(site, jobs)?;
    let largest = sizes.into_iter().fold(0.0, f64::max);
    Ok(vec![
        samples("squeue with 100,000 jobs", "ms", Times(5.0), listings),
        samples("The largest controller with 100,000 jobs", "MiB", Times(2.0), vec![largest]),
        samples("Restart of all controllers with 100,000 jobs", "ms", Times(2.0), restarts),
    ])
}

fn wall_clock(time: Time) -> String {
    berth_model::text::time::iso(time, &TimeZone::system()).to_string()
}

fn reservations(site: &Site, scale: Scale) -> Result<Samples> {
    let (tomorrow, user) = (now() + Span::days(1), user()?);
    let create = |number: usize, nodes: String| {
        let start = wall_clock(tomorrow + Span::hours(2 * (number / 4) as i64));
        let line = format!("scontrol create reservation=r{number} StartTime={start} Duration=30 Users={user} {nodes}");
        milliseconds(|| site.run(&line))
    };
    let (existing, timed) = (scale.of(1000), scale.of(100));
    let mut by_name: Vec<f64> =
        (0..existing + timed).map(|n| create(n, format!("Nodes=n{}", n % 4 + 1))).collect::<Result<_>>()?;
    let by_count = (existing + timed..).take(timed).map(|n| create(n, "NodeCnt=1".into())).collect::<Result<_>>()?;
    Ok(vec![
        samples("A reservation among 1,000, by name", "ms", Times(2.0), by_name.split_off(existing)),
        samples("A reservation among 1,000, by count", "ms", Times(2.0), by_count),
    ])
}

fn window(site: &Site, scale: Scale) -> Result<Samples> {
    site.script("clock", CLOCK_SCRIPT)?;
    let user = user()?;
    let once = |number| {
        let opens = now().floor_to_second() + Span::seconds(fastrand::i64(2..5));
        let (name, start) = (format!("w{number}"), wall_clock(opens));
        site.run(&format!(
            "scontrol create reservation={name} StartTime={start} Duration=5 Users={user} Nodes=n{number}"
        ))?;
        site.run(&format!("sbatch --reservation={name} -t1 -o {name} clock"))?;
        started_after(site, &name, (opens - Time::EPOCH).duration())
    };
    let delays = (1..=scale.of(4)).map(once).collect::<Result<_>>()?;
    Ok(vec![samples("A reservation's start to its job's start", "ms", Below(100.0), delays)])
}

fn footprint(site: &Site, _: Scale) -> Result<Samples> {
    let agents =
        ["n1", "n2", "n3", "n4"].iter().map(|name| mebibytes(site.pid(name)?, "Rss")).collect::<Result<_>>()?;
    site.script("parent", "echo $PPID; sleep 600")?;
    site.run("sbatch -o supervisor parent")?;
    let read = || fs::read_to_string(site.path("supervisor")).ok()?.trim().parse().ok();
    wait_until(|| Ok(read().is_some()))?;
    let supervisor = mebibytes(Pid::from_raw(read().unwrap_or_default()), "Private_Dirty")?;
    Ok(vec![
        samples("An idle agent", "MiB", Below(20.0), agents),
        samples("A supervisor's own memory", "MiB", Below(2.0), vec![supervisor]),
    ])
}

fn failover(site: &Site, scale: Scale) -> Result<Samples> {
    let once = |_| {
        thread::sleep(Duration::from_millis(fastrand::u64(500..1000)));
        let leader = site.leader()?;
        let outage = milliseconds(|| site.stop(&leader, Signal::SIGKILL).and_then(|()| site.run(HELD_JOB)))?;
        site.up(&[]).map(|()| outage)
    };
    let outages = (0..scale.of(7)).map(once).collect::<Result<_>>()?;
    expect_pending(site, scale.of(7))?;
    Ok(vec![samples("The leader's death to an accepted job", "ms", Below(2000.0), outages)])
}
