//! The programs that shape a process's environment: the login shell and task prologs. They run with the owner's rights.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::Context;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::Attempt;
use crate::environment::Environment;

/// Not through a pipe, whose end a daemon that the program starts could hold back.
fn output_of(command: &mut Command) -> io::Result<(std::process::ExitStatus, Vec<u8>)> {
    let mut file = File::from(memfd_create(c"output", MFdFlags::MFD_CLOEXEC)?);
    let status = command.stdin(Stdio::null()).stdout(file.try_clone()?).status()?;
    let mut output = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut output)?;
    Ok((status, output))
}

pub fn login_environment(attempt: &Attempt) -> anyhow::Result<Environment> {
    let account = &attempt.assignment.account;
    let mut base = Environment::default();
    base.set_both("USER", "LOGNAME", &attempt.assignment.launch.job.owner.user);
    base.put("HOME", &account.home);
    base.put("SHELL", &account.shell);
    base.put("PATH", &attempt.assignment.site.host.search_path);
    // A dash before its name makes any shell a login shell. The first NUL ends whatever the profile prints.
    let mut shell = Command::new(&account.shell);
    shell.arg0(format!("-{}", account.shell.file_name().unwrap_or_default().display()));
    shell.args(["-c", r"/usr/bin/printf '\0'; /usr/bin/env -0"]).env_clear().envs(base.iter()).stderr(Stdio::null());
    let (_, output) = output_of(&mut shell)
        .with_context(|| format!("cannot load the login environment with {}", account.shell.display()))?;
    let mut loaded = Environment::parse(output.split(|&byte| byte == 0).skip(1));
    loaded.underlay(base);
    Ok(loaded)
}

pub fn run_task_prolog(program: &str, environment: &mut Environment) -> anyhow::Result<()> {
    let mut command = Command::new(program);
    command.env_clear().envs(environment.iter()).env("SLURM_SCRIPT_CONTEXT", "prolog_task");
    let (status, output) = output_of(&mut command).with_context(|| format!("cannot run the TaskProlog {program}"))?;
    io::stdout().write_all(&obey(&output, environment))?;
    anyhow::ensure!(status.success(), "the TaskProlog {program} failed with {status}");
    Ok(())
}

/// Carries out the lines `export NAME=value` and `unset NAME`, and returns what `print TEXT` asks for.
fn obey(output: &[u8], environment: &mut Environment) -> Vec<u8> {
    let mut printed = Vec::new();
    for line in output.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        if let Some(entry) = line.strip_prefix(b"export ") {
            environment.assign(entry.trim_ascii());
        } else if let Some(name) = line.strip_prefix(b"unset ") {
            environment.unset(OsStr::from_bytes(name.trim_ascii()));
        } else if let Some(text) = line.strip_prefix(b"print ") {
            printed.extend(text.iter().chain(b"\n"));
        }
    }
    printed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_output_of_a_task_prolog_makes_no_variable_without_a_name() {
        crate::fuzz::assert_survives("export A=b=c\r\n  unset  B\nnoise\nprint hello", |output| {
            let mut environment = Environment::parse(["B=1"]);
            let printed = obey(output.as_bytes(), &mut environment);
            assert!(environment.iter().all(|(name, _)| !name.is_empty() && !name.as_bytes().contains(&b'=')));
            environment == Environment::parse(["A=b=c"]) && printed == b"hello\n"
        });
    }
}
