//! `berth up`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::symlink;
use std::os::unix::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, iter, thread};

use anyhow::{Context, bail, ensure};
use berth_model::ClusterConfig;
use berth_model::text::conf::{self, ConfError, Verdict};
use berth_model::text::{hostlist, printable};
use berth_protocol::{ControllerRole, certificates};
use itertools::Itertools;
use nix::sys::signal::Signal;
use nix::unistd::{Uid, User, setsid};

use super::definition::Shape;
use super::site::{Daemon, Kind, LOGIN, Site};
use super::{DirArgs, down, quoted};
use crate::{cluster, init, slurm};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth up && eval \"$(berth env)\"\n  \
    berth up /tmp/gpus --nodes 2 --set 'NodeName=n1 Gres=gpu:4' --set KillWait=5\n  \
    berth up /tmp/trial --conf /etc/slurm/slurm.conf")]
pub struct UpArgs {
    #[command(flatten)]
    place: DirArgs,
    #[command(flatten)]
    shape: Shape,
}

pub fn up(mut args: UpArgs) -> anyhow::Result<()> {
    if let Some(file) = &mut args.shape.conf {
        File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
        *file = std::path::absolute(&file)?;
    }
    let dir = Site::locate(args.place.dir)?;
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let dir = dir.canonicalize()?;
    let _lock = Site::lock(&dir)?;
    let (site, is_new) = match Site::find(&dir)? {
        Some(site) if args.shape.agrees_with(&site.shape) => (site, false),
        Some(site) => bail!(
            "the cluster in {} was made with other options; leave them out, or name another directory\n\
             to change it, edit {} and run `scontrol reconfigure`",
            dir.display(),
            site.conf().display()
        ),
        None => (create(dir, args.shape)?, true),
    };
    let berth = env::current_exe()?;
    link_commands(&site, &berth).with_context(|| format!("cannot make links in {}", site.bin().display()))?;

    let mut started = Vec::new();
    if let Err(error) = start_and_wait(&site, &mut started) {
        let ours = |daemon: &Daemon| started.iter().any(|(own, _)| own.name == daemon.name);
        down::stop_daemons(&site, ours, Signal::SIGKILL)?;
        return Err(error);
    }
    let controllers = site.daemons.iter().filter(|daemon| daemon.is_controller()).map(|daemon| &daemon.name);
    let nodes = site.daemons.iter().filter(|daemon| daemon.kind == Kind::Node).map(|daemon| &daemon.name);
    let (controllers, nodes, dir) = (hostlist::compress(controllers), hostlist::compress(nodes), quoted(&site.dir)?);
    let mut out = io::stdout().lock();
    writeln!(out, "The cluster is up, with controllers {controllers} and nodes {nodes}.")?;
    if !is_new && !started.is_empty() {
        writeln!(out, "Started: {}", started.iter().map(|(daemon, _)| &daemon.name).join(" "))?;
    }
    Ok(writeln!(out, "Use it:  eval \"$(berth env {dir})\"\nStop it: berth down {dir}")?)
}

/// Writes nothing unless the options are good.
fn create(dir: PathBuf, shape: Shape) -> anyhow::Result<Site> {
    ensure!(
        dir.to_str().is_some_and(|text| !text.contains(':')),
        "{} cannot be part of PATH; name a directory in UTF-8 without a colon",
        dir.display()
    );
    let mut site = Site { dir, shape, daemons: Vec::new() };
    ensure!(!site.conf().exists(), "{} would be overwritten; name another directory", site.conf().display());

    let user = User::from_uid(Uid::effective())?.map_or_else(|| Uid::effective().to_string(), |user| user.name);
    let mut files = vec![(site.conf(), site.shape.slurm_conf(&init::host_zone(), &user)?)];
    let gres = site.shape.conf.as_ref().map(|file| file.with_file_name("gres.conf")).filter(|file| file.exists());
    files.extend(gres.map(|file| (site.dir.join("gres.conf"), format!("Include {}\n", file.display()))));
    let config = checked(&files)?;

    let mut nodes = site.shape.node_names();
    if nodes.is_empty() {
        nodes = config.nodes.iter().take(site.shape.agent_count().into()).map(|node| node.name.clone()).collect();
    }
    if nodes.len() < config.nodes.len() {
        eprintln!("berth: only {} of the {} nodes get an agent", nodes.len(), config.nodes.len());
    }
    site.daemons = daemons(site.shape.controller_count(), nodes)?;
    for daemon in &site.daemons {
        let socket = site.socket(&daemon.name);
        SocketAddr::from_pathname(&socket)
            .with_context(|| format!("{} is too long for a socket; name a shorter directory", socket.display()))?;
    }

    let write = || {
        ["bin", "log", "run", "data", "spool"].iter().try_for_each(|name| fs::create_dir_all(site.dir.join(name)))?;
        certificates::issue(&site.tls())?;
        files.iter().try_for_each(|(path, text)| fs::write(path, text))?;
        site.save()
    };
    write().with_context(|| format!("cannot write to {}", site.dir.display()))?;
    Ok(site)
}

