//! What the kernel tells the supervisor.

use crate::maps::Endpoint;
use crate::{Decision, Ground, Reason};
use bytemuck::{Pod, Zeroable};

/// The task that made a call.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Process {
    pub pid: u32,
    pub thread: u32,
    /// The thread's name, padded with NULs.
    pub comm: [u8; 16],
}

bitflags::bitflags! {
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
    pub struct Marks: u16 {
        /// It was let through. With a reason other than `Allowed`, only for an audit.
        const PASSED = 1;
        /// `@self` let it through.
        const INSIDE = 1 << 1;
        /// `remote` is a peer that tried to get in, and `local` is where.
        const INBOUND = 1 << 2;
        /// The connection had to show a name and did not.
        const NAMELESS = 1 << 3;
        /// A packet was dropped, and the program hangs until its socket is aborted.
        const ABORT = 1 << 4;
        /// Landlock is about to judge the unix address that follows the event.
        const UNDECIDED = 1 << 5;
    }
}

/// One decision. In the ring buffer, `name_len` bytes of the name from a TLS hello follow it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Event {
    /// Nanoseconds on the monotonic clock.
    pub time: u64,
    /// The cookie of the socket to abort, or for `Reason::UnixSocket` of the socket outside.
    pub cookie: u64,
    /// The destination as the program asked for it.
    pub remote: Endpoint,
    pub local: Endpoint,
    pub process: Process,
    pub marks: Marks,
    reason: u8,
    pub name_len: u8,
    /// What the socket to abort is bound to.
    pub interface: u32,
}

impl Event {
    #[inline(always)]
    pub fn set_decision(&mut self, decision: Decision) {
        self.reason = decision.reason() as u8;
        self.marks = match decision {
            Decision::Allow(Ground::Inside) => Marks::PASSED.union(Marks::INSIDE),
            Decision::Allow(_) | Decision::WouldDeny(_) => Marks::PASSED,
            Decision::Deny(_) => Marks::empty(),
        };
    }

    #[inline(always)]
    pub fn passed(&self) -> bool {
        self.marks.contains(Marks::PASSED)
    }

    pub fn reason(&self) -> Reason {
        Reason::ALL.get(usize::from(self.reason)).copied().unwrap_or(Reason::Protocol)
    }
}
