//! Frames, greetings, TLS and the client, each against its real other half on this host.

use std::{
    fs,
    io::Write,
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    thread,
    time::Duration,
};

use berth_model::{Command, Identity, Query, RefusalCode, Reply, RequestId, Span, Submission, codec};
use berth_protocol::{
    Ask, Call, Client, Response, certificates,
    frame::{self, FrameError, Reader, blocking},
    link::{FromLeader, Hello, ToLeader},
    local::LocalRequest,
    now,
    tls::{Connection, Role, Tls},
    trace,
};
use proptest::prelude::*;
use rcgen::{CertificateParams, Issuer, KeyPair};
use tempfile::{TempDir, tempdir};
use tokio::net::TcpListener;

fn receive<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, FrameError> {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(Reader::new(bytes, frame::MAX_REQUEST_BYTES).receive())
}

fn framed(body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    blocking::send_bytes(&mut bytes, body).unwrap();
    bytes
}

fn submission(script: Vec<u8>) -> Command {
    let mut submission = Box::<Submission>::default();
    submission.payload.script = script.into();
    submission.payload.environment = vec!["HOME=/home/ada".into()];
    submission.spec.partitions = vec!["batch".into()];
    Command::Submit(submission)
}

fn sample_call() -> Box<Call> {
    let (id, ask) = (RequestId(uuid::Uuid::max()), Ask::Command(submission(b"#!/bin/sh".into())));
    Box::new(Call { id, trace: None, patience: Duration::from_secs(10), ask })
}

/// Whatever decodes must also survive being passed on.
fn decode_as_every_message(bytes: &[u8]) {
    fn check<T: serde::de::DeserializeOwned + serde::Serialize>(bytes: &[u8]) {
        if let Ok(message) = receive::<T>(bytes) {
            assert!(codec::decode::<T>(&codec::encode(&message)).is_ok());
        }
    }
    check::<LocalRequest>(bytes);
    check::<Hello>(bytes);
    check::<ToLeader>(bytes);
    check::<FromLeader>(bytes);
    check::<Response>(bytes);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn noise_never_panics_the_decoder(noise in prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..300)) {
        decode_as_every_message(&noise);
        decode_as_every_message(&framed(&noise));
    }

    #[test]
    fn damaged_messages_never_panic_the_decoder(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
        let relayed = ToLeader::Call { stream: 1, caller: Identity::root(), call: sample_call() };
        for mut body in [codec::encode(&LocalRequest::Call(sample_call())), codec::encode(&relayed)] {
            edits.iter().for_each(|(place, byte)| *place.get_mut(&mut body) = *byte);
            decode_as_every_message(&framed(&body));
        }
    }
}

#[test]
fn a_frame_that_is_cut_short_anywhere_is_an_error() {
    let request = LocalRequest::Call(sample_call());
    let whole = framed(&codec::encode(&request));
    assert_eq!(receive::<LocalRequest>(&whole).unwrap(), request);
    for length in 0..whole.len() {
        assert!(receive::<LocalRequest>(&whole[..length]).is_err());
        assert!(blocking::receive::<LocalRequest>(&mut &whole[..length]).is_err());
    }
}

#[test]
fn a_calls_patience_is_bounded_as_it_is_decoded() {
    let endless = Call { patience: Duration::MAX, ..*sample_call() };
    assert_eq!(codec::decode::<Call>(&codec::encode(&endless)).unwrap().patience, Duration::from_secs(600));
}

#[test]
fn an_oversized_frame_is_refused_by_its_prefix_alone() {
    let prefix = (frame::MAX_REQUEST_BYTES as u32 + 1).to_be_bytes();
    assert!(matches!(receive::<LocalRequest>(&prefix), Err(FrameError::TooLarge(frame::MAX_REQUEST_BYTES))));
    assert!(matches!(blocking::receive::<Response>(&mut &[0xff; 4][..]), Err(FrameError::TooLarge(_))));
}

