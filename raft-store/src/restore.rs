//! Turning a backup into the first member of the cluster's next life.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    path::Path,
    sync::Arc,
};

use berth_model::{Hold, JobId, Lineage, Record, Time};
use openraft::{Membership, vote::RaftLeaderId};

use crate::{
    CheckpointWriter, LogId, LogStore, Member, MemberId, StoreError, StoredMembership, Vote,
    directory::Directory,
    error::Result,
    keys,
    state::{Family, Writing},
};

/// Ids were handed out after the backup was taken, and users and agents still know them.
const ID_LEAP: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Restored {
    pub lineage: Lineage,
    /// The time of the last decision in the backup.
    pub as_of: Time,
    /// Those that were pending.
    pub held_jobs: u64,
    pub next_job: JobId,
}

/// Fills an unused data directory from a backup, with `member` as the only voter. The others join it with empty
/// directories.
///
/// Any unfinished job may have run to its end since the backup was taken, so all are held. For one that was running, that
/// takes effect if it is requeued.
pub fn restore(path: &Path, backup: impl Read, member: Member, now: Time) -> Result<Restored> {
    let directory = Arc::new(Directory::lock(path)?);
    if directory.read_label()?.is_some() {
        return Err(StoreError::Occupied(path.to_owned()));
    }
    let mut writer = CheckpointWriter::new(directory.new_state_dir())?;
    writer.write_from(backup)?;
    let state = writer.finish()?.open()?;
    let reading = state.read();
    let (Some(old), Some(applied)) = (reading.lineage()?, reading.meta()?.last_log_id) else {
        return Err(StoreError::BadStream("it is of a cluster that had not formed yet"));
    };

    // Counting by the clock also outdoes an earlier restore, which this backup knows nothing of.
    let lineage = Lineage { epoch: (old.epoch + 1).max(now.unix().max(0) as u64), ..old };
    let mut restored = Restored { lineage, as_of: Time::EPOCH, held_jobs: 0, next_job: JobId(1) };
    let mut writing = state.write();
    reading.for_each_record(|record| revise(record, &mut writing, &mut restored))?;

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

fn revise(record: Record, writing: &mut Writing, restored: &mut Restored) {
    match record {
        Record::Counters(mut counters) => {
            counters.last_job.0 += ID_LEAP;
            counters.last_reservation += ID_LEAP;
            (restored.as_of, restored.next_job) = (counters.clock, JobId(counters.last_job.0 + 1));
            writing.put_record(&Record::Counters(counters));
        }
        Record::Job(mut job) if !job.is_finished() => {
            Arc::make_mut(&mut job).hold = Some(Hold::Admin);
            restored.held_jobs += if job.is_pending() { job.task_count() } else { 0 };
            writing.put_record(&Record::Job(job));
        }
        _ => {}
    }
}
