//! `mount_setattr`.

use super::checked;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Sets `MOUNT_ATTR_*` flags on a mount and all below it.
pub fn restrict(mount: BorrowedFd, flags: u64) -> io::Result<()> {
    let attributes =
        libc::mount_attr { attr_set: flags, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let how = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let size = size_of_val(&attributes);
    // SAFETY: the path is a C string, and the size is that of the attributes.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            how,
            &raw const attributes,
            size,
        )
    })
    .map(drop)
}