#[test]
fn traceparent_is_read_and_written_as_the_standard_says() {
    let header = "00-0af7651916cd43dd8448eb211c80319c-00ad6b7169203331-01";
    assert_eq!(trace::traceparent(&trace::parse_traceparent(header).unwrap()), header);
    let no_trace = format!("00-{:032}-00ad6b7169203331-01", 0);
    for bad in ["", "00-abc-def-01", &no_trace, &header.replacen("00", "ff", 1), &header.replace('c', "x")] {
        assert_eq!(trace::parse_traceparent(bad), None, "{bad}");
    }
}

/// Plays an agent, on a thread.
fn agent<T: Send + 'static>(
    play: impl FnOnce(UnixListener) -> T + Send + 'static,
) -> (TempDir, Client, thread::JoinHandle<T>) {
    let directory = tempdir().unwrap();
    let socket = directory.path().join("agent.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    (directory, Client::new(socket), thread::spawn(|| play(listener)))
}

fn take_call(listener: &UnixListener) -> (UnixStream, Call) {
    let (mut stream, _) = listener.accept().unwrap();
    blocking::send_greeting(&mut stream).unwrap();
    blocking::receive_greeting(&mut stream).unwrap();
    let request: LocalRequest = blocking::receive(&mut stream).unwrap();
    let LocalRequest::Call(call) = request else { panic!("not a call") };
    (stream, *call)
}

#[test]
fn a_command_is_repeated_under_its_id_when_the_agent_dies() {
    let done = Reply::Done { warnings: Vec::new() };
    let response = Response::Reply(done.clone());
    let (_directory, mut client, agent) = agent(move |listener| {
        let first = take_call(&listener).1;
        let (mut stream, second) = take_call(&listener);
        blocking::send(&mut stream, &response).unwrap();
        (first.id, second.id)
    });
    assert_eq!(client.command(submission(Vec::new())), Ok(done));
    let (first, second) = agent.join().unwrap();
    assert_eq!(first, second);
}

#[test]
fn a_write_that_may_have_arrived_is_reported_as_unknown() {
    let (_directory, client, agent) = agent(|listener| take_call(&listener));
    let refusal = client.with_timeout(Duration::from_millis(50)).command(submission(Vec::new())).unwrap_err();
    assert_eq!(refusal.code, RefusalCode::TimedOut);
    assert!(refusal.detail.contains("may still take effect"), "{refusal}");
    agent.join().unwrap();
}

#[test]
fn an_agent_of_another_wire_version_is_refused_by_name() {
    let (_directory, mut client, agent) = agent(|listener| {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(&framed(b"berth 9.1.0 wire 77")).unwrap();
        stream
    });
    let refusal = client.query(Query::Config).unwrap_err();
    assert!(refusal.detail.contains("berth 9.1.0 wire 77") && refusal.detail.contains(&frame::greeting()), "{refusal}");
    agent.join().unwrap();
}

#[test]
fn a_missing_agent_and_an_oversized_request_are_named() {
    let directory = tempdir().unwrap();
    let mut client = Client::new(directory.path().join("never/agent.sock"));
    let refusal = client.query(Query::Config).unwrap_err();
    assert_eq!(refusal.code, RefusalCode::Unavailable);
    assert!(refusal.detail.contains("never/agent.sock"), "{refusal}");
    let refusal = client.command(submission(vec![b'#'; frame::MAX_REQUEST_BYTES])).unwrap_err();
    assert_eq!(refusal.code, RefusalCode::LimitReached);
}

fn authority() -> TempDir {
    let directory = tempdir().unwrap();
    certificates::issue(directory.path()).unwrap();
    directory
}

fn tls(authority: &Path, role: Role) -> Tls {
    Tls::load(&certificates::role_directory(authority, role), role).unwrap()
}

/// The role that the server sees, if both sides accept.
async fn handshake(client: &Tls, expected: Role, server: &Tls) -> Option<Role> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let accept = async { server.accept(listener.accept().await.unwrap().0).await };
    let (dialled, accepted) = tokio::join!(client.connect(&address, expected), accept);
    dialled.and(accepted).ok().map(|Connection { peer, .. }| peer)
}

