//! A client's sessions with the nodes of a job. Each goes through the local agent, and reconnects after a break.

use std::time::{Duration, Instant};

use berth_model::{AttemptId, JobId, Refusal, RefusalCode, codec};
use berth_protocol::Response;
use berth_protocol::frame::{self, FrameError, MAX_FRAME_BYTES, Reader, Writer, blocking};
use berth_protocol::local::{self, LocalRequest};
use berth_protocol::step::{FromNode, Route, ToNode};
use berth_protocol::step_channel::{Break, Channel, PATIENCE, Packet};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use uuid::Uuid;

/// How long a node may take to be reached at all.
const FIRST_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The link to the job's first node.
pub const FIRST: usize = 0;

pub type AgentConnection = (Reader<OwnedReadHalf>, Writer<OwnedWriteHalf>);
/// A link's number with its next message. A refusal is its last.
pub type Heard = (usize, Result<FromNode, Refusal>);

pub struct Links {
    job: JobId,
    /// What a client says is bounded by what it hears, so sending never has to wait.
    senders: Vec<mpsc::UnboundedSender<ToNode>>,
    hear: mpsc::Sender<Heard>,
    heard: mpsc::Receiver<Heard>,
}

impl Links {
    pub fn to_first_node(job: JobId) -> Links {
        Links::new(job, FIRST_PATIENCE)
    }

    /// It gives up at once if the job is not on its first node yet.
    pub fn try_first_node(job: JobId) -> Links {
        Links::new(job, Duration::ZERO)
    }

    fn new(job: JobId, patience: Duration) -> Links {
        let (hear, heard) = mpsc::channel(4);
        let mut links = Links { job, senders: Vec::new(), hear, heard };
        links.open_within(None, patience);
        links
    }

    pub fn open(&mut self, node: &str, attempt: AttemptId) -> usize {
        self.open_within(Some((node.into(), attempt.number)), FIRST_PATIENCE)
    }

    fn open_within(&mut self, node: Option<(String, u32)>, patience: Duration) -> usize {
        let route = Route { job: self.job, node, session: Uuid::new_v4(), resume: None };
        let (link, hear) = (self.senders.len(), self.hear.clone());
        let (sender, mut queue) = mpsc::unbounded_channel();
        self.senders.push(sender);
        let (channel, outgoing, mut incoming) = Channel::new();
        spawn_local(async move {
            while let Some(message) = queue.recv().await {
                let _ = outgoing.send(message).await;
            }
        });
        spawn_local(async move {
            let pass_on = async {
                while let Some(message) = incoming.recv().await {
                    let _ = hear.send((link, Ok(message))).await;
                }
            };
            let (refusal, ()) = tokio::join!(stay_connected(channel, route, patience), pass_on);
            let _ = hear.send((link, Err(refusal))).await;
        });
        link
    }

    pub fn send(&self, link: usize, message: ToNode) {
        let _ = self.senders[link].send(message);
    }

    pub async fn next(&mut self) -> Heard {
        self.heard.recv().await.expect("this holds a sender")
    }
}

pub async fn ask_agent(request: &LocalRequest) -> Result<AgentConnection, FrameError> {
    let mut socket = UnixStream::connect(local::socket_path()).await?;
    let mut frames = Vec::new();
    blocking::send_greeting(&mut frames)?;
    blocking::send(&mut frames, request)?;
    // An agent that turns the caller away says why before it closes.
    let _ = socket.write_all(&frames).await;
    let (reader, writer) = socket.into_split();
    let mut reader = Reader::new(reader, MAX_FRAME_BYTES);
    frame::check_greeting(&reader.receive_bytes().await?)?;
    Ok((reader, Writer::new(writer)))
}

async fn connect(route: &Route) -> Result<(AgentConnection, u64), Refusal> {
    let opened = async {
        let mut connection = ask_agent(&LocalRequest::Tunnel(route.clone())).await?;
        connection.0.receive_bytes().await.map(|answer| (connection, answer))
    };
    let (connection, answer) = opened.await.map_err(|error| {
        let socket = local::socket_path();
        RefusalCode::Unavailable.because(format!("cannot talk to the agent at {}: {error}", socket.display()))
    })?;
    // An agent that refuses before it has read the request cannot know that a tunnel was wanted.
    match (codec::decode(&answer), codec::decode(&answer)) {
        (Ok(Packet::Confirm(count)), _) => Ok((connection, count)),
        (Ok(Packet::Refused(refusal)), _) | (_, Ok(Response::Refused(refusal))) => Err(refusal),
        _ => Err(berth_protocol::unexpected()),
    }
}

/// Returns why the node is out of reach for good.
async fn stay_connected(mut channel: Channel<ToNode, FromNode>, mut route: Route, patience: Duration) -> Refusal {
    let (mut deadline, mut pause) = (Instant::now() + patience, FIRST_PAUSE);
    loop {
        match connect(&route).await {
            Ok(((mut reader, mut writer), their_count)) => {
                match channel.carry(&mut reader, &mut writer, their_count).await {
                    Break::Lost => {}
                    Break::Gone => return berth_protocol::unexpected(),
                    Break::Refused(refusal) => return refusal,
                }
                route.resume = Some(channel.received());
                (deadline, pause) = (Instant::now() + PATIENCE, FIRST_PAUSE);
            }
            Err(refusal) if refusal.code != RefusalCode::Unavailable || Instant::now() > deadline => return refusal,
            Err(_) => pause = (pause * 2).min(LONGEST_PAUSE),
        }
        tokio::time::sleep(pause).await;
    }
}
