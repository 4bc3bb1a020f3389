//! `HealthCheckProgram`. As in Slurm, the program drains the node itself, with `scontrol`.

use std::sync::Arc;

use berth_model::Span;
use nix::libc;
use nix::unistd::Pid;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::assignment::Site;
use crate::environment::Environment;
use crate::{hook, process};

const TIMEOUT: Span = Span::minutes(1);

/// Runs the check as soon as the agent knows of it, and then at its interval. As in Slurm, no interval means no check.
pub async fn check_health(mut sites: watch::Receiver<Option<Arc<Site>>>) {
    let mut last_run = None::<Instant>;
    loop {
        let site = sites.borrow_and_update().clone();
        let check = site.as_ref().and_then(|site| {
            let interval = Some(site.config.health_check_interval).filter(|&interval| interval > Span::ZERO)?;
            let due = last_run.map_or_else(Instant::now, |last| last + interval.duration());
            Some((site, site.config.health_check_program.as_ref()?, due))
        });
        let Some((site, program, due)) = check else {
            if sites.changed().await.is_err() {
                return;
            }
            continue;
        };
        if timeout_at(due, sites.changed()).await.is_err() {
            last_run = Some(Instant::now());
            if let Err(problem) = hook::run(program.as_ref(), &Environment::of_site(site), TIMEOUT, reap).await {
                tracing::warn!("the health check {program} {problem}");
            }
        }
    }
}

async fn reap(pid: Pid) -> berth_model::Exit {
    let wait = move || {
        let mut status = 0;
        // SAFETY: the pointer outlives the call.
        unsafe { libc::waitpid(pid.as_raw(), &mut status, 0) };
        process::exit_of(status)
    };
    tokio::task::spawn_blocking(wait).await.unwrap_or_default()
}
