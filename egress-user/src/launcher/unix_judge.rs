//! Finds what this kernel has that can tell a unix socket outside from one inside.

use anyhow::{Context, Result};
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, connect, netlink, socket};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnixJudge {
    /// The security hooks.
    Kernel,
    /// The sandbox's init, which the kernel makes the only one that can connect.
    Broker,
    /// The same, but addresses that are as long as an IP address are left to Landlock. That spares
    /// each TCP and UDP `connect` the round trip to the init.
    BrokerAndLandlock,
    /// Nothing, so only connected pairs can be made.
    Nobody,
}

impl UnixJudge {
    /// Tries the hooks for real: only they refuse these calls with this error. The init must be
    /// the one to call this, and only once.
    ///
    /// Landlock will not do for a command that mounts, or for a server outside that may restart.
    pub fn find(landlock_will_do: bool) -> Self {
        const REFUSED: Option<Errno> = Some(Errno::PERM);
        if socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::USERSOCK)).err() == REFUSED
        {
            return Self::Kernel;
        }
        let (judge, kind) = match landlock_will_do && ruleset().is_ok() {
            true => (Self::BrokerAndLandlock, SocketType::SEQPACKET),
            false => (Self::Broker, SocketType::STREAM),
        };
        let connect_nowhere = |probe| connect(probe, &SocketAddrUnix::new("/")?);
        let probe = socket(AddressFamily::UNIX, kind, None);
        if probe.is_ok_and(|probe| connect_nowhere(probe).err() == REFUSED) {
            judge
        } else {
            Self::Nobody
        }
    }
}

/// Lets this process, and all that it starts, reach only their own unix sockets and processes.
pub fn enter_landlock() -> Result<()> {
    ruleset()?.restrict_self().map(drop).context("cannot put the command under Landlock")
}

/// Fails before Linux 7.1.
fn ruleset() -> Result<RulesetCreated> {
    // Any rule about files forbids moving them between folders, unless each ruleset allows it.
    Ok(Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?
        .scope(Scope::AbstractUnixSocket | Scope::Signal)?
        .create()?
        .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?)
}
