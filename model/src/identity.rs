//! Who is asking.

use serde::{Deserialize, Serialize};

/// A user as the agent on their host resolved them from the socket's credentials. Commands never supply this.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    /// The name of `gid`.
    pub group: String,
    /// The names of all the user's groups.
    pub groups: Vec<String>,
}

impl Identity {
    pub fn root() -> Identity {
        Identity { uid: 0, gid: 0, user: "root".into(), group: "root".into(), groups: vec!["root".into()] }
    }
}
