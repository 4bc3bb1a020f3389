//! The agent's command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use berth_protocol::local::{DEFAULT_SOCKET, SOCKET_VARIABLE};
use berth_protocol::telemetry::LogFormat;

/// Runs a node's jobs, and connects the host's commands to the cluster.
#[derive(Debug, clap::Parser)]
#[command(name = "berth-agent", version)]
pub struct Options {
    /// This node's name in slurm.conf [default: the host's short name]
    #[arg(long, env = "BERTH_NODE_NAME")]
    pub node_name: Option<String>,
    /// Serve commands only, and take no jobs
    #[arg(long, env = "BERTH_LOGIN", conflicts_with = "node_name")]
    pub login: bool,
    /// Where running jobs are recorded; it must be on a local disk that allows execution
    #[arg(long, env = "BERTH_SPOOL_DIR", default_value = "/var/spool/berth")]
    pub spool_dir: PathBuf,
    /// The Unix socket for commands
    #[arg(long, env = SOCKET_VARIABLE, default_value = DEFAULT_SOCKET)]
    pub socket: PathBuf,
    /// The controllers' addresses
    #[arg(
        long,
        env = "BERTH_CONTROLLERS",
        value_name = "HOST:PORT,...",
        value_delimiter = ',',
        required_unless_present = "stop_jobs"
    )]
    pub controllers: Vec<String>,
    /// Holds ca.crt, tls.crt and tls.key
    #[arg(long, env = "BERTH_TLS_DIR", default_value = "/etc/berth/tls")]
    pub tls_dir: PathBuf,
    /// Where other agents connect for job steps
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDR:PORT", default_value = "0.0.0.0:6818")]
    pub listen: SocketAddr,
    /// The address that other agents are given [default: --listen, with the host's name for an unspecified address]
    #[arg(long, env = "BERTH_ADVERTISE", value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    #[arg(long, env = "BERTH_LOG_FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
    /// Kill all jobs of the spool, which outlive their agent, and exit when they are gone
    #[arg(long)]
    pub stop_jobs: bool,
}
