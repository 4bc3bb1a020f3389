//! The signals that an interactive client acts on, and the runtime that it waits in.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use nix::libc::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::LocalSet;

use crate::slurm::console::{Failure, Outcome};

/// How long a client that was told to end still waits for its last request.
const LAST_REQUEST: Duration = Duration::from_secs(3);
const FATAL: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

pub struct Signals {
    streams: Vec<(i32, Signal)>,
    had_fatal: bool,
}

pub fn run_with_signals(body: impl AsyncFnOnce(&mut Signals) -> Outcome) -> Outcome {
    let failed = |error| Failure::error(format_args!("cannot start: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    LocalSet::new().block_on(&runtime, async {
        let wanted =
            [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH].into_iter().filter(|&n| !is_ignored(n));
        let streams = wanted.map(|number| Ok((number, signal(SignalKind::from_raw(number))?)));
        body(&mut Signals { streams: streams.collect::<Result<_, _>>().map_err(failed)?, had_fatal: false }).await
    })
}

/// Does blocking work without becoming deaf to signals. Unlike the runtime's threads, this one cannot hold up the exit.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, done) = oneshot::channel();
    std::thread::spawn(move || sender.send(work()));
    done.await.expect("the work does not panic")
}

/// As under `nohup`.
fn is_ignored(number: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(number, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    pub async fn next(&mut self) -> i32 {
        poll_fn(|cx| {
            let arrived =
                self.streams.iter_mut().find_map(|(number, stream)| stream.poll_recv(cx).is_ready().then_some(*number));
            self.had_fatal |= arrived.is_some_and(|number| FATAL.contains(&number));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The next signal that means "give up".
    pub async fn fatal(&mut self) -> i32 {
        loop {
            let number = self.next().await;
            if FATAL.contains(&number) {
                return number;
            }
        }
    }

    /// Returns once such a signal has come, which may have been before the call.
    pub async fn dismissed(&mut self) {
        if !self.had_fatal {
            self.fatal().await;
        }
    }

    /// Returns a moment later than [`Signals::dismissed`].
    pub async fn out_of_patience(&mut self) {
        self.dismissed().await;
        tokio::time::sleep(LAST_REQUEST).await;
    }
}

/// Such as `Terminated`.
pub fn describe(number: u8) -> String {
    // SAFETY: the call returns a string, which is copied before the next.
    unsafe { std::ffi::CStr::from_ptr(libc::strsignal(number.into())) }.to_string_lossy().into_owned()
}
