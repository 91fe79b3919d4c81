//! The arguments of the security hooks.

use super::{SocketHandle, helper};
use aya_ebpf::programs::LsmContext;
use core::ffi::c_void;

/// The offset of `sk` in `struct socket`. The verifier checks the type of what is read there, so
/// on a kernel that has moved it the program does not load.
const SK_OFFSET: usize = 24;
/// The offset of `d_inode` in `struct dentry`, on the same terms.
const INODE_OFFSET: usize = 48;

/// The arguments of `socket_post_create`.
pub struct CreatedSocket(LsmContext);

impl From<LsmContext> for CreatedSocket {
    fn from(context: LsmContext) -> Self {
        Self(context)
    }
}

impl CreatedSocket {
    #[inline(always)]
    pub fn handle(&self) -> Option<SocketHandle> {
        sock_of(self.0.arg(0))
    }

    #[inline(always)]
    pub fn family(&self) -> i32 {
        self.0.arg(1)
    }

    #[inline(always)]
    pub fn protocol(&self) -> i32 {
        self.0.arg(3)
    }

    #[inline(always)]
    pub fn is_the_kernels(&self) -> bool {
        self.0.arg::<i32>(4) != 0
    }
}

/// A name in a folder: the kernel's `struct dentry`.
#[derive(Clone, Copy)]
pub struct Entry(*const c_void);

#[derive(Clone, Copy)]
pub struct Inode(pub(super) *mut c_void);

impl Entry {
    #[inline(always)]
    pub fn argument(context: &LsmContext, index: usize) -> Self {
        Self(context.arg(index))
    }

    /// `None` if nothing has the name yet.
    #[inline(always)]
    pub fn inode(self) -> Option<Inode> {
        // SAFETY: verified against the kernel's own description of the structure.
        let inode = unsafe { self.0.byte_add(INODE_OFFSET).cast::<*mut c_void>().read() };
        (!inode.is_null()).then_some(Inode(inode))
    }
}

/// The listener that `unix_stream_connect` is about.
#[inline(always)]
pub fn stream_peer(context: &LsmContext) -> Option<SocketHandle> {
    non_null(context.arg::<*const c_void>(1).cast_mut())
}

/// The receiver that `unix_may_send` is about.
#[inline(always)]
pub fn datagram_peer(context: &LsmContext) -> Option<SocketHandle> {
    sock_of(context.arg(1))
}

#[inline(always)]
pub fn cookie(socket: SocketHandle) -> u64 {
    // SAFETY: in a security hook the helper takes a socket.
    unsafe { helper::bpf_get_socket_cookie(socket.0) }
}

#[inline(always)]
fn sock_of(socket: *const c_void) -> Option<SocketHandle> {
    // SAFETY: verified against the kernel's own description of the structure.
    non_null(unsafe { socket.byte_add(SK_OFFSET).cast::<*mut c_void>().read() })
}

#[inline(always)]
fn non_null(socket: *mut c_void) -> Option<SocketHandle> {
    (!socket.is_null()).then_some(SocketHandle(socket))
}
