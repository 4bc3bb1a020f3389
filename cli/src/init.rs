//! `berth init`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use berth_protocol::certificates::{self, AUTHORITY_KEY_FILE, role_directory};
use berth_protocol::tls::{AUTHORITY_FILE, Role};
use jiff::tz::TimeZone;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth init my-cluster\n  berth init my-cluster --renew")]
pub struct InitArgs {
    /// Where to put the files. For --renew, that directory or the one that has ca.key
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Replace the daemons' certificates by new ones from the same authority
    #[arg(long)]
    renew: bool,
}

pub fn run(args: InitArgs) -> anyhow::Result<()> {
    let is_authority = [AUTHORITY_FILE, AUTHORITY_KEY_FILE].iter().all(|name| args.dir.join(name).exists());
    let tls = if is_authority { args.dir.clone() } else { args.dir.join("tls") };
    match (tls.join(AUTHORITY_FILE).exists(), args.renew) {
        (true, false) => anyhow::bail!("{} already has certificates; --renew replaces them", tls.display()),
        (false, true) => anyhow::bail!(
            "{} has no authority to renew with; name the directory that has ca.key and ca.crt",
            args.dir.display()
        ),
        _ => certificates::issue(&tls)?,
    }
    let mut out = io::stdout().lock();
    if !args.renew {
        let conf = args.dir.join("slurm.conf");
        if !conf.exists() {
            fs::write(&conf, first_conf()).with_context(|| format!("cannot write {}", conf.display()))?;
        }
        writeln!(out, "{}: edit it, and copy it to each controller (--conf)", conf.display())?;
    }
    for (path, purpose) in [
        (role_directory(&tls, Role::Controller), "copy it to each controller (--tls-dir)"),
        (role_directory(&tls, Role::Agent), "copy it to each compute and login host (--tls-dir)"),
        (tls.join(AUTHORITY_KEY_FILE), "keep it off the cluster; only --renew needs it"),
    ] {
        writeln!(out, "{}: {purpose}", path.display())?;
    }
    Ok(())
}

/// The name of this host's time zone, or UTC if it has none.
pub fn host_zone() -> String {
    TimeZone::system().iana_name().unwrap_or("UTC").into()
}

fn first_conf() -> String {
    format!(
        "# Check it with `berth check`, and apply changes with `scontrol reconfigure`.
ClusterName=berth
TimeZone={}
SelectTypeParameters=CR_Core_Memory
ReturnToService=1

# Up to this many agents may join with the resources that they detect. Or list the nodes:
# NodeName=n[1-4] CPUs=64 RealMemory=250000
MaxNodeCount=1024

PartitionName=batch Nodes=ALL Default=YES
",
        host_zone()
    )
}
