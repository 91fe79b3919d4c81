//! `bpf(2)`, with `union bpf_attr` written as 64-bit words.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

pub const PROG_LOAD: u64 = 5;
const PROG_ATTACH: u64 = 8;
const PROG_DETACH: u64 = 9;
const PROG_GET_FD_BY_ID: u64 = 13;
const MAP_GET_FD_BY_ID: u64 = 14;
const OBJ_GET_INFO_BY_FD: u64 = 15;
const PROG_QUERY: u64 = 16;
const PROG_TYPE_CGROUP_SKB: u32 = 8;
const CGROUP_INET_EGRESS: u32 = 1;

pub fn open_program(id: u32) -> io::Result<OwnedFd> {
    // SAFETY: the attributes hold no pointer, and the command returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(call(PROG_GET_FD_BY_ID, &[id.into()])?)) }
}

pub fn open_map(id: u32) -> io::Result<OwnedFd> {
    // SAFETY: the attributes hold no pointer, and the command returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(call(MAP_GET_FD_BY_ID, &[id.into()])?)) }
}

pub fn load_pass_all() -> io::Result<OwnedFd> {
    let return_one = [pair(0xb7, 1), pair(0x95, 0)];
    let (code, licence) = (return_one.as_ptr() as u64, c"MIT".as_ptr() as u64);
    let attributes = [pair(PROG_TYPE_CGROUP_SKB, 2), code, licence];
    // SAFETY: both pointers outlive the call, and the command returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(call(PROG_LOAD, &attributes)?)) }
}

/// Attaches with no flags, which lets no cgroup below have a filter of its own.
pub fn attach(cgroup: &File, filter: &OwnedFd) -> io::Result<()> {
    change(PROG_ATTACH, cgroup, filter)
}

pub fn detach(cgroup: &File, filter: &OwnedFd) -> io::Result<()> {
    change(PROG_DETACH, cgroup, filter)
}

pub fn filter_of(cgroup: &File) -> io::Result<u32> {
    let mut id = 0u32;
    let attributes = [pair(number(cgroup), CGROUP_INET_EGRESS), 0, &raw mut id as u64, 1];
    // SAFETY: the kernel is told that there is room for one id, and there is.
    unsafe { call(PROG_QUERY, &attributes) }?;
    Ok(id)
}

pub fn first_map_of(program: &OwnedFd) -> io::Result<u32> {
    let mut id = 0u32;
    // `struct bpf_prog_info`, as far as `nr_map_ids` and `map_ids`.
    let mut info = [0, 0, 0, 0, 0, 0, pair(0, 1), &raw mut id as u64];
    let attributes = [pair(number(program), 64), info.as_mut_ptr() as u64];
    // SAFETY: `info` has the 64 bytes that are claimed, and room for the one id that it claims.
    unsafe { call(OBJ_GET_INFO_BY_FD, &attributes) }?;
    Ok(id)
}

fn change(command: u64, cgroup: &File, filter: &OwnedFd) -> io::Result<()> {
    let attributes = [pair(number(cgroup), number(filter)), CGROUP_INET_EGRESS.into()];
    // SAFETY: the attributes hold no pointer.
    unsafe { call(command, &attributes) }.map(drop)
}

/// # Safety
/// Each pointer in `attributes` must be valid for what `command` does with it.
unsafe fn call(command: u64, attributes: &[u64]) -> io::Result<RawFd> {
    // Some commands write results beyond the fields that were given.
    let mut padded = [0u64; 32];
    padded[..attributes.len()].copy_from_slice(attributes);
    let size = size_of_val(&padded);
    // SAFETY: `padded` is as long as claimed, and the caller vouches for the pointers in it.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, padded.as_mut_ptr(), size) };
    Ok(Errno::result(result)? as RawFd)
}

/// Two 32-bit fields in a row, on a little-endian machine.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn number(descriptor: &impl AsRawFd) -> u32 {
    descriptor.as_raw_fd().cast_unsigned()
}
