//! The Raft log and the vote.

use std::{
    collections::VecDeque,
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
    sync::{Arc, Mutex, MutexGuard},
};

use berth_model::codec;
use openraft::{
    LogState, OptionalSend, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
    type_config::TypeConfigExt,
};
use rocksdb::{DB, ReadOptions, WriteBatch};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use crate::{
    Entry, LogId, StoreError, TypeConfig, Vote,
    directory::{Directory, create_private},
    error::{Result, decode},
    store::blocking,
    syncer::Syncer,
    tuning,
};

// An entry's key is its index, big-endian. These sort after all of them.
const VOTE: &[u8] = b"vote";
const PURGED: &[u8] = b"purged";
const COMMITTED: &[u8] = b"committed";
const INDEX_LIMIT: u64 = 1 << 62;

/// The newest entries stay decoded in memory, up to this encoded size and at least the last one.
const TAIL_BYTES: usize = 1 << 20;
/// One replication message carries this much, or a single larger entry.
const MESSAGE_BYTES: usize = 1 << 20;
/// Compaction by bytes leaves between one and two stretches of this size.
const STRETCH_BYTES: usize = 32 << 20;

pub struct LogStore {
    syncer: Syncer,
    reader: LogReader,
    /// Where the last whole stretch ended, and how much was appended since.
    stretch: (Option<u64>, usize),
    surplus: watch::Sender<u64>,
}

#[derive(Clone)]
pub struct LogReader(Arc<Shared>);

struct Shared {
    db: Arc<DB>,
    recent: Mutex<Recent>,
    _lock: Arc<Directory>,
}

/// What the commit path reads.
#[derive(Default)]
struct Recent {
    vote: Option<Vote>,
    /// The end of the log, with each entry's encoded size.
    tail: VecDeque<(Entry, usize)>,
    tail_bytes: usize,
}

impl LogStore {
    pub(crate) fn open(directory: Arc<Directory>, create: bool) -> Result<LogStore> {
        let path = directory.join("log");
        create_private(&path)?;
        let mut options = tuning::log();
        options.create_if_missing(create);
        let db = Arc::new(DB::open(&options, path)?);
        if create && db.latest_sequence_number() > 0 {
            return Err(StoreError::Damaged("it has a log but no label".into()));
        }
        let syncer = Syncer::start(db.clone(), &directory.join("log-synced"))?;
        let reader = LogReader(Arc::new(Shared { db, recent: Mutex::default(), _lock: directory }));
        reader.recent().vote = reader.get(VOTE)?;
        Ok(LogStore { syncer, reader, stretch: (None, 0), surplus: watch::Sender::new(0) })
    }

    /// Changes when the log has grown large, to the index up to which it should be compacted. Raft counts only entries,
    /// and one may hold megabytes.
    pub fn surplus(&self) -> watch::Receiver<u64> {
        self.surplus.subscribe()
    }

    fn count_appended(&mut self, index: u64, size: usize) {
        let (last_end, bytes) = &mut self.stretch;
        *bytes += size;
        if *bytes >= STRETCH_BYTES {
            *bytes = 0;
            if let Some(end) = last_end.replace(index) {
                self.surplus.send_replace(end);
            }
        }
    }

    /// The next few entries, from this index on.
    pub(crate) fn entries_from(&self, index: u64) -> Result<Vec<Entry>> {
        self.reader.read(index..INDEX_LIMIT, MESSAGE_BYTES)
    }

    /// Makes an empty log continue after a restored snapshot.
    pub(crate) fn start_after(&self, last: LogId, vote: Vote) -> Result<()> {
        self.put(PURGED, &last)?;
        self.put(VOTE, &vote)?;
        Ok(self.reader.0.db.flush_wal(true)?)
    }

    fn put(&self, key: &[u8], value: &impl Serialize) -> Result<()> {
        Ok(self.reader.0.db.put(key, codec::encode(value))?)
    }

    fn write(&self, batch: WriteBatch) -> Result<()> {
        Ok(self.reader.0.db.write(batch)?)
    }

    async fn sync(&self) -> io::Result<()> {
        let (sender, synced) = TypeConfig::oneshot();
        self.syncer.after_sync(IOFlushed::signal(sender))?;
        synced.await.map_err(io::Error::other)?
    }
}

impl RaftLogStorage<TypeConfig> for LogStore {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<TypeConfig>> {
        let last_purged_log_id = self.reader.get(PURGED)?;
        Ok(LogState { last_purged_log_id, last_log_id: self.reader.last_id()?.or(last_purged_log_id) })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.put(VOTE, vote)?;
        self.reader.recent().vote = Some(*vote);
        self.sync().await
    }

