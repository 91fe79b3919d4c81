//! Keeps the protected files at their paths. Mounts do that only in their own namespace.

use crate::Pass;
use crate::maps::PINNED;
use crate::sys::security::Entry;

/// For a folder entry that is about to be removed, moved or replaced.
#[inline(always)]
pub fn take_away(entry: Entry) -> Pass {
    entry.inode().is_none_or(|inode| !PINNED.holds(inode)).then_some(())
}
