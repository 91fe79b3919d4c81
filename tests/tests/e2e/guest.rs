//! The sandbox beside the services of a real system, any of which would gladly act for it.
//!
//! These tests change the machine that they run on, so they run only in a guest:
//! `cargo xtask vm --guest systemd guest::`.

mod jobs;
mod resolvers;
mod services;
mod sudo;
pub mod system;
