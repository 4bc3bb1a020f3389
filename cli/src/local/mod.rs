//! The local cluster: the real daemons on loopback, with all their files in one directory.

mod definition;
mod down;
mod process;
mod site;
mod up;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use berth_protocol::local::SOCKET_VARIABLE;

pub use down::down;
pub use site::Site;
pub use up::{UpArgs, up};

const DIR_VARIABLE: &str = "BERTH_LOCAL_DIR";

#[derive(clap::Args)]
pub struct DirArgs {
    /// The cluster's directory [default: ~/.local/state/berth]
    #[arg(env = DIR_VARIABLE)]
    dir: Option<PathBuf>,
}

pub fn env(args: DirArgs) -> anyhow::Result<()> {
    let site = Site::open(args.dir)?;
    let mut out = io::stdout().lock();
    writeln!(out, "export {DIR_VARIABLE}={}", quoted(&site.dir)?)?;
    writeln!(out, "export {SOCKET_VARIABLE}={}", quoted(&site.socket(site::LOGIN))?)?;
    writeln!(out, "export PATH={}:\"$PATH\"", quoted(&site.bin())?)?;
    Ok(())
}

/// As a word for a POSIX shell.
fn quoted(path: &Path) -> anyhow::Result<String> {
    Ok(shlex::try_quote(&path.to_string_lossy())?.into())
}
