//! Random sites, reservations and jobs.

use berth_model::{GpuGroup, GpusPer, License, Memory, Span, TimeSpec};
use fastrand::Rng;
use itertools::Itertools;

use crate::seeds::{one_in, pick, trace};
use crate::site::{Sbatch, Site, job};

pub const NODES: u32 = 6;
pub const USERS: [&str; 2] = ["ada", "bob"];
pub const FLAGS: [&str; 22] = [
    "MAINT",
    "OVERLAP",
    "IGNORE_JOBS",
    "HOURLY",
    "DAILY",
    "WEEKDAY",
    "WEEKEND",
    "WEEKLY",
    "FORCE_START",
    "FLEX",
    "MAGNETIC",
    "ANY_NODES",
    "PART_NODES",
    "PURGE_COMP",
    "PURGE_COMP=20",
    "REPLACE",
    "REPLACE_DOWN",
    "STATIC_ALLOC",
    "TIME_FLOAT",
    "NO_HOLD_JOBS_AFTER_END",
    "USER_DELETE",
    "TRIM",
];

/// Six nodes of three kinds, and four licences.
pub fn site(rng: &mut Rng) -> Site {
    let (hooks, mut settings) = (one_in(rng, 3), String::new());
    let select = pick(rng, &["SelectTypeParameters=CR_Core_Memory", "SelectTypeParameters=CR_CPU_Memory"]);
    for setting in [select, "ResvOverRun=10", "ReturnToService=1", "ResvGuard=0"] {
        if one_in(rng, 3) {
            settings += &format!("{setting};");
        }
    }
    if hooks {
        settings += "Prolog=/bin/true;Epilog=/bin/true;";
    }
    trace(|| settings.clone());
    let mut site = Site::new(&format!(
        "{settings}TimeZone=Europe/Stockholm;Licenses=matlab:4;\
         NodeName=n[1-3] CPUs=4 RealMemory=4000;\
         NodeName=n4 CPUs=8 ThreadsPerCore=2 RealMemory=16000 Features=big;\
         NodeName=n5 CPUs=4 RealMemory=4000 Gres=gpu:a100:2;\
         NodeName=n6 CPUs=8 RealMemory=8000 Gres=gpu:a100:1,gpu:t4:2 Features=big;\
         PartitionName=batch Nodes=ALL Default=YES;PartitionName=small Nodes=n[1-3]"
    ));
    if hooks {
        (site.cluster.agents.prolog_time, site.cluster.agents.epilog_time) = (Span::seconds(3), Span::seconds(20));
    }
    site.cluster.settle();
    site
}

pub fn node(rng: &mut Rng) -> String {
    format!("n{}", rng.u32(1..=NODES))
}

pub fn nodes(rng: &mut Rng) -> String {
    (0..rng.u32(1..=3)).map(|_| node(rng)).unique().join(",")
}

pub fn start(rng: &mut Rng) -> String {
    format!("StartTime=now+{}minutes", pick(rng, &[0, 0, 0, 0, 5, 10, 30, 60, 90, 1440]))
}

pub fn duration(rng: &mut Rng) -> String {
    format!("Duration={}", pick(rng, &[5, 20, 30, 30, 60, 60, 120, 300]))
}

pub fn users(rng: &mut Rng) -> String {
    format!("Users={}", pick(rng, &["ada", "bob", "ada,bob", "ada,bob", "-bob"]))
}

