//! Real Docker and Podman containers and systemd units, by attach and by runtime.
//!
//! These run only in a guest: `cargo xtask vm --guest systemd containers::`. Every call to an engine
//! takes seconds under emulation, so each test does much.

mod compose;
mod engines;
mod host;
mod units;