/// The first of the files that are about to be written is the `slurm.conf`.
fn checked(files: &[(PathBuf, String)]) -> anyhow::Result<ClusterConfig> {
    let read = |path: &Path| match files.iter().find(|(own, _)| own == path) {
        Some((_, text)) => Ok(text.clone().into_bytes()),
        None => fs::read(path),
    };
    let (config, findings) = conf::examine(&files[0].0, &read);
    let mut errors = Vec::new();
    for finding in findings {
        match finding.verdict {
            // A file may be shared with another version of Slurm. An option was typed for this very cluster.
            Verdict::Unknown(_) if *finding.place.file == *files[0].0 => errors.push(finding),
            Verdict::Refused(_) => errors.push(finding),
            Verdict::Unsupported(_) | Verdict::Unknown(_) => eprintln!("berth: {}", printable(&finding.to_string())),
            Verdict::Used | Verdict::NotNeeded(_) => {}
        }
    }
    ensure!(errors.is_empty(), ConfError(errors));
    Ok(config)
}

fn daemons(controllers: usize, nodes: Vec<String>) -> anyhow::Result<Vec<Daemon>> {
    // An address of its own, so that no other cluster takes a port while its daemon is not running.
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), 1);
    // Below the ports that the kernel gives to outgoing connections, so that they are still free after a restart.
    let candidates = iter::repeat_with(|| fastrand::u16(10_000..32_000)).take(10_000).unique();
    let mut free = candidates.filter_map(|port| TcpListener::bind((host, port)).ok()?.local_addr().ok());
    let mut address = || free.next().map(|address| address.to_string()).context("no loopback port is free");
    let mut daemons = Vec::new();
    for number in 1..=controllers {
        let kind = Kind::Controller { http: address()? };
        daemons.push(Daemon { name: format!("ctl{number}"), kind, address: address()? });
    }
    daemons.push(Daemon { name: LOGIN.into(), kind: Kind::Login, address: address()? });
    for name in nodes {
        let clashes = daemons.iter().any(|daemon| daemon.name == name);
        ensure!(!clashes, "a local cluster has a daemon named {name}, so no node can have that name");
        daemons.push(Daemon { name, kind: Kind::Node, address: address()? });
    }
    Ok(daemons)
}

fn link_commands(site: &Site, berth: &Path) -> io::Result<()> {
    for name in slurm::COMMANDS.iter().chain(&["berth"]) {
        let (link, draft) = (site.bin().join(name), site.bin().join(".link"));
        // The directory may be where Berth itself is installed.
        if link.canonicalize().ok().as_deref() != Some(berth) {
            symlink(berth, &draft).and_then(|()| fs::rename(&draft, &link))?;
        }
    }
    Ok(())
}

fn start_and_wait<'a>(site: &'a Site, started: &mut Vec<(&'a Daemon, Child)>) -> anyhow::Result<()> {
    for daemon in site.daemons.iter().filter(|daemon| site.running(daemon).is_none()) {
        started.push((daemon, start(site, daemon, &daemon.program()?)?));
    }
    let (begun, mut client) = (Instant::now(), site.client().with_timeout(Duration::from_secs(1)));
    loop {
        let missing = missing(site, &mut client);
        for (daemon, child) in started.iter_mut() {
            if let Some(status) = child.try_wait()? {
                let log = fs::read(site.log(daemon)).unwrap_or_default();
                let tail = String::from_utf8_lossy(&log).lines().tail(5).join("\n");
                bail!("{} stopped ({status}); {} ends with:\n{tail}", daemon.name, site.log(daemon).display());
            }
        }
        let cause = match missing {
            Ok(names) if names.is_empty() => return Ok(()),
            Ok(names) => format!("no word from {}", hostlist::compress(names)),
            Err(error) => error.to_string(),
        };
        ensure!(begun.elapsed() < PATIENCE, "the cluster did not come up: {cause}; see {}/log", site.dir.display());
        thread::sleep(Duration::from_millis(20));
    }
}

fn start(site: &Site, daemon: &Daemon, program: &Path) -> anyhow::Result<Child> {
    let log = File::options().create(true).append(true).open(site.log(daemon));
    let log = log.with_context(|| format!("cannot write {}", site.log(daemon).display()))?;
    let inherited = env::var_os("PATH").unwrap_or_default();
    let mut command = Command::new(program);
    command.args(site.arguments(daemon)).current_dir(&site.dir);
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    // Hooks must find this cluster's commands, and not those of a Slurm that is installed too.
    command.env("PATH", env::join_paths(iter::once(site.bin()).chain(env::split_paths(&inherited)))?);
    // It shares its disk with everything else on a laptop, and holds little.
    command.env("BERTH_MIN_FREE_MB", env::var_os("BERTH_MIN_FREE_MB").unwrap_or("16".into()));
    // SAFETY: setsid is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
    let child =
        command.spawn().with_context(|| format!("cannot run {}, which belongs beside berth", program.display()))?;
    fs::write(site.pid_file(daemon), format!("{}\n", child.id()))?;
    Ok(child)
}

/// The daemons that the cluster knows of and has not heard from. One that an administrator removed is not waited for.
fn missing(site: &Site, client: &mut berth_protocol::Client) -> anyhow::Result<Vec<String>> {
    let members = client.status()?.controllers;
    let members = members.into_iter().filter(|member| !member.responding || member.role == ControllerRole::Learner);
    let nodes = cluster::nodes(client)?;
    let nodes = nodes.iter().filter(|row| !row.responding).map(|row| row.node.def.name.clone());
    let ours: HashSet<&String> = site.daemons.iter().map(|daemon| &daemon.name).collect();
    Ok(members.map(|member| member.name).chain(nodes).filter(|name| ours.contains(name)).collect())
}
