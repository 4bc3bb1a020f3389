//! What can go wrong with a data directory, and the way out.

use std::{io, path::PathBuf};

use berth_model::{ArchiveError, codec};
use rocksdb::ErrorKind;
use serde::de::DeserializeOwned;

use crate::FORMAT_VERSION;

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the data directory is damaged: {0}. If a majority of the controllers is healthy, move this directory aside \
         and start again: the controller rejoins as a new member. Otherwise restore a backup"
    )]
    Damaged(String),
    #[error(
        "the data is in stored format {0}, and this version of Berth reads format {FORMAT_VERSION}; run the version \
         that wrote it"
    )]
    Format(u32),
    #[error("the snapshot or backup is damaged: {0}")]
    BadStream(&'static str),
    #[error("{0} already holds a controller's data; move it aside, or restore into an empty directory")]
    Occupied(PathBuf),
    #[error("{0} is no controller's data directory; name one, or a backup")]
    NoData(PathBuf),
    #[error("another controller is using {0}")]
    InUse(PathBuf),
    #[error("{0}")]
    Database(rocksdb::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rocksdb::Error> for StoreError {
    fn from(error: rocksdb::Error) -> StoreError {
        match error.kind() {
            // The second is how RocksDB reports that a database or a part of it is missing.
            ErrorKind::Corruption | ErrorKind::InvalidArgument => StoreError::Damaged(error.into_string()),
            _ => StoreError::Database(error),
        }
    }
}

impl From<StoreError> for io::Error {
    fn from(error: StoreError) -> io::Error {
        io::Error::other(error)
    }
}

impl From<StoreError> for ArchiveError {
    fn from(error: StoreError) -> ArchiveError {
        ArchiveError(error.to_string())
    }
}

pub(crate) fn decode<T: DeserializeOwned>(key: &[u8], value: &[u8]) -> Result<T> {
    codec::decode(value).map_err(|error| StoreError::Damaged(format!("record \"{}\": {error}", key.escape_ascii())))
}
