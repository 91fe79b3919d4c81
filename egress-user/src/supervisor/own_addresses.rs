//! Follows the addresses of the sandbox's network namespace. They are internal whatever their
//! range, since a service bound to every address answers on them.

use super::worker::Worker;
use anyhow::{Context, Result};
use rustix::net::{
    self, AddressFamily, RecvFlags, SocketFlags, SocketType, netlink::SocketAddrNetlink,
};
use std::rc::Rc;

/// Records the present addresses at once, and gives the task that records changes.
pub fn follow(worker: Rc<Worker>) -> Result<impl Future<Output = Result<()>>> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let changes = net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, None)?;
    net::bind(
        &changes,
        &SocketAddrNetlink::new(0, (libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR) as u32),
    )?;
    let changes = crate::sys::watch_readable(changes)?;
    record(&worker)?;
    Ok(async move {
        loop {
            changes.readable().await?.clear_ready();
            // What changed does not matter, nor whether notices overflowed: all are read again.
            while net::recv(&changes, &mut [0; 1], RecvFlags::empty())
                != Err(rustix::io::Errno::AGAIN)
            {}
            record(&worker)?;
        }
    })
}

fn record(worker: &Worker) -> Result<()> {
    let interfaces = if_addrs::get_if_addrs().context("cannot list this machine's addresses")?;
    worker
        .enforcer
        .borrow_mut()
        .set_own_addresses(interfaces.iter().map(|interface| interface.ip().into()))
}
