//! A local cluster for one test, and shells that run commands against it.

use std::fmt::Debug;
use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};

/// Two users that every Linux system has.
pub const ADA: &str = "daemon";
pub const BOB: &str = "bin";

const PATIENCE: Duration = Duration::from_secs(60);

/// Ends the test with a printed reason unless it runs as root.
macro_rules! needs_root {
    () => {
        if !nix::unistd::Uid::effective().is_root() {
            return eprintln!("skipped: only root can run commands as other users");
        }
    };
}
pub(crate) use needs_root;

/// It dereferences to the shell of the user who started it.
pub struct Cluster {
    shell: Shell,
    /// Stops the cluster and removes its files when its input closes, which happens however the test ends.
    janitor: Child,
}

/// Runs `sh` command lines in a directory that all users may write to. `$WORK` names it, and `$CLUSTER` the cluster's.
#[derive(Clone)]
pub struct Shell {
    root: PathBuf,
    user: Option<User>,
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Cluster {
    /// `options` are those of `berth up`, as words of a shell.
    pub fn up(options: &str) -> Cluster {
        let cluster = Cluster::unstarted();
        cluster.ok(&format!("berth up \"$CLUSTER\" {options}"));
        cluster
    }

    pub fn unstarted() -> Cluster {
        let root = tempfile::Builder::new().prefix("berth-test").tempdir().unwrap().keep().canonicalize().unwrap();
        let shell = Shell { root, user: None };
        let mut janitor = Command::new("/bin/sh");
        janitor.args(["-c", r#"read -r _; "$1/programs/berth" down "$1/cluster"; rm -rf "$1""#, "janitor"]);
        janitor.arg(&shell.root).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let cluster = Cluster { shell, janitor: janitor.spawn().unwrap() };
        for (name, mode) in [("", 0o755), ("programs", 0o755), ("work", 0o777)] {
            fs::create_dir_all(cluster.root.join(name)).unwrap();
            fs::set_permissions(cluster.root.join(name), Permissions::from_mode(mode)).unwrap();
        }
        // Other users may not be able to enter the checkout.
        let programs =
            [env!("CARGO_BIN_EXE_berth"), env!("CARGO_BIN_EXE_berth-agent"), env!("CARGO_BIN_EXE_berth-controller")];
        let mut install = cluster.command(r#"ln "$@" ../programs 2>/dev/null || cp "$@" ../programs"#);
        assert!(install.arg("install").args(programs).status().unwrap().success());
        cluster
    }

    pub fn user(&self, name: &str) -> Shell {
        Shell { root: self.root.clone(), user: Some(User::from_name(name).unwrap().unwrap()) }
    }

    pub fn leader(&self) -> String {
        let status: serde_json::Value = serde_json::from_str(&self.ok("berth status --json")).unwrap();
        let leader = status["controllers"].as_array().unwrap().iter().find(|member| member["role"] == "leader");
        leader.unwrap()["name"].as_str().unwrap().into()
    }

    /// `daemon` is `ctl1`, `n1`, `login` and so on.
    pub fn pid(&self, daemon: &str) -> Pid {
        let text = fs::read_to_string(self.dir().join(format!("run/{daemon}.pid"))).unwrap();
        Pid::from_raw(text.trim().parse().unwrap())
    }

    pub fn signal(&self, daemon: &str, signal: Signal) {
        kill(self.pid(daemon), signal).unwrap();
    }

    /// Sends SIGKILL, and waits for it to take effect.
    pub fn kill(&self, daemon: &str) {
        self.signal(daemon, Signal::SIGKILL);
        wait_until(&format!("{daemon} is dead"), || has_let_go(self.pid(daemon)));
    }

    /// Starts the daemons that are not running.
    pub fn restart(&self) {
        self.ok("berth up \"$CLUSTER\"");
    }
}

impl Deref for Cluster {
    type Target = Shell;
    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.run("tail -n 15 \"$CLUSTER\"/log/*").stdout);
        }
        let _ = self.janitor.wait();
    }
}

impl Shell {
    pub fn dir(&self) -> PathBuf {
        self.root.join("cluster")
    }

    /// A file in the working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join("work").join(name)
    }

    /// Writes a shell script to the working directory.
    pub fn script(&self, name: &str, body: &str) {
        // A file that this process had open for writing could be "busy" in another test's child for a moment.
        let mut write = self.command(r##"printf '#!/bin/sh\n%s\n' "$2" >"$1" && chmod 755 "$1""##);
        assert!(write.args(["write", name, body]).status().unwrap().success());
    }

    pub fn command(&self, line: &str) -> Command {
        let path = format!("{0}/cluster/bin:{0}/programs:/usr/bin:/bin", self.root.display());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", line]).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env("PATH", path).env("TZ", "UTC").env("WORK", self.root.join("work")).env("CLUSTER", self.dir());
        command.env("BERTH_SOCKET", self.dir().join("run/login.sock")).env("BERTH_TIMEOUT", "30");
        command.envs(env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH" || name == "RUST_LOG"));
        if let Some(user) = self.user.as_ref().filter(|user| user.uid != Uid::effective()) {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        let output = self.command(line).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Outcome { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The output of a line that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(0), "`{line}` failed:\n{}\n{}", outcome.stdout, outcome.stderr);
        outcome.stdout
    }

    /// The errors of a line that must fail.
    #[track_caller]
    pub fn fails(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert!(outcome.status.is_some_and(|status| status != 0), "`{line}` should fail: {outcome:?}");
        outcome.stderr
    }

    /// Runs `sbatch` with these arguments, and returns the job's id.
    #[track_caller]
    pub fn submit(&self, arguments: &str) -> String {
        self.ok(&format!("sbatch --parsable {arguments}"))
    }

    /// Some of a job's `squeue` fields, such as `%T %r`.
    #[track_caller]
    pub fn job(&self, id: &str, format: &str) -> String {
        self.ok(&squeue(id, format))
    }

    #[track_caller]
    pub fn wait_for_job(&self, id: &str, format: &str, expected: &str) {
        self.wait_for(&squeue(id, format), expected);
    }

    /// Repeats a line until it prints exactly this.
    #[track_caller]
    pub fn wait_for(&self, line: &str, expected: &str) {
        wait_for(&format!("`{line}` prints {expected:?}"), || self.run(line), |outcome| outcome.stdout == expected);
    }

    /// Repeats a line until its output holds this text, and returns the output.
    #[track_caller]
    pub fn wait_for_text(&self, line: &str, text: &str) -> String {
        let what = format!("`{line}` mentions {text:?}");
        wait_for(&what, || self.run(line), |outcome| outcome.stdout.contains(text)).stdout
    }
}

fn squeue(id: &str, format: &str) -> String {
    format!("squeue -h -t all -j {id} -o '{format}'")
}

/// The value of `key=` in the output of `scontrol show`.
#[track_caller]
pub fn field<'a>(shown: &'a str, key: &str) -> &'a str {
    let value = shown.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {key}= in:\n{shown}"))
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// A zombie counts as dead.
pub fn is_alive(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|arguments| !arguments.is_empty())
}

/// A daemon's threads may hold its ports and locks for a moment after it has stopped counting as alive.
pub fn has_let_go(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.ok().is_none_or(|status| status.contains("State:\tZ") && status.contains("Threads:\t1\n"))
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_for(what, condition, |&holds| holds);
}

#[track_caller]
fn wait_for<T: Debug>(what: &str, mut look: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if accept(&seen) {
            return seen;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}; the last look gave {seen:#?}");
        thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250)));
    }
}
