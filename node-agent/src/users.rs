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
        let lookup = {
            let mut cache = self.0.borrow_mut();
            cache.retain(|_, (asked, _)| asked.elapsed() < FRESH_FOR);
            cache.entry((uid, gid)).or_insert_with(|| (Instant::now(), Rc::default())).1.clone()
        };
        let ask = async || tokio::task::spawn_blocking(move || look_up(uid, gid).map(Arc::new)).await?;
        lookup.get_or_try_init(ask).await.cloned()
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
