//! Version 1 of the Process Management Interface, through which the ranks of an MPICH program find each other.
//!
//! A rank writes one line of `key=value` words and reads one back. What ranks `put` reaches the other nodes at the next
//! barrier, by way of `srun`.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use berth_model::AttemptId;
use berth_protocol::step::{FromNode, Tasks};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Notify;

use super::session::Session;

const MAX_LINE_BYTES: u64 = 4096;
/// The store is outside the job's memory limit. A rank puts about a kilobyte.
const MAX_STORED_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Pmi {
    store: RefCell<HashMap<String, String>>,
    unshared: RefCell<Vec<(String, String)>>,
    stored_bytes: Cell<usize>,
    at_barrier: Cell<usize>,
    released: Notify,
}

impl Pmi {
    pub fn release(&self, entries: Vec<(String, String)>) {
        entries.into_iter().for_each(|(key, value)| _ = self.keep(key, value));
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
        let mut socket = BufReader::new(socket);
        let mut active = false;
        let answer_all = async {
            let mut line = String::new();
            while (&mut socket).take(MAX_LINE_BYTES).read_line(&mut line).await.is_ok() && line.ends_with('\n') {
                let words: HashMap<_, _> = line.split_whitespace().filter_map(|word| word.split_once('=')).collect();
                let word = |key| words.get(key).copied().unwrap_or_default();
                let answer = match word("cmd") {
                    "init" if word("pmi_version") == "1" => {
                        active = true;
                        "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
                    }
                    "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
                    "get_appnum" => "appnum appnum=0".into(),
                    "get_universe_size" => format!("universe_size size={}", work.step_tasks),
                    "get_my_kvsname" => format!("my_kvsname kvsname=kvs_{attempt}.{}", work.step),
                    "put" => self.put(word("key"), word("value")),
                    "get" => self.get(word("key"), work),
                    "barrier_in" => {
                        self.barrier(session, work.slots.len()).await;
                        "barrier_out".into()
                    }
                    "finalize" => {
                        active = false;
                        "finalize_ack".into()
                    }
                    "abort" => {
                        session.say(FromNode::Abort(word("exitcode").parse::<i32>().unwrap_or(1) as u8)).await;
                        break;
                    }
                    _ => {
                        let asked = berth_model::text::printable(line.trim());
                        let bytes = format!(
                            "srun: error: only PMI-1 without spawning or name service is offered, and the task asked for: {asked}; use mpiexec\n"
                        );
                        session.say(FromNode::Output { rank, error: true, bytes: bytes.into() }).await;
                        session.say(FromNode::Abort(1)).await;
                        break;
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

    /// Says whether there was room.
    fn keep(&self, key: String, value: String) -> bool {
        self.stored_bytes.set(self.stored_bytes.get() + key.len() + value.len() + size_of::<[String; 2]>());
        (self.stored_bytes.get() <= MAX_STORED_BYTES).then(|| self.store.borrow_mut().insert(key, value)).is_some()
    }

    fn put(&self, key: &str, value: &str) -> String {
        if !self.keep(key.into(), value.into()) {
            return "put_result rc=-1 msg=too_much_data".into();
        }
        self.unshared.borrow_mut().push((key.into(), value.into()));
        "put_result rc=0 msg=success".into()
    }

    fn get(&self, key: &str, work: &Tasks) -> String {
        let store = self.store.borrow();
        let mapping = work.pmi.as_ref().filter(|mapping| key == "PMI_process_mapping" && !mapping.is_empty());
        match mapping.or(store.get(key)) {
            Some(value) => format!("get_result rc=0 msg=success value={value}"),
            None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
        }
    }

    async fn barrier(&self, session: &Session, local_ranks: usize) {
        let released = self.released.notified();
        self.at_barrier.set((self.at_barrier.get() + 1) % local_ranks);
        if self.at_barrier.get() == 0 {
            session.say(FromNode::Barrier(self.unshared.take())).await;
        }
        released.await;
    }
}
