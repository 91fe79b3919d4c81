//! Giving up privileges for good.

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

#[derive(Clone, Debug)]
pub struct Identity {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

impl Identity {
    pub fn alone(uid: u32, gid: u32) -> Self {
        Self { uid: uid.into(), gid: gid.into(), groups: Vec::new() }
    }
}

/// Becomes `identity`, if one is given, with no way to get a capability. It keeps `lasting`, which
/// as uid 0 it passes on to the programs that it runs, and `own`, which it does not.
pub fn shed(identity: Option<&Identity>, lasting: CapabilitySet, own: CapabilitySet) -> Result<()> {
    let kept = (lasting | own) & thread::capabilities(None)?.permitted;
    for number in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << number);
        if !lasting.contains(capability) {
            match thread::remove_capability_from_bounding_set(capability) {
                // The kernel knows no capability with this number, nor any above it.
                Err(rustix::io::Errno::INVAL) => break,
                result => result.context("cannot drop capabilities")?,
            }
        }
    }
    if let Some(Identity { uid, gid, groups }) = identity {
        thread::set_keep_capabilities(true)?;
        setgroups(groups)
            .and_then(|()| setresgid(*gid, *gid, *gid))
            .and_then(|()| setresuid(*uid, *uid, *uid))
            .with_context(|| format!("cannot become user {uid}"))?;
    }
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets).context("cannot drop capabilities")?;
    thread::set_no_new_privs(true)?;
    // Other processes of the same user must not trace this one or open what it holds.
    Ok(nix::sys::prctl::set_dumpable(false)?)
}
