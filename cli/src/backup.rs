//! `berth backup` and `berth restore`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use berth_protocol::Client;

#[derive(clap::Args)]
#[command(after_help = "A backup holds users' scripts and environments, so only its owner may read the file.\n\n\
    Examples:\n  berth backup /srv/backups/berth-$(date +%F)\n  berth backup - | ssh vault 'cat > berth.backup'")]
pub struct BackupArgs {
    /// The file to write, or - for standard output. One that exists is replaced once the new one is whole
    file: PathBuf,
}

#[derive(clap::Args)]
#[command(
    disable_help_flag = true,
    after_help = "Run it as the controller's user, with all controllers stopped.\n\n\
    Example:\n  berth restore berth.backup --name ctl1 --data-dir /var/lib/berth/data"
)]
pub struct RestoreArgs {
    /// Those of `berth-controller restore`
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

pub fn backup(args: BackupArgs) -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    if args.file == Path::new("-") {
        let mut out = io::stdout().lock();
        ensure!(!out.is_terminal(), "a backup is not text; name a file, or redirect the output");
        client.backup(&mut out)?;
        return Ok(out.flush()?);
    }
    let file = path::absolute(&args.file)?;
    let cannot_write = || format!("cannot write {}", file.display());
    let replaceable = file.metadata().map_or(true, |existing| existing.is_file());
    let directory = file.parent().filter(|_| replaceable);
    let directory = directory.with_context(|| format!("{} is not a regular file; name one, or -", file.display()))?;
    let mut draft = tempfile::NamedTempFile::new_in(directory).with_context(cannot_write)?;
    client.backup(&mut draft)?;
    let kept = draft.as_file().sync_all().and_then(|()| Ok(draft.persist(&file)?));
    let bytes =
        kept.and_then(|kept| File::open(directory)?.sync_all().and(kept.metadata())).with_context(cannot_write)?.len();
    Ok(writeln!(io::stdout(), "Wrote {bytes} bytes to {}.", file.display())?)
}

/// Only the controller links RocksDB, so it does the work.
pub fn restore(args: RestoreArgs) -> anyhow::Result<()> {
    let program = std::env::current_exe()?.with_file_name("berth-controller");
    let error = Command::new(&program).arg("restore").args(args.arguments).exec();
    Err(error).with_context(|| format!("cannot run {}; restore on a controller's host", program.display()))
}
