//! Opening a directory after a crash, a power cut or damage.

use std::{fs, path::PathBuf};

use berth_model::{Event, JobId, Payload};
use berth_raft_store::{MemberId, Vote};
use openraft::{RaftLogReader, storage::RaftLogStorage};
use tempfile::TempDir;

use crate::{replica::*, samples::*};

/// The files of a replica that has synced jobs 1 to 20, one per entry, and its write-ahead file.
async fn crashed() -> (TempDir, PathBuf) {
    let mut replica = Replica::founded().await;
    for id in 1..=20 {
        replica.commit([put(pending(id, 0))]).await;
    }
    let image = replica.crash_image();
    let mut files = listing(&image.path().join("log")).into_iter().map(|(path, _)| path);
    let wal = files.rfind(|path| path.extension().is_some_and(|extension| extension == "log")).unwrap();
    (image, wal)
}

#[tokio::test]
async fn a_crash_loses_neither_entries_nor_vote_nor_identity() {
    let mut replica = Replica::founded().await;
    replica.commit([put(pending(1, 0))]).await;
    replica.commit([put(pending(2, 0))]).await;
    let vote = Vote::new(2, MemberId(9));
    replica.log.save_vote(&vote).await.unwrap();

    let mut recovered = Replica::open(replica.crash_image()).await;
    assert_eq!(recovered.log.get_log_reader().await.read_vote().await.unwrap(), Some(vote));
    assert_eq!(recovered.live_jobs(), [1, 2]);
    assert_eq!(recovered.store.id(), replica.store.id());
    assert_eq!(recovered.store.hash().unwrap(), replica.store.hash().unwrap());
    assert_ne!(Replica::empty().await.store.id(), replica.store.id());
}

#[tokio::test]
async fn a_crash_after_compaction_loses_nothing() {
    let mut replica = Replica::founded().await;
    replica.commit([put(finished(1, 0, 5))]).await;
    replica.compact_log().await;
    replica.commit([put(pending(2, 0))]).await;
    replica.commit([]).await;

    let mut recovered = Replica::open(replica.crash_image()).await;
    assert_eq!(recovered.live_jobs(), [1, 2]);
    assert_eq!(crate::history::visited(&recovered.store, None, 0), [1]);
    let entries = recovered.log.get_log_reader().await.try_get_log_entries(..).await.unwrap();
    assert_eq!(entries.iter().map(|entry| entry.log_id.index).collect::<Vec<_>>(), [3, 4]);
}

#[tokio::test]
async fn a_log_that_has_reused_its_files_recovers_and_is_read_in_bounded_pieces() {
    let mut replica = Replica::founded().await;
    let payload = Payload { script: vec![b'#'; 300_000].into(), ..Payload::default() };
    for id in 1..=60 {
        replica.commit([Event::PutPayload(JobId(id), payload.clone().into())]).await;
    }
    let mut recovered = Replica::open(replica.crash_image()).await;
    assert_eq!(recovered.next_index, 62);
    assert_eq!(recovered.log.get_log_reader().await.limited_get_log_entries(2, 62).await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_log_with_a_torn_tail_opens() {
    type Tear = fn(&mut Vec<u8>);
    let tears: [(Tear, u64); 4] = [
        (|wal| wal.truncate(wal.len() - 7), 21),
        (|wal| wal.iter_mut().rev().take(30).for_each(|byte| *byte ^= 0xff), 21),
        (|wal| wal.extend([0; 4096]), 22),
        (|wal| wal.extend(b"half of a write that nobody was told of"), 22),
    ];
    for (tear, next_index) in tears {
        let (image, wal) = crashed().await;
        let mut bytes = fs::read(&wal).unwrap();
        tear(&mut bytes);
        fs::write(wal, bytes).unwrap();

        let mut recovered = Replica::open(image).await;
        assert_eq!(recovered.next_index, next_index);
        recovered.commit([]).await;
        assert_eq!(Replica::open(recovered.crash_image()).await.next_index, next_index + 1);
    }
}

#[tokio::test]
async fn damage_inside_the_log_stops_every_start() {
    let (image, wal) = crashed().await;
    let mut bytes = fs::read(&wal).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xff;
    fs::write(wal, bytes).unwrap();
    for _ in 0..2 {
        let refusal = refusal_to_open(image.path());
        assert!(refusal.contains("lost writes that were acknowledged"), "{refusal}");
    }
}

#[tokio::test]
async fn a_record_that_cannot_be_decoded_stops_the_start_and_says_how_to_rejoin() {
    let replica = Replica::founded().await;
    replica.store.seal().unwrap();
    let dir = Replica::open(replica.close()).await.close();
    let state = &state_dirs(dir.path())[0];
    let db = rocksdb::DB::open_cf(&rocksdb::Options::default(), state, ["payloads", "history"]).unwrap();
    db.put(b"j\0\0\0\0\0\0\0\x07", b"\x03junk").unwrap();
    drop(db);
    let refusal = refusal_to_open(dir.path());
    assert!(refusal.contains("cannot decode") && refusal.contains("rejoins as a new member"), "{refusal}");
}

#[tokio::test]
async fn a_directory_with_a_part_missing_does_not_pass_for_new() {
    let losses: [fn(&TempDir); 3] = [
        |dir| fs::remove_dir_all(dir.path().join("log")).unwrap(),
        |dir| fs::remove_dir_all(&state_dirs(dir.path())[0]).unwrap(),
        |dir| fs::remove_file(dir.path().join("label")).unwrap(),
    ];
    for lose in losses {
        let dir = Replica::founded().await.close();
        lose(&dir);
        let refusal = refusal_to_open(dir.path());
        assert!(refusal.contains("rejoins as a new member"), "{refusal}");
    }
}

#[tokio::test]
async fn another_format_is_refused_by_its_number() {
    let dir = Replica::founded().await.close();
    fs::write(dir.path().join("label"), "format 99\n").unwrap();
    assert!(refusal_to_open(dir.path()).contains("stored format 99"));
}

#[tokio::test]
async fn a_directory_serves_one_controller_at_a_time() {
    let replica = Replica::empty().await;
    assert!(refusal_to_open(replica.dir.path()).contains("another controller is using"));
}
