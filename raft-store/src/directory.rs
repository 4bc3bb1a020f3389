//! The data directory: its lock, its label, and the `state-*` directories in it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use uuid::Uuid;

use crate::{MemberId, StoreError, error::Result};

/// Covers every stored byte: keys, and the encoding of all that the log and the state machine hold.
pub const FORMAT_VERSION: u32 = 1;

const STATE_PREFIX: &str = "state-";

/// Held by one process at a time.
pub(crate) struct Directory {
    path: PathBuf,
    handle: File,
}

/// Written last when a directory is set up, and replaced in one step when a snapshot is installed.
pub(crate) struct Label {
    pub id: MemberId,
    pub state: StateDir,
}

/// A `state-*` directory. It is removed when dropped, unless the label names it.
#[derive(Debug)]
pub(crate) struct StateDir {
    pub path: PathBuf,
    labelled: AtomicBool,
}

impl Directory {
    pub fn lock(path: &Path) -> Result<Directory> {
        let handle = create_private(path)
            .and_then(|()| File::open(path))
            .map_err(|error| io::Error::new(error.kind(), format!("cannot use {}: {error}", path.display())))?;
        match handle.try_lock() {
            Ok(()) => Ok(Directory { path: path.to_owned(), handle }),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(path.to_owned())),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// A name that is not taken. The directory is not created.
    pub fn new_state_dir(&self) -> StateDir {
        StateDir { path: self.join(&format!("{STATE_PREFIX}{}", Uuid::new_v4().simple())), labelled: false.into() }
    }

    pub fn read_label(&self) -> Result<Option<Label>> {
        let bytes = match fs::read(self.join("label")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let unreadable = || StoreError::Damaged("its label cannot be read".into());
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).ok_or_else(unreadable);
        check_format(field("format ")?.parse().map_err(|_| unreadable())?)?;
        let id = field("member ")?.parse().map_err(|_| unreadable())?;
        Ok(Some(Label { id, state: StateDir { path: self.join(field("state ")?), labelled: true.into() } }))
    }

    pub fn write_label(&self, id: MemberId, state: &StateDir) -> Result<()> {
        // Kept from here on: after a failure below, nobody knows which label the disk holds.
        state.labelled.store(true, Ordering::Relaxed);
        self.handle.sync_all()?;
        let name = state.path.file_name().unwrap_or_default().display();
        let mut draft = File::create(self.join("label.new"))?;
        draft.write_all(format!("format {FORMAT_VERSION}\nmember {id}\nstate {name}\n").as_bytes())?;
        draft.sync_all()?;
        fs::rename(self.join("label.new"), self.join("label"))?;
        Ok(self.handle.sync_all()?)
    }

    /// Removes what a crash left of snapshots in transit.
    pub fn remove_states_except(&self, kept: &StateDir) -> Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let ours = |name: &str| name.strip_prefix(STATE_PREFIX).is_some_and(|id| Uuid::try_parse(id).is_ok());
            if entry.file_name().to_str().is_some_and(ours) && entry.path() != kept.path {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }
}

impl StateDir {
    /// For when the label has moved on.
    pub fn retire(&self) {
        self.labelled.store(false, Ordering::Relaxed);
    }
}

impl Drop for StateDir {
    fn drop(&mut self) {
        if !*self.labelled.get_mut() {
            // What cannot be removed now is removed at the next start.
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

pub(crate) fn check_format(version: u32) -> Result<()> {
    if version == FORMAT_VERSION { Ok(()) } else { Err(StoreError::Format(version)) }
}

/// The databases hold every user's scripts and environments.
pub(crate) fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
