//! The daemons, each a child of the test, on a host of its own.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use berth_protocol::certificates::{self, role_directory};
use berth_protocol::tls::Role;
use berth_protocol::{Client, ControllerRole};
use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User, setsid};

use crate::checker::{Breach, Violation};
use crate::dials::{self, Dials};
use crate::history::{LICENSES, MIN_JOB_AGE, NODE_SIZE};
use crate::sandbox::{end_with_this_thread, say, shell};
use crate::{network, replicas};

pub const CONTROLLERS: [&str; 3] = ["ctl1", "ctl2", "ctl3"];
pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
pub const LOGINS: [&str; 2] = ["login1", "login2"];
/// A login host that only reads. A write would make a leader that is cut off notice.
pub const VIEWER: &str = "viewer";

const PORT: u16 = 9817;
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// Inside the sandbox, each host has its own network stack and a small disk.
    Namespaces,
    Loopback,
}

pub struct Options {
    pub layout: Layout,
    /// More lines for slurm.conf.
    pub settings: &'static str,
    pub snapshot_interval: u64,
}

impl Default for Options {
    /// A controller that is away for some seconds needs a snapshot.
    fn default() -> Options {
        Options { layout: Layout::Loopback, settings: "", snapshot_interval: 200 }
    }
}

pub struct Cluster {
    pub layout: Layout,
    snapshot_interval: u64,
    directory: PathBuf,
    hosts: Vec<Host>,
    crashes: Vec<Violation>,
}

pub struct Host {
    pub name: &'static str,
    pub address: Ipv4Addr,
    pub dials: Dials,
    /// Its daemon has met a full disk, for which it may stop.
    pub may_stop: bool,
    daemon: Option<Child>,
}

