//! The list of this machine's sandboxes: a folder each under `/run/egress`.
//!
//! A sandbox's keeper holds a lock on its folder. A folder that nobody holds was left by a keeper
//! that was killed, and says what there is to clear up or to resume.

use crate::host::cgroup::Cgroup;
use crate::host::random::random;
use crate::kernel::Attachment;
use crate::supervisor::Spec;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

pub const ROOT: &str = "/run/egress";
pub const DAEMON_SOCKET: &str = "/run/egress/daemon.sock";
const ID_LEN: usize = 8;
const CLAIM: &str = "claim.json";

/// What a sandbox has changed on the machine. It is written before the change is made.
#[derive(Debug, Serialize, Deserialize)]
pub enum Claim {
    /// A cgroup made for a command. It ends with its keeper.
    Made { cgroup: PathBuf },
    /// Programs put on somebody else's cgroup. They stay, and wait for a new keeper.
    Attached { cgroup: PathBuf, cgroup_id: u64, attachment: Attachment, spec: Box<Spec> },
}

/// A sandbox's folder, held by this process.
pub struct Entry {
    pub id: String,
    lock: File,
}

/// Creates the registry if need be. Needs root.
pub fn prepare() -> Result<&'static Path> {
    let root = Path::new(ROOT);
    if !root.exists() {
        let made = fs::create_dir_all(root)
            .and_then(|()| fs::set_permissions(root, Permissions::from_mode(0o755)));
        made.with_context(|| format!("cannot create {ROOT}"))?;
    }
    Ok(root)
}

pub fn ids() -> Vec<String> {
    let names = fs::read_dir(ROOT)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter(|name| name.len() == ID_LEN && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .collect()
}

fn folder(id: &str) -> PathBuf {
    Path::new(ROOT).join(id)
}

pub fn control_socket(id: &str) -> PathBuf {
    folder(id).join("control")
}

pub fn owner(id: &str) -> Option<u32> {
    fs::metadata(control_socket(id)).ok().map(|socket| socket.uid())
}

/// Needs root.
pub fn claim(id: &str) -> Option<Claim> {
    serde_json::from_slice(&fs::read(folder(id).join(CLAIM)).ok()?).ok()
}

/// A lock that only root can take, so that no user can hold up others with it.
pub fn lock_file(name: &str) -> Result<File> {
    let path = prepare()?.join(name);
    let opened = File::options().create(true).append(true).mode(0o600).open(&path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// Clears what killed keepers left, and gives those of their sandboxes that are still enforced.
pub fn sweep() -> Result<Vec<(Entry, Claim)>> {
    let abandoned: Vec<Entry> = {
        let creating = lock_file("create.lock")?;
        creating.lock()?;
        ids().into_iter().filter_map(|id| Entry::hold(id).ok()).collect()
    };
    let mut enforced = Vec::new();
    for entry in abandoned {
        match claim(&entry.id) {
            // One that resists stays on the list, and keeps nobody else from starting.
            Some(Claim::Made { cgroup })
                if Cgroup::open(&cgroup).is_ok_and(|made| made.destroy().is_err()) => {}
            Some(claim) if claim.attached_cgroup().is_some() => enforced.push((entry, claim)),
            _ => entry.remove()?,
        }
    }
    Ok(enforced)
}

impl Claim {
    /// The cgroup that was attached to, if it still exists.
    pub fn attached_cgroup(&self) -> Option<Cgroup> {
        let Self::Attached { cgroup, cgroup_id, .. } = self else { return None };
        Cgroup::open(cgroup).ok().filter(|cgroup| cgroup.id().is_ok_and(|id| id == *cgroup_id))
    }
}

impl Entry {
    pub fn create() -> Result<Self> {
        // A sweep must not meet the folder before it is locked.
        let creating = lock_file("create.lock")?;
        creating.lock_shared()?;
        let id = format!("{:0ID_LEN$x}", random::<u32>()?);
        DirBuilder::new()
            .mode(0o700)
            .create(folder(&id))
            .with_context(|| format!("cannot create a folder in {ROOT}"))?;
        Self::hold(id)
    }

    fn hold(id: String) -> Result<Self> {
        let lock = File::open(folder(&id))?;
        lock.try_lock()?;
        Ok(Self { id, lock })
    }

    /// Only `owner` and root can connect.
    pub fn listen(&self, owner: u32) -> Result<UnixListener> {
        let path = control_socket(&self.id);
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        chown(&path, Some(owner), None)?;
        // Others may pass through, but not open the folder and so hold its lock.
        fs::set_permissions(folder(&self.id), Permissions::from_mode(0o711))?;
        Ok(listener)
    }

    /// A file that only root can open.
    pub fn file(&self, name: &str) -> Result<File> {
        let path = folder(&self.id).join(name);
        let opened = File::options()
            .create(true)
            .truncate(false)
            .read(true)
            .write(true)
            .mode(0o600)
            .open(&path);
        opened.with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn write_claim(&self, claim: &Claim) -> Result<()> {
        const DRAFT: &str = "claim.new";
        let mut draft = self.file(DRAFT)?;
        draft.set_len(0)?;
        std::io::Write::write_all(&mut draft, &serde_json::to_vec(claim)?)?;
        Ok(fs::rename(folder(&self.id).join(DRAFT), folder(&self.id).join(CLAIM))?)
    }

    pub fn remove(self) -> Result<()> {
        let folder = folder(&self.id);
        match fs::remove_dir_all(&folder) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            result => result.with_context(|| format!("cannot remove {}", folder.display())),
        }
    }
}

impl AsFd for Entry {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }
}
