//! The host's user database, behind a cache: a directory service may take milliseconds, or hang.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_model::Identity;
use nix::unistd::{Gid, Group, User, getgrouplist};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

/// How soon a change of someone's groups takes effect.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// A job cannot be cancelled while its owner is being looked up.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
pub struct Account {
    pub identity: Identity,
    pub gids: Vec<u32>,
    pub home: PathBuf,
    pub shell: PathBuf,
}

/// Callers that come during a look-up share it.
type Lookup = Rc<OnceCell<Arc<Account>>>;

#[derive(Default)]
pub struct Users(RefCell<HashMap<(u32, u32), (Instant, Lookup)>>);

impl Users {
    pub async fn account(&self, uid: u32, gid: u32) -> io::Result<Arc<Account>> {
        self.account_within(PATIENCE, uid, gid).await
    }

    async fn account_within(&self, patience: Duration, uid: u32, gid: u32) -> io::Result<Arc<Account>> {
        let lookup = {
            let mut cache = self.0.borrow_mut();
            cache.retain(|_, (asked, _)| asked.elapsed() < FRESH_FOR);
            cache.entry((uid, gid)).or_insert_with(|| (Instant::now(), Rc::default())).1.clone()
        };
        let ask = async || tokio::task::spawn_blocking(move || look_up(uid, gid).map(Arc::new)).await?;
        let silent = |_| io::Error::other(format!("the host's user database did not answer within {patience:?}"));
        tokio::time::timeout(patience, lookup.get_or_try_init(ask)).await.map_err(silent)?.cloned()
    }
}

/// A user or group that has no name, as is common in containers, goes by its number.
fn look_up(uid: u32, gid: u32) -> io::Result<Account> {
    let user = User::from_uid(uid.into())?;
    let mut gids = vec![Gid::from_raw(gid)];
    if let Some(user) = &user {
        gids.extend(
            getgrouplist(&CString::new(user.name.as_str())?, user.gid)?.iter().filter(|other| other.as_raw() != gid),
        );
    }
    let name = |gid: &Gid| Group::from_gid(*gid).ok().flatten().map_or_else(|| gid.to_string(), |group| group.name);
    let groups: Vec<_> = gids.iter().map(name).collect();
    let (user, home, shell) = match user {
        Some(user) => (user.name, user.dir, Some(user.shell).filter(|shell| shell.is_absolute())),
        None => (uid.to_string(), "/".into(), None),
    };
    Ok(Account {
        identity: Identity { uid, gid, user, group: groups[0].clone(), groups },
        gids: gids.into_iter().map(Gid::as_raw).collect(),
        home,
        shell: shell.unwrap_or("/bin/sh".into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn look_up_that_hangs_is_given_up() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().max_blocking_threads(1).build();
        runtime.unwrap().block_on(async {
            let (_release, held) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || held.recv());
            let error = Users::default().account_within(Duration::from_millis(1), 0, 0).await.unwrap_err();
            assert!(error.to_string().contains("did not answer"));
        });
    }
}