    /// Reaches the disk with the next entry. An older value only leaves more to apply after the next election.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        Ok(self.put(COMMITTED, &committed)?)
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.reader.get(COMMITTED)?.flatten())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<TypeConfig>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + OptionalSend,
    {
        let mut batch = WriteBatch::default();
        let mut sized = Vec::new();
        for entry in entries {
            let bytes = codec::encode(&entry);
            batch.put(entry.log_id.index.to_be_bytes(), &bytes);
            self.count_appended(entry.log_id.index, bytes.len());
            sized.push((entry, bytes.len()));
        }
        self.write(batch)?;
        self.reader.recent().extend(sized);
        self.syncer.after_sync(callback)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first_gone = last.map_or(0, |id| id.index + 1);
        let mut batch = WriteBatch::default();
        batch.delete_range(first_gone.to_be_bytes(), INDEX_LIMIT.to_be_bytes());
        self.reader.recent().retain(0..first_gone);
        Ok(self.write(batch)?)
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut batch = WriteBatch::default();
        batch.put(PURGED, codec::encode(&last));
        batch.delete_range(0u64.to_be_bytes(), (last.index + 1).to_be_bytes());
        self.reader.recent().retain(last.index + 1..INDEX_LIMIT);
        self.write(batch)?;
        // Files may go only once the disk knows why. Compaction alone would take long to reach them.
        self.sync().await?;
        let reader = self.reader.clone();
        blocking(move || Ok(reader.0.db.delete_file_in_range(0u64.to_be_bytes(), last.index.to_be_bytes())?)).await
    }
}

impl LogReader {
    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.0.recent.lock().expect("nothing panics under this lock")
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.0.db.get_pinned(key)?.map(|value| decode(key, &value)).transpose()
    }

    fn cursor(&self, indexes: Range<u64>) -> rocksdb::DBRawIterator<'_> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(indexes.start.to_be_bytes()..indexes.end.to_be_bytes());
        options.fill_cache(false);
        self.0.db.raw_iterator_opt(options)
    }

    fn last_id(&self) -> Result<Option<LogId>> {
        let mut cursor = self.cursor(0..INDEX_LIMIT);
        cursor.seek_to_last();
        cursor.status()?;
        cursor.item().map(|(key, value)| Ok(decode::<Entry>(key, value)?.log_id)).transpose()
    }

    /// Stops before the entry that would exceed `max_bytes`, unless that is the first.
    fn read(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        if indexes.is_empty() {
            return Ok(entries);
        }
        let mut total = 0;
        let mut fits = |size: usize| {
            total += size;
            total == size || total <= max_bytes
        };
        {
            let recent = self.recent();
            if let Some(skipped) = recent.tail.front().and_then(|(e, _)| indexes.start.checked_sub(e.log_id.index)) {
                let from_start = recent.tail.iter().skip(skipped as usize);
                let wanted = from_start.take_while(|(entry, size)| entry.log_id.index < indexes.end && fits(*size));
                return Ok(wanted.map(|(entry, _)| entry.clone()).collect());
            }
        }
        let mut cursor = self.cursor(indexes);
        cursor.seek_to_first();
        while let Some((key, value)) = cursor.item().filter(|(_, value)| fits(value.len())) {
            entries.push(decode(key, value)?);
            cursor.next();
        }
        cursor.status()?;
        Ok(entries)
    }
}

impl RaftLogReader<TypeConfig> for LogReader {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => INDEX_LIMIT,
        };
        Ok(self.read(start..end.min(INDEX_LIMIT), usize::MAX)?)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        Ok(self.read(start..end.min(INDEX_LIMIT), MESSAGE_BYTES)?)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.recent().vote)
    }
}

impl Recent {
    fn extend(&mut self, entries: Vec<(Entry, usize)>) {
        for (entry, size) in entries {
            // After a snapshot, the log goes on from another index.
            if self.tail.back().is_some_and(|(last, _)| last.log_id.index + 1 != entry.log_id.index) {
                self.retain(0..0);
            }
            self.tail_bytes += size;
            self.tail.push_back((entry, size));
        }
        while self.tail_bytes > TAIL_BYTES && self.tail.len() > 1 {
            self.tail_bytes -= self.tail.pop_front().map_or(0, |(_, size)| size);
        }
    }

    fn retain(&mut self, indexes: Range<u64>) {
        self.tail.retain(|(entry, _)| indexes.contains(&entry.log_id.index));
        self.tail_bytes = self.tail.iter().map(|(_, size)| size).sum();
    }
}
