//! One leader with 10,000 agents on real TLS connections, through a failover. The agents speak the real protocol, and
//! take no jobs.

use std::fs;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use berth_model::{AgentInfo, NodeDef, Registration, SpoolId};
use berth_protocol::certificates::role_directory;
use berth_protocol::link::{FromLeader, Hello, ToLeader, VERDICT_TIMEOUT, Verdict, Welcome};
use berth_protocol::tls::{Connection, Role, Tls};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use tokio::time::{sleep, timeout};

use crate::report::Samples;
use crate::report::Target::Below;
use crate::scenarios::{Scale, milliseconds, samples};
use crate::site::{Site, mebibytes, wait_until};

/// `SlurmdTimeout`'s default, after which a node would be marked down.
const DEADLINE_MS: f64 = 300_000.0;

struct Fleet {
    tls: Tls,
    controllers: Vec<String>,
    connected: AtomicUsize,
    welcomes: AtomicUsize,
}

pub fn run(site: &Site, scale: Scale) -> Result<Samples> {
    let count = scale.of(10_000);
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    writeln!(
        fs::File::options().append(true).open(site.path("cluster/slurm.conf"))?,
        "NodeName=sim[1-{count}] CPUs=128"
    )?;
    site.run("scontrol reconfigure")?;
    let fleet = Arc::new(Fleet {
        tls: Tls::load(&role_directory(&site.path("cluster/tls"), Role::Agent), Role::Agent)?,
        controllers: site.client().status()?.controllers.into_iter().map(|member| member.address).collect(),
        connected: AtomicUsize::new(0),
        welcomes: AtomicUsize::new(0),
    });
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let all_connected = || wait_until(|| Ok(fleet.connected.load(Ordering::Relaxed) == count));

    let first = milliseconds(|| {
        (1..=count).for_each(|number| drop(runtime.spawn(fleet.clone().agent(number))));
        all_connected()
    })?;
    let leader = site.leader()?;
    let memory = mebibytes(site.pid(&leader)?, "Rss")?;
    let again = milliseconds(|| {
        let welcomes = fleet.welcomes.load(Ordering::Relaxed);
        site.stop(&leader, Signal::SIGKILL)?;
        wait_until(|| Ok(fleet.welcomes.load(Ordering::Relaxed) >= welcomes + count))?;
        all_connected()
    })?;
    let states = site.output("sinfo -h -o %T:%D")?;
    ensure!(states == format!("idle:{}", count + 4), "after the failover the nodes are {states}");
    Ok(vec![
        samples("10,000 agents connect", "ms", Below(DEADLINE_MS), vec![first]),
        samples("All are back after the leader's death", "ms", Below(DEADLINE_MS), vec![again]),
        samples("The leader that holds them", "MiB", Below(1500.0), vec![memory]),
    ])
}

impl Fleet {
    /// It asks the controllers in turn, where a real agent asks them at once: this process has sockets for no more.
    async fn agent(self: Arc<Fleet>, number: usize) {
        let info = AgentInfo::simulated(SpoolId(uuid::Uuid::new_v4()), format!("sim{number}"));
        let registration = Registration { detected: NodeDef::new(&info.hostname, 128, 1), info, reports: Vec::new() };
        let (hello, mut searching_since) = (Hello { lineage: None, registration: Some(registration) }, Instant::now());
        for address in self.controllers.iter().cycle().skip(number % self.controllers.len()) {
            if let Ok((connection, welcome)) = self.ask(address, &hello).await {
                self.connected.fetch_add(1, Ordering::Relaxed);
                self.welcomes.fetch_add(1, Ordering::Relaxed);
                keep_alive(connection, &welcome).await.ok();
                self.connected.fetch_sub(1, Ordering::Relaxed);
                sleep(welcome.return_after).await;
                searching_since = Instant::now();
            }
            sleep(Duration::from_millis(50) + (searching_since.elapsed() / 8).min(Duration::from_secs(2))).await;
        }
    }

    async fn ask(&self, address: &str, hello: &Hello) -> Result<(Connection, Box<Welcome>)> {
        let mut connection = self.tls.connect(address, Role::Controller).await?;
        connection.writer.send(hello).await?;
        loop {
            match timeout(VERDICT_TIMEOUT, connection.reader.receive()).await?? {
                Verdict::Wait => {}
                Verdict::Welcome(welcome) => return Ok((connection, welcome)),
                Verdict::NotLeader(_) | Verdict::Refused(_) => bail!("not welcome"),
            }
        }
    }
}

/// Returns when the connection fails.
async fn keep_alive(connection: Connection, welcome: &Welcome) -> Result<()> {
    let Connection { mut reader, mut writer, .. } = connection;
    let listen = async {
        loop {
            timeout(welcome.leader_silence(), reader.receive::<FromLeader>()).await.context("silence")??;
        }
    };
    let speak = async {
        loop {
            sleep(welcome.heartbeat).await;
            writer.send(&ToLeader::Heartbeat).await?;
        }
    };
    tokio::select! {
        outcome = listen => outcome,
        outcome = speak => outcome,
    }
}
