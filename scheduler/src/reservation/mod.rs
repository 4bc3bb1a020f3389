//! Reservations: admitting them, choosing their nodes, and seeing each occurrence through.

mod admit;
mod choose;
mod conflict;
mod edit;
mod idle;
mod meeting;
mod purge;
mod refuse;
mod replace;
mod running;
mod timing;

pub use admit::{create, delete, update};
pub use conflict::check_all_fit;
pub use edit::check_licenses;
pub use idle::{purge_time, update_keeping};
pub use purge::tend;
pub use replace::{follows_the_cluster, wants_a_spare};
