//! The sandbox's resolver. The kernel sends it all that the sandbox addresses to port 53.
//!
//! `serve` moves messages, `lookup` decides what to answer and writes the grants, and `upstream`
//! asks the real resolver.

mod answer;
mod hosts;
mod lookup;
mod serve;
pub(crate) mod upstream;

pub use hosts::Hosts;
pub use lookup::{Resolver, look_up_listed_names, refresh};
pub use serve::{MAX_CONNECTIONS, serve_tcp, serve_udp};
