//! The policy of the `egress` firewall, as a library.

#[cfg(feature = "enforce")]
#[doc(hidden)]
pub mod cli;
pub mod policy;
#[cfg(feature = "enforce")]
#[doc(hidden)]
pub mod record;
mod text;

pub use egress_common::Reason;
pub use policy::{Policy, PolicyError};
