//! Frames between an agent and a supervisor.

use std::io;
use std::time::Duration;

use berth_model::AttemptId;
use berth_protocol::frame::{self, FrameError, MAX_FRAME_BYTES};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use crate::assignment::Greeting;
use crate::spool;

pub const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub type Writer = frame::Writer<OwnedWriteHalf>;

pub struct Wire {
    pub reader: frame::Reader<OwnedReadHalf>,
    pub writer: Writer,
}

impl Wire {
    pub fn new(stream: UnixStream) -> Wire {
        let (reader, writer) = stream.into_split();
        Wire { reader: frame::Reader::new(reader, MAX_FRAME_BYTES), writer: frame::Writer::new(writer) }
    }

    pub async fn connect(attempt: AttemptId, greeting: &Greeting) -> Result<Wire, FrameError> {
        let mut wire = Wire::new(UnixStream::connect(spool::socket_path(attempt)).await?);
        wire.writer.send(greeting).await?;
        Ok(wire)
    }
}

/// Whether a failure to connect proves that there is no supervisor. Any other may be the agent's own trouble.
pub fn nobody_listens(error: &FrameError) -> bool {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    matches!(error, FrameError::Io(error) if matches!(error.kind(), ConnectionRefused | NotFound))
}

/// The next connection. A process that is out of descriptors waits for some to come free.
pub async fn accepted<T, Accepting: Future<Output = io::Result<T>>>(accept: impl Fn() -> Accepting) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
