//! The policy of the `egress` firewall, as a library.
//!
//! [`Policy::check_url`] judges a URL with no network. The feature `resolve` adds `Checker`,
//! which also vets the addresses of its host, and `client` adds an HTTP client that does so for
//! every redirect. Turn the default features off: they build the firewall itself.

#[cfg(feature = "enforce")]
mod attach;
mod check;
#[cfg(feature = "enforce")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "enforce")]
mod daemon;
#[cfg(feature = "enforce")]
mod doctor;
#[cfg(all(fuzzing, feature = "enforce"))]
pub mod fuzzing;
#[cfg(feature = "enforce")]
mod hint;
#[cfg(feature = "enforce")]
mod host;
#[cfg(feature = "enforce")]
mod import;
#[cfg(feature = "enforce")]
mod kernel;
#[cfg(feature = "enforce")]
mod launcher;
#[cfg(feature = "enforce")]
#[doc(hidden)]
pub mod learn;
#[cfg(feature = "enforce")]
mod lines;
#[cfg(feature = "enforce")]
mod oci;
pub mod policy;
#[cfg(feature = "enforce")]
#[doc(hidden)]
pub mod record;
#[cfg(feature = "enforce")]
mod registry;
#[cfg(feature = "enforce")]
mod report;
#[cfg(feature = "enforce")]
mod supervisor;
#[cfg(feature = "enforce")]
mod sys;
mod text;

#[cfg(feature = "resolve")]
pub use check::Checker;
pub use check::{Host, Permit, Violation};
pub use egress_common::Reason;
pub use policy::{Name, Policy, PolicyBuilder, PolicyError};
