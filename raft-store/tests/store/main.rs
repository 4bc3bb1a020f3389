//! The store on real files.

mod crashes;
mod format;
mod history;
mod replica;
mod samples;
mod snapshots;
mod suites;
