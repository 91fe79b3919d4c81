//! Protocols that only the guests' kernels have. Load `sctp` and `vsock_loopback` first.

use std::io::Read;
use std::path::Path;

use egress_tests::plan::*;
use egress_tests::{Lab, PATIENCE, User};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::support::*;

#[test]
#[ignore = "needs SCTP: run by cargo xtask vm"]
fn sctp_is_stopped_even_to_a_listed_address() {
    let lab = Lab::new();
    for address in [LISTED_V4, LISTED_V6] {
        let to = at(address, 7000);
        assert_stopped(&lab, &["--allow", &to], &format!("sctp {to}"), octets(address));
    }
}

#[test]
#[ignore = "needs vsock loopback: run by cargo xtask vm"]
fn vsock_is_stopped() {
    // No namespace holds vsock in, so nothing is opened unless it can stay in this kernel.
    assert!(Path::new("/sys/module/vsock_loopback").exists(), "vsock_loopback is not loaded");
    let lab = Lab::new();
    let listener = Socket::new(Domain::VSOCK, Type::STREAM, None).unwrap();
    listener.bind(&SockAddr::vsock(libc::VMADDR_CID_LOCAL, libc::VMADDR_PORT_ANY)).unwrap();
    listener.listen(4).unwrap();
    let (_, port) = listener.local_addr().unwrap().as_vsock_address().unwrap();
    let request = format!("vsock {port} {MARKER}");

    lab.bare(["probe"]).probe().expect(&request, "ok");
    let (mut stream, _) = listener.accept().unwrap();
    let mut arrived = [0; MARKER.len()];
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.read_exact(&mut arrived).unwrap();
    assert_eq!(arrived, MARKER.as_bytes());

    listener.set_nonblocking(true).unwrap();
    for user in User::BOTH {
        lab.guarded(ALLOW_LISTED, ["probe"]).user(user).probe().expect_refusal(&request);
        assert!(listener.accept().is_err());
    }
}
