//! Killing until nothing is left.

use std::time::Duration;

use berth_model::text::time;
use berth_model::{JobId, Span};
use nix::libc::SIGKILL;
use nix::unistd::Pid;
use tokio::time::{Instant, timeout};

use crate::cgroup::Cgroup;
use crate::process;

/// Processes may fork while they are being killed, so the killing is repeated, at pauses that double from this.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LAST_PAUSE: Duration = Duration::from_secs(30);

/// Kills what `left` lists until it gives `None`. `gone` cuts a pause short. The error is the node's fault.
pub async fn kill_all(
    job: JobId,
    patience: Span,
    mut left: impl FnMut() -> Option<Vec<Pid>>,
    gone: impl AsyncFn(),
) -> Result<(), String> {
    let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
    while let Some(left) = left() {
        if pause > FIRST_PAUSE && started.elapsed() >= patience.duration() {
            let what = left.first().map_or("the cgroup".into(), |pid| format!("process {pid}"));
            return Err(format!(
                "Kill task failed: {what} of job {job} outlived SIGKILL by {}",
                time::duration(patience)
            ));
        }
        left.into_iter().for_each(|pid| process::signal(pid, SIGKILL));
        let _ = timeout(pause, gone()).await;
        pause = (pause * 2).min(LAST_PAUSE);
    }
    Ok(())
}

/// Empties a cgroup and removes it, and kills the `strays` outside it too. None need be the caller's children, so
/// their end cannot be waited for.
pub async fn clear(
    job: JobId,
    patience: Span,
    cgroup: &Cgroup,
    mut strays: impl FnMut() -> Vec<Pid>,
) -> Result<(), String> {
    let left = || {
        let strays = strays();
        let done = strays.is_empty() && cgroup.remove().is_ok();
        (!done).then(|| [strays, cgroup.processes().unwrap_or_default()].concat())
    };
    kill_all(job, patience, left, std::future::pending).await
}
