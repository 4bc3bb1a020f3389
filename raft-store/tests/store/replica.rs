//! One store in a temporary directory, driven as Raft would drive it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use berth_model::{Event, Lineage, Record};
use berth_raft_store::*;
use openraft::{
    RaftSnapshotBuilder, StorageHelper,
    storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine},
};
use tempfile::TempDir;

use crate::samples::{batch, entry, first_entry, log_id};

pub struct Replica {
    pub store: Store,
    pub log: LogStore,
    pub machine: StateMachine,
    pub next_index: u64,
    pub dir: TempDir,
}

impl Replica {
    pub async fn empty() -> Replica {
        Replica::open(TempDir::new().unwrap()).await
    }

    pub async fn founded() -> Replica {
        let mut replica = Replica::empty().await;
        replica.log.save_vote(&Vote::new_committed(1, MemberId(1))).await.unwrap();
        replica.commit_entry(first_entry()).await;
        replica.commit_entry(entry(1, Command::Found(Lineage::first(uuid::Uuid::new_v4())))).await;
        replica
    }

    /// Recovers as `Raft::new` does.
    pub async fn open(dir: TempDir) -> Replica {
        let (store, mut log, mut machine) = Store::open(dir.path()).unwrap();
        StorageHelper::new(&mut log, &mut machine).with_id(store.id()).get_initial_state().await.unwrap();
        let next_index = log.get_log_state().await.unwrap().last_log_id.map_or(0, |id| id.index + 1);
        Replica { store, log, machine, next_index, dir }
    }

    pub fn close(self) -> TempDir {
        self.dir
    }

    pub async fn commit(&mut self, events: impl IntoIterator<Item = Event>) {
        self.commit_entry(entry(self.next_index, batch(events))).await;
    }

    pub async fn commit_entry(&mut self, entry: Entry) {
        self.next_index = entry.log_id.index + 1;
        self.log.blocking_append([entry.clone()]).await.unwrap();
        self.log.save_committed(Some(entry.log_id)).await.unwrap();
        self.machine.apply(futures_util::stream::iter([Ok((entry, None))])).await.unwrap();
    }

    pub async fn compact_log(&mut self) -> Snapshot {
        let snapshot = self.machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
        self.log.purge(log_id(self.next_index - 1)).await.unwrap();
        snapshot
    }

    /// What SIGKILL would leave: the files as they are, with nothing flushed.
    pub fn crash_image(&self) -> TempDir {
        loop {
            // A copy is not atomic, and RocksDB's own threads may be tidying up.
            let (before, image) = (listing(self.dir.path()), TempDir::new().unwrap());
            let copied = before.iter().all(|(file, _)| {
                let copy = image.path().join(file.strip_prefix(self.dir.path()).unwrap());
                fs::create_dir_all(copy.parent().unwrap()).unwrap();
                fs::copy(file, copy).is_ok()
            });
            if copied && before == listing(self.dir.path()) {
                return image;
            }
        }
    }

    pub fn live_jobs(&self) -> Vec<u64> {
        let ids = self.store.records().unwrap().into_iter().filter_map(|record| match record {
            Record::Job(job) => Some(job.id.0),
            _ => None,
        });
        ids.collect()
    }
}

/// Every file below `dir`, with its size.
pub fn listing(dir: &Path) -> Vec<(PathBuf, u64)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => files.extend(listing(&entry.path())),
            Ok(metadata) => files.push((entry.path(), metadata.len())),
            Err(_) => {}
        }
    }
    files.sort();
    files
}

pub fn state_dirs(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("state-")).collect()
}

pub fn refusal_to_open(dir: &Path) -> String {
    Store::open(dir).err().expect("it opened").to_string()
}
