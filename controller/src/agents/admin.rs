//! Serves the calls that concern the controllers themselves.

use std::time::Duration;

use berth_model::{Refusal, RefusalCode, Reply, Request, RequestId};
use berth_protocol::{Admin, ClusterStatus, Response};
use berth_raft_store::StoreError;
use bytes::Bytes;
use tokio::{
    task::{block_in_place, spawn_blocking},
    time::{sleep, timeout},
};

use super::{
    call::{Exchange, Halt},
    quota::Allowance,
};
use crate::{members, tenure::RETRY_PAUSE};

/// Checking a long history can take more than a command's patience, so it gets an empty part this often.
const SIGN_OF_LIFE: Duration = Duration::from_secs(2);

/// The agent sends a call again only when the tenure's end closes its connection, which also cancels this. But a read
/// barrier or a hand-over can fail in a tenure that goes on.
async fn persist<F: Future<Output = Result<(), Halt>>>(mut attempt: impl FnMut() -> F) -> Result<(), Halt> {
    loop {
        match attempt().await {
            Err(Halt::Deposed) => sleep(RETRY_PAUSE).await,
            settled => return settled,
        }
    }
}

impl Exchange {
    pub async fn administer(&self, id: RequestId, request: Admin, allowance: &Allowance<'_>) -> Result<(), Halt> {
        persist(|| self.try_to_administer(id, request.clone(), allowance)).await
    }

    async fn try_to_administer(&self, id: RequestId, request: Admin, allowance: &Allowance<'_>) -> Result<(), Halt> {
        self.replica.confirm(self.tenure.fence).await.map_err(|_| Halt::Deposed)?;
        let caller = self.caller.clone();
        let facts = self.tenure.leader.inspect(move |core| {
            let config = core.state().config();
            (config.is_superuser(&caller), core.state().is_admin(&caller), config.cluster_name.clone())
        });
        let (is_superuser, is_admin, cluster_name) = facts.await.ok_or(Halt::Deposed)?;
        let mut warnings = Vec::new();
        match request {
            Admin::Status => return self.responder.send(Response::Status(self.status(cluster_name))).await,
            Admin::Reconfigure if is_admin => warnings = self.reconfigure(id).await?,
            Admin::Reconfigure => return Err(self.only("root, SlurmUser and administrators")),
            _ if !is_superuser => return Err(self.only("root and SlurmUser")),
            Admin::RemoveMember(name) => self.remove_member(name).await?,
            Admin::MoveLeadership(name) => self.move_leadership(&name).await?,
            Admin::Backup => self.back_up(allowance).await?,
        }
        self.responder.send(Response::Reply(Reply::Done { warnings })).await
    }

    fn only(&self, who: &str) -> Halt {
        RefusalCode::InvalidUser.because(format!("only {who} may do this, and you are {}", self.caller.user)).into()
    }

    fn status(&self, cluster_name: String) -> ClusterStatus {
        ClusterStatus {
            cluster_name,
            cluster_id: self.tenure.lineage.cluster,
            epoch: self.tenure.lineage.epoch,
            term: *self.tenure.fence,
            controllers: members::list(&self.replica.raft_metrics()),
        }
    }

    async fn remove_member(&self, name: String) -> Result<(), Halt> {
        // On a task of its own, because a change that is cancelled half way leaves a joint membership.
        let replica = self.replica.clone();
        let removal = tokio::spawn(async move { members::remove(&replica, &name).await });
        if removal.await.map_err(|_| Halt::Deposed)?? { Ok(()) } else { Err(Halt::Deposed) }
    }

    async fn move_leadership(&self, name: &str) -> Result<(), Halt> {
        let successor = members::candidate(&self.replica, name).await?;
        if successor == self.replica.id() {
            return Ok(());
        }
        if self.replica.network.clocks.is_far_off(successor, berth_protocol::now()) {
            let cause =
                format!("the clock of {name} is far from the others', so it would hand over again; set it first");
            return Err(RefusalCode::Disabled.because(cause).into());
        }
        self.replica.hand_over(successor).await;
        Err(Halt::Deposed)
    }

    async fn reconfigure(&self, id: RequestId) -> Result<Vec<String>, Halt> {
        let mut definition = block_in_place(|| self.replica.conf.read_again())?;
        let mut all_warnings = std::mem::take(&mut definition.warnings);
        let request = Request { id, caller: self.caller.clone(), ..definition.into_request() };
        if let Reply::Done { warnings } = self.tenure.leader.execute(request, 0).await.ok_or(Halt::Deposed)?? {
            all_warnings.extend(warnings);
        }
        tracing::info!(by = self.caller.user, "applied slurm.conf");
        Ok(all_warnings)
    }

    async fn back_up(&self, allowance: &Allowance<'_>) -> Result<(), Halt> {
        let failed = |error: StoreError| -> Refusal {
            tracing::error!("cannot back up: {error}");
            RefusalCode::Internal.because(format!("{} cannot back up: {error}", self.replica.member.name))
        };
        let _turn = allowance.turn_to_answer().await;
        let store = self.replica.store.clone();
        let mut checking = spawn_blocking(move || store.checkpoint()?.checked()?.into_chunks());
        let mut chunks = loop {
            match timeout(SIGN_OF_LIFE, &mut checking).await {
                Ok(checked) => break checked.map_err(|_| Halt::Deposed)?.map_err(failed)?,
                Err(_) => self.responder.send(Response::Data(Bytes::new())).await?,
            }
        };
        while let Some(chunk) = block_in_place(|| chunks.next()) {
            self.responder.send(Response::Data(chunk.map_err(failed)?)).await?;
        }
        tracing::info!(by = self.caller.user, "sent a backup");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    #[tokio::test]
    async fn a_call_is_tried_again_after_a_failed_barrier_but_not_after_a_refusal() {
        let refused = Err(RefusalCode::Disabled.because("no").into());
        let mut outcomes = [Err(Halt::Deposed), Err(Halt::Deposed), Ok(()), refused].into_iter();
        assert!(persist(|| ready(outcomes.next().unwrap())).await.is_ok());
        assert!(matches!(persist(|| ready(outcomes.next().unwrap())).await, Err(Halt::Refused(_))));
    }
}
