//! Berth's node agent and job supervisor.
//!
//! The agent is one thread of actors and tasks. [`link`] keeps the connection to the leader, [`local`] serves
//! commands, and [`attempts`] turns orders into [`supervisor`] processes, which outlive the agent.

mod assignment;
mod attempts;
mod cgroup;
mod device_filter;
mod environment;
mod forker;
#[cfg(test)]
#[path = "../../cli/src/fuzz.rs"]
mod fuzz;
mod gate;
mod hardware;
mod health;
mod hook;
mod launcher;
mod link;
mod local;
mod options;
mod process;
mod quota;
mod relay;
mod report;
mod search;
mod spares;
mod splice;
mod spool;
mod supervisor;
mod sweep;
mod tunnel;
mod users;
mod wire;

use std::mem::ManuallyDrop;
use std::path::absolute;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use actix::Actor;
use anyhow::Context;
use berth_protocol::telemetry;
use berth_protocol::tls::{Role, Tls};
use clap::Parser;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Uid, gethostname};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::assignment::Host;
use crate::attempts::Attempts;
use crate::cgroup::Hierarchies;
use crate::forker::Forker;
use crate::hardware::Hardware;
use crate::launcher::Launcher;
use crate::link::Link;
use crate::local::Desk;
use crate::options::Options;
use crate::relay::Relay;
use crate::search::Search;
use crate::spool::Spool;
use crate::tunnel::{Addresses, Tunnels};
use crate::users::Users;

pub fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == forker::PROGRAM_NAME) {
        return forker::serve();
    }
    let options = Options::parse();
    match if options.stop_jobs { stop_jobs(&options) } else { run(options) } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("berth-agent: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn stop_jobs(options: &Options) -> anyhow::Result<()> {
    let stopped = std::env::set_current_dir(&options.spool_dir)
        .and_then(|()| actix::System::new().block_on(launcher::abort_all()));
    stopped.with_context(|| format!("cannot read the spool {}", options.spool_dir.display()))
}

fn run(options: Options) -> anyhow::Result<()> {
    let hostname = gethostname()?.to_string_lossy().into_owned();
    let short_name = hostname.split('.').next().unwrap_or_default();
    let node_name = options.node_name.clone().unwrap_or(short_name.into());
    let _telemetry = telemetry::init("berth-agent", &node_name, options.log_format)?;
    let tls = Tls::load(&absolute(&options.tls_dir)?, Role::Agent)?;
    let socket = absolute(&options.socket)?;
    // Jobs' owners must be able to reach the socket and their scripts.
    umask(Mode::from_bits_truncate(0o022));
    let spool = Spool::enter(&options.spool_dir)
        .with_context(|| format!("cannot use the spool {}", options.spool_dir.display()))?;
    let host = Host {
        node_name,
        hostname,
        spool: spool.id,
        spool_dir: spool.dir.clone(),
        socket,
        search_path: std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into()),
        cgroups: Hierarchies::detect(),
        file_limit: process::raise_file_limit()?,
    };
    let forker = (!options.login).then(Forker::start).transpose().context("cannot start the supervisors' parent")?;
    // Dropping it would wait for a health check or a user look-up that hangs.
    ManuallyDrop::new(actix::System::new()).block_on(serve(options, Arc::new(host), tls, forker))
}

async fn serve(options: Options, host: Arc<Host>, tls: Tls, forker: Option<Forker>) -> anyhow::Result<()> {
    let (mut terminated, mut interrupted) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let commands = local::bind(&host.socket).with_context(|| format!("cannot listen at {}", host.socket.display()))?;
    let (users, addresses) = (Rc::new(Users::default()), Addresses::default());
    let (mut attempts, mut visitors) = (None, None);
    if let Some(forker) = forker {
        let peers =
            TcpListener::bind(options.listen).await.with_context(|| format!("cannot listen at {}", options.listen))?;
        let bound = peers.local_addr()?;
        let by_name = bound.ip().is_unspecified().then(|| format!("{}:{}", host.hostname, bound.port()));
        let hardware = Hardware::detect(&host, options.advertise.or(by_name).unwrap_or(bound.to_string()))?;
        let (site, sites) = watch::channel(None);
        let left = spool::attempts()?;
        attempts = Some(Attempts::create(|ctx| {
            let mut attempts =
                Attempts::new(host.clone(), hardware, Launcher::new(forker), users.clone(), addresses.clone(), site);
            attempts.adopt(left, ctx);
            attempts
        }));
        actix::spawn(health::check_health(sites));
        visitors = Some(peers);
    }
    let sole_user = Some(Uid::effective()).filter(|user| !user.is_root());
    let search = Rc::new(Search::new(tls.clone(), options.controllers, attempts.clone())?);
    let relay = Rc::new(Relay::new(Link::new(search.clone()).start(), search));
    let tunnels = Rc::new(Tunnels::new(
        tls,
        relay.clone(),
        attempts.map(|attempts| (host.node_name.clone(), attempts)),
        addresses,
    ));
    if let Some(listener) = visitors {
        actix::spawn(tunnels.clone().serve(listener));
    }
    tracing::info!(socket = %host.socket.display(), "serving");
    tokio::select! {
        () = Rc::new(Desk { users, relay, tunnels, sole_user }).serve(commands) => {}
        _ = terminated.recv() => {}
        _ = interrupted.recv() => {}
    }
    tracing::info!("stopping; running jobs go on");
    Ok(())
}