#[tokio::test]
async fn each_side_learns_the_others_role_from_its_certificate() {
    let ours = authority();
    let (controller, agent) = (tls(ours.path(), Role::Controller), tls(ours.path(), Role::Agent));
    assert_eq!(handshake(&agent, Role::Controller, &controller).await, Some(Role::Agent));
    assert_eq!(handshake(&controller, Role::Controller, &controller).await, Some(Role::Controller));
    assert_eq!(handshake(&controller, Role::Controller, &agent).await, None);
    let error = Tls::load(&ours.path().join("agent"), Role::Controller).err().unwrap();
    assert!(format!("{error:#}").contains("controller.berth"));
}

#[tokio::test]
async fn a_certificate_of_another_authority_is_refused_until_that_one_is_trusted() {
    let (ours, theirs) = (authority(), authority());
    let both = [&ours, &theirs].map(|authority| fs::read(authority.path().join("ca.crt")).unwrap()).concat();
    fs::write(theirs.path().join("agent/ca.crt"), &both).unwrap();
    let (controller, stranger) = (tls(ours.path(), Role::Controller), tls(theirs.path(), Role::Agent));
    assert_eq!(handshake(&stranger, Role::Controller, &controller).await, None);
    fs::write(ours.path().join("controller/ca.crt"), &both).unwrap();
    assert_eq!(handshake(&stranger, Role::Controller, &controller).await, Some(Role::Agent));
}

#[tokio::test]
async fn a_half_finished_rotation_leaves_the_old_certificate_in_use() {
    let (ours, other) = (authority(), authority());
    let (controller, agent) = (tls(ours.path(), Role::Controller), tls(ours.path(), Role::Agent));
    fs::copy(other.path().join("controller/tls.key"), ours.path().join("controller/tls.key")).unwrap();
    assert_eq!(handshake(&agent, Role::Controller, &controller).await, Some(Role::Agent));
    assert_eq!((controller.expiry() - now() + Span::hours(1)).as_seconds() / 86_400, 5 * 365);
}

#[tokio::test]
async fn a_pair_that_others_would_refuse_is_not_taken_up() {
    let (ours, other) = (authority(), authority());
    let (controller, agent) = (tls(ours.path(), Role::Controller), tls(ours.path(), Role::Agent));
    let read = |authority: &TempDir, name| fs::read_to_string(authority.path().join(name)).unwrap();
    let issuer = Issuer::from_ca_cert_pem(&read(&ours, "ca.crt"), KeyPair::from_pem(&read(&ours, "ca.key")).unwrap());
    let made_with = |change: fn(&mut CertificateParams)| {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let mut params = CertificateParams::new(["controller.berth".into()]).unwrap();
        change(&mut params);
        (params.signed_by(&key, issuer.as_ref().unwrap()).unwrap().pem(), key.serialize_pem())
    };
    let directory = ours.path().join("controller");
    for (certificate, key) in [
        (read(&other, "controller/tls.crt"), read(&other, "controller/tls.key")),
        made_with(|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1)),
        made_with(|params| params.not_before = rcgen::date_time_ymd(3001, 1, 1)),
        made_with(|params| params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth]),
    ] {
        fs::write(directory.join("tls.crt"), certificate).and(fs::write(directory.join("tls.key"), key)).unwrap();
        assert_eq!(handshake(&agent, Role::Controller, &controller).await, Some(Role::Agent));
        let error = Tls::load(&directory, Role::Controller).err().unwrap();
        assert!(format!("{error:#}").contains("must be from an authority in ca.crt"), "{error:#}");
    }
}

#[test]
fn a_limit_that_stops_a_second_try_leaves_the_first_in_doubt() {
    let code_after = |code: RefusalCode| sample_call().refused_again(code.because("cause")).code;
    assert_eq!(code_after(RefusalCode::LimitReached), RefusalCode::TimedOut);
    assert_eq!(code_after(RefusalCode::Unavailable), RefusalCode::TimedOut);
    assert_eq!(code_after(RefusalCode::InvalidPartition), RefusalCode::InvalidPartition);
}
