//! The agent's directory: what it must still know after a crash.
//!
//! The agent and its supervisors work inside it and use relative paths, because a socket's path is limited to 107
//! bytes. Each attempt has a file of the same name in three folders:
//!
//! - `attempts/`: its journal. The file is the start marker, and is on disk before anything runs. Its content is not
//!   synced, because only a reboot can lose it, and a reboot loses the attempt anyway.
//! - `sockets/`: where its supervisor listens. A refused connection means that there is none.
//! - `scripts/`: its batch script, which only the job's owner can read.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use berth_model::{AttemptId, JobId, Report, SpoolId, Step, codec};
use nix::fcntl::{Flock, FlockArg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::assignment::Holding;

/// Covers the files here and the messages to supervisors, which an upgraded agent adopts.
const FORMAT: u32 = 1;
const JOURNALS: &str = "attempts";
const SOCKETS: &str = "sockets";
const SCRIPTS: &str = "scripts";

pub struct Spool {
    pub id: SpoolId,
    pub dir: PathBuf,
    _lock: Flock<File>,
}

impl Spool {
    /// Creates or opens the spool, and makes it the working directory.
    pub fn enter(dir: &Path) -> anyhow::Result<Spool> {
        DirBuilder::new().recursive(true).mode(0o711).create(dir)?;
        let dir = dir.canonicalize()?;
        std::env::set_current_dir(&dir)?;
        let lock = OpenOptions::new().append(true).create(true).mode(0o600).open("lock")?;
        let Ok(lock) = Flock::lock(lock, FlockArg::LockExclusiveNonblock) else {
            bail!("another agent is using it; give each agent its own --spool-dir");
        };
        for (folder, mode) in [(".", 0o711), (JOURNALS, 0o700), (SOCKETS, 0o700), (SCRIPTS, 0o711)] {
            DirBuilder::new().recursive(true).mode(mode).create(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(mode))?;
        }
        let id = match load("id")? {
            Some((FORMAT, id)) => id,
            Some((format, _)) => {
                bail!("it has format {format} and this agent reads {FORMAT}; drain the node, then empty the directory")
            }
            None => {
                let id = SpoolId(Uuid::new_v4());
                save("id", &(FORMAT, id))?;
                id
            }
        };
        Ok(Spool { id, dir, _lock: lock })
    }
}

/// Reads a file that [`save`] wrote, if there is one.
pub fn load<T: DeserializeOwned>(name: &str) -> anyhow::Result<Option<T>> {
    match fs::read(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(codec::decode(&bytes?).with_context(|| format!("its file {name:?} is damaged"))?)),
    }
}

/// Replaces a file whole, and returns once it is on disk.
pub fn save(name: &str, value: &impl Serialize) -> io::Result<()> {
    let draft = format!("{name}.new");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(&codec::encode(value))?;
    file.sync_all()?;
    fs::rename(draft, name)?;
    File::open(".")?.sync_all()
}

/// Puts all start markers on disk at once.
pub fn sync_markers() -> io::Result<()> {
    File::open(JOURNALS)?.sync_all()
}

pub fn attempts() -> io::Result<Vec<AttemptId>> {
    let parse = |name: &str| {
        let (job, number) = name.split_once('.')?;
        Some(AttemptId { job: JobId(job.parse().ok()?), number: number.parse().ok()? })
    };
    let entries = fs::read_dir(JOURNALS)?.collect::<io::Result<Vec<_>>>()?;
    Ok(entries.iter().filter_map(|entry| parse(entry.file_name().to_str()?)).collect())
}

fn journal_path(attempt: AttemptId) -> PathBuf {
    format!("{JOURNALS}/{attempt}").into()
}

pub fn socket_path(attempt: AttemptId) -> PathBuf {
    format!("{SOCKETS}/{attempt}").into()
}

pub fn script_path(attempt: AttemptId) -> PathBuf {
    format!("{SCRIPTS}/{attempt}").into()
}

pub fn remove(attempt: AttemptId) {
    // The marker goes last, so that a crash here leaves nothing that the next agent would not find.
    for path in [script_path(attempt), socket_path(attempt), journal_path(attempt)] {
        if let Err(error) = fs::remove_file(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(%error, path = %path.display(), "cannot clean the spool");
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Holding(Holding),
    /// With the steps that changed since the entry before.
    Progress(Report),
}

/// An attempt's history, as entries behind their lengths.
pub struct Journal(File);

/// Where an attempt stood at its last whole entry.
#[derive(Default)]
pub struct Recovered {
    pub holding: Option<Holding>,
    pub report: Option<Report>,
    pub steps: BTreeMap<u32, Step>,
}

impl Journal {
    pub fn open(attempt: AttemptId) -> io::Result<Journal> {
        OpenOptions::new().append(true).create(true).mode(0o600).open(journal_path(attempt)).map(Journal)
    }

    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        let body = codec::encode(entry);
        (&self.0).write_all(&[&(body.len() as u32).to_le_bytes(), body.as_slice()].concat())
    }

    pub fn recover(attempt: AttemptId) -> io::Result<Recovered> {
        Ok(replay(&fs::read(journal_path(attempt))?))
    }
}

fn replay(mut bytes: &[u8]) -> Recovered {
    let mut recovered = Recovered::default();
    while let Some((length, rest)) = bytes.split_first_chunk()
        && let Some((body, rest)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)
        && let Ok(entry) = codec::decode(body)
    {
        match entry {
            Entry::Holding(holding) => recovered.holding = Some(holding),
            Entry::Progress(mut report) => {
                recovered.steps.extend(report.steps.drain(..).map(|step| (step.number, step)));
                recovered.report = Some(report);
            }
        }
        bytes = rest;
    }
    recovered
}

#[cfg(test)]
mod tests {
    use berth_model::Time;

    use super::*;

    #[test]
    fn torn_journal_yields_its_last_whole_entry() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let journal = Journal(file.reopen().unwrap());
        let first = Report::new(AttemptId { job: JobId(7), number: 1 }, Time(1));
        let second = Report { started: Some(Time(2)), ..first.clone() };
        journal.append(&Entry::Progress(first.clone())).unwrap();
        let whole = fs::read(&file).unwrap().len();
        journal.append(&Entry::Progress(second.clone())).unwrap();
        let bytes = fs::read(&file).unwrap();
        assert_eq!(replay(&bytes).report, Some(second));
        for cut in 0..bytes.len() {
            assert_eq!(replay(&bytes[..cut]).report, (cut >= whole).then(|| first.clone()));
        }
    }
}
