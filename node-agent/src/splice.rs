//! Copying a tunnel's frames from one connection to the next.
//!
//! A connection between agents can serve one tunnel after another. The client's agent ends its part with
//! [`Packet::Gone`], and the other answers with the same once the supervisor has closed. What follows is a new visit,
//! whose uid is believed, so no frame of a client's may ever pass behind a `Gone`.

use std::cell::Cell;
use std::time::Duration;

use berth_model::codec;
use berth_protocol::frame::{FrameError, Reader, Writer};
use berth_protocol::step_channel::Packet;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use crate::quota;

/// Between agents an empty frame is sent this often, because a host that dies closes nothing.
const HEARTBEAT: Duration = Duration::from_secs(10);
pub const SILENCE: Duration = Duration::from_secs(60);

type Side<'a, R, W> = (&'a mut Reader<R>, &'a mut Writer<W>);

/// Which sides of a copy are connections between agents.
#[derive(Clone, Copy, PartialEq)]
enum Remote {
    Neither,
    Source,
    Sink,
}

/// `next` is a supervisor or, if `remote`, another agent. Says whether that agent is ready for another visit.
pub async fn carry_client(
    client: Side<'_, impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
    next: Side<'_, impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
    remote: bool,
    taken: impl Fn(),
) -> bool {
    let (up, down) = if remote { (Remote::Sink, Remote::Source) } else { (Remote::Neither, Remote::Neither) };
    let (said_gone, mut refusal) = (Cell::new(false), None);
    let until_gone = async {
        refusal = copy(client.0, next.1, up, taken).await.err().and_then(|error| quota::unreadable(error).ok());
        // The supervisor closes when it has read this. Closing first could reset the connection and lose it.
        said_gone.set(next.1.send(&Packet::Gone).await.is_ok());
        tokio::time::sleep(SILENCE).await;
    };
    let reusable = tokio::select! {
        () = until_gone => return false,
        ended = copy(next.0, client.1, down, || {}) => ended.is_ok() && said_gone.get(),
    };
    if let Some(refusal) = refusal {
        let _ = timeout(SILENCE, client.1.send(&Packet::Refused(refusal))).await;
    }
    reusable
}

/// Says whether the other agent may bring another visit.
pub async fn carry_visitor(
    agent: Side<'_, impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
    supervisor: Side<'_, impl AsyncRead + Unpin, impl AsyncWrite + Unpin>,
) -> bool {
    let heard_gone = Cell::new(false);
    let until_closed = async {
        if copy(agent.0, supervisor.1, Remote::Source, || {}).await.is_ok() {
            heard_gone.set(true);
            let _ = supervisor.1.send(&Packet::Gone).await;
            let _ = agent.0.receive_bytes().await;
        }
    };
    tokio::select! {
        () = until_closed => return false,
        _ = copy(supervisor.0, agent.1, Remote::Sink, || {}) => {}
    }
    heard_gone.get() && agent.1.send(&Packet::Gone).await.is_ok()
}

/// Ends only with its source: a sink that has failed may still have frames for the other direction. Succeeds if the
/// source ended with [`Packet::Gone`], which is not passed on.
async fn copy(
    source: &mut Reader<impl AsyncRead + Unpin>,
    sink: &mut Writer<impl AsyncWrite + Unpin>,
    remote: Remote,
    taken: impl Fn(),
) -> Result<(), FrameError> {
    let (gone, patience) = (codec::encode(&Packet::Gone), if remote == Remote::Source { SILENCE } else { HEARTBEAT });
    let mut open = true;
    loop {
        let frame = match timeout(patience, source.receive_bytes()).await {
            Err(_) if remote != Remote::Source => Default::default(),
            received => received.map_err(std::io::Error::from)??,
        };
        if frame == gone {
            return Ok(());
        }
        if open && (!frame.is_empty() || remote == Remote::Sink) {
            open = sink.send_bytes(&frame).await.is_ok();
        }
        taken();
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::step_channel::{Break, Channel};
    use tokio::io::{DuplexStream, ReadHalf, WriteHalf};

    use super::*;

    type End = (Reader<ReadHalf<DuplexStream>>, Writer<WriteHalf<DuplexStream>>);

    fn connection() -> [End; 2] {
        let ends: [DuplexStream; 2] = tokio::io::duplex(4096).into();
        ends.map(tokio::io::split).map(|(source, sink)| (Reader::new(source, 99), Writer::new(sink)))
    }

    #[tokio::test]
    async fn nothing_of_one_tunnel_is_left_for_the_next() {
        let [mut near, mut far] = connection();
        for round in 0..3 {
            let ([mut client, mut entrance], [mut exit, mut supervisor]) = (connection(), connection());
            for packet in [Packet::Confirm(round), Packet::Gone, Packet::Confirm(99), Packet::Gone] {
                client.1.send(&packet).await.unwrap();
            }
            let supervise = async move {
                assert_eq!(supervisor.0.receive::<Packet>().await.unwrap(), Packet::Confirm(round));
                assert_eq!(supervisor.0.receive::<Packet>().await.unwrap(), Packet::Gone);
                supervisor.1.send(&Packet::Confirm(round)).await.unwrap();
            };
            let reusable = tokio::join!(
                carry_client((&mut entrance.0, &mut entrance.1), (&mut near.0, &mut near.1), true, || {}),
                carry_visitor((&mut far.0, &mut far.1), (&mut exit.0, &mut exit.1)),
                supervise,
            );
            assert_eq!(reusable, (true, true, ()));
            assert_eq!(client.0.receive::<Packet>().await.unwrap(), Packet::Confirm(round));
        }
    }

    #[tokio::test]
    async fn client_is_told_of_the_limit_that_it_passed() {
        let ([mut client, mut entrance], [mut exit, mut supervisor]) = (connection(), connection());
        let (mut channel, sender, _heard) = Channel::<Vec<u8>, ()>::new();
        sender.send(vec![0; 100]).await.unwrap();
        let supervise = async move {
            assert_eq!(supervisor.0.receive::<Packet>().await.unwrap(), Packet::Gone);
            drop(supervisor);
        };
        let carry = async move {
            carry_client((&mut entrance.0, &mut entrance.1), (&mut exit.0, &mut exit.1), false, || {}).await
        };
        let (broken, ..) = tokio::join!(channel.carry(&mut client.0, &mut client.1, 0), carry, supervise);
        assert!(matches!(broken, Break::Refused(refusal) if refusal.detail.contains("limit of 99 bytes")));
    }

    #[tokio::test]
    async fn tunnel_that_its_supervisor_breaks_off_is_not_used_again() {
        let ([_near, mut far], [mut exit, supervisor]) = (connection(), connection());
        drop(supervisor);
        assert!(!carry_visitor((&mut far.0, &mut far.1), (&mut exit.0, &mut exit.1)).await);
    }
}
