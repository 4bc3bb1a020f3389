//! What the leader must do once a batch is committed.

use berth_model::{JobId, NodeId, Order, Reason, Time};

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Dropping it for an agent that is not connected is safe: registration yields the node's orders anew.
    Order {
        node: NodeId,
        order: Order,
    },
    /// `ResvProlog` or `ResvEpilog`.
    ReservationHook {
        program: String,
        reservation: String,
    },
    Mail {
        program: String,
        to: String,
        subject: String,
    },
    /// A pending job's reason has changed. Only after [`Core::watch_reasons`](crate::Core::watch_reasons).
    Waiting {
        job: JobId,
        at: Time,
        reason: Reason,
    },
}