impl Cluster {
    pub fn start(Options { layout, settings, snapshot_interval }: Options) -> Cluster {
        let directory = tempfile::Builder::new().prefix("berth-chaos").tempdir().unwrap().keep();
        let mut cluster = Cluster { layout, snapshot_interval, directory, hosts: Vec::new(), crashes: Vec::new() };
        certificates::issue(&cluster.path("tls")).unwrap();
        fs::write(cluster.path("slurm.conf"), slurm_conf() + settings).unwrap();
        // A build must not change the programs in the middle of a run.
        let built = Path::new(env!("CARGO_BIN_EXE_berth-agent")).parent().unwrap();
        let programs = env::var_os("CHAOS_PROGRAMS").map_or(built.into(), PathBuf::from);
        let (from, to) = (programs.display(), cluster.directory.display());
        shell(&format!("cd '{from}'; set berth-agent berth-controller '{to}'; ln \"$@\" 2>/dev/null || cp \"$@\""));

        let library = dials::compile(&cluster.directory);
        let subnet = (fastrand::u8(1..), fastrand::u8(..));
        for (name, number) in CONTROLLERS.into_iter().chain(NODES).chain(LOGINS).chain([VIEWER]).zip(1..) {
            fs::create_dir(cluster.disk(name)).unwrap();
            let address = match layout {
                Layout::Loopback => Ipv4Addr::new(127, subnet.0, subnet.1, number),
                Layout::Namespaces => {
                    shell(&format!("mount -t tmpfs -o size=192m none '{}'", cluster.disk(name).display()));
                    network::attach(name, number)
                }
            };
            let dials = Dials::new(&library, cluster.path(&format!("{name}.dials")));
            cluster.hosts.push(Host { name, address, dials, may_stop: false, daemon: None });
        }
        cluster.names().into_iter().for_each(|name| cluster.launch(name));
        replicas::wait_for_recovery(&mut cluster).unwrap();
        cluster
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    pub fn disk(&self, host: &str) -> PathBuf {
        self.path(host)
    }

    /// The data directory, or the spool.
    pub fn state(&self, host: &str) -> PathBuf {
        self.disk(host).join("state")
    }

    pub fn socket(&self, host: &str) -> PathBuf {
        self.path(&format!("{host}.sock"))
    }

    pub fn log(&self, host: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file(host)).unwrap()).into()
    }

    pub fn client(&self, host: &str) -> Client {
        Client::new(self.socket(host)).with_timeout(PATIENCE)
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.hosts.iter().map(|host| host.name).collect()
    }

    pub fn host(&self, name: &str) -> &Host {
        self.hosts.iter().find(|host| host.name == name).unwrap()
    }

    pub fn host_mut(&mut self, name: &str) -> &mut Host {
        self.hosts.iter_mut().find(|host| host.name == name).unwrap()
    }

    pub fn leader(&self) -> &'static str {
        let members = self.client(VIEWER).status().unwrap().controllers;
        let leader = members.iter().find(|member| member.role == ControllerRole::Leader).unwrap();
        self.host(&leader.name).name
    }

    /// Starts the host's daemon, unless it runs.
    pub fn launch(&mut self, name: &str) {
        if self.host(name).daemon.is_some() {
            return;
        }
        let log = File::options().create(true).append(true).open(self.log_file(name)).unwrap();
        let mut command = self.command(name);
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.host(name).dials.fit_to(&mut command);
        // SAFETY: setsid is async-signal-safe. Linux shares the CPUs out by session, and each daemon stands for a host.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        self.host_mut(name).daemon = Some(end_with_this_thread(&mut command).spawn().unwrap());
    }

    pub fn signal(&self, name: &str, signal: Signal) {
        if let Some(daemon) = &self.host(name).daemon {
            kill(Pid::from_raw(daemon.id() as i32), signal).unwrap();
        }
    }

    /// Returns once the daemon has gone.
    pub fn stop(&mut self, name: &str, signal: Signal) {
        self.signal(name, signal);
        if let Some(mut daemon) = self.host_mut(name).daemon.take() {
            let status =
                wait_until(|| daemon.try_wait().unwrap()).unwrap_or_else(|| panic!("{name} outlasted {signal}"));
            if status.signal().is_some_and(|fatal| fatal != signal as i32) && !self.host(name).may_stop {
                self.crashes.push(Breach::Crash.by(format!("{name} ended with {status} when it was sent {signal}")));
            }
        }
    }

    /// Kills a node's jobs, which outlive its agent.
    pub fn stop_jobs(&self, node: &str) {
        let mut command = Command::new(self.path("berth-agent"));
        command.arg("--stop-jobs").arg("--spool-dir").arg(self.state(node)).output().ok();
    }

    /// Starts the daemons again that have ended by themselves, as systemd would.
    pub fn revive(&mut self) {
        for name in self.names() {
            let host = self.host_mut(name);
            let Some(status) = host.daemon.as_mut().and_then(|daemon| daemon.try_wait().unwrap()) else { continue };
            host.daemon = None;
            if !host.may_stop {
                let log = self.log(name);
                self.crashes.push(Breach::Crash.by(format!("{name} ended with {status}: {:?}", log.lines().last())));
            }
            self.launch(name);
        }
    }

    pub fn crashes(&self) -> Vec<Violation> {
        let panics = self.names().into_iter().filter_map(|name| {
            let log = self.log(name);
            let said = log.lines().skip_while(|line| !line.contains("panicked at")).take(2).join(" ");
            (!said.is_empty()).then(|| Breach::Crash.by(format!("{name}: {said}")))
        });
        panics.chain(self.crashes.clone()).collect()
    }

    fn log_file(&self, host: &str) -> PathBuf {
        self.path(&format!("{host}.log"))
    }

    fn endpoint(&self, host: &str) -> String {
        SocketAddrV4::new(self.host(host).address, PORT).to_string()
    }

    fn command(&self, name: &str) -> Command {
        let is_controller = CONTROLLERS.contains(&name);
        let program = self.path(if is_controller { "berth-controller" } else { "berth-agent" });
        let mut command = Command::new(&program);
        if self.layout == Layout::Namespaces {
            command = Command::new("ip");
            command.args(["netns", "exec", name]).arg(program);
        }
        let role = if is_controller { Role::Controller } else { Role::Agent };
        command.args(["--listen", &self.endpoint(name)]).arg("--tls-dir").arg(role_directory(&self.path("tls"), role));
        if is_controller {
            let peers = CONTROLLERS.map(|peer| format!("{peer}={}", self.endpoint(peer))).join(",");
            command.args([
                "--name",
                name,
                "--peers",
                &peers,
                "--snapshot-interval",
                &self.snapshot_interval.to_string(),
            ]);
            command.arg("--data-dir").arg(self.state(name)).arg("--conf").arg(self.path("slurm.conf"));
        } else {
            command.args(if NODES.contains(&name) { vec!["--node-name", name] } else { vec!["--login"] });
            command.args(["--controllers", &CONTROLLERS.map(|peer| self.endpoint(peer)).join(",")]);
            command.arg("--spool-dir").arg(self.state(name)).arg("--socket").arg(self.socket(name));
        }
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for name in self.names() {
            self.host(name).dials.release_syncs();
            self.stop(name, Signal::SIGKILL);
            if NODES.contains(&name) {
                self.stop_jobs(name);
            }
            if self.layout == Layout::Namespaces {
                shell(&format!("umount --lazy '{}'", self.disk(name).display()));
            }
        }
        if thread::panicking() {
            shell(&format!("rm -f '{}'/berth-*", self.directory.display()));
            say(&format!("chaos: the logs and the history are in {}", self.directory.display()));
        } else {
            fs::remove_dir_all(&self.directory).unwrap();
        }
    }
}

fn slurm_conf() -> String {
    let (user, size) = (User::from_uid(Uid::effective()).unwrap().unwrap().name, NODE_SIZE);
    let (nodes, age) = (NODES.join(","), MIN_JOB_AGE.as_seconds());
    format!(
        "ClusterName=chaos\nSlurmUser={user}\nSlurmdParameters=config_overrides\nSelectTypeParameters=CR_CPU_Memory
MinJobAge={age}\nKillWait=1\nMaxBatchRequeue=100\nLicenses=seat:{LICENSES}
NodeName={nodes} CPUs={} RealMemory={} Gres=gpu:{}\nPartitionName=all Nodes=ALL Default=YES\n",
        size.cpus, size.memory_mb, size.gpus
    )
}

/// `None` if it takes far too long.
pub fn wait_until<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(seen) = look() {
            return Some(seen);
        }
        thread::sleep((began.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
    None
}
