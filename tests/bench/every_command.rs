//! Each command and the page, with ten jobs in the queue and with a million that are all different.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use berth_model::{Command, JobSpec, Payload, Shape, Span, Submission};

use crate::report::Samples;
use crate::report::Target::Below;
use crate::scenarios::{Scale, milliseconds, rate, samples};
use crate::site::{Site, mebibytes, wait_until};

const CLIENTS: usize = 50;
const PAGE: &str = "the page";
/// 1.5 GB.
const LEADER_MIB: f64 = 1430.0;

/// Each with the milliseconds that it may take, and how many more for a million jobs.
const COMMANDS: &[(&str, f64, f64)] = &[
    ("sinfo", 20.0, 0.0),
    ("squeue -j 5", 20.0, 0.0),
    ("squeue -t running", 20.0, 0.0),
    ("scontrol show job 5", 20.0, 0.0),
    ("scontrol show nodes", 20.0, 0.0),
    ("scontrol hold 7", 20.0, 0.0),
    ("scontrol release 7", 20.0, 0.0),
    ("scontrol show reservations", 20.0, 0.0),
    ("sbatch -o /dev/null --wrap true", 20.0, 0.0),
    ("sbatch --test-only --wrap true", 20.0, 0.0),
    ("sacct -j 5", 20.0, 0.0),
    ("sshare", 20.0, 0.0),
    ("sacctmgr show associations", 20.0, 0.0),
    ("berth status", 20.0, 0.0),
    ("berth why job 9", 20.0, 0.0),
    ("berth why node n1", 20.0, 0.0),
    ("berth why reservation later", 20.0, 0.0),
    ("berth usage", 20.0, 0.0),
    ("squeue --name sample-5", 20.0, 200.0),
    ("berth calendar", 20.0, 500.0),
    (PAGE, 20.0, 500.0),
    ("squeue", 20.0, 3000.0),
    ("sacct", 20.0, 3000.0),
];

pub fn run(site: &Site, scale: Scale) -> Result<Samples> {
    site.script("blocker", "sleep 3000")?;
    site.run("sbatch -N4 --exclusive -t 60 -o /dev/null blocker")?;
    wait_until(|| Ok(!site.output("squeue -h -t running")?.is_empty()))?;
    site.run("scontrol create reservation=later StartTime=now+2days Duration=60 NodeCnt=1 Users=root")?;
    let (page, submitted) = (Page::open(site)?, AtomicUsize::new(0));

    let mut all = Samples::new();
    for (size, clients, each, millions) in
        [("10", 1, 10, 0.0), ("a million", CLIENTS, scale.of(1_000_000) / CLIENTS, 1.0)]
    {
        rate(clients, 1, || {
            let mut client = site.client();
            let mut submit = || client.command(sample(submitted.fetch_add(1, Ordering::Relaxed))).map(drop);
            Ok((0..each).try_for_each(|_| submit())?)
        })?;
        if millions > 0.0 {
            let leader = mebibytes(site.pid(&site.leader()?)?, "Rss")?;
            all.push(samples("The leader with a million jobs", "MiB", Below(LEADER_MIB), vec![leader]));
        }
        for &(line, least, more) in COMMANDS {
            let once = |_| milliseconds(|| if line == PAGE { page.refresh() } else { site.run(line) });
            let name = format!("With {size} jobs, {line}").leak();
            all.push(samples(name, "ms", Below(least + more * millions), (0..3).map(once).collect::<Result<_>>()?));
        }
    }

    let term = site.client().status()?.term;
    let cancelling = milliseconds(|| site.run("scancel --partition batch"))?;
    wait_until(|| Ok(site.output("squeue -h")?.is_empty()))?;
    ensure!(site.client().status()?.term == term, "cancelling the queue caused an election");
    all.push(samples("Cancelling a million jobs", "ms", Below(60_000.0), vec![cancelling]));
    Ok(all)
}

/// As a workflow tool submits it: with its own name, directory and output.
fn sample(number: usize) -> Command {
    let spec = JobSpec {
        name: format!("sample-{number}"),
        work_dir: format!("/scratch/project/work/{number:08x}"),
        stdout: Some(format!("logs/sample-{number}.out")),
        time_limit: Some(Span::minutes(fastrand::i64(5..600))),
        shape: Shape { cpus_per_task: Some(fastrand::u32(1..=16)), ..Shape::default() },
        ..JobSpec::default()
    };
    let payload = Payload { script: "#!/bin/sh\ntrue\n".into(), ..Payload::default() };
    Command::Submit(Box::new(Submission { spec, payload, ..Submission::default() }))
}

struct Page {
    server: Child,
    address: String,
    secret: String,
}

impl Page {
    fn open(site: &Site) -> Result<Page> {
        let server = site.command("berth").arg("web").stdout(Stdio::piped()).spawn()?;
        let (mut page, mut link) = (Page { server, address: String::new(), secret: String::new() }, String::new());
        BufReader::new(page.server.stdout.as_mut().context("no output")?).read_line(&mut link)?;
        let (address, path) = link.trim().trim_start_matches("http://").split_once('/').context("no link")?;
        page.address = address.into();
        let html = page.get(path)?;
        page.secret = html.split('"').find(|word| uuid::Uuid::try_parse(word).is_ok()).context("no secret")?.into();
        Ok(page)
    }

    fn refresh(&self) -> Result<()> {
        self.get("overview?hours=24").map(drop)
    }

    fn get(&self, path: &str) -> Result<String> {
        let (mut stream, mut response) = (TcpStream::connect(&self.address)?, String::new());
        stream
            .write_all(format!("GET /{path} HTTP/1.0\r\nAuthorization: Bearer {}\r\n\r\n", self.secret).as_bytes())?;
        stream.read_to_string(&mut response)?;
        ensure!(response.starts_with("HTTP/1.0 200"), "the page answered {:?}", response.lines().next());
        Ok(response)
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
