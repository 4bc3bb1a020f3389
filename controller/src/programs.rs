//! Runs `ResvProlog`, `ResvEpilog`, `MailProg` and `JobSubmitProgram`, away from the leader actor.

use std::{
    io,
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, stream};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    sync::mpsc,
};

const RUNNING_AT_ONCE: usize = 8;
const WAITING: usize = 100_000;
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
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

/// Nothing of the controller's environment reaches a program, and all that it starts can be killed with it.
fn command(program: &str, streams: fn() -> Stdio) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", "/usr/local/bin:/usr/bin:/bin")
        .current_dir("/")
        .process_group(0)
        .kill_on_drop(true);
    command.stdin(streams()).stdout(streams()).stderr(streams());
    command
}

async fn within<T>(
    timeout: Duration,
    child: Option<u32>,
    work: impl Future<Output = io::Result<T>>,
) -> anyhow::Result<T> {
    let Ok(outcome) = tokio::time::timeout(timeout, work).await else {
        killpg(Pid::from_raw(child.expect("it has not been waited for") as i32), Signal::SIGKILL)?;
        anyhow::bail!("killed it after {timeout:?}");
    };
    Ok(outcome?)
}

/// Gives a program its input, and takes the start of what it writes.
pub async fn converse(program: &str, input: &[u8], timeout: Duration) -> anyhow::Result<Output> {
    async fn read(stream: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        stream.expect("it is a pipe").take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await?;
        Ok(bytes)
    }
    let mut child = command(program, Stdio::piped).spawn().context("cannot start it")?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    // It may decide without reading all of its input.
    let write = async { Ok(stdin.expect("it is a pipe").write_all(input).await.is_ok()) };
    within(timeout, child.id(), async {
        let (_, stdout, stderr, status) = tokio::try_join!(write, read(stdout), read(stderr), child.wait())?;
        Ok(Output { status, stdout, stderr })
    })
    .await
}

impl Invocation {
    async fn run(&self) -> anyhow::Result<()> {
        let mut child = command(&self.program, Stdio::null).args(&self.arguments).spawn().context("cannot start it")?;
        let status = within(self.timeout, child.id(), child.wait()).await?;
        ensure!(status.success(), "it failed with {status}");
        Ok(())
    }
}
