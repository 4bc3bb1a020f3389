//! `/metrics`, `/livez` and `/readyz`. They need no authentication, so they show no user's data.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    thread,
};

use anyhow::anyhow;
use tiny_http::{Header, Response, Server};
use tokio::runtime;

use crate::{members::CAUGHT_UP_ENTRIES, metrics, replica::Replica};

/// More than one, so that a slow scrape cannot fail a probe.
const THREADS: usize = 3;
const PLAIN: &str = "text/plain; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn serve(address: SocketAddr, replica: Arc<Replica>) -> anyhow::Result<()> {
    let server = Arc::new(Server::http(address).map_err(|error| anyhow!("cannot listen on {address}: {error}"))?);
    for _ in 0..THREADS {
        let (server, replica, runtime) = (server.clone(), replica.clone(), runtime::Handle::current());
        thread::Builder::new().name("http".into()).spawn(move || {
            for request in server.incoming_requests() {
                let (status, kind, body) = match request.url().split('?').next() {
                    Some("/metrics") => (200, PROMETHEUS, runtime.block_on(metrics::render(&replica))),
                    Some("/livez") => verdict(liveness(&replica)),
                    Some("/readyz") => verdict(liveness(&replica).and_then(|()| readiness(&replica))),
                    _ => (404, PLAIN, "there are /metrics, /livez and /readyz\n".into()),
                };
                let kind = Header::from_bytes("Content-Type", kind).expect("it is ASCII");
                request.respond(Response::from_string(body).with_status_code(status).with_header(kind)).ok();
            }
        })?;
    }
    Ok(())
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
