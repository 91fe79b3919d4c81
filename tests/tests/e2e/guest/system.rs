//! The booted guest itself, standing in for the lab's host.

use std::fs;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use egress_tests::plan::*;
use egress_tests::{Job, Lab, Log, Outcome, User};

const LOG: &str = "/var/tmp/decisions.jsonl";

/// The guest's own files, services and network, joined to a lab's world.
///
/// It has the host's addresses from the plan, trusts the lab's authority, and looks names up
/// through nscd and systemd-resolved, whose caches start empty. The built binaries are in
/// `/usr/bin`, and the ordinary user has an account. Tests take turns with it.
pub struct System {
    /// For what the world's servers received. Its own host has no network any more.
    pub lab: Lab,
    _turn: MutexGuard<'static, ()>,
}

impl System {
    pub fn join_lab() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        static FURNISHED: Once = Once::new();

        assert!(
            std::env::var_os("EGRESS_TEST_GUEST").is_some()
                && Path::new("/run/systemd/system").exists(),
            "this test runs only under `cargo xtask vm --guest systemd`"
        );
        let system =
            Self { _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner), lab: Lab::new() };
        FURNISHED.call_once(|| system.furnish());
        system.take_over_link();
        fs::write(CA_BUNDLE, system.lab.read(CA_BUNDLE)).expect("trust the lab");
        system
    }

    fn furnish(&self) {
        let binaries = std::env::var("EGRESS_BIN_DIR").expect("the folder of the binaries");
        self.administer(&format!(
            "cd '{binaries}'
            install egress egress-run probe /usr/bin
            groupadd --gid {USER_ID} {USER_NAME}
            useradd --uid {USER_ID} --gid {USER_ID} --home-dir {HOME} {USER_NAME}
            install -d -o {USER_NAME} -g {USER_NAME} {HOME}"
        ));
    }

    fn take_over_link(&self) {
        let hand_over = self.lab.bare(["ip", "link", "set", LINK, "netns", "1"]);
        hand_over.run().assert_success();
        self.administer(&format!(
            "ip -batch - <<-END
                link set {LINK} up
                address add {HOST_V4}/24 dev {LINK}
                address add {HOST_V6}/64 dev {LINK} nodad
                route add 0.0.0.0/0 via {GATEWAY_V4}
                route add ::/0 via {GATEWAY_V6}\nEND
            resolvectl dns {LINK} {DNSMASQ}
            nscd --invalidate hosts"
        ));
    }

    /// Runs a shell script as root, and expects each of its commands to succeed.
    #[track_caller]
    pub fn administer(&self, script: &str) -> Outcome {
        let outcome = self.bare(User::Root, &["sh", "-ec", script]).run();
        outcome.assert_success();
        outcome
    }

    /// Starts the ordinary user's own systemd and session bus, as logging in would.
    pub fn log_user_in(&self) {
        self.administer(&format!(
            "loginctl enable-linger {USER_NAME}
            systemctl start user@{USER_ID}.service"
        ));
    }

    /// A command with no enforcement.
    pub fn bare(&self, user: User, command: &[&str]) -> Job {
        let job = self.in_session_of(user);
        match user {
            User::Root => job,
            User::Ordinary => job
                .args(["setpriv", "--init-groups"])
                .args(["--reuid", USER_NAME, "--regid", USER_NAME]),
        }
        .args(command)
    }

    /// Runs `egress-run FLAGS -- COMMAND` to its end.
    #[track_caller]
    pub fn run_guarded(&self, user: User, flags: &[&str], command: &[&str]) -> Outcome {
        let as_user: &[&str] = match user {
            User::Root => &[],
            User::Ordinary => &["--user", USER_NAME],
        };
        fs::write(LOG, "").expect("empty the log");
        let job = self.in_session_of(user).args(["egress-run", "--log", LOG]);
        let mut outcome = job.args([as_user, flags, &["--"], command].concat()).run();
        outcome.log = Log::parse(fs::read_to_string(LOG).expect("read the log"));
        outcome
    }

    /// A job that stays in the lab's cgroup, and so ends with it, but leaves its namespaces.
    fn in_session_of(&self, user: User) -> Job {
        let home = match user {
            User::Root => "/root",
            User::Ordinary => HOME,
        };
        let job = self
            .lab
            .bare(["nsenter", "--target=1", "--mount", "--net", "--uts"])
            .args([format!("--wdns={home}")])
            .env("HOME", home);
        match user {
            User::Root => job,
            User::Ordinary => job.env("XDG_RUNTIME_DIR", format!("/run/user/{USER_ID}")),
        }
    }
}

impl Drop for System {
    /// The kernel would remove the link with the world, but too late for the next test.
    fn drop(&mut self) {
        self.bare(User::Root, &["ip", "link", "delete", LINK]).run();
    }
}
