//! What this machine can do at best, with no scheduler in the way.

use std::io::Write;
use std::process::Command;
use std::thread;

use crate::report::Summary;
use crate::scenarios::{Scale, milliseconds, rate};

pub fn measure(scale: Scale) -> anyhow::Result<String> {
    let cores = thread::available_parallelism()?.get();
    let mut file = tempfile::tempfile()?;
    let mut append = || Ok(file.write_all(&[0; 4096]).and_then(|()| file.sync_data())?);
    let syncs = (0..scale.of(500)).map(|_| milliseconds(&mut append)).collect::<anyhow::Result<Vec<_>>>()?;
    let shell = || {
        anyhow::ensure!(Command::new("/bin/sh").args(["-c", "true"]).env_clear().status()?.success(), "sh failed");
        Ok(())
    };
    let starts = (0..scale.of(500)).map(|_| milliseconds(shell)).collect::<anyhow::Result<Vec<_>>>()?;
    let rates = (0..3).map(|_| rate(cores, scale.of(500), shell)).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(format!(
        "Floors of this machine, with {cores} cores:\n\
         - a 4 KiB append with fdatasync: {} ms\n- one `sh -c true`: {} ms\n- `sh -c true` on all cores: {} a second",
        Summary::of(&syncs),
        Summary::of(&starts),
        Summary::of(&rates)
    ))
}
