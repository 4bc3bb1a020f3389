//! A fresh cluster of either scheduler, behind the same commands.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, io, mem, thread};

use anyhow::{Context, anyhow, ensure};
use berth_protocol::{Client, ControllerRole};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tiny_http::{Response, Server};

/// Stops the cluster after one line of input, and removes its files after another. The end of the input does for
/// both, so an interrupted benchmark leaves nothing behind either.
const JANITOR: &str = r#"read -r _; "$0" down "$1/cluster"; exec >&- 2>&-; read -r _; rm -rf "$1""#;

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    Berth,
    /// It exports every span to a collector that discards them.
    TracedBerth,
    Slurm(Profile),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Profile {
    Default,
    /// It tries to start each job as it arrives.
    Eager,
    /// It schedules all the time, but not while it answers a submission.
    Defer,
    /// The parameters that Slurm's guide to high throughput suggests.
    Guide,
}

pub struct Site {
    pub system: System,
    root: PathBuf,
    /// Where the Slurm commands of this system are.
    commands: PathBuf,
    launcher: PathBuf,
    collector: Option<Collector>,
    janitor: Child,
}

struct Collector {
    server: Arc<Server>,
    batches: Arc<AtomicUsize>,
}

impl System {
    pub fn is_berth(self) -> bool {
        !matches!(self, System::Slurm(_))
    }

    fn options(self) -> Vec<String> {
        // Berth's defaults are higher.
        let limits = ["MaxJobCount=200000", "MaxArraySize=10001"].into_iter().filter(|_| !self.is_berth());
        let mut settings: Vec<String> = limits.map(String::from).collect();
        let mut options = ["--nodes", "4", "--cpus", "16"].map(String::from).to_vec();
        let parameters = match self {
            System::Slurm(Profile::Eager) => Some(("builtin", "batch_sched_delay=0,sched_min_interval=0")),
            System::Slurm(Profile::Defer) => Some(("builtin", "defer,batch_sched_delay=0,sched_min_interval=0")),
            System::Slurm(Profile::Guide) => Some((
                "backfill",
                "batch_sched_delay=20,sched_min_interval=2000000,sched_max_job_start=200,partition_job_depth=500,\
                 bf_continue,bf_interval=300,bf_min_age_reserve=10800,bf_resolution=600,bf_yield_interval=1000000",
            )),
            _ => None,
        };
        if let Some((scheduler, parameters)) = parameters {
            let lean = ["SlurmctldDebug=error", "SlurmdDebug=error", "MinJobAge=5", "ProctrackType=proctrack/pgid"];
            settings.extend(lean.map(String::from));
            settings.extend([format!("SchedulerType=sched/{scheduler}"), format!("SchedulerParameters={parameters}")]);
            options.extend(["--munge-threads".into(), "10".into()]);
        }
        options.extend(settings.into_iter().flat_map(|setting| ["--set".into(), setting]));
        options
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            System::Berth => f.write_str("Berth"),
            System::TracedBerth => f.write_str("Berth, tracing"),
            System::Slurm(profile) => write!(f, "Slurm, {}", format!("{profile:?}").to_lowercase()),
        }
    }
}

