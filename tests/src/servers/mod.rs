//! The lab's servers. Each listens in the network namespace of the thread that starts it.

pub mod certificates;
pub(crate) mod dnsmasq;
pub mod echo;
mod journal;
pub mod mock_dns;
pub mod nginx;
pub mod numbered_dns;
mod service;
pub mod web;

pub use journal::{Connection, Datagram, Journal, Received, Request};
pub use service::Service;
