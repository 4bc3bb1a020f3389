//! `/metrics`, `/livez` and `/readyz`. They need no authentication, so they show no user's data.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use hyper::{Response, header::CONTENT_TYPE, http, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::timeout,
};

use crate::{listener, members::CAUGHT_UP_ENTRIES, metrics, replica::Replica};

/// One more ends the oldest, so that strangers who connect and say nothing cannot fail a probe.
const MAX_CONNECTIONS: usize = 256;
/// A connection carries one request, and has this long for it and its response.
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 16 << 10;
const PLAIN: &str = "text/plain; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves on the runtime that runs this.
pub async fn start(address: SocketAddr, replica: Arc<Replica>) -> anyhow::Result<()> {
    let socket = listener::bind(address).await?;
    tokio::spawn(serve(socket, replica));
    Ok(())
}

async fn serve(socket: TcpListener, replica: Arc<Replica>) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let (stream, _) = listener::accept(&socket).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(timeout(DEADLINE, converse(stream, replica.clone()))));
    }
}

async fn converse(stream: TcpStream, replica: Arc<Replica>) -> hyper::Result<()> {
    let service = service_fn(|request| respond(request.uri().clone(), replica.clone()));
    let mut settings = http1::Builder::new();
    settings.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD_BYTES);
    settings.serve_connection(TokioIo::new(stream), service).await
}

async fn respond(uri: http::Uri, replica: Arc<Replica>) -> http::Result<Response<String>> {
    let (status, kind, body) = match uri.path() {
        "/metrics" => (200, PROMETHEUS, metrics::render(&replica).await),
        "/livez" => verdict(liveness(&replica)),
        "/readyz" => verdict(liveness(&replica).and_then(|()| readiness(&replica))),
        _ => (404, PLAIN, "there are /metrics, /livez and /readyz\n".into()),
    };
    Response::builder().status(status).header(CONTENT_TYPE, kind).body(body)
}

fn verdict(check: Result<(), &str>) -> (u16, &'static str, String) {
    check.map_or_else(|cause| (503, PLAIN, format!("{cause}\n")), |()| (200, PLAIN, "ok\n".into()))
}

/// Never depends on other members: a restart would not bring them back.
fn liveness(replica: &Replica) -> Result<(), &'static str> {
    if replica.stalled.load(Ordering::Relaxed) { Err("scheduling has stalled") } else { Ok(()) }
}

/// Whether the cluster can count on this member, so that the next may be restarted.
fn readiness(replica: &Replica) -> Result<(), &'static str> {
    let view = replica.raft_metrics();
    let index = |id: Option<berth_raft_store::LogId>| id.map_or(0, |id| id.index);
    if !view.membership_config.voter_ids().any(|voter| voter == view.id) {
        Err("this member has no vote")
    } else if !replica.has_leader() {
        Err("there is no leader")
    } else if index(view.last_applied) + CAUGHT_UP_ENTRIES < index(view.cluster_committed) {
        Err("this member is catching up")
    } else {
        Ok(())
    }
}
