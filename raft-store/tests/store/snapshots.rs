//! Snapshots between members, and backups.

use std::{fs::File, os::unix::fs::FileExt};

use berth_model::{Archive, Counters, Event, Hold, Job, JobId, Lineage, Payload, Record};
use berth_raft_store::*;
use bytes::Bytes;
use openraft::storage::{RaftLogStorageExt, RaftStateMachine};
use tempfile::TempDir;

use crate::{history::visited, replica::*, samples::*};

fn payload() -> Payload {
    let mut random = fastrand::Rng::with_seed(1);
    Payload { script: std::iter::repeat_with(|| random.u8(..)).take(1_500_000).collect(), ..Payload::default() }
}

async fn leader() -> Replica {
    let mut leader = Replica::founded().await;
    let counters = Counters { last_job: JobId(2), clock: at(60), ..Counters::default() };
    leader.commit([put(finished(1, 0, 50)), put(pending(2, 0)), Event::Put(Record::Counters(counters))]).await;
    leader.commit([Event::PutPayload(JobId(2), payload().into())]).await;
    leader
}

fn chunks(checkpoint: Checkpoint) -> Vec<Bytes> {
    checkpoint.into_chunks().unwrap().map(Result::unwrap).collect()
}

fn receive(replica: &Replica, chunks: &[Bytes]) -> Result<Checkpoint, StoreError> {
    let mut writer = replica.store.receive_checkpoint()?;
    chunks.iter().try_for_each(|chunk| writer.write_chunk(chunk))?;
    writer.finish()
}

#[tokio::test]
async fn an_installed_snapshot_replaces_the_state_and_survives_a_crash() {
    let mut leader = leader().await;
    let Snapshot { meta, snapshot } = leader.compact_log().await;
    let mut follower = Replica::founded().await;
    follower.commit([put(finished(77, 0, 1))]).await;
    assert_ne!(follower.store.hash().unwrap().hash, leader.store.hash().unwrap().hash);

    let received = receive(&follower, &chunks(snapshot)).unwrap();
    follower.machine.install_snapshot(&meta, received).await.unwrap();
    assert_eq!(state_dirs(follower.dir.path()).len(), 1);
    assert_eq!(state_dirs(leader.dir.path()).len(), 1);

    let mut recovered = Replica::open(follower.crash_image()).await;
    assert_eq!(recovered.store.id(), follower.store.id());
    assert_eq!(recovered.store.payload(JobId(2)).unwrap().as_deref(), Some(&payload()));
    for replica in [&mut leader, &mut recovered] {
        replica.commit([put(finished(2, 0, 70))]).await;
    }
    assert_eq!(visited(&recovered.store, None, 0), [1, 2]);
    assert_eq!(recovered.store.hash().unwrap(), leader.store.hash().unwrap());
}

#[tokio::test]
async fn a_damaged_stream_is_refused_and_leaves_nothing_behind() {
    let sound = chunks(leader().await.store.checkpoint().unwrap());
    let data = sound.iter().position(|chunk| chunk.len() > 500_000).unwrap();
    let follower = Replica::empty().await;
    let refusal = |damage: &dyn Fn(&mut Vec<Bytes>)| {
        let mut chunks = sound.clone();
        damage(&mut chunks);
        receive(&follower, &chunks).unwrap_err().to_string()
    };
    let flipped = sound[data].iter().enumerate().map(|(index, byte)| byte ^ u8::from(index == 999)).collect::<Bytes>();
    assert!(refusal(&|chunks| chunks[data] = flipped.clone()).contains("checksum"));
    assert!(refusal(&|chunks| drop(chunks.remove(data))).contains("checksum"));
    assert!(refusal(&|chunks| chunks.swap(data, data + 1)).contains("checksum"));
    assert!(refusal(&|chunks| drop(chunks.pop())).contains("ends too early"));
    assert_eq!(state_dirs(follower.dir.path()).len(), 1);
}

#[tokio::test]
async fn a_block_that_went_bad_on_the_disk_fails_a_backup_a_restore_and_a_transfer() {
    let mut leader = leader().await;
    leader.compact_log().await;
    assert!(leader.store.payload(JobId(2)).unwrap().is_some(), "a sound copy is in the cache");
    let files = listing(&state_dirs(leader.dir.path())[0]);
    let (payloads, size) = files.into_iter().max_by_key(|(_, size)| *size).unwrap();
    File::options().write(true).open(payloads).unwrap().write_all_at(b"decay", size / 2).unwrap();

    assert!(matches!(leader.store.checkpoint().unwrap().checked(), Err(StoreError::Damaged(_))));
    let (unchecked, dir) = (chunks(leader.store.checkpoint().unwrap()), TempDir::new().unwrap());
    assert!(matches!(receive(&Replica::empty().await, &unchecked), Err(StoreError::BadStream(_))));
    assert!(matches!(restore(dir.path(), &unchecked.concat()[..], member("a"), at(0)), Err(StoreError::BadStream(_))));
}

