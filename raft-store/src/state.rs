//! The state machine's database, and how an entry changes it.

use std::{ops::ControlFlow, path::Path};

use berth_model::{Event, Lineage, Record, codec};
use openraft::EntryPayload;
use rocksdb::{ColumnFamily, DB, FlushOptions, IterateBounds, ReadOptions, WriteBatch};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Command, Entry, SnapshotMeta, StoredMembership,
    directory::{StateDir, create_private},
    error::{Result, decode},
    history::Retention,
    keys, tuning,
};

#[derive(Clone, Copy)]
pub(crate) enum Family {
    Live,
    Payloads,
    History,
}

pub(crate) struct State {
    pub db: DB,
    /// After `db`, which must close before its files go.
    pub dir: StateDir,
}

/// The database at one instant.
pub(crate) struct Reading<'a> {
    state: &'a State,
    instant: rocksdb::Snapshot<'a>,
}

/// Changes that take effect together.
pub(crate) struct Writing<'a> {
    state: &'a State,
    batch: WriteBatch,
}

impl Family {
    pub const ALL: [Family; 3] = [Family::Live, Family::Payloads, Family::History];

    fn name(self) -> &'static str {
        match self {
            Family::Live => "default",
            Family::Payloads => "payloads",
            Family::History => "history",
        }
    }

    /// Neighbouring payloads mostly repeat one environment, which only a large block can exploit.
    fn block_size(self) -> usize {
        match self {
            Family::Live => 16 << 10,
            Family::Payloads => 64 << 10,
            Family::History => 8 << 10,
        }
    }
}

impl State {
    pub fn open(dir: StateDir, create: bool) -> Result<State> {
        create_private(&dir.path)?;
        let mut options = tuning::state();
        options.create_if_missing(create);
        options.create_missing_column_families(create);
        let families = Family::ALL.map(|family| (family.name(), tuning::state_family(family.block_size())));
        Ok(State { db: DB::open_cf_with_opts(&options, &dir.path, families)?, dir })
    }

    /// Looks into a checkpoint without changing it.
    pub fn meta_in(path: &Path) -> Result<SnapshotMeta> {
        read_meta(&DB::open_for_read_only(&tuning::state(), path, false)?.snapshot())
    }

    /// Has RocksDB compare the checksum of each block of a checkpoint. It is opened with a cache of its own, because the
    /// shared one may hold a sound copy of a block that has since gone bad on the disk.
    pub fn check_sums_in(path: &Path) -> Result<()> {
        let names = Family::ALL.map(Family::name);
        let db = DB::open_cf_for_read_only(&tuning::state(), path, names, false)?;
        for name in names {
            let mut options = ReadOptions::default();
            options.fill_cache(false);
            let mut cursor = db.raw_iterator_cf_opt(db.cf_handle(name).expect("all families were opened"), options);
            cursor.seek_to_first();
            while cursor.valid() {
                cursor.next();
            }
            cursor.status()?;
        }
        Ok(())
    }

    pub fn family(&self, family: Family) -> &ColumnFamily {
        self.db.cf_handle(family.name()).expect("all families were opened")
    }

    pub fn read(&self) -> Reading<'_> {
        Reading { state: self, instant: self.db.snapshot() }
    }

    pub fn write(&self) -> Writing<'_> {
        Writing { state: self, batch: WriteBatch::default() }
    }

    /// Makes all that was applied durable.
    pub fn flush(&self) -> Result<()> {
        Ok(self.db.flush_cfs_opt(&Family::ALL.map(|family| self.family(family)), &FlushOptions::default())?)
    }

    /// `retention` is the stored value, which the caller keeps so that an ordinary entry reads nothing.
    pub fn apply(&self, entry: &Entry, retention: &mut Retention) -> Result<()> {
        let mut writing = self.write();
        writing.put(Family::Live, keys::APPLIED, &entry.log_id);
        retention.advance(self, events(entry), &mut writing)?;
        for event in events(entry) {
            writing.apply(event, retention);
        }
        match &entry.payload {
            EntryPayload::Membership(membership) => {
                let membership = StoredMembership::new(Some(entry.log_id), membership.clone());
                writing.put(Family::Live, keys::MEMBERSHIP, &membership);
            }
            EntryPayload::Normal(Command::Found(lineage)) if self.read().lineage()?.is_none() => {
                writing.put(Family::Live, keys::LINEAGE, lineage);
                writing.commit()?;
                // Handshakes need it after a restart, before anything is known to be committed.
                return self.flush();
            }
            _ => {}
        }
        writing.commit()
    }
}

