//! Keeps the data directory from filling its disk, which would stop this member, and the others at about the same time.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use berth_model::{Refusal, RefusalCode};
use berth_raft_store::Raft;
use nix::sys::statvfs::statvfs;
use tokio::sync::watch;

/// Raft ignores a request for a snapshot while it builds or sends another.
const SNAPSHOT_RETRY: Duration = Duration::from_secs(1);
const USUAL_FLOOR: u64 = 1 << 30;

pub struct Disk {
    data_dir: PathBuf,
    /// The free bytes that are kept for running and ending the jobs that there are.
    pub floor: u64,
}

impl Disk {
    pub fn new(data_dir: PathBuf, floor_mb: Option<u32>) -> anyhow::Result<Disk> {
        let space = statvfs(&data_dir).with_context(|| format!("cannot measure {}", data_dir.display()))?;
        let usual = USUAL_FLOOR.min(space.blocks().saturating_mul(space.fragment_size()) / 10);
        Ok(Disk { data_dir, floor: floor_mb.map_or(usual, |megabytes| u64::from(megabytes) << 20) })
    }

    pub fn free(&self) -> Option<u64> {
        statvfs(&self.data_dir).ok().map(|space| space.blocks_available().saturating_mul(space.fragment_size()))
    }

    pub fn admit_submission(&self) -> Result<(), Refusal> {
        let Some(free) = self.free().filter(|&free| free < self.floor) else { return Ok(()) };
        Err(RefusalCode::LimitReached.because(format!(
            "the leading controller's disk has {} MB free, and it takes no new jobs below {} MB; an administrator must \
             free space",
            free >> 20,
            self.floor >> 20
        )))
    }
}

/// Ends with Raft.
pub async fn compact_by_bytes(raft: Raft, mut surplus: watch::Receiver<u64>) -> anyhow::Result<()> {
    loop {
        surplus.changed().await?;
        let last = *surplus.borrow_and_update();
        let reaches = move |id: Option<berth_raft_store::LogId>| id.is_some_and(|id| id.index >= last);
        raft.wait(None).metrics(|view| reaches(view.last_applied), "applied").await?;
        loop {
            raft.trigger().snapshot().await?;
            if raft.wait(Some(SNAPSHOT_RETRY)).metrics(|view| reaches(view.snapshot), "snapshot").await.is_ok() {
                break;
            }
        }
        raft.trigger().purge_log(last).await?;
    }
}
