//! Runs `ResvProlog`, `ResvEpilog` and `MailProg`, away from the leader actor.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{process::Command, sync::mpsc};

const RUNNING_AT_ONCE: usize = 8;
const WAITING: usize = 100_000;
const MAIL_TIMEOUT: Duration = Duration::from_secs(60);

/// Mail has its own queue, so that an array's worth of it cannot delay a reservation's hook.
#[derive(Clone)]
pub struct Programs {
    hooks: mpsc::Sender<Invocation>,
    mail: mpsc::Sender<Invocation>,
}

struct Invocation {
    program: String,
    arguments: Vec<String>,
    timeout: Duration,
}

impl Programs {
    pub fn start() -> Programs {
        Programs { hooks: start_queue(), mail: start_queue() }
    }

    pub fn reservation_hook(&self, program: String, reservation: String, timeout: Duration) {
        enqueue(&self.hooks, Invocation { program, arguments: vec![reservation], timeout });
    }

    pub fn mail(&self, program: String, to: String, subject: String) {
        if to.starts_with(['-', '|', '/', '.']) {
            return tracing::warn!(to, "sending no mail: the program would take this address for an option or a file");
        }
        enqueue(&self.mail, Invocation { program, arguments: vec!["-s".into(), subject, to], timeout: MAIL_TIMEOUT });
    }
}

fn start_queue() -> mpsc::Sender<Invocation> {
    let (queue, mut waiting) = mpsc::channel::<Invocation>(WAITING);
    let invocations = stream::poll_fn(move |context| waiting.poll_recv(context));
    tokio::spawn(invocations.for_each_concurrent(RUNNING_AT_ONCE, |invocation| async move {
        if let Err(error) = invocation.run().await {
            tracing::warn!(program = invocation.program, arguments = ?invocation.arguments, "{error:#}");
        }
    }));
    queue
}

fn enqueue(queue: &mpsc::Sender<Invocation>, invocation: Invocation) {
    if let Err(refused) = queue.try_send(invocation) {
        tracing::warn!(program = refused.into_inner().program, "not run: {WAITING} others are waiting");
    }
}

impl Invocation {
    async fn run(&self) -> anyhow::Result<()> {
        let mut child = Command::new(&self.program)
            .args(&self.arguments)
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start it")?;
        let group = Pid::from_raw(child.id().expect("it has not been waited for") as i32);
        let Ok(status) = tokio::time::timeout(self.timeout, child.wait()).await else {
            killpg(group, Signal::SIGKILL)?;
            anyhow::bail!("killed it after {:?}", self.timeout);
        };
        let status = status?;
        ensure!(status.success(), "it failed with {status}");
        Ok(())
    }
}
