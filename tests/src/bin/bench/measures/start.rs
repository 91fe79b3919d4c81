//! The time from starting a wrapper around `true` to its end.

use std::fmt;
use std::time::Duration;

use egress_tests::traffic::Traffic;
use egress_tests::{User, wait_until};

use crate::contender::{self, Kind};
use crate::run::Run;
use crate::site::{Shell, Site};
use crate::table::{Bound, Table};

pub const TITLE: &str = "Start-up";
const THROUGH_DAEMON: &str = "egress, with its daemon";
/// As in a desktop session, the user owns the cgroup that they run in.
const DELEGATED: &str = "egress, daemon, own cgroup";
/// Lets what the last command left to do, such as the daemon's next spare, get done.
const PAUSE: Duration = Duration::from_millis(100);

struct Starter {
    label: String,
    command: String,
    shell: Shell,
    _site: Site,
}

impl fmt::Display for Starter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.label)
    }
}

impl Starter {
    fn new(label: impl ToString, user: User, wrapper: impl FnOnce(&Site) -> String) -> Self {
        let site = Site::new();
        let command = wrapper(&site) + " true";
        let mut shell = Shell(Traffic::start(site.client().user(user)));
        shell.time(&command);
        Self { label: label.to_string(), command, shell, _site: site }
    }
}

pub fn egress_run(more_flags: &str) -> String {
    format!("egress-run --log start.jsonl --allow {} {more_flags} --", contender::egress_rules())
}

fn start_daemon(site: &Site) {
    drop(site.lab.bare(["egress", "daemon"]).spawn());
    wait_until("the daemon listens", || site.lab.exists("/run/egress/daemon.sock"));
}

pub fn beside_peers(run: &mut Run) {
    let starters = run.kinds().flat_map(|kind| match kind {
        Kind::None => vec![Starter::new(kind, User::Root, |_| String::new())],
        Kind::Egress => vec![
            Starter::new(kind, User::Root, |_| egress_run("")),
            Starter::new(THROUGH_DAEMON, User::Ordinary, |site| {
                start_daemon(site);
                egress_run("")
            }),
            Starter::new(DELEGATED, User::Ordinary, |site| {
                site.lab.delegate_cgroup();
                start_daemon(site);
                egress_run("")
            }),
        ],
        Kind::SandboxRuntime => vec![Starter::new(kind, User::Root, |site| {
            contender::sandbox_runtime(site, run.options).join(" ")
        })],
        Kind::Attached | Kind::Nesting | Kind::Nftables | Kind::Squid => vec![],
    });
    let mut starters: Vec<_> = starters.collect();
    let mut table = Table::new(TITLE, "ms").interleave(run.rounds(), &mut starters, |each| {
        std::thread::sleep(PAUSE);
        super::millis(each.shell.time(&each.command))
    });
    table.ratio_target(&Kind::Egress, &Kind::SandboxRuntime, Bound::AtMost(0.1));
    for label in [THROUGH_DAEMON, DELEGATED] {
        table.ratio_target(&label, &Kind::SandboxRuntime, Bound::AtMost(0.025));
    }
    run.publish(table);
}
