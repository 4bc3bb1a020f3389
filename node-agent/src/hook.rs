//! Running the site's own programs: prologs, epilogs and the health check.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use berth_model::text::{printable, time};
use berth_model::{Exit, Span};
use nix::libc;
use nix::unistd::Pid;
use tokio::net::unix::pipe;

use crate::environment::Environment;
use crate::process;

/// How much of a hook's output is kept, to quote its last line.
const TAIL_BYTES: usize = 400;

/// The programs that a setting names. A pattern's matches run in reverse order of their names, as in Slurm.
pub fn programs(patterns: &[String]) -> Vec<PathBuf> {
    let expand = |pattern: &String| match glob::glob(pattern) {
        Ok(matches) if pattern.contains(['*', '?', '[']) => {
            let mut files: Vec<_> = matches.flatten().filter(|path| !path.is_dir()).collect();
            files.reverse();
            files
        }
        _ => vec![pattern.into()],
    };
    patterns.iter().flat_map(expand).collect()
}

/// Runs a program with the agent's rights and nothing but `environment`. `wait` reaps it. The error says what went
/// wrong, in words that follow the program's name.
pub async fn run<Waiting: Future<Output = Exit>>(
    program: &Path,
    environment: &Environment,
    timeout: Span,
    wait: impl FnOnce(Pid) -> Waiting,
) -> Result<(), String> {
    let (pid, output) = start(program, environment).map_err(|error| format!("cannot be run: {error}"))?;
    let mut exited = std::pin::pin!(tokio::time::timeout(timeout.duration(), wait(pid)));
    let mut tail = Vec::new();
    let mut open = true;
    // The end of its output cannot be waited for: a daemon that it starts may keep the pipe.
    let exit = loop {
        tokio::select! {
            exit = &mut exited => break exit,
            _ = output.readable(), if open => {
                open = keep_tail(&mut tail, |buffer| output.try_read(buffer));
            }
        }
    };
    let problem = match exit {
        Ok(Exit { code: 0, signal: 0 }) => return Ok(()),
        Ok(Exit { code, signal: 0 }) => format!("exited with {code}"),
        Ok(Exit { signal, .. }) => format!("was killed by signal {signal}"),
        Err(_) => {
            process::signal_group(pid, libc::SIGKILL);
            format!("timed out after {}", time::duration(timeout))
        }
    };
    keep_tail(&mut tail, |buffer| Ok(nix::unistd::read(&output, buffer)?));
    Err(match String::from_utf8_lossy(&tail).lines().map(str::trim).rfind(|line| !line.is_empty()) {
        Some(line) => format!("{problem}: {}", printable(line)),
        None => problem,
    })
}

fn start(program: &Path, environment: &Environment) -> io::Result<(Pid, pipe::Receiver)> {
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new(program);
    command.env_clear().envs(environment.iter()).current_dir("/").process_group(0);
    let pid = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?.id();
    Ok((Pid::from_raw(pid as i32), pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?))
}

/// Takes in up to a pipe's capacity, and says whether more may come.
fn keep_tail(tail: &mut Vec<u8>, read: impl FnOnce(&mut [u8]) -> io::Result<usize>) -> bool {
    let mut buffer = vec![0; 1 << 16];
    match read(&mut buffer) {
        Ok(count) => {
            tail.extend(&buffer[..count]);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            count > 0
        }
        Err(error) => error.kind() == io::ErrorKind::WouldBlock,
    }
}
