//! How commands reach the cluster. It needs no runtime and no thread, so that they start fast.

use std::{
    env,
    io::{self, BufReader, ErrorKind, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use berth_model::{Answer, Command, Query, Refusal, RefusalCode, Reply, RequestId, TraceContext, codec};
use uuid::Uuid;

use crate::{
    Admin, Ask, Call, ClusterStatus, MAX_PATIENCE, Response,
    frame::{FrameError, MAX_REQUEST_BYTES, blocking},
    local::{self, LocalRequest},
    trace,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Lets the agent's own refusal, which knows the cause, arrive before the client gives up.
const AGENT_GRACE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Is given each part of a response, with its number. The numbers start again if the call is sent again.
type Taker<'a> = &'a mut dyn FnMut(usize, Response) -> Result<(), Refusal>;

/// Connects when first used, and keeps the connection for later calls.
pub struct Client {
    socket: PathBuf,
    timeout: Duration,
    trace: Option<TraceContext>,
    connection: Option<BufReader<UnixStream>>,
}

impl Client {
    /// Follows `BERTH_SOCKET`, `BERTH_TIMEOUT` (in seconds) and `TRACEPARENT`.
    pub fn from_env() -> Result<Client, Refusal> {
        let mut client = Client::new(local::socket_path());
        client.trace = env::var("TRACEPARENT").ok().and_then(|text| trace::parse_traceparent(&text));
        if let Some(text) = env::var("BERTH_TIMEOUT").ok().filter(|text| !text.is_empty()) {
            client.timeout = (text.trim().parse().ok())
                .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
                .filter(|timeout| !timeout.is_zero() && *timeout <= MAX_PATIENCE)
                .ok_or_else(|| {
                    let most = MAX_PATIENCE.as_secs();
                    RefusalCode::InvalidArgument
                        .because(format!("BERTH_TIMEOUT is {text:?}; give a number of seconds above 0, up to {most}"))
                })?;
        }
        Ok(client)
    }

    pub fn new(socket: impl Into<PathBuf>) -> Client {
        Client { socket: socket.into(), timeout: DEFAULT_TIMEOUT, trace: None, connection: None }
    }

    pub fn with_timeout(self, timeout: Duration) -> Client {
        Client { timeout, ..self }
    }

    pub fn command(&mut self, command: Command) -> Result<Reply, Refusal> {
        self.call(Ask::Command(command)).and_then(expect_reply)
    }

    pub fn query(&mut self, query: Query) -> Result<Answer, Refusal> {
        let whole = self.fold_parts(query, |whole: &mut Option<Answer>, part| match (whole, part) {
            (Some(Answer::Jobs(rows)), Answer::Jobs(more)) => rows.extend(more),
            (Some(Answer::JobLines(lines)), Answer::JobLines(more)) => lines.extend(more),
            (whole, part) => *whole = Some(part),
        });
        whole?.ok_or_else(unexpected)
    }

    /// Takes in the parts of a listing as they arrive. If the call has to be sent again, the folding starts over.
    pub fn fold_parts<T: Default>(&mut self, query: Query, mut add: impl FnMut(&mut T, Answer)) -> Result<T, Refusal> {
        let mut folded = T::default();
        self.call_in_parts(Ask::Query(query), &mut |number, part| {
            let (Response::Part(part) | Response::Answer(part)) = part else { return Err(unexpected()) };
            if number == 0 {
                folded = T::default();
            }
            add(&mut folded, part);
            Ok(())
        })?;
        Ok(folded)
    }

    pub fn status(&mut self) -> Result<ClusterStatus, Refusal> {
        match self.call(Ask::Admin(Admin::Status))? {
            Response::Status(status) => Ok(status),
            _ => Err(unexpected()),
        }
    }

    /// For the requests that have no method of their own.
    pub fn administer(&mut self, request: Admin) -> Result<Reply, Refusal> {
        self.call(Ask::Admin(request)).and_then(expect_reply)
    }

    pub fn backup(&mut self, destination: &mut dyn Write) -> Result<(), Refusal> {
        self.call_in_parts(Ask::Admin(Admin::Backup), &mut |_, part| {
            let Response::Data(bytes) = part else { return Ok(()) };
            destination
                .write_all(&bytes)
                .map_err(|error| RefusalCode::Internal.because(format!("cannot write: {error}")))
        })
    }

    fn call(&mut self, ask: Ask) -> Result<Response, Refusal> {
        let mut response = None;
        self.call_in_parts(ask, &mut |_, part| {
            response = Some(part);
            Ok(())
        })?;
        response.ok_or_else(unexpected)
    }

    fn call_in_parts(&mut self, ask: Ask, take: Taker) -> Result<(), Refusal> {
        let deadline = Instant::now() + self.timeout;
        let mut call = Call { id: RequestId(Uuid::new_v4()), trace: self.trace, patience: self.timeout, ask };
        let mut progress = Progress::default();
        loop {
            let body = codec::encode(&LocalRequest::Call(Box::new(call.clone())));
            if body.len() > MAX_REQUEST_BYTES {
                let (size, limit) = (body.len(), MAX_REQUEST_BYTES);
                return Err(RefusalCode::LimitReached
                    .because(format!("the request takes {size} bytes, and the limit is {limit}; keep data in files")));
            }
            let error = match self.exchange(&body, call.patience, take, &mut progress) {
                Ok(Err(refusal)) if progress.sends > 1 => return Err(call.refused_again(refusal)),
                Ok(outcome) => return outcome,
                Err(error) => error,
            };
            call.patience = deadline.saturating_duration_since(Instant::now() + RETRY_PAUSE);
            if call.patience.is_zero() || progress.wrote_data || !self.may_pass(&error) {
                return Err(call.gave_up(progress.sends > 0, &self.describe(&error)));
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    fn exchange(
        &mut self,
        body: &[u8],
        patience: Duration,
        take: Taker,
        progress: &mut Progress,
    ) -> Result<Result<(), Refusal>, FrameError> {
        let greeted = self.connection.is_some();
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => BufReader::new(UnixStream::connect(&self.socket)?),
        };
        connection.get_ref().set_read_timeout(Some(patience + AGENT_GRACE))?;
        connection.get_ref().set_write_timeout(Some(patience + AGENT_GRACE))?;

        // The request follows the greeting at once, which saves a round trip.
        let mut frames = Vec::new();
        if !greeted {
            blocking::send_greeting(&mut frames)?;
        }
        blocking::send_bytes(&mut frames, body)?;
        match connection.get_mut().write_all(&frames) {
            Ok(()) => progress.sends += 1,
            // An agent that turns the caller away says why before it closes.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error.into()),
        }
        if !greeted {
            blocking::receive_greeting(&mut connection).inspect_err(|error| {
                if matches!(error, FrameError::Version { .. }) {
                    progress.sends = 0;
                }
            })?;
        }

        let mut number = 0;
        loop {
            let part: Response = blocking::receive(&mut connection)?;
            let is_last = part.is_last();
            progress.wrote_data |= matches!(part, Response::Data(_));
            let outcome = if let Response::Refused(refusal) = part { Err(refusal) } else { take(number, part) };
            if is_last || outcome.is_err() {
                self.connection = is_last.then_some(connection);
                return Ok(outcome);
            }
            number += 1;
        }
    }

    /// Whether the error could come from an agent that is restarting. One that never ran has left no directory.
    fn may_pass(&self, error: &FrameError) -> bool {
        match error {
            FrameError::Closed => true,
            FrameError::Io(error) => match error.kind() {
                ErrorKind::NotFound => self.socket.parent().is_some_and(|directory| directory.exists()),
                ErrorKind::PermissionDenied | ErrorKind::InvalidInput => false,
                _ => true,
            },
            _ => false,
        }
    }

    fn describe(&self, error: &FrameError) -> String {
        let socket = self.socket.display();
        match error {
            FrameError::Io(error) if is_absent(error) => format!(
                "no agent listens at {socket}; start berth-agent on this host, or point BERTH_SOCKET at its socket \
                 (for a local cluster: eval \"$(berth env)\")"
            ),
            FrameError::Io(error) if error.kind() == ErrorKind::WouldBlock => {
                format!("the agent at {socket} did not answer within {:.1?}", self.timeout)
            }
            _ => format!("cannot talk to the agent at {socket}: {error}"),
        }
    }
}

/// What the tries of one call have done so far.
#[derive(Default)]
struct Progress {
    sends: u32,
    wrote_data: bool,
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}

fn expect_reply(response: Response) -> Result<Reply, Refusal> {
    match response {
        Response::Reply(reply) => Ok(reply),
        _ => Err(unexpected()),
    }
}

/// For a response of the wrong kind.
pub fn unexpected() -> Refusal {
    RefusalCode::Internal.because("the controller's response does not fit the request")
}
