//! `berth-controller restore`.

use std::{
    fs::File,
    io::{self, BufReader, Read},
};

use anyhow::Context;
use berth_raft_store::Member;

use crate::options::RestoreOptions;

pub fn run(RestoreOptions { file, name, data_dir }: RestoreOptions) -> anyhow::Result<()> {
    let backup: Box<dyn Read> = if file.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(&file).with_context(|| format!("cannot read {}", file.display()))?)
    };
    // A member announces its address whenever it starts.
    let member = Member { name: name.clone(), address: String::new() };
    let restored = berth_raft_store::restore(&data_dir, BufReader::new(backup), member, berth_protocol::now())?;
    println!("Restored the cluster as of {:.0} into {}.", restored.as_of.timestamp(), data_dir.display());
    println!("New jobs are numbered from {}.", restored.next_job);
    if restored.held_jobs > 0 {
        let held = restored.held_jobs;
        println!("Pending jobs may have run since, so they are held ({held}); `scontrol release` lets them go.");
    }
    println!("Start {name} on this directory, then the other controllers on empty ones.");
    Ok(())
}
