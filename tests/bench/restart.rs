//! The time from the controllers' exec to the first right answer. No launcher takes part, as each waits for more.

use std::ffi::OsStr;
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, setsid};

use crate::scenarios::milliseconds;
use crate::site::Site;

/// Stops all controllers in good order, starts them as they were started, and asks for a job.
pub fn time(site: &Site, job: usize) -> Result<f64> {
    let commands = site.controllers().iter().map(|name| command_of(site.pid(name)?)).collect::<Result<Vec<_>>>()?;
    site.controllers().iter().try_for_each(|name| site.stop(name, Signal::SIGTERM))?;
    milliseconds(|| {
        for (name, mut command) in site.controllers().iter().zip(commands) {
            let mut child = command.spawn()?;
            // slurmctld forks, and writes its own.
            if site.system.is_berth() {
                fs::write(site.pid_file(name), child.id().to_string())?;
            }
            thread::spawn(move || child.wait());
        }
        if !site.system.is_berth() {
            wait_for_slurms_port(site)?;
        }
        let answer = site.output(&format!("squeue -h -j {job} -o %i"))?;
        ensure!(answer == job.to_string(), "squeue shows {answer:?} for job {job}");
        Ok(())
    })
}

fn command_of(pid: Pid) -> Result<Command> {
    let read = |name| fs::read(format!("/proc/{pid}/{name}"));
    let words = |bytes: &[u8]| -> Vec<_> {
        bytes.split(|&byte| byte == 0).filter(|word| !word.is_empty()).map(<[u8]>::to_vec).collect()
    };
    let mut command = Command::new(fs::read_link(format!("/proc/{pid}/exe"))?);
    command.args(words(&read("cmdline")?).iter().skip(1).map(|word| OsStr::from_bytes(word))).env_clear();
    for variable in words(&read("environ")?) {
        let (name, value) = str::from_utf8(&variable)?.split_once('=').context("a variable has no value")?;
        command.env(name, value);
    }
    let log = fs::File::options().append(true).open(format!("/proc/{pid}/fd/2"))?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    // SAFETY: setsid is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
    Ok(command)
}

/// A Slurm command that finds the port closed sleeps for a second, which is not the controller's time.
fn wait_for_slurms_port(site: &Site) -> Result<()> {
    let conf = fs::read_to_string(site.path("cluster/slurm.conf"))?;
    let value = |key| conf.lines().find_map(|line| line.strip_prefix(key)).context("slurm.conf lacks a key");
    let (_, address) = value("SlurmctldHost=")?.split_once('(').context("SlurmctldHost has no address")?;
    let (address, began) = (format!("{}:{}", address.trim_end_matches(')'), value("SlurmctldPort=")?), Instant::now());
    while TcpStream::connect(&address).is_err() {
        ensure!(began.elapsed() < Duration::from_secs(120), "slurmctld does not listen");
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
