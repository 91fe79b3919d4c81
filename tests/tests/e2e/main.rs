//! Black-box tests of the built binaries, each in a sealed lab of its own.
//!
//! A test that something is stopped first shows that it gets through with no enforcement.
//! Three modules ask more of the machine than the rest:
//!
//! | Module | Needs |
//! |---|---|
//! | `clients` | Chromium, Go, Java, Node, Python and more; slow under emulation |
//! | `netem` (ignored) | the kernel module `sch_netem` |
//! | `guest_sockets` (ignored) | the kernel modules `sctp` and `vsock_loopback`, already loaded |
//!
//! The rest need `veth`, `overlay`, `tcp_diag`, and for `addresses` `nft_chain_nat` and `nft_nat`.

mod addresses;
mod agreement;
mod attach;
mod bad_input;
mod clients;
mod confinement;
mod containers;
mod control;
mod daemon;
mod denials;
mod dns_answers;
mod dns_leaks;
mod docs;
mod doctor;
mod enforcer_failure;
mod files;
mod gate;
mod guest;
mod guest_sockets;
mod http;
mod http_relay;
mod inbound;
mod lab;
mod learn;
mod lent_pages;
mod load;
mod nesting;
mod netem;
mod oci_runtime;
mod rules;
mod signals;
mod sockets;
mod support;
mod tls;
mod unix_sockets;
mod why;
mod wrapper;
