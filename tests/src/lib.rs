//! The sealed lab: a small internet in namespaces of its own, for tests, demos and benchmarks.
//!
//! ```text
//!  the host: commands run here                    the world: answers on every address
//!  10.0.0.2, fd00:1::2, 93.184.100.2  --- veth -- dnsmasq on 10.0.0.53
//!  HTTP on 8080, TCP echo on 5432                 HTTP on 80 and 8080, TLS on 443 and 8443
//!                                                 TCP echo on 7000, UDP echo on 7000 and 443
//! ```
//!
//! The veth pair is the only link, so a packet to a public or metadata address reaches a mock and
//! nothing else. [`plan`] has the names and addresses.
//!
//! ```no_run
//! use egress_tests::{Lab, User, plan::*};
//!
//! let lab = Lab::new();
//! let fetch = ["curl", "-sS", "https://unlisted.example/"];
//!
//! lab.bare(fetch).run().assert_success();
//! assert_eq!(lab.take_received().hosts(), [UNLISTED]);
//!
//! let outcome = lab.guarded(["--allow", LISTED], fetch).user(User::Ordinary).run();
//! outcome.assert_failure().assert_denied("not-listed");
//! lab.take_received().assert_nothing();
//!
//! // One sandbox, many questions.
//! let mut probe = lab.guarded(["--allow", LISTED], ["probe"]).probe();
//! assert_eq!(probe.ask("connect 169.254.169.254:80"), "EPERM");
//! ```
//!
//! | To | Use |
//! |---|---|
//! | run something | [`Lab::bare`], [`Lab::guarded`], [`Lab::in_world`], then [`Job`]'s `run`, `spawn`, `spawn_on_terminal` or `probe` |
//! | see what arrived | [`Lab::take_received`], [`Lab::dns_queries`], [`Lab::tap`] |
//! | reach the lab's files | [`Lab::read`], [`Lab::write`], [`Lab::overlay`] |
//! | open a socket in the lab | [`Lab::on_host`], [`Lab::on_world`] |
//! | give hostile DNS answers | [`Lab::mock_dns`] |
//!
//! Paths are the lab's own. Its root is read-only; `/etc` is a private overlay; `/home`, `/root`,
//! `/run`, `/srv`, `/tmp`, `/var/spool` and `/var/tmp` start empty. Commands start in
//! [`plan::HOME`], in the lab's cgroup, with a clean environment and with `egress`, `egress-run`
//! and `probe` on `PATH`. Those come from `$EGRESS_BIN_DIR`, or else from the profile folder of the
//! running executable, so build them first: `cargo build -p egress-user -p egress-tests --bins`.
//!
//! A lab needs root. Its functions panic when they fail, and every wait is bounded by [`PATIENCE`].
//! Dropping the lab, or dying, kills whatever still runs in it.

mod capture;
mod cgroup;
pub mod dns;
mod files;
mod job;
mod lab;
mod log;
pub mod memory;
mod namespaces;
mod network;
mod outcome;
pub mod plan;
mod probe;
mod running;
pub mod servers;
mod sys;
mod tap;
mod terminal;
pub mod traffic;
mod wait;

pub use capture::position;
pub use job::{Job, User};
pub use lab::Lab;
pub use log::{Decision, Log};
pub use outcome::Outcome;
pub use probe::{Probe, Wire};
pub use running::Running;
pub use tap::Tap;
pub use terminal::Terminal;
pub use wait::{PATIENCE, wait_until};

/// Whether named unix sockets are closed altogether, as on a kernel before 6.7 with no BPF LSM.
/// Whoever boots one says so: asking the product would let one that wrongly falls back pass.
pub fn unix_sockets_are_closed() -> bool {
    std::env::var_os("EGRESS_TEST_UNIX_CLOSED").is_some()
}
