//! What one user's connections may take of the agent.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};

use berth_model::{Refusal, RefusalCode};
use berth_protocol::frame::FrameError;
use tokio::io::{AsyncRead, ReadBuf};

/// An `srun` takes one for each node of its step.
pub const MAX_CONNECTIONS: usize = 4096;
pub const MAX_BUFFERED_BYTES: usize = 128 << 20;

/// For each user, the bytes charged. Each connection holds one strong reference.
#[derive(Default)]
pub struct Quotas(RefCell<HashMap<u32, Weak<Cell<usize>>>>);

/// A connection is charged for a message from its first byte until it has been dealt with.
pub struct Ticket {
    total: Rc<Cell<usize>>,
    charged: Cell<usize>,
}

pub struct Metered<R>(pub R, pub Rc<Ticket>);

impl Quotas {
    pub fn admit(&self, uid: u32) -> Option<Rc<Ticket>> {
        let mut users = self.0.borrow_mut();
        let entry = users.entry(uid).or_default();
        let total = entry.upgrade().unwrap_or_default();
        *entry = Rc::downgrade(&total);
        (Rc::strong_count(&total) <= MAX_CONNECTIONS).then(|| Rc::new(Ticket { total, charged: Cell::new(0) }))
    }
}

impl Ticket {
    pub fn next_message(&self) {
        self.total.set(self.total.get() - self.charged.take());
    }

    fn charge(&self, bytes: usize) -> io::Result<()> {
        if self.total.get() + bytes > MAX_BUFFERED_BYTES {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        self.charged.set(self.charged.get() + bytes);
        self.total.set(self.total.get() + bytes);
        Ok(())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.next_message();
    }
}

/// What to tell a command whose message could not be read, if it is still there.
pub fn unreadable(error: FrameError) -> Result<Refusal, FrameError> {
    match error {
        FrameError::TooLarge(_) => Ok(RefusalCode::LimitReached.because(error.to_string())),
        FrameError::Io(error) if error.kind() == io::ErrorKind::QuotaExceeded => Ok(RefusalCode::LimitReached.because(
            format!("your requests take {} MB of this host's agent, which is the limit", MAX_BUFFERED_BYTES >> 20),
        )),
        FrameError::Decode(_) => Ok(RefusalCode::InvalidArgument.because(error.to_string())),
        _ => Err(error),
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Metered<R> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        Poll::Ready(self.1.charge(buffer.filled().len() - before))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_users_flood_leaves_room_for_others() {
        let quotas = Quotas::default();
        let mut flood: Vec<_> = std::iter::from_fn(|| quotas.admit(1)).take(MAX_CONNECTIONS + 1).collect();
        assert_eq!(flood.len(), MAX_CONNECTIONS);
        flood[0].charge(MAX_BUFFERED_BYTES).unwrap();
        assert!(flood[1].charge(1).is_err());
        assert!(quotas.admit(2).unwrap().charge(1).is_ok());
        flood.remove(0);
        assert!(quotas.admit(1).unwrap().charge(1).is_ok());
        for ticket in &flood {
            ticket.charge(MAX_BUFFERED_BYTES).unwrap();
            ticket.next_message();
        }
    }
}
