//! A RocksDB checkpoint as a stream of chunks: a snapshot on the wire, and a backup in a file.
//!
//! A chunk is its length, a checksum, a kind and a body. The checksum runs on from chunk to chunk, so it also catches
//! one that is missing or out of place.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
};

use bytes::{BufMut, Bytes};
use crc32fast::Hasher;

use crate::{
    FORMAT_VERSION, SnapshotMeta, StoreError,
    directory::{StateDir, check_format, create_private},
    error::Result,
    state::State,
};

const MAX_BODY: usize = 512 << 10;
/// The length and the checksum.
const HEADER: usize = 8;

/// The body is the format version.
const START: u8 = b'B';
/// The body is a name. Data that follows belongs to this file.
const FILE: u8 = b'F';
const DATA: u8 = b'D';
const END: u8 = b'E';

const NOT_A_STREAM: StoreError = StoreError::BadStream("it is not in Berth's format, or its framing is broken");
const CUT_SHORT: StoreError = StoreError::BadStream("it ends too early");

/// A frozen copy of the state machine. Its files go when it is dropped.
#[derive(Debug)]
pub struct Checkpoint(StateDir);

/// Yields chunks of about 512 KiB at most. Each step reads from the disk.
pub struct CheckpointReader {
    checkpoint: Checkpoint,
    names: Vec<String>,
    file: Option<File>,
    checksum: Hasher,
    progress: Progress,
}

/// Takes a [`CheckpointReader`]'s chunks. Each step writes to the disk. Dropping it leaves nothing behind.
pub struct CheckpointWriter {
    dir: StateDir,
    file: Option<File>,
    checksum: Hasher,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Fresh,
    Started,
    Ended,
}

impl Checkpoint {
    pub(crate) fn of(state: &State, dir: StateDir) -> Result<Checkpoint> {
        rocksdb::checkpoint::Checkpoint::new(&state.db)?.create_checkpoint(&dir.path)?;
        fs::set_permissions(&dir.path, fs::metadata(&state.dir.path)?.permissions())?;
        Ok(Checkpoint(dir))
    }

    /// Read from the files, as entries may have been applied while they were being linked.
    pub(crate) fn meta(&self) -> Result<SnapshotMeta> {
        State::meta_in(&self.0.path)
    }

    /// Reads all of it. The stream's checksums only show that the files arrive as they were found.
    pub fn checked(self) -> Result<Checkpoint> {
        State::check_sums_in(&self.0.path).map(|()| self)
    }

    pub(crate) fn open(self) -> Result<State> {
        let state = State::open(self.0, false)?;
        state.read().verify()?;
        Ok(state)
    }

    pub fn into_chunks(self) -> Result<CheckpointReader> {
        let names = fs::read_dir(&self.0.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let names = names.collect::<Result<_>>()?;
        Ok(CheckpointReader { checkpoint: self, names, file: None, checksum: Hasher::new(), progress: Progress::Fresh })
    }
}

impl CheckpointReader {
    /// Appends the next chunk's kind and body.
    fn fill(&mut self, chunk: &mut Vec<u8>) -> Result<()> {
        if self.progress == Progress::Fresh {
            self.progress = Progress::Started;
            chunk.push(START);
            chunk.put_u32(FORMAT_VERSION);
            return Ok(());
        }
        if let Some(file) = &self.file {
            chunk.push(DATA);
            chunk.reserve(MAX_BODY);
            if file.take(MAX_BODY as u64).read_to_end(chunk)? < MAX_BODY {
                self.file = None;
            }
        } else if let Some(name) = self.names.pop() {
            self.file = Some(File::open(self.checkpoint.0.path.join(&name))?);
            chunk.push(FILE);
            chunk.put_slice(name.as_bytes());
        } else {
            self.progress = Progress::Ended;
            chunk.push(END);
        }
        Ok(())
    }
}

impl Iterator for CheckpointReader {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Result<Bytes>> {
        if self.progress == Progress::Ended {
            return None;
        }
        let mut chunk = vec![0; HEADER];
        if let Err(error) = self.fill(&mut chunk) {
            self.progress = Progress::Ended;
            return Some(Err(error));
        }
        let (mut header, content) = chunk.split_at_mut(HEADER);
        self.checksum.update(content);
        header.put_u32(content.len() as u32);
        header.put_u32(self.checksum.clone().finalize());
        Some(Ok(chunk.into()))
    }
}

impl CheckpointWriter {
    pub(crate) fn new(dir: StateDir) -> Result<CheckpointWriter> {
        create_private(&dir.path)?;
        Ok(CheckpointWriter { dir, file: None, checksum: Hasher::new(), progress: Progress::Fresh })
    }

    pub fn write_chunk(&mut self, chunk: &[u8]) -> Result<()> {
        self.write_from(chunk)
    }

    /// Takes whole chunks until `source` ends.
    pub(crate) fn write_from(&mut self, mut source: impl Read) -> Result<()> {
        let mut read = |length: usize| {
            let mut bytes = Vec::with_capacity(length);
            source.by_ref().take(length as u64).read_to_end(&mut bytes).map(|_| bytes)
        };
        loop {
            let header = read(HEADER)?;
            let (length, checksum) = match header.as_chunks() {
                ([], []) => return Ok(()),
                ([length, checksum], _) => (u32::from_be_bytes(*length) as usize, u32::from_be_bytes(*checksum)),
                _ => return Err(CUT_SHORT),
            };
            if !(1..=MAX_BODY + 1).contains(&length) {
                return Err(NOT_A_STREAM);
            }
            let content = read(length)?;
            if content.len() < length {
                return Err(CUT_SHORT);
            }
            self.checksum.update(&content);
            if self.checksum.clone().finalize() != checksum {
                return Err(StoreError::BadStream("a checksum does not match"));
            }
            self.take(content[0], &content[1..])?;
        }
    }

    /// Reads all that came. The result goes to `Raft::install_full_snapshot`.
    pub fn finish(self) -> Result<Checkpoint> {
        if self.progress != Progress::Ended {
            return Err(CUT_SHORT);
        }
        File::open(&self.dir.path)?.sync_all()?;
        Checkpoint(self.dir).checked().map_err(|error| match error {
            StoreError::Damaged(_) => StoreError::BadStream("a file was corrupt on the controller that it came from"),
            other => other,
        })
    }

    fn take(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        match (self.progress, kind) {
            (Progress::Fresh, START) => {
                check_format(u32::from_be_bytes(body.try_into().map_err(|_| NOT_A_STREAM)?))?;
                self.progress = Progress::Started;
            }
            (Progress::Started, FILE) => {
                self.close_file()?;
                let name = str::from_utf8(body).ok().filter(|name| !name.contains('/')).ok_or(NOT_A_STREAM)?;
                self.file = Some(File::create_new(self.dir.path.join(name))?);
            }
            (Progress::Started, DATA) => self.file.as_ref().ok_or(NOT_A_STREAM)?.write_all(body)?,
            (Progress::Started, END) => {
                self.close_file()?;
                self.progress = Progress::Ended;
            }
            _ => return Err(NOT_A_STREAM),
        }
        Ok(())
    }

    fn close_file(&mut self) -> io::Result<()> {
        self.file.take().map_or(Ok(()), |file| file.sync_all())
    }
}
