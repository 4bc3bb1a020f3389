//! Who may connect to a controller, and rotation while it runs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use berth_protocol::certificates::{self, role_directory};
use berth_protocol::frame::FrameError;
use berth_protocol::tls::{Role, Tls};

use crate::controllers::THREE;
use crate::harness::{Cluster, assert_mentions, wait_until};

/// The request with which one controller asks another for its name and Raft id.
const INTRODUCE: &[u8] = &[1];

fn ask_for_introduction(cluster: &Cluster, authority: &Path, role: Role) -> Result<String, FrameError> {
    let tls = Tls::load(&role_directory(authority, role), role).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut connection = tls.connect(&cluster.address("ctl1"), Role::Controller).await?;
        connection.writer.send_bytes(INTRODUCE).await?;
        Ok(String::from_utf8_lossy(&connection.reader.receive_bytes().await?).into())
    })
}

#[test]
fn only_this_clusters_controller_certificate_can_speak_raft() {
    let cluster = Cluster::up("--nodes 1 --controllers 1");
    let (ours, theirs) = (cluster.dir().join("tls"), cluster.path("theirs"));
    assert!(ask_for_introduction(&cluster, &ours, Role::Controller).unwrap().contains("ctl1"));
    assert!(matches!(ask_for_introduction(&cluster, &ours, Role::Agent), Err(FrameError::Closed)));

    // The stranger trusts us, so the refusal is the controller's.
    certificates::issue(&theirs).unwrap();
    cluster.ok("cat \"$CLUSTER\"/tls/ca.crt >> theirs/controller/ca.crt");
    assert!(ask_for_introduction(&cluster, &theirs, Role::Controller).is_err());

    let (mut plain, mut answer) = (TcpStream::connect(cluster.address("ctl1")).unwrap(), Vec::new());
    plain.write_all(b"\0\0\0\x12berth 0.1.0 wire 1").unwrap();
    let _ = plain.read_to_end(&mut answer);
    assert!(!String::from_utf8_lossy(&answer).contains("berth"));
    wait_until("all three are counted", || cluster.metric("ctl1", "berth_connections_refused_total") == Some(3.0));
}

#[test]
fn the_authority_is_replaced_without_a_restart() {
    let cluster = Cluster::up("--nodes 1");
    let expiry = || cluster.metric("ctl1", "berth_certificate_expiry_timestamp_seconds").unwrap();
    let (first_expiry, old) = (expiry(), cluster.path("old"));
    cluster.ok("cp -r \"$CLUSTER\"/tls old && sleep 1");
    certificates::issue(&cluster.path("new")).unwrap();

    // Each move of the leadership makes all connections anew.
    let steps = [
        ("cat old/ca.crt new/ca.crt > next && mv next \"$to\"/ca.crt", "ctl2"),
        ("cp new/$role/tls.* \"$to\"", "ctl3"),
        ("cp new/ca.crt \"$to\"", "ctl1"),
    ];
    for (step, next_leader) in steps {
        cluster.ok(&format!("for role in controller agent; do to=$CLUSTER/tls/$role; {step}; done"));
        cluster.wait_for_voters(&THREE);
        cluster.ok(&format!("berth members lead {next_leader}"));
        cluster.submit("--wait --wrap true");
    }
    assert!(expiry() > first_expiry);
    cluster.ok("cat new/ca.crt >> old/controller/ca.crt");
    assert!(ask_for_introduction(&cluster, &old, Role::Controller).is_err());
}

#[test]
fn renewing_finds_the_authority_and_never_makes_one() {
    let shell = Cluster::unstarted();
    shell.ok("berth init site && cp -r site first && berth init site/tls --renew");
    shell.ok("cmp first/tls/ca.crt site/tls/agent/ca.crt && ! cmp first/tls/agent/tls.crt site/tls/agent/tls.crt");
    assert_mentions(&shell.fails("berth init site/tls"), &["already has certificates"]);
    assert_mentions(&shell.fails("berth init site/tls/agent --renew"), &["the directory that has ca.key"]);
    assert_eq!(shell.ok("ls site/tls"), "agent\nca.crt\nca.key\ncontroller");
}
