//! This member's `slurm.conf`.
//!
//! The cluster's definition is replicated, and a member's file replaces it at three moments: when the cluster has none
//! yet, on `scontrol reconfigure`, and when the member starts with a file that was edited since its last start and since
//! the definition was last replaced.

use std::{
    cell::RefCell,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use berth_model::{ClusterConfig, Command, Identity, Refusal, RefusalCode, Request, RequestId, Time, text::conf};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const LAST_START: &str = "conf-at-last-start";

pub struct ConfFile {
    path: PathBuf,
    /// Holds the text that this member last started with.
    last_start_path: PathBuf,
    pub at_start: Definition,
    text_at_start: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    pub config: Box<ClusterConfig>,
    pub warnings: Vec<String>,
    /// When the file, or one that it includes, was last written.
    pub edited: Time,
}

impl ConfFile {
    pub fn open(path: PathBuf, data_dir: &Path) -> anyhow::Result<ConfFile> {
        let (at_start, text_at_start) = load(&path)?;
        at_start.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(ConfFile { path, last_start_path: data_dir.join(LAST_START), at_start, text_at_start })
    }

    pub fn read_again(&self) -> Result<Definition, Refusal> {
        let (definition, _) =
            load(&self.path).map_err(|error| RefusalCode::InvalidConfig.because(error.to_string()))?;
        Ok(definition)
    }

    /// False for a new member, whose file says nothing about what the cluster should become.
    pub fn changed_since_last_start(&self) -> bool {
        fs::read(&self.last_start_path).is_ok_and(|text| text != self.text_at_start)
    }

    pub fn remember_start(&self) -> io::Result<()> {
        fs::write(&self.last_start_path, &self.text_at_start)
    }
}

/// Makes any file count as changed at the next start. A restored definition may be older than the file.
pub fn offer_at_next_start(data_dir: &Path) -> io::Result<()> {
    fs::write(data_dir.join(LAST_START), "")
}

impl Definition {
    /// The request with which a controller applies it on its own authority.
    pub fn into_request(self) -> Request {
        let command = Command::Configure(self.config);
        Request { id: RequestId(Uuid::new_v4()), caller: Identity::root(), trace: None, command }
    }
}

fn load(path: &Path) -> Result<(Definition, Vec<u8>), conf::ConfError> {
    let seen = RefCell::new((Vec::new(), SystemTime::UNIX_EPOCH));
    let loaded = conf::load(path, &|path| {
        let bytes = fs::read(path)?;
        let (text, edited) = &mut *seen.borrow_mut();
        text.extend(&bytes);
        *edited = fs::metadata(path)?.modified()?.max(*edited);
        Ok(bytes)
    })?;
    let (text, edited) = seen.into_inner();
    let edited = Time::EPOCH + edited.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().into();
    Ok((Definition { config: Box::new(loaded.config), warnings: loaded.warnings, edited }, text))
}
