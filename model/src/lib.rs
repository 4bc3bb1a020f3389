//! Berth's vocabulary, its text forms and its codec.
//!
//! Nothing here does I/O or reads a clock. Every type that crosses a socket or reaches the disk is encoded by
//! [`codec`], which is positional: the order of fields and variants is part of the format.

pub mod codec;
pub mod text;

mod accounting;
mod archive;
mod config;
mod explanation;
mod id;
mod identity;
mod job;
mod job_spec;
mod limit;
mod node;
mod node_set;
mod note;
mod policy;
mod query;
mod reason;
mod record;
mod recurrence;
mod refusal;
mod request;
mod reservation;
mod reservation_edit;
mod resources;
mod row;
mod step;
mod task_set;
mod time;
mod work;

pub use accounting::*;
pub use archive::*;
pub use config::*;
pub use explanation::*;
pub use id::*;
pub use identity::*;
pub use job::*;
pub use job_spec::*;
pub use limit::*;
pub use node::*;
pub use node_set::*;
pub use note::*;
pub use policy::*;
pub use query::*;
pub use reason::*;
pub use record::*;
pub use recurrence::*;
pub use refusal::*;
pub use request::*;
pub use reservation::*;
pub use reservation_edit::*;
pub use resources::*;
pub use row::*;
pub use step::*;
pub use task_set::*;
pub use time::*;
pub use work::*;
