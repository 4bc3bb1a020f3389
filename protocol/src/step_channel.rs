//! An ordered, bounded stream of messages in both directions that outlives its connections.
//!
//! A step's connections pass through agents, which may restart while the step runs. So each side keeps what it has sent
//! until the other confirms it, and after a break the client connects again and both go on from what the other has.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use berth_model::{Refusal, codec};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, mpsc};

use crate::frame::{FrameError, Reader, Writer};

/// How long both sides of a step wait for the next connection.
pub const PATIENCE: Duration = Duration::from_secs(3600);
/// The most messages that are sent and not confirmed.
const WINDOW: usize = 32;
const QUEUE: usize = 4;

/// A frame in a tunnel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Packet {
    /// How many messages the sender has had. A supervisor opens each connection with this.
    Confirm(u64),
    Message(Bytes),
    /// From the client's agent: the client has exited. Between agents it also ends the tunnel.
    Gone,
    /// Instead of the first `Confirm`, where it is worth trying again if the code is `Unavailable`. Later, the client's
    /// agent has ended the session for passing a limit.
    Refused(Refusal),
}

#[derive(Debug)]
pub enum Break {
    /// Another connection may take over.
    Lost,
    /// The other side has gone for good, or makes no sense.
    Gone,
    Refused(Refusal),
}

pub struct Channel<Out, In> {
    outgoing: mpsc::Receiver<Out>,
    incoming: mpsc::Sender<In>,
    unconfirmed: RefCell<VecDeque<Packet>>,
    confirmed: Cell<u64>,
    received: Cell<u64>,
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    pub fn new() -> (Self, mpsc::Sender<Out>, mpsc::Receiver<In>) {
        let ((sender, outgoing), (incoming, receiver)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        let (confirmed, received) = Default::default();
        (Channel { outgoing, incoming, unconfirmed: RefCell::default(), confirmed, received }, sender, receiver)
    }

    pub fn received(&self) -> u64 {
        self.received.get()
    }

    /// Uses one connection, on which the other side has said that it has `their_count` messages. Safe to cancel.
    pub async fn carry(
        &mut self,
        reader: &mut Reader<impl AsyncRead + Unpin>,
        writer: &mut Writer<impl AsyncWrite + Unpin>,
        their_count: u64,
    ) -> Break {
        let Channel { outgoing, incoming, unconfirmed, confirmed, received } = self;
        let progress = Notify::new();
        let confirm = |count: u64| {
            let mut unconfirmed = unconfirmed.borrow_mut();
            let newly =
                count.checked_sub(confirmed.replace(count)).filter(|&newly| newly <= unconfirmed.len() as u64)?;
            unconfirmed.drain(..newly as usize);
            Some(())
        };
        if confirm(their_count).is_none() {
            return Break::Gone;
        }
        let backlog = unconfirmed.borrow().clone();

        let listen = async {
            loop {
                match reader.receive().await {
                    Ok(Packet::Confirm(count)) if confirm(count).is_some() => {}
                    Ok(Packet::Message(body)) => {
                        let Ok(message) = codec::decode(&body) else { return Break::Gone };
                        let _ = incoming.send(message).await;
                        received.set(received.get() + 1);
                    }
                    Ok(Packet::Refused(refusal)) => return Break::Refused(refusal),
                    Ok(_) | Err(FrameError::Decode(_)) => return Break::Gone,
                    Err(_) => return Break::Lost,
                }
                progress.notify_one();
            }
        };
        let speak = async {
            let mut told = received.get();
            for packet in &backlog {
                writer.feed(packet).await?;
            }
            loop {
                if told != received.get() {
                    told = received.get();
                    writer.feed(&Packet::Confirm(told)).await?;
                }
                writer.flush().await?;
                let has_room = unconfirmed.borrow().len() < WINDOW;
                tokio::select! {
                    Some(message) = outgoing.recv(), if has_room => {
                        let packet = Packet::Message(codec::encode(&message).into());
                        unconfirmed.borrow_mut().push_back(packet.clone());
                        writer.feed(&packet).await?;
                    }
                    () = progress.notified() => {}
                }
            }
        };
        let mut listen = std::pin::pin!(listen);
        tokio::select! {
            biased;
            // The other side's last words may still be there to read.
            _ = async { let failed: Result<(), FrameError> = speak.await; failed } => listen.await,
            broken = &mut listen => broken,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn messages_arrive_once_and_in_order_through_any_number_of_breaks() {
        let (mut near, sender, _unused) = Channel::<u32, ()>::new();
        let (mut far, _idle, mut receiver) = Channel::<(), u32>::new();
        let send = async {
            for number in 0..2000 {
                sender.send(number).await.unwrap();
            }
            std::future::pending().await
        };
        let connect = async {
            for round in 0.. {
                let (left, right) = tokio::io::duplex(61);
                let ((near_in, near_out), (far_in, far_out)) = (tokio::io::split(left), tokio::io::split(right));
                let (mut near_in, mut near_out) = (Reader::new(near_in, 99), Writer::new(near_out));
                let (mut far_in, mut far_out) = (Reader::new(far_in, 99), Writer::new(far_out));
                let (near_has, far_has) = (near.received(), far.received());
                let cut = async {
                    for _ in 0..round % 7 {
                        tokio::task::yield_now().await;
                    }
                };
                tokio::select! {
                    broken = near.carry(&mut near_in, &mut near_out, far_has) => panic!("{broken:?}"),
                    broken = far.carry(&mut far_in, &mut far_out, near_has) => panic!("{broken:?}"),
                    () = cut => {}
                }
            }
        };
        let receive = async {
            for number in 0..2000 {
                assert_eq!(receiver.recv().await, Some(number));
            }
        };
        tokio::select! { () = send => {}, () = connect => {}, () = receive => {} }
    }
}