impl Site {
    pub fn start(system: System) -> anyhow::Result<Site> {
        let root = tempfile::Builder::new().prefix("berth-bench").tempdir()?.keep();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755))?;
        let (launcher, commands) = match system {
            System::Slurm(_) => (source("../private-slurm"), "/usr/bin".into()),
            _ => (env::current_exe()?.with_file_name("../berth"), root.join("cluster/bin")),
        };
        let mut janitor = Command::new("/bin/sh");
        janitor.args(["-c", JANITOR]).arg(&launcher).arg(&root);
        let janitor = janitor.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn()?;
        let collector = (system == System::TracedBerth).then(Collector::start).transpose()?;
        let site = Site { system, root, commands, launcher, collector, janitor };
        site.up(&system.options())?;
        Ok(site)
    }

    /// Without options, it starts the daemons that are not running.
    pub fn up(&self, options: &[String]) -> anyhow::Result<()> {
        let mut up = self.command(&self.launcher);
        let endpoint = |collector: &Collector| format!("http://{}", collector.server.server_addr());
        up.envs(self.collector.as_ref().map(|collector| ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint(collector))));
        succeed(up.arg("up").arg(self.path("cluster")).args(options))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Jobs inherit the environment, so it is equally small for both systems.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.commands.join(program));
        command.current_dir(&self.root).stdin(Stdio::null()).env_clear().env("PATH", "/usr/bin:/bin");
        command.envs(env::var_os("TZ").map(|zone| ("TZ", zone)));
        match self.system {
            System::Slurm(_) => command.env("SLURM_CONF", self.path("cluster/slurm.conf")),
            _ => command.env("BERTH_SOCKET", self.path("cluster/run/login.sock")),
        };
        command
    }

    /// The words of `line` are separated by blanks. Its output is dropped.
    pub fn run(&self, line: &str) -> anyhow::Result<()> {
        succeed(&mut self.parse(line))
    }

    pub fn output(&self, line: &str) -> anyhow::Result<String> {
        let output = self.parse(line).output()?;
        ensure!(output.status.success(), "`{line}`: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    fn parse(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = self.command(words.next().unwrap_or_default());
        command.args(words);
        command
    }

    pub fn script(&self, name: &str, body: &str) -> io::Result<()> {
        fs::write(self.path(name), format!("#!/bin/sh\n{body}\n"))
    }

    pub fn client(&self) -> Client {
        Client::new(self.path("cluster/run/login.sock"))
    }

    pub fn controllers(&self) -> &[&str] {
        if self.system.is_berth() { &["ctl1", "ctl2", "ctl3"] } else { &["ctl1"] }
    }

    pub fn leader(&self) -> anyhow::Result<String> {
        let mut members = self.client().status()?.controllers.into_iter();
        Ok(members.find(|member| member.role == ControllerRole::Leader).context("no leader")?.name)
    }

    pub fn pid(&self, daemon: &str) -> anyhow::Result<Pid> {
        Ok(Pid::from_raw(fs::read_to_string(self.pid_file(daemon))?.trim().parse()?))
    }

    pub fn pid_file(&self, daemon: &str) -> PathBuf {
        self.path(&format!("cluster/run/{daemon}.pid"))
    }

    pub fn stop(&self, daemon: &str, signal: Signal) -> anyhow::Result<()> {
        let pid = self.pid(daemon)?;
        kill(pid, signal)?;
        wait_until(|| Ok(fs::read_dir(format!("/proc/{pid}/fd")).map_or(true, |mut files| files.next().is_none())))
    }

    /// Fails if tracing should be on and nothing arrives.
    pub fn confirm_tracing(&self) -> anyhow::Result<()> {
        wait_until(|| Ok(self.collector.as_ref().is_none_or(|it| it.batches.load(Ordering::Relaxed) > 0)))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let (Some(mut input), Some(mut output)) = (self.janitor.stdin.take(), self.janitor.stdout.take()) {
            let _ = writeln!(input).and_then(|()| io::copy(&mut output, &mut io::sink()));
            if self.system.is_berth() {
                drop(input);
                let _ = self.janitor.wait();
            } else {
                // Slurm keeps a directory for each job. Removing those can take minutes, so it waits for our exit.
                mem::forget(input);
            }
        }
        self.collector.iter().for_each(|collector| collector.server.unblock());
    }
}

impl Collector {
    fn start() -> anyhow::Result<Collector> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let server = Arc::new(Server::from_listener(listener, None).map_err(|error| anyhow!(error))?);
        let collector = Collector { server: server.clone(), batches: Arc::default() };
        let batches = collector.batches.clone();
        thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let _ =
                    io::copy(request.as_reader(), &mut io::sink()).and_then(|_| request.respond(Response::empty(200)));
                batches.fetch_add(1, Ordering::Relaxed);
            }
        });
        Ok(collector)
    }
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/bench").join(name)
}

pub fn succeed(command: &mut Command) -> anyhow::Result<()> {
    let status = command.stdout(Stdio::null()).status().with_context(|| format!("{:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?}: {status}");
    Ok(())
}

/// Looks less often as time passes, so that looking takes a small share of the machine and adds a small error.
pub fn wait_until(mut done: impl FnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let begun = Instant::now();
    while !done()? {
        ensure!(begun.elapsed() < Duration::from_secs(180), "gave up waiting");
        thread::sleep((begun.elapsed() / 40).max(Duration::from_millis(20)));
    }
    Ok(())
}

/// A line of `/proc/PID/smaps_rollup`, such as `Rss`.
pub fn mebibytes(pid: Pid, field: &str) -> anyhow::Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let line = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).context("no such field")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
