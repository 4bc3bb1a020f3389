//! Start-up and shutdown.

use std::sync::Arc;

use actix::{Arbiter, System};
use anyhow::{Context, anyhow};
use berth_protocol::{
    telemetry,
    tls::{Role, Tls},
};
use berth_raft_store::Store;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use openraft::async_runtime::watch::WatchReceiver;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::{
    conf::ConfFile,
    http, join, listener,
    options::DaemonOptions,
    peer::Network,
    replica::Replica,
    tenure::{self, Threads},
};

pub fn run(options: DaemonOptions) -> anyhow::Result<()> {
    let _telemetry = telemetry::init("berth-controller", &options.name, options.log_format)?;
    // Every agent holds a connection, and the usual soft limit is 1,024.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("network").enable_all().build()?;
    let outcome = System::new().block_on(async {
        let threads = Threads { leader: Arbiter::new().handle(), chronicle: Arbiter::current() };
        runtime.spawn(serve(options, threads)).await?
    });
    runtime.shutdown_background();
    outcome
}

async fn serve(options: DaemonOptions, threads: Threads) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let member = options.member()?;
    let tls = Tls::load(&options.tls_dir, Role::Controller)?;
    let conf = ConfFile::open(options.conf, &options.data_dir)?;
    let (store, log, machine) =
        Store::open(&options.data_dir).with_context(|| format!("cannot open {}", options.data_dir.display()))?;
    let socket =
        TcpListener::bind(options.listen).await.with_context(|| format!("cannot listen on {}", options.listen))?;

    let network = Network::new(tls, options.peers);
    let replica =
        Arc::new(Replica::start(member, network, conf, store, log, machine, options.snapshot_interval).await?);
    if let Some(address) = options.http_listen {
        http::serve(address, replica.clone())?;
    }
    tracing::info!(name = replica.member.name, raft_id = %replica.id(), listen = %options.listen, "started");

    tokio::spawn(listener::serve(socket, replica.clone()));
    tokio::spawn(tenure::report_elections(replica.clone()));
    tokio::spawn(join::run(replica.clone()));
    let mut leadership = tokio::spawn(tenure::run(replica.clone(), threads));
    let mut metrics = replica.raft.metrics();
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        outcome = &mut leadership => return outcome?,
        _ = metrics.wait_until(|metrics| metrics.running_state.is_err()) => {
            let cause = replica.raft_metrics().running_state.err();
            return Err(cause.map_or(anyhow!("it ended"), anyhow::Error::from).context("Raft has stopped"));
        }
    }

    tracing::info!("stopping");
    replica.raft.runtime_config().elect(false);
    replica.step_aside().await;
    replica.flush_state().await;
    Ok(replica.raft.shutdown().await?)
}