fn read_meta(instant: &rocksdb::Snapshot) -> Result<SnapshotMeta> {
    let applied = instant.get(keys::APPLIED)?.map(|value| decode(keys::APPLIED, &value));
    let membership = instant.get(keys::MEMBERSHIP)?.map(|value| decode(keys::MEMBERSHIP, &value));
    Ok(SnapshotMeta { last_log_id: applied.transpose()?, last_membership: membership.transpose()?.unwrap_or_default() })
}

pub fn events(entry: &Entry) -> &[Event] {
    match &entry.payload {
        EntryPayload::Normal(Command::Batch(batch)) => &batch.events,
        _ => &[],
    }
}

impl Writing<'_> {
    pub fn put(&mut self, family: Family, key: &[u8], value: &impl Serialize) {
        self.batch.put_cf(self.state.family(family), key, codec::encode(value));
    }

    pub fn delete(&mut self, family: Family, key: &[u8]) {
        self.batch.delete_cf(self.state.family(family), key);
    }

    pub fn put_record(&mut self, record: &Record) {
        self.put(Family::Live, &keys::record(&record.key()), record);
    }

    pub fn commit(self) -> Result<()> {
        Ok(self.state.db.write_without_wal(self.batch)?)
    }

    fn apply(&mut self, event: &Event, retention: &Retention) {
        match event {
            Event::Put(record) => {
                self.put_record(record);
                if let Record::Job(job) = record {
                    self.file_if_finished(job, retention);
                }
            }
            Event::Remove(key) => self.delete(Family::Live, &keys::record(key)),
            Event::PutPayload(id, payload) => self.put(Family::Payloads, &keys::payload(*id), payload),
            Event::RemovePayload(id) => self.delete(Family::Payloads, &keys::payload(*id)),
            Event::Note(note) => self.file_note(note, retention),
            Event::Step(step) => self.put(Family::History, &keys::step(step), step),
            // `Retention::advance` has seen to it.
            Event::ForgetHistoryBefore(_) => {}
        }
    }
}

impl Reading<'_> {
    pub fn get<T: DeserializeOwned>(&self, family: Family, key: &[u8]) -> Result<Option<T>> {
        self.instant.get_pinned_cf(self.state.family(family), key)?.map(|value| decode(key, &value)).transpose()
    }

    pub fn scan(
        &self,
        family: Family,
        range: impl IterateBounds,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(range);
        // Live records are read once, all together, and would only push the history out of the cache.
        options.fill_cache(!matches!(family, Family::Live));
        let mut cursor = self.instant.raw_iterator_cf_opt(self.state.family(family), options);
        cursor.seek_to_first();
        while let Some((key, value)) = cursor.item() {
            if visit(key, value)?.is_break() {
                break;
            }
            cursor.next();
        }
        Ok(cursor.status()?)
    }

    pub fn for_each(
        &self,
        family: Family,
        range: impl IterateBounds,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.scan(family, range, |key, value| visit(key, value).map(ControlFlow::Continue))
    }

    pub fn meta(&self) -> Result<SnapshotMeta> {
        read_meta(&self.instant)
    }

    pub fn lineage(&self) -> Result<Option<Lineage>> {
        self.get(Family::Live, keys::LINEAGE)
    }

    pub fn retention(&self) -> Result<Retention> {
        Ok(self.get(Family::Live, keys::RETENTION)?.unwrap_or_default())
    }

    pub fn for_each_record(&self, mut visit: impl FnMut(Record)) -> Result<()> {
        self.for_each(Family::Live, keys::FIRST_RECORD.., |key, value| decode(key, value).map(&mut visit))
    }

    /// RocksDB compares the checksum of each block that it reads.
    pub fn check_sums(&self) -> Result<()> {
        self.for_each(Family::Live, .., |_, _| Ok(()))
    }

    /// Fails unless all that a leader would load can be decoded.
    pub fn verify(&self) -> Result<()> {
        self.meta()?;
        self.lineage()?;
        self.retention()?;
        self.for_each_record(drop)
    }
}
