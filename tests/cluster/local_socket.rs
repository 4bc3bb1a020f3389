//! Commands that misbehave on an agent's socket.

use std::io::Write;
use std::os::unix::net::UnixStream;

use berth_model::{Query, RefusalCode, RequestId};
use berth_protocol::frame::{MAX_REQUEST_BYTES, blocking};
use berth_protocol::local::LocalRequest;
use berth_protocol::{Ask, Call, Response};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::batch_jobs::small;
use crate::harness::{ADA, Cluster, assert_mentions, needs_root};

const MAX_CONNECTIONS: usize = 4096;

fn connect(cluster: &Cluster) -> UnixStream {
    let mut socket = UnixStream::connect(cluster.dir().join("run/login.sock")).unwrap();
    blocking::send_greeting(&mut socket).unwrap();
    blocking::receive_greeting(&mut socket).unwrap();
    socket
}

fn refusal(mut socket: UnixStream) -> RefusalCode {
    match blocking::receive(&mut socket).unwrap() {
        Response::Refused(refusal) => refusal.code,
        other => panic!("not refused: {other:?}"),
    }
}

#[test]
fn oversized_or_garbled_request_is_refused_and_others_are_served() {
    let cluster = small("--nodes 1");
    let mut oversized = connect(&cluster);
    oversized.write_all(&(MAX_REQUEST_BYTES as u32 + 1).to_be_bytes()).unwrap();
    assert_eq!(refusal(oversized), RefusalCode::LimitReached);
    let mut garbled = connect(&cluster);
    blocking::send_bytes(&mut garbled, &[0xff; 40]).unwrap();
    assert_eq!(refusal(garbled), RefusalCode::InvalidArgument);

    // Requests that are never finished count against their user's memory. One read can take in the whole rest of a
    // request, and then its write does not fail, so there are many more than the limit has room for.
    let unfinished = [&(MAX_REQUEST_BYTES as u32).to_be_bytes()[..], &vec![0; 14 << 20]].concat();
    let mut hoard: Vec<_> = (0..30).map(|_| connect(&cluster)).collect();
    let refused = hoard.iter_mut().position(|socket| socket.write_all(&unfinished).is_err()).unwrap();
    assert_eq!(refusal(hoard.swap_remove(refused)), RefusalCode::LimitReached);
    drop(hoard);
    cluster.wait_for("srun echo served", "served");
}

#[test]
fn flood_of_connections_that_never_read_holds_up_only_its_own_user() {
    needs_root!();
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    if hard < 2 * MAX_CONNECTIONS as u64 {
        return eprintln!("skipped: needs a higher limit on open files");
    }
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    let cluster = small("--nodes 1");
    cluster.submit(&format!("-H --comment={} --array=0-9 --wrap true", "x".repeat(4000)));
    let ask = Ask::Query(Query::Jobs { filter: Box::default(), with_steps: false });
    let call =
        Call { id: RequestId(Default::default()), trace: None, patience: std::time::Duration::from_secs(60), ask };
    let mut flood: Vec<_> = (0..MAX_CONNECTIONS).map(|_| connect(&cluster)).collect();
    for socket in &mut flood {
        blocking::send(socket, &LocalRequest::Call(Box::new(call.clone()))).unwrap();
    }
    assert_mentions(&cluster.fails("squeue"), &["Resource temporarily unavailable", "4096 connections"]);
    assert_mentions(&cluster.fails("srun --jobid=1 true"), &["4096 connections"]);
    assert_eq!(cluster.user(ADA).ok("srun echo served"), "served");
    drop(flood);
    cluster.wait_for("squeue -h -o %T", "PENDING");
}
