//! Accounts and their members.

use serde::{Deserialize, Serialize};

/// An account (without a user), or one user's membership of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Association {
    pub account: String,
    pub user: Option<String>,
}
