//! Messages between Berth's processes, with framing, TLS and tracing.
//!
//! A command sends a [`Call`] to its host's agent ([`local`]), which passes it to the leader ([`link`]) and relays the
//! [`Response`].

pub mod certificates;
pub mod frame;
pub mod link;
pub mod local;
pub mod step;
pub mod step_channel;
pub mod telemetry;
pub mod tls;
pub mod trace;

mod admin;
mod call;
mod client;

pub use admin::*;
pub use call::*;
pub use client::*;

use std::time::SystemTime;

use berth_model::{Span, Time};

/// This host's clock.
pub fn now() -> Time {
    Time::EPOCH + Span::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
