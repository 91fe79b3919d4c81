//! System call filters. seccompiler gives a filter one action and cannot notify; each further
//! filter would add to start-up.

use super::{checked, new_descriptor};
use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use nix::errno::Errno;
use nix::unistd::Pid;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

#[cfg(target_arch = "x86_64")]
const NATIVE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE: u32 = 0xc000_00b7;
/// Calls from here up belong to the x32 ABI, which has its own numbers.
const X32: u32 = 0x4000_0000;

#[derive(Clone, Copy)]
pub enum Action {
    Allow,
    Fail(Errno),
    /// Ask whoever holds the [`Listener`].
    Notify,
}

/// Allows whatever its rules do not match. The first rule that matches decides.
pub struct Filter {
    code: Vec<sock_filter>,
    notifies: bool,
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

fn skip(test: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: if_true as u8, jf: if_false as u8, k }
}

fn finish(action: Action) -> sock_filter {
    let value = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
    };
    statement(BPF_RET | BPF_K, value)
}

const NUMBER: usize = std::mem::offset_of!(libc::seccomp_data, nr);
const ARCH: usize = std::mem::offset_of!(libc::seccomp_data, arch);
const ARGUMENTS: usize = std::mem::offset_of!(libc::seccomp_data, args);

impl Default for Filter {
    fn default() -> Self {
        let foreign = statement(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS);
        let native = [load(ARCH), skip(BPF_JEQ, NATIVE, 1, 0), foreign];
        let not_x32 = [load(NUMBER), skip(BPF_JGE, X32, 0, 1), finish(Action::Fail(Errno::ENOSYS))];
        Self { code: [native, not_x32].concat(), notifies: false }
    }
}

impl Filter {
    /// Matches `call` when the low 32 bits of each argument, by index, have the given value.
    pub fn rule(&mut self, call: libc::c_long, arguments: &[(usize, u32)], action: Action) {
        self.notifies |= matches!(action, Action::Notify);
        let reload = usize::from(!arguments.is_empty());
        self.code.push(skip(BPF_JEQ, call as u32, 0, 2 * arguments.len() + 1 + reload));
        for (done, (index, value)) in arguments.iter().enumerate() {
            let to_reload = 2 * (arguments.len() - done - 1) + 1;
            self.code.extend([load(ARGUMENTS + 8 * index), skip(BPF_JEQ, *value, 0, to_reload)]);
        }
        self.code.push(finish(action));
        if reload == 1 {
            self.code.push(load(NUMBER));
        }
    }

    pub fn fail(&mut self, calls: &[libc::c_long], errno: Errno) {
        for call in calls {
            self.rule(*call, &[], Action::Fail(errno));
        }
    }

    /// Fails `call` when its first argument has any of `flags`.
    pub fn fail_on_flags(&mut self, call: libc::c_long, flags: u32, errno: Errno) {
        let has_any = [
            load(ARGUMENTS),
            skip(libc::BPF_JSET, flags, 0, 1),
            finish(Action::Fail(errno)),
            load(NUMBER),
        ];
        self.code.push(skip(BPF_JEQ, call as u32, 0, has_any.len()));
        self.code.extend(has_any);
    }

    /// Applies to this process and all that it starts. Needs `no_new_privs` or CAP_SYS_ADMIN.
    pub fn install(mut self) -> io::Result<Option<Listener>> {
        self.code.push(finish(Action::Allow));
        let program =
            libc::sock_fprog { len: self.code.len() as u16, filter: self.code.as_mut_ptr() };
        // A signal must not restart a call that is being answered: the answer may be that signal.
        let listening =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let flags = if self.notifies { listening } else { 0 };
        // SAFETY: the kernel copies `len` instructions.
        let result = unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            )
        };
        if self.notifies {
            new_descriptor(result).map(|fd| Some(Listener(fd)))
        } else {
            checked(result).map(|_| None)
        }
    }
}

/// Gets the calls that a rule with [`Action::Notify`] matched.
pub struct Listener(OwnedFd);

/// A system call whose thread waits for [`Listener::reply`].
#[derive(Clone, Copy)]
pub struct Call {
    id: u64,
    pub thread: Pid,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub enum Reply {
    /// Let the kernel carry it out, with whatever its arguments point to by then.
    Proceed,
    Done(Result<(), Errno>),
}

impl Listener {
    /// Asks the kernel to run listener and caller in turn on one CPU, as it can from Linux 6.6.
    pub fn adopt(descriptor: OwnedFd) -> Self {
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: the request takes an integer.
        unsafe {
            libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Self(descriptor)
    }

    pub fn next(&self) -> Result<Call, Errno> {
        // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request is for this structure.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call)
        })?;
        let thread = Pid::from_raw(call.pid.cast_signed());
        Ok(Call { id: call.id, thread, number: call.data.nr.into(), arguments: call.data.args })
    }

    /// Does nothing if the caller has died.
    pub fn reply(&self, call: &Call, reply: Reply) {
        let (error, flags) = match reply {
            Reply::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Done(result) => (result.err().map_or(0, |errno| -(errno as i32)), 0),
        };
        let mut reply = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the request is for this structure.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut reply) };
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
