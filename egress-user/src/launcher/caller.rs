//! Who asked for the sandbox, and whom the command runs as.

use super::sudo;
use crate::host::privileges::Identity;
use crate::text::Printable;
use anyhow::{Context, Result, bail};
use nix::unistd::{
    Gid, Uid, User, getegid, geteuid, getgrouplist, getgroups, setfsgid, setfsuid, setgroups,
};
use std::env;
use std::ffi::{CString, OsString};
use std::path::PathBuf;

pub struct Caller {
    /// The person: whoever called sudo, or else the user of this process.
    pub uid: u32,
    files_as: Identity,
    pub runs_as: Identity,
    /// The home of the user that the command runs as.
    pub home: Option<PathBuf>,
    /// What to change in the environment, if it was made for another user.
    pub variables: Vec<(&'static str, OsString)>,
}

impl Caller {
    pub fn identify(wanted: Option<&str>) -> Result<Self> {
        let own = Identity { uid: geteuid(), gid: getegid(), groups: getgroups()? };
        let person = match sudo::user().filter(|_| own.uid.is_root()) {
            Some((uid, gid)) => account(&format!("{uid}:{gid}"))?,
            None => (own.clone(), None),
        };
        let (runs_as, entry) = wanted.map_or_else(|| Ok(person.clone()), account)?;
        let environment_is_for =
            if sudo::has_callers_environment() { person.0.uid } else { own.uid };
        let (mut home, mut variables) = (env::var_os("HOME").map(PathBuf::from), Vec::new());
        if let Some(User { name, dir, .. }) = entry.filter(|_| runs_as.uid != environment_is_for) {
            variables = vec![
                ("HOME", dir.clone().into()),
                ("USER", name.clone().into()),
                ("LOGNAME", name.into()),
            ];
            home = Some(dir);
        }
        Ok(Self { uid: person.0.uid.as_raw(), files_as: person.0, runs_as, home, variables })
    }

    /// Runs `work` with the person's own access to files, so that a path which an agent has
    /// tampered with is never followed as root.
    pub fn with_own_access<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        with_access_of(&self.files_as, work)
    }

    pub fn with_commands_access<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        with_access_of(&self.runs_as, work)
    }
}

fn with_access_of<T>(identity: &Identity, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if !geteuid().is_root() || identity.uid.is_root() {
        return work();
    }
    let groups = getgroups()?;
    setgroups(&identity.groups).context("cannot take on the caller's groups")?;
    let (gid, uid) = (setfsgid(identity.gid), setfsuid(identity.uid));
    let result = work();
    setfsuid(uid);
    setfsgid(gid);
    setgroups(&groups)?;
    result
}

/// Reads `NAME`, `UID` or `UID:GID`. A number needs no entry in the user database.
fn account(text: &str) -> Result<(Identity, Option<User>)> {
    let (user, group) =
        text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
    // To `setresuid`, the highest number means "leave it as it is".
    let number = |text: &str| text.parse::<u32>().ok().filter(|number| *number != u32::MAX);
    let gid = group
        .map(|group| number(group).map(Gid::from).context("--user: the group must be a number"))
        .transpose()?;
    let entry = match number(user) {
        Some(uid) => User::from_uid(Uid::from(uid)),
        None => User::from_name(user),
    };
    let identity = match (entry.as_ref().ok().and_then(Option::as_ref), number(user)) {
        (Some(entry), _) => {
            let gid = gid.unwrap_or(entry.gid);
            Identity {
                uid: entry.uid,
                gid,
                groups: getgrouplist(&CString::new(&*entry.name)?, gid)?,
            }
        }
        (None, Some(uid)) => Identity::alone(uid, gid.map_or(uid, Gid::as_raw)),
        (None, None) => bail!("--user: there is no user `{}`", Printable(user)),
    };
    Ok((identity, entry.ok().flatten()))
}