#[tokio::test]
async fn a_crash_during_a_transfer_keeps_the_old_state() {
    let mut follower = Replica::founded().await;
    follower.commit([put(pending(77, 0))]).await;
    follower.commit([]).await;
    let _in_transit = receive(&follower, &chunks(leader().await.store.checkpoint().unwrap())).unwrap();

    let recovered = Replica::open(follower.crash_image()).await;
    assert_eq!(recovered.live_jobs(), [77]);
    assert_eq!(state_dirs(recovered.dir.path()).len(), 1);
}

#[tokio::test]
async fn a_restore_begins_a_new_epoch_with_one_member_and_held_jobs() {
    let leader = leader().await;
    let backup = chunks(leader.store.checkpoint().unwrap()).concat();
    let dir = TempDir::new().unwrap();
    let restored = restore(dir.path(), &backup[..], member("spare"), at(1000)).unwrap();

    let lineage = Lineage { epoch: 1000, ..leader.store.lineage().unwrap().unwrap() };
    assert_eq!(restored, Restored { lineage, as_of: at(60), held_jobs: 1, next_job: JobId(10_094_003) });
    let mut replica = Replica::open(dir).await;
    assert_eq!(replica.store.lineage().unwrap(), Some(lineage));
    let (_, membership) = replica.machine.applied_state().await.unwrap();
    assert_eq!(membership.membership().nodes().collect::<Vec<_>>(), [(&replica.store.id(), &member("spare"))]);
    let records = replica.store.records().unwrap();
    let [Record::Job(done), Record::Job(held), Record::Counters(counters)] = &records[..] else {
        panic!("{records:?}")
    };
    assert_eq!((&done.hold, &held.hold, counters.last_job), (&None, &Some(Hold::Restored), JobId(10_094_002)));
    assert_eq!(visited(&replica.store, None, 0), [1]);
}

#[tokio::test]
async fn a_second_restore_of_a_backup_clears_the_ids_that_followed_the_first() {
    let backup = chunks(leader().await.store.checkpoint().unwrap()).concat();
    let next_job = |now| restore(TempDir::new().unwrap().path(), &backup[..], member("a"), now).unwrap().next_job.0;
    assert_eq!(next_job(at(1060)) - next_job(at(1000)), 6000);
}

#[tokio::test]
async fn a_survivors_directory_is_restored_with_all_of_its_log() {
    let mut survivor = leader().await;
    survivor.log.blocking_append([entry(survivor.next_index, batch([put(pending(3, 0))]))]).await.unwrap();
    let (image, dir) = (survivor.crash_image(), TempDir::new().unwrap());
    let salvage_from = |source: &TempDir| salvage(dir.path(), source.path(), member("a"), at(1000));
    assert!(matches!(salvage_from(&survivor.dir), Err(StoreError::InUse(_))));
    assert!(matches!(salvage_from(&TempDir::new().unwrap()), Err(StoreError::NoData(_))));
    assert_eq!(salvage_from(&image).unwrap().held_jobs, 2);
    assert_eq!(Replica::open(dir).await.live_jobs(), [1, 2, 3]);
}

#[tokio::test]
async fn a_job_that_was_running_in_the_backup_would_not_start_again_unasked() {
    let mut leader = Replica::founded().await;
    let mut running = Job { end: None, ..completed(1, 0, 1000) };
    running.run.as_mut().unwrap().released = None;
    leader.commit([put(running.clone())]).await;
    let dir = TempDir::new().unwrap();
    restore(dir.path(), &chunks(leader.store.checkpoint().unwrap()).concat()[..], member("spare"), at(0)).unwrap();
    let held = Record::Job(Job { hold: Some(Hold::Restored), ..running }.into());
    assert_eq!(Replica::open(dir).await.store.records().unwrap(), [held]);
}

#[tokio::test]
async fn a_restore_overwrites_nothing_and_takes_only_a_whole_backup() {
    let leader = leader().await;
    let backup = chunks(leader.store.checkpoint().unwrap()).concat();
    let refusal = |dir: &TempDir, bytes: &[u8]| restore(dir.path(), bytes, member("a"), at(0)).unwrap_err().to_string();
    assert!(refusal(&leader.close(), &backup).contains("already holds"));

    let dir = TempDir::new().unwrap();
    assert!(refusal(&dir, &backup[..backup.len() / 2]).contains("ends too early"));
    assert!(refusal(&dir, b"ClusterName=this is no backup").contains("not in Berth's format"));
    assert_eq!(restore(dir.path(), &backup[..], member("a"), at(0)).unwrap().lineage.epoch, 2);
}

#[tokio::test]
async fn the_log_is_not_compacted_while_a_follower_receives_a_snapshot() {
    let mut leader = Replica::founded().await;
    let kept = leader.store.keep_log();
    assert!(leader.machine.try_create_snapshot_builder(false).await.is_none());
    assert!(leader.machine.try_create_snapshot_builder(true).await.is_some(), "another follower may need one");
    drop(kept);
    assert!(leader.machine.try_create_snapshot_builder(false).await.is_some());
}
