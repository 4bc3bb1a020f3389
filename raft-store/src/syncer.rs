//! Group commit: one thread syncs the log, once for all that was written meanwhile.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use openraft::storage::IOFlushed;
use rocksdb::DB;

use crate::{StoreError, TypeConfig, error::Result};

pub(crate) struct Syncer {
    running: Option<(mpsc::Sender<IOFlushed<TypeConfig>>, JoinHandle<()>)>,
}

/// A RocksDB sequence number that was on the disk before the last sync began.
///
/// Recovery stops at the first bad byte. That is right for a write torn by a power cut, and silent loss anywhere
/// earlier. The mark tells the two apart. It is a lower bound, so it needs no sync of its own.
struct Mark(File);

impl Syncer {
    pub fn start(db: Arc<DB>, mark_path: &Path) -> Result<Syncer> {
        let mark = Mark(File::options().read(true).write(true).create(true).truncate(false).open(mark_path)?);
        let mut synced = db.latest_sequence_number();
        if synced < mark.read() {
            return Err(StoreError::Damaged(format!(
                "the log has lost writes that were acknowledged (a lone controller can go on without them once {} is \
                 deleted)",
                mark_path.display()
            )));
        }
        let (sender, waiting) = mpsc::channel::<IOFlushed<TypeConfig>>();
        let thread = thread::Builder::new().name("log-sync".into()).spawn(move || {
            while let Ok(first) = waiting.recv() {
                let group: Vec<_> = std::iter::once(first).chain(waiting.try_iter()).collect();
                let written = db.latest_sequence_number();
                let result = db.flush_wal(true);
                for callback in group {
                    callback.io_completed(result.clone().map_err(io::Error::other));
                }
                if result.is_ok() {
                    mark.write(std::mem::replace(&mut synced, written));
                }
            }
        })?;
        Ok(Syncer { running: Some((sender, thread)) })
    }

    /// Calls back, in order, once all that was written before this call is on the disk.
    pub fn after_sync(&self, callback: IOFlushed<TypeConfig>) -> io::Result<()> {
        let sent = self.running.as_ref().and_then(|(sender, _)| sender.send(callback).ok());
        sent.ok_or_else(|| io::Error::other("the log's sync thread has stopped"))
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

impl Mark {
    fn read(&self) -> u64 {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, 0).map_or(0, |()| u64::from_be_bytes(bytes))
    }

    fn write(&self, sequence: u64) {
        // An older mark is still a true one.
        let _ = self.0.write_all_at(&sequence.to_be_bytes(), 0);
    }
}
