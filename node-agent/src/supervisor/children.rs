//! Reaping. A supervisor is a subreaper, so every process of its job that loses its parent ends up here.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use berth_model::{Exit, Span, Usage};
use nix::libc;
use nix::unistd::Pid;
use tokio::sync::{Notify, oneshot};

use crate::process;

#[derive(Default)]
pub struct Children {
    watched: RefCell<HashMap<Pid, oneshot::Sender<(Exit, Usage)>>>,
    usage: Cell<Usage>,
    none_left: Notify,
}

impl Children {
    /// Must be called before the caller next yields, or the child may be reaped unseen.
    pub fn watch(&self, pid: Pid) -> impl Future<Output = (Exit, Usage)> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.watched.borrow_mut().insert(pid, sender);
        async { receiver.await.unwrap_or_default() }
    }

    /// Collects the children that have ended, and says whether any are left.
    pub fn reap(&self) -> bool {
        loop {
            let mut status = 0;
            // SAFETY: all zeroes is a valid `rusage`, and both pointers outlive the call.
            let (pid, used) = unsafe {
                let mut used = std::mem::zeroed::<libc::rusage>();
                (libc::wait4(-1, &mut status, libc::WNOHANG, &mut used), used)
            };
            if pid < 0 {
                self.none_left.notify_waiters();
            }
            if pid <= 0 {
                return pid == 0;
            }
            let span = |time: libc::timeval| Span::seconds(time.tv_sec) + Span(time.tv_usec);
            let usage = Usage {
                user_cpu: span(used.ru_utime),
                system_cpu: span(used.ru_stime),
                peak_memory_kb: used.ru_maxrss as u64,
            };
            self.usage.set(self.usage.get().and(usage));
            if let Some(watcher) = self.watched.borrow_mut().remove(&Pid::from_raw(pid)) {
                let _ = watcher.send((process::exit_of(status), usage));
            }
        }
    }

    pub async fn all_gone(&self) {
        while self.reap() {
            self.none_left.notified().await;
        }
    }

    /// What the children reaped since the last call have used.
    pub fn take_usage(&self) -> Usage {
        self.usage.take()
    }
}
