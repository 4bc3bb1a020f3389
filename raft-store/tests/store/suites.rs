//! openraft's own checks.

use std::io;

use berth_model::{Event, JobId, Key, Lineage, Record};
use berth_raft_store::*;
use openraft::{
    StorageError,
    testing::log::{ApplicationStoreBuilder, ApplicationSuite, StoreBuilder, Suite},
};
use tempfile::TempDir;

use crate::samples::*;

struct Builder;

const LINEAGE: Lineage = Lineage::first(uuid::Uuid::from_u128(7));

impl StoreBuilder<TypeConfig, LogStore, StateMachine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<TypeConfig>> {
        let dir = TempDir::new().unwrap();
        let (_, log, machine) = Store::open(dir.path()).unwrap();
        Ok((dir, log, machine))
    }
}

impl ApplicationStoreBuilder<TypeConfig, LogStore, StateMachine, TempDir> for Builder {
    /// The lineage, each live job with its owner, and the jobs in the history.
    type State = (Option<Lineage>, Vec<(u64, u32)>, Vec<u64>);

    fn entries(&self) -> Vec<Entry> {
        let commands = [
            Command::Found(LINEAGE),
            batch([put(pending(1, 10)), put(pending(2, 10)), put(pending(3, 10))]),
            Command::Found(Lineage::first(uuid::Uuid::new_v4())),
            batch([put(finished(1, 10, 100)), put(pending(3, 11))]),
            batch([Event::Remove(Key::Job(JobId(1))), put(finished(2, 10, 200))]),
            Command::Barrier,
            batch([Event::ForgetHistoryBefore(at(150))]),
        ];
        [first_entry()].into_iter().chain((1..).zip(commands).map(|(index, command)| entry(index, command))).collect()
    }

    fn expected_responses(&self) -> Vec<()> {
        vec![(); 8]
    }

    fn expected_state(&self) -> Self::State {
        (Some(LINEAGE), vec![(2, 10), (3, 11)], vec![2])
    }

    async fn read_state(&self, machine: &mut StateMachine) -> io::Result<Self::State> {
        let store = machine.store();
        let live = store.records()?.into_iter().map(|record| match record {
            Record::Job(job) => (job.id.0, job.owner.uid),
            other => panic!("nobody put {other:?}"),
        });
        Ok((store.lineage()?, live.collect(), crate::history::visited(store, None, 0)))
    }
}

#[tokio::test]
async fn passes_the_storage_suite() {
    Suite::test_all(Builder).await.unwrap();
}

#[tokio::test]
async fn passes_the_application_suite() {
    ApplicationSuite::test_all(&Builder).await.unwrap();
}
