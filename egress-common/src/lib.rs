//! What the kernel programs and user space must agree on: how addresses are classed, the order
//! of decision, the TLS hello reader and the layout of every map.
//!
//! The same code is compiled for eBPF and for the host, so the host's tests cover what the kernel
//! runs. It therefore has no allocation, no panic and no unbounded loop.

#![no_std]

mod access;
mod address;
mod class;
mod decision;
pub mod event;
pub mod hello;
pub mod maps;
mod port;
mod reason;

pub use access::Access;
pub use address::Address;
pub use class::{Class, RANGES, Range};
pub use decision::{Decision, Facts, Ground};
pub use port::{Port, Protocol};
pub use reason::Reason;
