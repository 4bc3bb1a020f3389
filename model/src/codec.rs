//! The one binary encoding, for sockets and for the disk.

use serde::{Serialize, de::DeserializeOwned};

/// Bounds what a damaged or hostile length prefix can make the decoder allocate.
const MAX_DECODED_BYTES: usize = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("cannot decode: {0}")]
    Malformed(#[from] bincode::error::DecodeError),
    #[error("cannot decode: {0} bytes are left over")]
    Trailing(usize),
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard()).expect("our types always encode")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let config = bincode::config::standard().with_limit::<MAX_DECODED_BYTES>();
    match bincode::serde::decode_from_slice(bytes, config)? {
        (value, used) if used == bytes.len() => Ok(value),
        (_, used) => Err(DecodeError::Trailing(bytes.len() - used)),
    }
}
