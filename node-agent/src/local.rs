//! The Unix socket that commands talk to. The kernel says who is calling.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::bail;
use berth_model::{Command, Identity, JobAction, JobFilter, Refusal, RefusalCode};
use berth_protocol::frame::{self, FrameError, MAX_REQUEST_BYTES};
use berth_protocol::local::LocalRequest;
use berth_protocol::step::Visit;
use berth_protocol::{Ask, Call, trace};
use nix::unistd::Uid;
use tokio::net::unix::OwnedReadHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;
use tracing::field::Empty;

use crate::quota::{MAX_CONNECTIONS, Metered, Quotas, Ticket, unreadable};
use crate::relay::{self, Relay};
use crate::tunnel::Tunnels;
use crate::users::Users;
use crate::wire::{self, Writer};

/// A command that does not read for this long loses its connection. The leader gives the response up sooner, so that a
/// command that reads on in between is told why.
const WRITE_PATIENCE: Duration = Duration::from_secs(60);

type Reader = frame::Reader<Metered<OwnedReadHalf>>;

pub struct Desk {
    pub users: Rc<Users>,
    pub relay: Rc<Relay>,
    pub tunnels: Rc<Tunnels>,
    /// The only user whose jobs can run, if the agent is not root.
    pub sole_user: Option<Uid>,
}

pub fn bind(path: &Path) -> anyhow::Result<UnixListener> {
    if let Some(dir) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    }
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        if std::os::unix::net::UnixStream::connect(path).is_ok() {
            bail!("another agent listens there; give each agent its own --socket");
        }
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

impl Desk {
    pub async fn serve(self: Rc<Desk>, listener: UnixListener) {
        let quotas = Quotas::default();
        loop {
            let (stream, _) = wire::accepted(|| listener.accept()).await;
            let Ok(peer) = stream.peer_cred() else { continue };
            let (desk, ticket) = (self.clone(), quotas.admit(peer.uid()));
            actix::spawn(async move {
                if let Err(error) = desk.converse(stream, (peer.uid(), peer.gid()), ticket).await {
                    tracing::trace!(%error, uid = peer.uid(), "a command has gone");
                }
            });
        }
    }

    async fn converse(
        &self,
        stream: UnixStream,
        (uid, gid): (u32, u32),
        ticket: Option<Rc<Ticket>>,
    ) -> Result<(), FrameError> {
        let (reader, writer) = stream.into_split();
        let mut writer = Writer::new(writer);
        let Some(ticket) = ticket else {
            writer.send_bytes(frame::greeting().as_bytes()).await?;
            let detail = format!("you have {MAX_CONNECTIONS} connections to this host's agent, which is the limit");
            return refuse(&mut writer, RefusalCode::LimitReached.because(detail)).await;
        };
        let mut reader = Reader::new(Metered(reader, ticket.clone()), MAX_REQUEST_BYTES);
        frame::greet(&mut reader, &mut writer).await?;
        loop {
            ticket.next_message();
            let request = match reader.receive().await {
                Ok(request) => request,
                Err(error) => return refuse(&mut writer, unreadable(error)?).await,
            };
            let caller = match self.users.account(uid, gid).await {
                Ok(account) => account.identity.clone(),
                Err(error) => {
                    let detail = format!("the agent cannot look up user {uid}: {error}");
                    return refuse(&mut writer, RefusalCode::InvalidUser.because(detail)).await;
                }
            };
            match request {
                LocalRequest::Call(call) => tokio::select! {
                    // A command says nothing more until it has its response, so this is its end.
                    _ = reader.receive_bytes() => return Ok(()),
                    answered = self.answer(caller, call, &mut writer) => answered?,
                },
                LocalRequest::Tunnel(route) => {
                    return self.tunnels.open(Visit { uid, route }, reader, writer, || ticket.next_message()).await;
                }
                LocalRequest::Guard(job) => {
                    if reader.receive_bytes().await.is_err() {
                        let filter = JobFilter { jobs: vec![job.into()], ..JobFilter::default() };
                        let _ =
                            self.relay.ask(caller, Ask::Command(Command::Jobs(filter.into(), JobAction::Cancel))).await;
                    }
                    return Ok(());
                }
            }
        }
    }

    async fn answer(&self, caller: Identity, mut call: Box<Call>, writer: &mut Writer) -> Result<(), FrameError> {
        let mut span = None;
        if matches!(call.ask, Ask::Command(Command::Submit(_))) {
            if let Some(sole_user) = self.sole_user.filter(|user| user.as_raw() != caller.uid) {
                let detail = format!(
                    "this agent runs as uid {sole_user}, not as root, so it can run only that user's jobs; \
                     submit as that user, or start the agents as root"
                );
                return refuse(writer, RefusalCode::PermissionDenied.because(detail)).await;
            }
            let submit = span.insert(tracing::info_span!("submit", trace_id = Empty, user = caller.user));
            call.trace = trace::continue_in(submit, call.trace);
        }
        let (mut part, mut rest) = self.relay.call(caller, call).await;
        loop {
            timeout(WRITE_PATIENCE, writer.send_bytes(&part.response)).await.map_err(std::io::Error::from)??;
            if part.last {
                return Ok(());
            }
            part = rest.next().await.ok_or(FrameError::Closed)?;
        }
    }
}

async fn refuse(writer: &mut Writer, refusal: Refusal) -> Result<(), FrameError> {
    writer.send_bytes(&relay::refusal(refusal).response).await
}
