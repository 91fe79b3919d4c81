//! Interfaces.

use super::checked;
use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

/// For a network namespace that this process has just made.
pub fn bring_up_loopback() -> io::Result<()> {
    // Any socket will do, and the wildcard address can be bound with no interface up.
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
    let request = libc::ifreq {
        ifr_name: name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as i16 },
    };
    // SAFETY: the request is for this structure, and only reads it.
    checked(
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request) }.into(),
    )
    .map(drop)
}
