//! Length-prefixed frames, and the greeting with which both sides open every connection.

use std::io::{self, Read, Write};

use berth_model::codec::{self, DecodeError};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec, LengthDelimitedCodecError};

/// Raised whenever the encoding of a released message changes. Releases with the same number work together.
pub const WIRE_VERSION: u32 = 1;
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The largest frame that a command may send: a script with its environment, or a cluster definition.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;
/// The largest frame that a daemon may send. One log entry may hold the cancellation of a full queue.
pub const MAX_FRAME_BYTES: usize = 1 << 30;
const MAX_GREETING_BYTES: usize = 128;
/// After a larger frame, a connection's buffer goes back to this size.
const KEPT_BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the connection was closed")]
    Closed,
    #[error("{0}")]
    Io(io::Error),
    #[error("a message is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("the other side is {theirs:?} and this is {:?}; run releases with the same wire version", greeting())]
    Version { theirs: String },
}

impl From<io::Error> for FrameError {
    fn from(error: io::Error) -> FrameError {
        if error.kind() == io::ErrorKind::UnexpectedEof { FrameError::Closed } else { FrameError::Io(error) }
    }
}

/// Plain text, so that releases that share no other format can still name each other.
pub fn greeting() -> String {
    format!("berth {RELEASE} wire {WIRE_VERSION}")
}

pub fn check_greeting(theirs: &[u8]) -> Result<(), FrameError> {
    let theirs = String::from_utf8_lossy(theirs);
    match theirs.rsplit_once(" wire ") {
        Some((_, version)) if version.parse() == Ok(WIRE_VERSION) => Ok(()),
        _ => Err(FrameError::Version { theirs: theirs.into_owned() }),
    }
}

fn prefix(body: &[u8]) -> Result<[u8; 4], FrameError> {
    if body.len() > MAX_FRAME_BYTES {
        return Err(FrameError::TooLarge(MAX_FRAME_BYTES));
    }
    Ok((body.len() as u32).to_be_bytes())
}

/// The receiving half of a connection. Receiving is safe to cancel, as in `select!`.
pub struct Reader<R>(FramedRead<R, LengthDelimitedCodec>);

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(source: R, limit: usize) -> Reader<R> {
        Reader(LengthDelimitedCodec::builder().max_frame_length(limit).new_read(source))
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, FrameError> {
        Ok(codec::decode(&self.receive_bytes().await?)?)
    }

    pub async fn receive_bytes(&mut self) -> Result<Bytes, FrameError> {
        match self.0.next().await.ok_or(FrameError::Closed)? {
            Ok(body) => {
                if body.len() > KEPT_BUFFER_BYTES {
                    let large = std::mem::replace(self.0.read_buffer_mut(), BytesMut::with_capacity(KEPT_BUFFER_BYTES));
                    self.0.read_buffer_mut().extend_from_slice(&large);
                }
                Ok(body.freeze())
            }
            Err(error) if error.get_ref().is_some_and(|cause| cause.is::<LengthDelimitedCodecError>()) => {
                Err(FrameError::TooLarge(self.0.decoder().max_frame_length()))
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// The sending half of a connection. After a send that failed or was cancelled, the connection is of no use.
pub struct Writer<W>(BufWriter<W>);

impl<W: AsyncWrite + Unpin> Writer<W> {
    pub fn new(sink: W) -> Writer<W> {
        Writer(BufWriter::new(sink))
    }

    pub async fn send<T: Serialize>(&mut self, message: &T) -> Result<(), FrameError> {
        self.send_bytes(&codec::encode(message)).await
    }

    /// Sends a message that is already encoded.
    pub async fn send_bytes(&mut self, body: &[u8]) -> Result<(), FrameError> {
        self.buffer(body).await?;
        self.flush().await
    }

    /// Like `send`, but the message may wait for [`Writer::flush`], so that several share a system call.
    pub async fn feed<T: Serialize>(&mut self, message: &T) -> Result<(), FrameError> {
        self.buffer(&codec::encode(message)).await
    }

    pub async fn flush(&mut self) -> Result<(), FrameError> {
        Ok(self.0.flush().await?)
    }

    async fn buffer(&mut self, body: &[u8]) -> Result<(), FrameError> {
        self.0.write_all(&prefix(body)?).await?;
        Ok(self.0.write_all(body).await?)
    }
}

/// Exchanges greetings, and fails unless both sides have the same wire version.
pub async fn greet<R, W>(reader: &mut Reader<R>, writer: &mut Writer<W>) -> Result<(), FrameError>
where
    R: AsyncRead + Unpin,
    W: AsyncWrite + Unpin,
{
    writer.send_bytes(greeting().as_bytes()).await?;
    check_greeting(&reader.receive_bytes().await?)
}

/// The same frames without a runtime.
pub mod blocking {
    use super::*;

    pub fn send<T: Serialize>(sink: &mut impl Write, message: &T) -> Result<(), FrameError> {
        send_bytes(sink, &codec::encode(message))
    }

    pub fn send_bytes(sink: &mut impl Write, body: &[u8]) -> Result<(), FrameError> {
        Ok(sink.write_all(&[&prefix(body)?, body].concat())?)
    }

    pub fn receive<T: DeserializeOwned>(source: &mut impl Read) -> Result<T, FrameError> {
        Ok(codec::decode(&receive_bytes(source, MAX_FRAME_BYTES)?)?)
    }

    pub fn receive_bytes(source: &mut impl Read, limit: usize) -> Result<Vec<u8>, FrameError> {
        let mut length = [0; 4];
        source.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > limit {
            return Err(FrameError::TooLarge(limit));
        }
        let mut body = vec![0; length];
        source.read_exact(&mut body)?;
        Ok(body)
    }

    pub fn send_greeting(sink: &mut impl Write) -> Result<(), FrameError> {
        send_bytes(sink, greeting().as_bytes())
    }

    pub fn receive_greeting(source: &mut impl Read) -> Result<(), FrameError> {
        check_greeting(&receive_bytes(source, MAX_GREETING_BYTES)?)
    }
}
