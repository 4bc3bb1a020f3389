//! What tests need to know about a local cluster's controllers, and daemons that they start beside those.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::time::Duration;

use berth_model::{Command, Submission};
use berth_protocol::{Client, ClusterStatus, ControllerRole, ControllerStatus};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Cluster, has_let_go, wait_until};

pub const THREE: [&str; 3] = ["ctl1", "ctl2", "ctl3"];

/// It is killed when dropped, and with the test's thread.
pub struct ExtraDaemon(Child);

impl Drop for ExtraDaemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Cluster {
    pub fn client(&self) -> Client {
        Client::new(self.dir().join("run/login.sock")).with_timeout(Duration::from_secs(30))
    }

    pub fn status(&self) -> ClusterStatus {
        self.client().status().unwrap()
    }

    pub fn member(&self, name: &str) -> ControllerStatus {
        self.status().controllers.into_iter().find(|member| member.name == name).unwrap()
    }

    pub fn follower(&self) -> String {
        self.status().controllers.into_iter().find(|member| member.role == ControllerRole::Follower).unwrap().name
    }

    /// Waits until exactly these are members, and all have a vote and are ready.
    #[track_caller]
    pub fn wait_for_voters(&self, names: &[&str]) {
        wait_until(&format!("the voters are {names:?}"), || {
            let members = self.status().controllers;
            members.iter().map(|member| &member.name).eq(names)
                && members.iter().all(|member| member.responding && member.role != ControllerRole::Learner)
                && THREE.iter().filter(|name| names.contains(name)).all(|name| self.get(name, "/readyz").0 == 200)
        });
    }

    pub fn address(&self, daemon: &str) -> String {
        self.layout(daemon)["address"].as_str().unwrap().into()
    }

    pub fn http_address(&self, controller: &str) -> String {
        self.layout(controller)["kind"]["controller"]["http"].as_str().unwrap().into()
    }

    /// A controller's status code and body for an HTTP path. The code is 0 if it is not listening.
    pub fn get(&self, controller: &str, path: &str) -> (u16, String) {
        let Ok(mut stream) = TcpStream::connect(self.http_address(controller)) else { return (0, String::new()) };
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut response = String::new();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// `series` is a name with its labels, as `/metrics` writes it.
    pub fn metric(&self, controller: &str, series: &str) -> Option<f64> {
        let page = self.get(controller, "/metrics").1;
        page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn log(&self, daemon: &str) -> String {
        fs::read_to_string(self.dir().join(format!("log/{daemon}.log"))).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, daemon: &str, text: &str) {
        wait_until(&format!("{daemon} logs {text:?}"), || self.log(daemon).contains(text));
    }

    /// Sends SIGTERM, and waits for the daemon to end.
    pub fn stop(&self, daemon: &str) {
        self.signal(daemon, Signal::SIGTERM);
        wait_until(&format!("{daemon} has stopped"), || has_let_go(self.pid(daemon)));
    }

    /// The command line of a controller on a free port, with `peers` before itself in `--peers`.
    pub fn controller_line(&self, name: &str, data: &str, peers: &[&str]) -> String {
        let host = self.address("ctl1").parse::<SocketAddr>().unwrap().ip();
        let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap();
        let peers: String = peers.iter().map(|peer| format!("{peer}={},", self.address(peer))).collect();
        format!(
            "exec berth-controller --name {name} --data-dir \"$CLUSTER\"/data/{data} --listen {address} \
             --peers {peers}{name}={address} --tls-dir \"$CLUSTER\"/tls/controller --conf \"$CLUSTER\"/slurm.conf"
        )
    }

    /// `data` names its data directory and its log.
    pub fn start_controller(&self, name: &str, data: &str, peers: &[&str]) -> ExtraDaemon {
        self.start_line(&self.controller_line(name, data, peers), data)
    }

    pub fn start_line(&self, line: &str, log: &str) -> ExtraDaemon {
        let mut command = self.command(line);
        command.stderr(File::create(self.dir().join(format!("log/{log}.log"))).unwrap());
        // SAFETY: prctl is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        ExtraDaemon(command.spawn().unwrap())
    }

    fn layout(&self, daemon: &str) -> Value {
        let layout: Value = serde_json::from_slice(&fs::read(self.dir().join("cluster.json")).unwrap()).unwrap();
        layout["daemons"].as_array().unwrap().iter().find(|entry| entry["name"] == daemon).unwrap().clone()
    }

    /// Puts this many held jobs in the queue, one commit each. Their rows take over 1 KB.
    pub fn submit_held(&self, count: usize) {
        let mut submission = Box::new(Submission { hold: true, ..Default::default() });
        submission.payload.script = "#!/bin/sh\n".into();
        submission.spec.name = "held".into();
        submission.spec.comment = Some("x".repeat(1000));
        let mut client = self.client();
        for _ in 0..count {
            client.command(Command::Submit(submission.clone())).unwrap();
        }
    }
}
