//! Turning a backup into the first member of the cluster's next life.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    path::Path,
    sync::Arc,
};

use berth_model::{Hold, JobId, Lineage, Record, Span, Time};
use openraft::{Membership, vote::RaftLeaderId};

use crate::{
    CheckpointWriter, LogId, LogStore, Member, MemberId, Store, StoreError, StoredMembership, Vote,
    directory::Directory,
    error::Result,
    keys,
    state::{Family, State, Writing},
};

/// Ids were handed out after the backup was taken, and users and agents still know them.
const ID_LEAP: u64 = 10_000_000;
/// The leap grows with the backup's age, to clear the ids that followed an earlier restore of the same backup.
const AGE_PER_ID: Span = Span::millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Restored {
    pub lineage: Lineage,
    /// The time of the last decision in the backup.
    pub as_of: Time,
    /// Those that were pending, and not held already.
    pub held_jobs: u64,
    pub next_job: JobId,
}

/// Fills an unused data directory from a backup, with `member` as the only voter. The others join it with empty
/// directories.
///
/// Any unfinished job may have run to its end since the backup was taken, so all are held, and those that were held
/// keep their reason. For one that was running, that takes effect if it is requeued.
pub fn restore(path: &Path, backup: impl Read, member: Member, now: Time) -> Result<Restored> {
    begin_anew(path, member, now, |mut writer| {
        writer.write_from(backup)?;
        writer.finish()?.open()
    })
}

/// The same, from the data directory of a stopped member. All of its log counts: with the majority gone, nobody can tell
/// which of the last entries were acknowledged.
pub fn salvage(path: &Path, survivor: &Path, member: Member, now: Time) -> Result<Restored> {
    begin_anew(path, member, now, |mut writer| {
        if Directory::lock(survivor)?.read_label()?.is_none() {
            return Err(StoreError::NoData(survivor.to_owned()));
        }
        let (store, log, _) = Store::open(survivor)?;
        store.checkpoint()?.into_chunks()?.try_for_each(|chunk| writer.write_chunk(&chunk?))?;
        let state = writer.finish()?.open()?;
        let mut retention = state.read().retention()?;
        loop {
            let next = state.read().meta()?.last_log_id.map_or(0, |id| id.index + 1);
            let entries = log.entries_from(next)?;
            match entries.first() {
                None => return Ok(state),
                Some(first) if first.log_id.index != next => {
                    return Err(StoreError::Damaged(format!("its log lacks entry {next}")));
                }
                Some(_) => entries.iter().try_for_each(|entry| state.apply(entry, &mut retention))?,
            }
        }
    })
}

fn begin_anew(
    path: &Path,
    member: Member,
    now: Time,
    fill: impl FnOnce(CheckpointWriter) -> Result<State>,
) -> Result<Restored> {
    let directory = Arc::new(Directory::lock(path)?);
    if directory.read_label()?.is_some() {
        return Err(StoreError::Occupied(path.to_owned()));
    }
    let state = fill(CheckpointWriter::new(directory.new_state_dir())?)?;
    let reading = state.read();
    let (Some(old), Some(applied)) = (reading.lineage()?, reading.meta()?.last_log_id) else {
        return Err(StoreError::BadStream("it is of a cluster that had not formed yet"));
    };

    // Counting by the clock also outdoes an earlier restore, which this backup knows nothing of.
    let lineage = Lineage { epoch: (old.epoch + 1).max(now.unix().max(0) as u64), ..old };
    let mut restored = Restored { lineage, as_of: Time::EPOCH, held_jobs: 0, next_job: JobId(1) };
    let mut writing = state.write();
    reading.for_each_record(|record| revise(record, now, &mut writing, &mut restored))?;

    let id = MemberId::mint();
    let vote = Vote::new(*applied.leader_id + 1, id);
    let last = LogId::new(vote.leader_id.to_committed(), applied.index + 1);
    let membership = Membership::new(vec![BTreeSet::from([id])], BTreeMap::from([(id, member)]))
        .expect("the one voter is among the members");
    writing.put(Family::Live, keys::LINEAGE, &lineage);
    writing.put(Family::Live, keys::MEMBERSHIP, &StoredMembership::new(Some(last), membership));
    writing.put(Family::Live, keys::APPLIED, &last);
    writing.commit()?;
    state.flush()?;

    LogStore::open(directory.clone(), true)?.start_after(last, vote)?;
    directory.write_label(id, &state.dir)?;
    Ok(restored)
}

fn revise(record: Record, now: Time, writing: &mut Writing, restored: &mut Restored) {
    match record {
        Record::Counters(mut counters) => {
            let leap = ID_LEAP + ((now - counters.clock).0 / AGE_PER_ID.0).max(0) as u64;
            counters.last_job.0 += leap;
            counters.last_reservation += leap;
            (restored.as_of, restored.next_job) = (counters.clock, JobId(counters.last_job.0 + 1));
            writing.put_record(&Record::Counters(counters));
        }
        Record::Job(mut job) if !job.is_finished() && job.hold.is_none() => {
            Arc::make_mut(&mut job).hold = Some(Hold::Restored);
            restored.held_jobs += if job.is_pending() { job.task_count() } else { 0 };
            writing.put_record(&Record::Job(job));
        }
        _ => {}
    }
}
