//! The test's side of `dials.c`: a small file that a daemon has mapped.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use berth_model::Span;

/// Offsets in `struct dials`.
const CLOCK_STEP: u64 = 0;
const HOLD_SYNCS: u64 = 8;
const SYNCS_HELD: u64 = 16;

pub struct Dials {
    library: PathBuf,
    path: PathBuf,
    file: File,
}

/// Builds the library in this directory.
pub fn compile(directory: &Path) -> PathBuf {
    let (source, library) = (directory.join("dials.c"), directory.join("dials.so"));
    fs::write(&source, include_str!("dials.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"]).args([&library, &source]).arg("-ldl");
    assert!(compiler.status().unwrap().success());
    library
}

impl Dials {
    pub fn new(library: &Path, path: PathBuf) -> Dials {
        let file = File::create_new(&path).unwrap();
        file.set_len(SYNCS_HELD + 8).unwrap();
        Dials { library: library.into(), path, file }
    }

    pub fn fit_to(&self, command: &mut Command) {
        command.env("LD_PRELOAD", &self.library).env("CHAOS_DIALS", &self.path);
    }

    /// How far the daemon's wall clock is from the machine's.
    pub fn step_clock(&self, by: Span) {
        self.set(CLOCK_STEP, by.as_seconds());
    }

    pub fn hold_syncs(&self) {
        self.set(SYNCS_HELD, 0);
        self.set(HOLD_SYNCS, 1);
    }

    pub fn release_syncs(&self) {
        self.set(HOLD_SYNCS, 0);
    }

    /// Whether the daemon has tried to sync since [`Dials::hold_syncs`].
    pub fn has_held_a_sync(&self) -> bool {
        let mut count = [0; 8];
        self.file.read_exact_at(&mut count, SYNCS_HELD).unwrap();
        count != [0; 8]
    }

    fn set(&self, offset: u64, value: i64) {
        self.file.write_all_at(&value.to_ne_bytes(), offset).unwrap();
    }
}
