//! The system calls that no safe library offers.
#![allow(unsafe_code)]

pub mod bpf;

use std::io;
use std::os::fd::AsRawFd;

use io_uring::{IoUring, opcode, types};
use nix::errno::Errno;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

pub fn set_option(socket: &impl AsRawFd, level: i32, name: i32, value: &[u8]) -> io::Result<()> {
    let (start, length) = (value.as_ptr().cast(), value.len() as libc::socklen_t);
    // SAFETY: the kernel reads `length` bytes, which is all of `value`.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, start, length) })?;
    Ok(())
}

pub fn send_on_link(socket: &impl AsRawFd, link: u32, frame: &[u8]) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: 0,
        sll_ifindex: link.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let (to, to_length) = ((&raw const address).cast(), size_of_val(&address) as libc::socklen_t);
    let (fd, start) = (socket.as_raw_fd(), frame.as_ptr().cast());
    // SAFETY: the frame and the address are as long as claimed, and outlive the call.
    Errno::result(unsafe { libc::sendto(fd, start, frame.len(), 0, to, to_length) })?;
    Ok(())
}

pub fn send_through_ring(
    ring: &mut IoUring,
    socket: &impl AsRawFd,
    bytes: &'static [u8],
) -> io::Result<()> {
    let send = opcode::Send::new(types::Fd(socket.as_raw_fd()), bytes.as_ptr(), bytes.len() as u32);
    // SAFETY: the bytes live for ever, so they outlive the operation.
    unsafe { ring.submission().push(&send.build()) }.map_err(io::Error::other)?;
    ring.submit_and_wait(1)?;
    match ring.completion().next().map(|done| done.result()) {
        Some(code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
        _ => Ok(()),
    }
}

/// Starts a child in `cgroup`, which exits at once.
pub fn clone_into(cgroup: &impl AsRawFd) -> io::Result<()> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let (signal, cgroup) = (libc::SIGCHLD as u64, cgroup.as_raw_fd() as u64);
    // `struct clone_args`.
    let arguments = [CLONE_INTO_CGROUP, 0, 0, 0, signal, 0, 0, 0, 0, 0, cgroup];
    // SAFETY: with no stack given this is a fork, and the child does nothing but exit.
    let child = unsafe {
        match libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) {
            0 => libc::_exit(0),
            result => Errno::result(result)?,
        }
    };
    waitpid(Pid::from_raw(child as i32), None)?;
    Ok(())
}

pub fn type_into(terminal: &impl AsRawFd, byte: u8) -> io::Result<()> {
    // SAFETY: TIOCSTI reads one byte, which outlives the call.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSTI, &byte) })?;
    Ok(())
}
