//! Finding the leader.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use actix::Addr;
use anyhow::{Context, bail};
use berth_model::Lineage;
use berth_protocol::link::{Hello, VERDICT_TIMEOUT, Verdict, Welcome};
use berth_protocol::tls::{Connection, Role, Tls};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::attempts::{Attempts, Register};
use crate::spool;

/// The pause between tries while a command waits. Otherwise it grows with the time that the search has taken.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const NEWEST_LEADER_FILE: &str = "leader";

pub struct Search {
    tls: Tls,
    controllers: Vec<String>,
    /// `None` on a login host.
    pub attempts: Option<Addr<Attempts>>,
    /// With its term.
    newest: Cell<Option<(Lineage, u64)>>,
    urgent: watch::Sender<bool>,
    /// Two addresses may lead to one controller, and a second hello would displace the first.
    floor: Mutex<()>,
    /// What stood in the way at each address when it was last asked, for commands that give up.
    obstacles: RefCell<BTreeMap<String, Obstacle>>,
}

/// The later variants say more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Unreachable(String),
    NoLeader,
    Refused(String),
}

enum Miss {
    Elsewhere(String),
    Blocked(Obstacle),
}

impl Search {
    pub fn new(tls: Tls, controllers: Vec<String>, attempts: Option<Addr<Attempts>>) -> anyhow::Result<Search> {
        Ok(Search {
            tls,
            controllers,
            attempts,
            newest: Cell::new(spool::load(NEWEST_LEADER_FILE)?),
            urgent: watch::Sender::new(false),
            floor: Mutex::new(()),
            obstacles: RefCell::default(),
        })
    }

    pub fn set_urgent(&self, urgent: bool) {
        self.urgent.send_if_modified(|was| std::mem::replace(was, urgent) != urgent);
    }

    /// Why a call has had no answer.
    pub fn cause(&self) -> String {
        match self.obstacles.borrow().values().max() {
            None => "the leader did not answer in time".into(),
            Some(Obstacle::Unreachable(cause)) => format!("no controller can be reached ({cause})"),
            Some(Obstacle::NoLeader) => {
                "the controllers have no leader, which takes a quorum (a majority) of them; see `berth status`".into()
            }
            Some(Obstacle::Refused(cause)) => cause.clone(),
        }
    }

    /// Asks all controllers side by side, so that one that hangs delays nothing.
    pub async fn find_leader(&self) -> (Connection, Box<Welcome>) {
        let tries = self.controllers.iter().map(|address| Box::pin(self.keep_asking(address)));
        let (found, ..) = futures_util::future::select_all(tries).await;
        self.obstacles.take();
        found
    }

    async fn keep_asking(&self, address: &str) -> (Connection, Box<Welcome>) {
        let began = Instant::now();
        loop {
            let mut answer = self.ask(address).await;
            if let Err(Miss::Elsewhere(leader)) = &answer
                && !self.controllers.contains(leader)
            {
                answer = self.ask(leader).await;
            }
            match answer {
                Ok(found) => return found,
                Err(Miss::Elsewhere(_)) => self.note(address, Obstacle::NoLeader),
                Err(Miss::Blocked(obstacle)) => self.note(address, obstacle),
            }
            sleep(SHORTEST_PAUSE).await;
            self.pause_unless_urgent((began.elapsed() / 8).min(LONGEST_PAUSE)).await;
        }
    }

    pub async fn pause_unless_urgent(&self, pause: Duration) {
        if !pause.is_zero() {
            timeout(pause, self.urgent.subscribe().wait_for(|&urgent| urgent)).await.ok();
        }
    }

    fn note(&self, address: &str, obstacle: Obstacle) {
        let before = self.cause();
        self.obstacles.borrow_mut().insert(address.into(), obstacle);
        if self.cause() != before {
            tracing::info!("looking for the leader: {}", self.cause());
        }
    }

    async fn ask(&self, address: &str) -> Result<(Connection, Box<Welcome>), Miss> {
        let unreachable = |error: anyhow::Error| Miss::Blocked(Obstacle::Unreachable(format!("{address}: {error}")));
        let refused = |cause: String| Miss::Blocked(Obstacle::Refused(format!("the controller at {address} {cause}")));
        let mut connection =
            self.tls.connect(address, Role::Controller).await.map_err(|error| unreachable(error.into()))?;
        let _floor = self.floor.lock().await;
        self.say_hello(&mut connection).await.map_err(unreachable)?;
        loop {
            let verdict = timeout(VERDICT_TIMEOUT, connection.reader.receive()).await.context("no answer");
            match verdict.and_then(|verdict| Ok(verdict?)).map_err(unreachable)? {
                Verdict::Wait => {}
                Verdict::NotLeader(leader) => {
                    return Err(leader.map_or(Miss::Blocked(Obstacle::NoLeader), Miss::Elsewhere));
                }
                Verdict::Refused(refusal) => return Err(refused(format!("refuses this agent: {}", refusal.detail))),
                Verdict::Welcome(welcome) => {
                    self.follow(&welcome).map_err(|error| refused(format!("{error:#}")))?;
                    tracing::info!(address, term = welcome.term, "found the leader");
                    return Ok((connection, welcome));
                }
            }
        }
    }

    async fn say_hello(&self, connection: &mut Connection) -> anyhow::Result<()> {
        let registration = match &self.attempts {
            Some(attempts) => Some(attempts.send(Register).await?),
            None => None,
        };
        let hello = Hello { lineage: self.newest.get().map(|(lineage, _)| lineage), registration };
        Ok(timeout(VERDICT_TIMEOUT, connection.writer.send(&hello)).await??)
    }

    /// Remembers the leader before any of its orders is obeyed, so that no older one is obeyed after it.
    fn follow(&self, welcome: &Welcome) -> anyhow::Result<()> {
        let offered = (welcome.lineage, welcome.term);
        if self.newest.get() != Some(offered) {
            check_succession(self.newest.get(), offered)?;
            // Commands must work on a host whose disk is full, and no launch gets past such a spool.
            if let Err(error) = spool::save(NEWEST_LEADER_FILE, &offered) {
                tracing::error!(%error, "cannot write the spool");
            }
            self.newest.set(Some(offered));
        }
        Ok(())
    }
}

fn check_succession(newest: Option<(Lineage, u64)>, (lineage, term): (Lineage, u64)) -> anyhow::Result<()> {
    let Some((known, known_term)) = newest else { return Ok(()) };
    if lineage.cluster != known.cluster {
        bail!("leads another cluster than this agent's spool belongs to; to join it, start with an empty spool");
    }
    if (lineage.epoch, term) < (known.epoch, known_term) {
        bail!(
            "has been superseded: it leads in epoch {}, term {term}, and this agent has seen epoch {}, term {known_term}",
            lineage.epoch,
            known.epoch
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn only_a_newer_leader_of_the_same_cluster_is_followed() {
        let leader = |cluster, epoch, term| (Lineage { cluster: Uuid::from_u128(cluster), epoch }, term);
        let follows = |offered| check_succession(Some(leader(1, 2, 5)), offered).is_ok();
        assert!(follows(leader(1, 2, 6)));
        assert!(follows(leader(1, 3, 1)));
        assert!(!follows(leader(1, 2, 4)));
        assert!(!follows(leader(1, 1, 9)));
        assert!(!follows(leader(2, 2, 6)));
    }
}
