//! `berth-controller restore`.

use std::{
    fs::File,
    io::{self, BufReader},
};

use anyhow::Context;
use berth_raft_store::{Member, restore, salvage};

use crate::{conf, options::RestoreOptions};

pub fn run(RestoreOptions { source, name, data_dir }: RestoreOptions) -> anyhow::Result<()> {
    // A member announces its address whenever it starts.
    let (member, now) = (Member { name: name.clone(), address: String::new() }, berth_protocol::now());
    let restored = if source.as_os_str() == "-" {
        restore(&data_dir, io::stdin().lock(), member, now)?
    } else if source.is_dir() {
        salvage(&data_dir, &source, member, now)?
    } else {
        let backup = File::open(&source).with_context(|| format!("cannot read {}", source.display()))?;
        restore(&data_dir, BufReader::new(backup), member, now)?
    };
    conf::offer_at_next_start(&data_dir).with_context(|| format!("cannot write in {}", data_dir.display()))?;
    println!("Restored the cluster as of {:.0} into {}.", restored.as_of.timestamp(), data_dir.display());
    println!("New jobs are numbered from {}.", restored.next_job);
    if restored.held_jobs > 0 {
        let held = restored.held_jobs;
        println!("Pending jobs may have run since, so they are held ({held}) with the reason JobHeldRestore.");
        println!("`scontrol release` lets them go. Jobs that were held before keep their own reason.");
    }
    println!("A slurm.conf that is newer than the restored definition replaces it when {name} starts.");
    println!("Start {name} on this directory, then the other controllers on empty ones.");
    Ok(())
}
