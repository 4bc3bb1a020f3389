//! Version 1 of the Process Management Interface, through which the ranks of an MPICH program find each other.
//!
//! A rank writes one line of `key=value` words and reads one back. What ranks `put` reaches the other nodes at the next
//! barrier, by way of `srun`.

mod store;

use std::cell::{Cell, RefCell};

use berth_model::AttemptId;
use berth_model::text::printable;
use berth_protocol::step::{FromNode, Tasks};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Notify;

use self::store::{Reaction, Store, World};
use super::session::Session;

const MAX_LINE_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Pmi {
    store: RefCell<Store>,
    at_barrier: Cell<usize>,
    released: Notify,
}

impl Pmi {
    pub fn learn(&self, entries: Vec<(String, String)>) {
        entries.into_iter().for_each(|(key, value)| _ = self.store.borrow_mut().keep(key, value));
    }

    pub fn release(&self) {
        self.released.notify_waiters();
    }

    /// Answers one rank until it has `exited`. Says whether it had begun and not finished, which strands the others.
    pub async fn serve(
        &self,
        session: &Session,
        work: &Tasks,
        attempt: AttemptId,
        rank: u32,
        socket: UnixStream,
        exited: impl Future<Output = ()>,
    ) -> bool {
        let name = format!("kvs_{attempt}.{}", work.step);
        let world = World { name: &name, size: work.step_tasks, mapping: work.pmi.as_deref().unwrap_or_default() };
        let mut socket = BufReader::new(socket);
        let mut active = false;
        let answer_all = async {
            let mut line = String::new();
            while (&mut socket).take(MAX_LINE_BYTES).read_line(&mut line).await.is_ok() && line.ends_with('\n') {
                let reaction = self.store.borrow_mut().react(&line, &world, &mut active);
                let answer = match reaction {
                    Reaction::Answer(answer) => answer,
                    Reaction::Barrier => {
                        self.barrier(session, work.slots.len()).await;
                        "barrier_out".into()
                    }
                    Reaction::Abort(code) => return session.say(FromNode::Abort(code)).await,
                    Reaction::Unsupported => {
                        let bytes = format!(
                            "srun: error: only PMI-1 without spawning or name service is offered, and the task asked \
                             for: {}; use mpiexec\n",
                            printable(line.trim())
                        );
                        session.say(FromNode::Output { rank, error: true, bytes: bytes.into() }).await;
                        return session.say(FromNode::Abort(1)).await;
                    }
                };
                if socket.write_all(format!("cmd={answer}\n").as_bytes()).await.is_err() {
                    break;
                }
                line.clear();
            }
        };
        tokio::select! {
            biased;
            () = answer_all => {}
            () = exited => {}
        }
        active
    }

    async fn barrier(&self, session: &Session, local_ranks: usize) {
        let released = self.released.notified();
        self.at_barrier.set((self.at_barrier.get() + 1) % local_ranks);
        if self.at_barrier.get() == 0 {
            let entries = self.store.borrow_mut().take_unshared();
            session.say(FromNode::Barrier(entries)).await;
        }
        released.await;
    }
}
