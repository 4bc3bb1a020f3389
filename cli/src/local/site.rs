//! A local cluster's directory, and the daemons that belong to it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{self, PathBuf};
use std::{env, io};

use anyhow::Context;
use berth_protocol::Client;
use berth_protocol::certificates::role_directory;
use berth_protocol::tls::Role;
use itertools::Itertools;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::definition::Shape;
use super::process;

/// Commands go through an agent of their own, so that they do not depend on any compute node.
pub const LOGIN: &str = "login";
const LAYOUT_FILE: &str = "cluster.json";

#[derive(Serialize, Deserialize)]
pub struct Site {
    #[serde(skip)]
    pub dir: PathBuf,
    pub shape: Shape,
    pub daemons: Vec<Daemon>,
}

#[derive(Serialize, Deserialize)]
pub struct Daemon {
    pub name: String,
    pub kind: Kind,
    pub address: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// `http` serves the metrics and the probes.
    Controller {
        http: String,
    },
    Node,
    Login,
}

impl Site {
    pub fn locate(dir: Option<PathBuf>) -> anyhow::Result<PathBuf> {
        let default = || Some(env::home_dir()?.join(".local/state/berth"));
        let dir = dir.or_else(default).context("there is no home directory; name a directory for the cluster")?;
        Ok(dir.canonicalize().or_else(|_| path::absolute(&dir))?)
    }

    pub fn open(dir: Option<PathBuf>) -> anyhow::Result<Site> {
        let dir = Site::locate(dir)?;
        Site::find(&dir)?.with_context(|| format!("there is no cluster in {}; `berth up` starts one", dir.display()))
    }

    pub fn find(dir: &path::Path) -> anyhow::Result<Option<Site>> {
        let file = dir.join(LAYOUT_FILE);
        let site = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        Ok(Some(Site { dir: dir.into(), ..site.with_context(|| format!("cannot read {}", file.display()))? }))
    }

    pub fn save(&self) -> anyhow::Result<()> {
        Ok(fs::write(self.dir.join(LAYOUT_FILE), serde_json::to_vec_pretty(self)?)?)
    }

    /// Keeps other calls of `berth up` and `berth down` waiting until the result is dropped.
    pub fn lock(dir: &path::Path) -> anyhow::Result<File> {
        let locked = File::open(dir).and_then(|file| file.lock().map(|()| file));
        locked.with_context(|| format!("cannot lock {}", dir.display()))
    }

    pub fn client(&self) -> Client {
        Client::new(self.socket(LOGIN))
    }

    pub fn bin(&self) -> PathBuf {
        self.dir.join("bin")
    }

    pub fn conf(&self) -> PathBuf {
        self.dir.join("slurm.conf")
    }

    pub fn tls(&self) -> PathBuf {
        self.dir.join("tls")
    }

    pub fn socket(&self, name: &str) -> PathBuf {
        self.dir.join(format!("run/{name}.sock"))
    }

    pub fn pid_file(&self, daemon: &Daemon) -> PathBuf {
        self.dir.join(format!("run/{}.pid", daemon.name))
    }

    pub fn log(&self, daemon: &Daemon) -> PathBuf {
        self.dir.join(format!("log/{}.log", daemon.name))
    }

    pub fn state(&self, daemon: &Daemon) -> PathBuf {
        self.dir.join(if daemon.is_controller() { "data" } else { "spool" }).join(&daemon.name)
    }

    /// A pid file may outlive its process, so the number counts only if the process has the daemon's arguments.
    pub fn running(&self, daemon: &Daemon) -> Option<Pid> {
        let pid = Pid::from_raw(fs::read_to_string(self.pid_file(daemon)).ok()?.trim().parse().ok()?);
        process::wait_if_ending(pid);
        process::arguments(pid).contains(&self.state(daemon).into()).then_some(pid)
    }

    pub fn arguments(&self, daemon: &Daemon) -> Vec<OsString> {
        let controllers = || self.daemons.iter().filter(|daemon| daemon.is_controller());
        let mut flags: Vec<(&str, OsString)> =
            vec![("--listen", (&daemon.address).into()), ("--advertise", (&daemon.address).into())];
        if let Kind::Controller { http } = &daemon.kind {
            flags.extend([
                ("--name", (&daemon.name).into()),
                ("--data-dir", self.state(daemon).into()),
                ("--peers", controllers().map(|peer| format!("{}={}", peer.name, peer.address)).join(",").into()),
                ("--tls-dir", role_directory(&self.tls(), Role::Controller).into()),
                ("--conf", self.conf().into()),
                ("--http-listen", http.into()),
            ]);
        } else {
            flags.extend([
                ("--spool-dir", self.state(daemon).into()),
                ("--socket", self.socket(&daemon.name).into()),
                ("--controllers", controllers().map(|peer| &peer.address).join(",").into()),
                ("--tls-dir", role_directory(&self.tls(), Role::Agent).into()),
            ]);
            flags.extend((daemon.kind == Kind::Node).then(|| ("--node-name", (&daemon.name).into())));
        }
        let role = (daemon.kind == Kind::Login).then(|| "--login".into());
        role.into_iter().chain(flags.into_iter().flat_map(|(flag, value)| [flag.into(), value])).collect()
    }
}

impl Daemon {
    pub fn is_controller(&self) -> bool {
        matches!(self.kind, Kind::Controller { .. })
    }

    /// The three programs are installed side by side.
    pub fn program(&self) -> io::Result<PathBuf> {
        Ok(env::current_exe()?.with_file_name(if self.is_controller() { "berth-controller" } else { "berth-agent" }))
    }
}