pub fn demand(rng: &mut Rng) -> String {
    let (few, several) = (rng.u32(1..=2), rng.u32(1..=6));
    match rng.u32(..18) {
        0..=2 => format!("Nodes={}", nodes(rng)),
        3..=6 => format!("NodeCnt={few}"),
        7 => pick(rng, &["Nodes=ALL", "Nodes=ALL PartitionName=small", "Nodes=", "NodeCnt=0", "NodeCnt=9"]).into(),
        8 => format!("NodeCnt={few} {}", pick(rng, &["Features=big", "PartitionName=small", "Nodes=n[2-5]"])),
        9 => format!("CoreCnt={several}"),
        10 | 11 => format!("Nodes={} CoreCnt={few}", node(rng)),
        12 => format!("NodeCnt={few} CoreCnt={}", several + 1),
        13 => format!("TRES=gres/gpu{}={few}", pick(rng, &["", ":a100", ":t4"])),
        14 => format!("NodeCnt={few} TRESPerNode=cpu=2{}", pick(rng, &["", ",gres/gpu=1"])),
        15 => format!("Nodes=n{} TRES={}", few + 4, pick(rng, &["cpu=2", "gres/gpu=1", "cpu=1,gres/gpu=1"])),
        16 => format!("Licenses=matlab:{few}"),
        _ => format!("NodeCnt=1 Licenses=matlab:{few}"),
    }
}

/// None, one or any two.
pub fn flags(rng: &mut Rng) -> String {
    let flag = |rng: &mut Rng| match one_in(rng, 3) {
        true => pick(rng, &["MAGNETIC", "FLEX", "HOURLY", "REPLACE", "PURGE_COMP"]),
        false => pick(rng, &FLAGS),
    };
    format!("Flags={}", (0..rng.u32(..3)).map(|_| flag(rng)).join(","))
}

pub fn reservation(rng: &mut Rng) -> String {
    let start = if one_in(rng, 10) { "StartTime=earliest".into() } else { start(rng) };
    [start, duration(rng), demand(rng), users(rng), flags(rng)].join(" ")
}

pub fn update(rng: &mut Rng) -> String {
    match rng.u32(..12) {
        0 => start(rng),
        1 | 2 => duration(rng),
        3 => pick(rng, &["Duration+=30", "Duration-=15", "EndTime=now", "Until=now+2hours"]).into(),
        4 | 5 => demand(rng),
        6 => format!("Nodes{}={}", pick(rng, &["+", "-"]), nodes(rng)),
        7 => users(rng),
        8 => flags(rng),
        9 => format!("Flags-={}", pick(rng, &FLAGS)),
        10 => "Skip".into(),
        _ => "Comment=changed".into(),
    }
}

/// A job that may name some of `reservations`.
pub fn submission(rng: &mut Rng, reservations: &[String]) -> Sbatch {
    let mut job = job(pick(rng, &USERS));
    job.script.runs_for = Span::seconds(pick(rng, &[30, 200, 600, 1500, 4000, 20_000]));
    job.submission.hold = one_in(rng, 20);
    job.submission.begin = one_in(rng, 15).then(|| TimeSpec::FromNow(Span::minutes(rng.i64(1..40))));
    let spec = &mut job.submission.spec;
    spec.time_limit = (!one_in(rng, 8)).then(|| Span::minutes(pick(rng, &[2, 5, 10, 20, 30, 60, 200])));
    spec.time_min = one_in(rng, 6).then_some(Span::minutes(2));
    spec.nice = pick(rng, &[0, 0, 5, 10]);
    match rng.u32(..10) {
        0 => spec.any_reservation = true,
        1..=5 if !reservations.is_empty() => {
            spec.reservations = (0..pick(rng, &[1, 1, 1, 2])).map(|_| pick(rng, reservations)).unique().collect();
        }
        _ => {}
    }
    let shape = &mut spec.shape;
    shape.cpus_per_task = Some(pick(rng, &[1, 1, 1, 2, 4]));
    match rng.u32(..8) {
        0 => shape.tasks = Some(rng.u32(2..8)),
        1 => shape.nodes = Some((2, 2)),
        2 => shape.required_nodes = [node(rng)].into(),
        _ => {}
    }
    shape.exclusive = one_in(rng, 5);
    shape.memory = one_in(rng, 6).then(|| Memory::PerNode(pick(rng, &[500, 3000])));
    shape.gpus = one_in(rng, 6).then(|| (GpusPer::Node, GpuGroup { kind: None, count: rng.u32(1..=2) }));
    shape.licenses.extend(one_in(rng, 6).then(|| License { name: "matlab".into(), count: rng.u32(1..=3) }));
    if one_in(rng, 12) { job.array("1-3") } else { job }
}
