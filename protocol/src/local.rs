//! The agent's Unix socket.
//!
//! After the greetings a command sends a [`LocalRequest`] of at most [`MAX_REQUEST_BYTES`], and reads to the end of
//! the response before it sends another. If the agent loses the leader in the middle of a response, it closes the
//! connection, and the command starts over.
//!
//! [`MAX_REQUEST_BYTES`]: crate::frame::MAX_REQUEST_BYTES

use std::path::PathBuf;

use berth_model::JobId;
use serde::{Deserialize, Serialize};

use crate::{Call, step::Route};

pub const DEFAULT_SOCKET: &str = "/run/berth/agent.sock";
pub const SOCKET_VARIABLE: &str = "BERTH_SOCKET";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LocalRequest {
    /// For the leader. Each frame that comes back is a [`Response`](crate::Response).
    Call(Box<Call>),
    /// Leads the rest of the connection to a supervisor. Each later frame is a [`Packet`](crate::step_channel::Packet).
    Tunnel(Route),
    /// Cancels the job if the connection closes before another frame. Nothing comes back.
    Guard(JobId),
}

pub fn socket_path() -> PathBuf {
    std::env::var_os(SOCKET_VARIABLE).filter(|path| !path.is_empty()).unwrap_or(DEFAULT_SOCKET.into()).into()
}
