//! The policy of the `egress` firewall, as a library.

#[cfg(feature = "enforce")]
#[doc(hidden)]
pub mod record;
#[cfg(feature = "enforce")]
mod text;
