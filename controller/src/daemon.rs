//! Start-up and shutdown.

use std::{io, sync::Arc, thread::available_parallelism, time::Duration};

use actix::{Arbiter, System};
use anyhow::Context;
use berth_protocol::{
    telemetry,
    tls::{Role, Tls},
};
use berth_raft_store::Store;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    runtime::{self, Runtime},
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    conf::ConfFile,
    disk::Disk,
    http, join, listener,
    options::DaemonOptions,
    peer::Network,
    programs::Programs,
    replica::Replica,
    tenure::{self, Threads},
};

const SEAL_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_NETWORK_THREADS: usize = 8;

pub fn run(options: DaemonOptions) -> anyhow::Result<()> {
    let _telemetry = telemetry::init("berth-controller", &options.name, options.log_format)?;
    // Every agent holds a connection, and the usual soft limit is 1,024.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    // With a second thread, each of the many messages between Raft's tasks would wake it in vain.
    let raft = start_runtime("raft", 1)?;
    let network = start_runtime("network", (available_parallelism()?.get() - 1).clamp(1, MOST_NETWORK_THREADS))?;
    // Apart, so that a rush of agents cannot fail a probe.
    let probes = start_runtime("http", 1)?;
    let outcome = System::new().block_on(async {
        let threads = Threads { leader: Arbiter::new().handle(), chronicle: Arbiter::current() };
        network.spawn(serve(options, threads, raft.handle().clone(), probes.handle().clone())).await?
    });
    [probes, network, raft].into_iter().for_each(Runtime::shutdown_background);
    outcome
}

fn start_runtime(name: &str, threads: usize) -> io::Result<Runtime> {
    runtime::Builder::new_multi_thread().thread_name(name).worker_threads(threads).enable_all().build()
}

async fn serve(
    options: DaemonOptions,
    threads: Threads,
    raft_runtime: runtime::Handle,
    http_runtime: runtime::Handle,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let member = options.member()?;
    let tls = Tls::load(&options.tls_dir, Role::Controller)?;
    let conf = ConfFile::open(options.conf, &options.data_dir)?;
    // First, so that members who start together and call for votes at once are kept waiting and not turned away.
    let socket = listener::bind(options.listen).await?;
    let (store, log, machine) =
        Store::open(&options.data_dir).with_context(|| format!("cannot open {}", options.data_dir.display()))?;

    let network = Network::new(tls, options.peers, store);
    let disk = Disk::new(options.data_dir, options.min_free_mb)?;
    let starting = Replica::start(member, network, conf, disk, log, machine, options.snapshot_interval);
    let replica = Arc::new(raft_runtime.spawn(starting).await??);
    if let Some(address) = options.http_listen {
        http_runtime.spawn(http::start(address, replica.clone())).await??;
    }
    tracing::info!(name = replica.member.name, raft_id = %replica.id(), listen = %options.listen, "started");

    tokio::spawn(listener::serve(socket, replica.clone(), raft_runtime.clone()));
    tokio::spawn(join::run(replica.clone()));
    // These watch Raft's metrics, which change with every append, so anywhere else they would wake a second thread.
    raft_runtime.spawn(tenure::report_elections(replica.clone()));
    raft_runtime.spawn(join::warn_of_unlisted_voters(replica.clone()));
    let mut leadership = raft_runtime.spawn(tenure::run(replica.clone(), threads, Programs::start()));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        outcome = &mut leadership => return outcome?,
    }

    tracing::info!("stopping");
    replica.raft.runtime_config().elect(false);
    replica.step_aside().await;
    replica.raft.shutdown().await?;
    let sealing = timeout(SEAL_TIMEOUT, spawn_blocking(move || replica.store.seal())).await;
    if !matches!(sealing, Ok(Ok(Ok(())))) {
        tracing::warn!("the next start will replay the log, as the state could not be flushed: {sealing:?}");
    }
    Ok(())
}
