//! What is held back until a batch is committed.

use std::time::Duration;

use berth_model::{Refusal, Reply};
use tokio::sync::{mpsc, oneshot};

use super::{Outgoing, Sight};
use crate::programs::Programs;

type Outcome = Result<Reply, Refusal>;

#[derive(Default)]
pub struct Round {
    /// The size of the requests that were decided in it.
    pub bytes: usize,
    pub replies: Vec<(oneshot::Sender<Outcome>, Outcome)>,
    pub sights: Vec<(oneshot::Sender<Sight>, Sight)>,
    pub to_agents: Vec<(mpsc::UnboundedSender<Outgoing>, Outgoing)>,
    /// Each program, with its reservation.
    pub hooks: Vec<(String, String)>,
    /// Each program, with its address and subject.
    pub mail: Vec<(String, String, String)>,
}

impl Round {
    pub fn is_empty(&self) -> bool {
        let Round { bytes: _, replies, sights, to_agents, hooks, mail } = self;
        replies.is_empty() && sights.is_empty() && to_agents.is_empty() && hooks.is_empty() && mail.is_empty()
    }

    /// Sends fail only where the listener has gone. An agent gets its orders anew when it is back.
    pub fn act(self, programs: &Programs, hook_timeout: Duration) {
        for (agent, message) in self.to_agents {
            agent.send(message).ok();
        }
        for (caller, outcome) in self.replies {
            caller.send(outcome).ok();
        }
        for (caller, sight) in self.sights {
            caller.send(sight).ok();
        }
        for (program, reservation) in self.hooks {
            programs.reservation_hook(program, reservation, hook_timeout);
        }
        for (program, to, subject) in self.mail {
            programs.mail(program, to, subject);
        }
    }
}
