//! Opening a data directory, and reading its applied state.

use std::{
    fs, io, mem,
    path::Path,
    sync::{Arc, RwLock, mpsc},
    thread,
};

use berth_model::{Archive, ArchiveResult, Job, JobId, Lineage, Note, Payload, Record, Step, Subject, Time};
use serde::{Deserialize, Serialize};

use crate::{
    Checkpoint, CheckpointWriter, LogStore, MemberId, StateMachine,
    directory::Directory,
    error::Result,
    keys,
    state::{Family, State},
};

const SEAL: &str = "seal";
const RECORDS_A_CHUNK: usize = 256;
const CHUNKS_AHEAD: usize = 4;

/// Reads what this replica has applied. Clones are cheap. All methods may wait for the disk.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    id: MemberId,
    state: RwLock<Arc<State>>,
    directory: Arc<Directory>,
    /// Each [`LogKept`] has a clone.
    keepers: Arc<()>,
}

/// Puts off the log's compaction until it is dropped.
pub struct LogKept {
    _keeper: Arc<()>,
}

/// Replicas that have applied the same entries have the same hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateHash {
    pub applied_index: Option<u64>,
    pub hash: u32,
}

impl Store {
    /// Opens a data directory, or sets it up under a new Raft id. The second and third part go to `Raft::new`.
    pub fn open(path: &Path) -> Result<(Store, LogStore, StateMachine)> {
        let directory = Arc::new(Directory::lock(path)?);
        let label = directory.read_label()?;
        let log = LogStore::open(directory.clone(), label.is_none())?;
        let (id, state) = match label {
            Some(label) => (label.id, State::open(label.state, false)?),
            None => {
                let (id, state) = (MemberId::mint(), State::open(directory.new_state_dir(), true)?);
                directory.write_label(id, &state.dir)?;
                (id, state)
            }
        };
        if fs::read_to_string(directory.join(SEAL)).is_ok_and(|seal| seal == seal_of(&state)) {
            state.read().check_sums()?;
        } else {
            state.read().verify()?;
        }
        directory.remove_states_except(&state.dir)?;
        let store =
            Store(Arc::new(Shared { id, state: RwLock::new(Arc::new(state)), directory, keepers: Arc::default() }));
        let machine = StateMachine::new(store.clone())?;
        Ok((store, log, machine))
    }

    /// For the end of a run. It spares the next start the replay of the log, and the decoding of every record: each was
    /// either decoded or encoded in this run, so while the seal fits, their checksums prove as much.
    pub fn seal(&self) -> Result<()> {
        let state = self.state();
        state.flush()?;
        Ok(fs::write(self.0.directory.join(SEAL), seal_of(&state))?)
    }

    pub fn id(&self) -> MemberId {
        self.0.id
    }

    /// `None` until a [`Command::Found`](crate::Command::Found) is applied.
    pub fn lineage(&self) -> Result<Option<Lineage>> {
        self.state().read().lineage()
    }

    /// All live records, as of one entry. Jobs come first, by id.
    pub fn records(&self) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        self.for_each_record(|record| records.push(record))?;
        Ok(records)
    }

    /// The same, one at a time. Another thread decodes them meanwhile, as a takeover waits for this.
    pub fn for_each_record(&self, visit: impl FnMut(Record)) -> Result<()> {
        let (decoded, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
        thread::scope(|scope| {
            let decoder = scope.spawn(move || {
                let mut chunk = Vec::new();
                self.state().read().for_each_record(|record| {
                    chunk.push(record);
                    if chunk.len() == RECORDS_A_CHUNK {
                        decoded.send(mem::take(&mut chunk)).ok();
                    }
                })?;
                decoded.send(chunk).ok();
                Ok(())
            });
            chunks.into_iter().flatten().for_each(visit);
            decoder.join().expect("a panic ends the process")
        })
    }

    /// Reads the whole state, history included.
    pub fn hash(&self) -> Result<StateHash> {
        let state = self.state();
        let reading = state.read();
        let mut hasher = crc32fast::Hasher::new();
        for family in Family::ALL {
            reading.for_each(family, .., |key, value| {
                for part in [key, value] {
                    hasher.update(&(part.len() as u64).to_be_bytes());
                    hasher.update(part);
                }
                Ok(())
            })?;
        }
        Ok(StateHash { applied_index: reading.meta()?.last_log_id.map(|id| id.index), hash: hasher.finalize() })
    }

    /// Freezes the applied state, by hard links. Its chunks, one after the other, are a backup file.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        Checkpoint::of(&self.state(), self.0.directory.new_state_dir())
    }

    /// For the time that a follower receives a checkpoint. If the entries after it were gone by the end, the follower
    /// would need another, and under load it would never catch up.
    pub fn keep_log(&self) -> LogKept {
        LogKept { _keeper: self.0.keepers.clone() }
    }

    pub(crate) fn is_log_kept(&self) -> bool {
        Arc::strong_count(&self.0.keepers) > 1
    }

    /// Takes in the chunks of another member's checkpoint.
    pub fn receive_checkpoint(&self) -> Result<CheckpointWriter> {
        CheckpointWriter::new(self.0.directory.new_state_dir())
    }

    pub(crate) fn state(&self) -> Arc<State> {
        self.0.state.read().expect("nothing panics under this lock").clone()
    }

    /// The old state's files go when its last reader is done.
    pub(crate) fn replace_state(&self, state: State) -> Result<()> {
        self.0.directory.write_label(self.0.id, &state.dir)?;
        let old = mem::replace(&mut *self.0.state.write().expect("nothing panics under this lock"), state.into());
        old.dir.retire();
        Ok(())
    }
}

/// Any write, another snapshot or another release changes it.
fn seal_of(state: &State) -> String {
    let name = state.dir.path.file_name().unwrap_or_default().display();
    format!("release {}\nstate {name}\nsequence {}\n", env!("CARGO_PKG_VERSION"), state.db.latest_sequence_number())
}

impl Archive for Store {
    fn payload(&self, submission: JobId) -> ArchiveResult<Option<Arc<Payload>>> {
        Ok(self.state().read().get(Family::Payloads, &keys::payload(submission))?)
    }

    fn jobs_by_id(&self, id: JobId) -> ArchiveResult<Vec<Arc<Job>>> {
        Ok(self.state().read().jobs_by_id(id)?)
    }

    fn visit_jobs(&self, uid: Option<u32>, since: Time, visit: &mut dyn FnMut(Arc<Job>) -> bool) -> ArchiveResult<()> {
        Ok(self.state().read().visit_jobs(uid, since, visit)?)
    }

    fn steps(&self, job: JobId) -> ArchiveResult<Vec<Arc<Step>>> {
        Ok(self.state().read().steps(job)?)
    }

    fn notes(&self, subject: &Subject) -> ArchiveResult<Vec<Arc<Note>>> {
        Ok(self.state().read().notes(subject)?)
    }

    fn reservation_notes(&self, since: Time) -> ArchiveResult<Vec<Arc<Note>>> {
        Ok(self.state().read().reservation_notes(since)?)
    }
}

/// Keeps slow work off Raft's threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> io::Result<T> {
    Ok(tokio::task::spawn_blocking(work).await??)
}
