//! The guest, set up as `docs/containers.md` says.

use std::fs;
use std::sync::Once;

use egress_tests::plan::*;
use egress_tests::{Job, Outcome, User};

use crate::guest::system::System;

pub const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/compose");
pub const POLICY: &str = "/etc/egress/agent.toml";
/// An image that has only BusyBox. A container finds `probe` by mounting the guest's `/usr`.
pub const IMAGE_FILE: &str = "/var/tmp/image.tar";

pub struct Host(pub System);

impl Host {
    pub fn join_lab() -> Self {
        static FURNISHED: Once = Once::new();
        let system = System::join_lab();
        FURNISHED.call_once(|| {
            let packaging = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging");
            system.administer(&format!(
                "ln -s egress /usr/bin/egress-oci-runtime
                install -m 644 '{packaging}/egress.service' /etc/systemd/system
                install -D -m 644 '{EXAMPLE}/daemon.json' /etc/docker/daemon.json
                mkdir -p /etc/egress /var/tmp/image/bin /var/tmp/image/etc
                cd /var/tmp/image
                cp /bin/busybox bin
                ln -s usr/lib usr/lib64 .
                tar -cf {IMAGE_FILE} ."
            ));
            let example = fs::read_to_string(format!("{EXAMPLE}/agent.toml")).expect("read it");
            fs::write(POLICY, example.replace("api.example.com", LISTED)).expect("install it");
        });
        Self(system)
    }

    /// A command of root's, whose words hold no spaces.
    pub fn job(&self, line: &str) -> Job {
        self.0.bare(User::Root, &line.split_whitespace().collect::<Vec<_>>())
    }

    /// Gives the output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.job(line).run().assert_success().stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn refused(&self, line: &str, cause: &str) -> Outcome {
        let outcome = self.job(line).run();
        outcome.assert_that(!outcome.status.success(), "a refusal").assert_stderr_has(cause);
        outcome
    }
}
