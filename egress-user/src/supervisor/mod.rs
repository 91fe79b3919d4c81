//! The processes outside a sandbox that run it.
//!
//! The *keeper* is root. It makes or takes the cgroup, attaches the programs, opens every socket,
//! and starts the *worker* again if it dies. The worker reads what the agent sends, so it runs as
//! an unprivileged user. `egress-run`, `attach`, the OCI runtime and the daemon differ only in the
//! [`Spec`] that they send to a keeper.
//!
//! A lookup goes from `dns` to `enforcer`, which writes its `grants` to the kernel. A connection
//! comes back from the kernel through `events`, or for plain HTTP through `relay`. Both end in the
//! `journal`.

mod adopt;
mod attached;
mod backlog;
mod callers;
pub mod client;
mod command;
mod control;
mod cut;
mod devices;
pub(crate) mod dns;
mod enforcer;
mod events;
mod gate;
mod grants;
mod journal;
pub mod keeper;
mod lines;
pub mod log_file;
mod own_addresses;
pub mod protocol;
pub(crate) mod relay;
mod services;
mod unix_peers;
mod vigil;
mod worker;
mod worker_process;

pub use attached::{detach_abandoned, resume};
pub use protocol::Spec;
