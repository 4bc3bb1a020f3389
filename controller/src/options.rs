//! The command line.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::ensure;
use berth_protocol::telemetry::LogFormat;
use berth_raft_store::Member;

/// One member of Berth's replicated controller
#[derive(clap::Parser)]
#[command(name = "berth-controller", version, args_conflicts_with_subcommands = true)]
pub struct Invocation {
    #[command(flatten)]
    pub daemon: Option<DaemonOptions>,
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Fill an empty data directory from a backup, as the first member of the restored cluster
    Restore(RestoreOptions),
}

#[derive(clap::Args)]
pub struct DaemonOptions {
    /// This member's name
    #[arg(long, env = "BERTH_NAME", value_parser = parse_name)]
    pub name: String,
    /// Where it keeps its log and state
    #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where it listens for agents and other members
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDR:PORT")]
    pub listen: SocketAddr,
    /// All members, this one included. The first forms a new cluster, once all have answered that they are empty
    #[arg(long, env = "BERTH_PEERS", value_name = "NAME=HOST:PORT,…", required = true)]
    #[arg(value_delimiter = ',', value_parser = parse_peer)]
    pub peers: Vec<Member>,
    /// The directory with ca.crt, tls.crt and tls.key
    #[arg(long, env = "BERTH_TLS_DIR", value_name = "DIR")]
    pub tls_dir: PathBuf,
    /// The cluster's slurm.conf
    #[arg(long, env = "BERTH_CONF", value_name = "FILE")]
    pub conf: PathBuf,
    /// Where others reach this member [default: its entry in --peers]
    #[arg(long, env = "BERTH_ADVERTISE", value_name = "HOST:PORT", value_parser = parse_address)]
    pub advertise: Option<String>,
    /// Where to serve /metrics, /livez and /readyz, without authentication
    #[arg(long, env = "BERTH_HTTP_LISTEN", value_name = "ADDR:PORT")]
    pub http_listen: Option<SocketAddr>,
    /// Compact the log after this many entries. A member that is further behind gets a snapshot
    #[arg(long, env = "BERTH_SNAPSHOT_INTERVAL", value_name = "ENTRIES", default_value_t = 5000)]
    #[arg(value_parser = clap::value_parser!(u64).range(10..=10_000_000))]
    pub snapshot_interval: u64,
    /// Refuse new jobs while less is free on the data directory's disk [default: 1024, or a tenth of a smaller disk]
    #[arg(long, env = "BERTH_MIN_FREE_MB", value_name = "MB")]
    pub min_free_mb: Option<u32>,
    #[arg(long, env = "BERTH_LOG_FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
}

#[derive(clap::Args)]
pub struct RestoreOptions {
    /// What `berth backup` wrote, - for standard input, or the data directory of a stopped controller
    pub source: PathBuf,
    /// The name of the member that will run on the directory
    #[arg(long, env = "BERTH_NAME", value_parser = parse_name)]
    pub name: String,
    #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
}

impl DaemonOptions {
    pub fn member(&self) -> anyhow::Result<Member> {
        for (position, peer) in self.peers.iter().enumerate() {
            let repeated = |earlier: &Member| earlier.name == peer.name || earlier.address == peer.address;
            ensure!(
                !self.peers[..position].iter().any(repeated),
                "--peers repeats the name or the address of {}={}",
                peer.name,
                peer.address
            );
        }
        let listed = self.peers.iter().find(|peer| peer.name == self.name).map(|peer| &peer.address);
        let Some(address) = self.advertise.as_ref().or(listed) else {
            anyhow::bail!("--peers does not list {}; add it there, or give --advertise", self.name);
        };
        Ok(Member { name: self.name.clone(), address: address.clone() })
    }
}

fn parse_name(text: &str) -> Result<String, String> {
    let fits = !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    if fits { Ok(text.into()) } else { Err("a name consists of letters, digits, '-', '_' and '.'".into()) }
}

fn parse_address(text: &str) -> Result<String, String> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port != 0) => Ok(text.into()),
        _ => Err("an address is HOST:PORT".into()),
    }
}

fn parse_peer(text: &str) -> Result<Member, String> {
    let (name, address) = text.trim().split_once('=').ok_or("a peer is NAME=HOST:PORT")?;
    Ok(Member { name: parse_name(name)?, address: parse_address(address)? })
}
