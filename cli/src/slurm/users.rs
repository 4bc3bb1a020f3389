//! This host's users and groups.

use berth_model::text::digits;
use nix::unistd::{Gid, Group, Uid, User};

/// A user's name or number. A number need not be known here.
pub fn uid(user: &str) -> Option<u32> {
    digits(user).or_else(|| Some(User::from_name(user).ok()??.uid.as_raw()))
}

/// The name of the user with this name or number.
pub fn user_name(user: &str) -> Option<String> {
    Some(digits(user).map_or_else(|| User::from_name(user), |uid| User::from_uid(Uid::from_raw(uid))).ok()??.name)
}

/// The name of the group with this name or number.
pub fn group_name(group: &str) -> Option<String> {
    Some(digits(group).map_or_else(|| Group::from_name(group), |gid| Group::from_gid(Gid::from_raw(gid))).ok()??.name)
}
