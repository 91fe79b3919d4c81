//! Sandboxes that a test attaches, looks at and changes while they run.

use std::io::{Read, Write};
use std::path::PathBuf;

use egress_tests::plan::USER_NAME;
use egress_tests::{Job, Lab, Outcome, Probe, Wire};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

/// Words that run the rest of a command as the ordinary user, for good.
pub const UNPRIVILEGED: [&str; 7] =
    ["setpriv", "--no-new-privs", "--clear-groups", "--reuid", USER_NAME, "--regid", USER_NAME];

/// A cgroup below the lab's, to attach to.
pub struct Target<'a> {
    lab: &'a Lab,
    pub cgroup: String,
}

impl<'a> Target<'a> {
    pub fn new(lab: &'a Lab, name: &str) -> Self {
        let cgroup: PathBuf = lab.cgroup().join(name);
        std::fs::create_dir(&cgroup).expect("make a cgroup");
        Self { lab, cgroup: cgroup.to_str().expect("a path in UTF-8").to_owned() }
    }

    /// Runs `setup` as root under `unshare NAMESPACES`, then joins the cgroup and runs what is
    /// added to the job.
    pub fn job(&self, namespaces: &[&str], setup: &str) -> Job {
        let script = format!("{setup}\necho 0 >\"$0/cgroup.procs\"\nexec \"$@\"");
        let unshare = self.lab.bare(["unshare", "--fork"]).args(namespaces);
        unshare.args(["bash", "-ec", &script, &self.cgroup])
    }

    /// An unprivileged probe on the lab's network.
    pub fn probe(&self) -> Probe {
        self.job(&["--pid"], "").args(UNPRIVILEGED).args(["probe"]).probe()
    }

    pub fn try_attach(&self, flags: &[&str]) -> Outcome {
        egress(self.lab, &[&["attach", "--cgroup", &self.cgroup], flags].concat())
    }

    /// Gives the sandbox's id. The lab's network and folders are a gap on some kernels.
    #[track_caller]
    pub fn attach(&self, flags: &[&str]) -> String {
        self.try_attach(&[&["--partial"], flags].concat()).assert_success().stdout.trim().to_owned()
    }
}

#[track_caller]
pub fn egress(lab: &Lab, arguments: &[&str]) -> Outcome {
    lab.bare(["egress"]).args(arguments).run()
}

/// What `egress ps --json` prints.
#[track_caller]
pub fn sandboxes(lab: &Lab) -> Vec<Value> {
    let listed = egress(lab, &["ps", "--json"]);
    let lines = listed.assert_success().stdout.lines();
    lines.map(|line| serde_json::from_str(line).expect("a line of JSON")).collect()
}

#[track_caller]
pub fn only_sandbox(lab: &Lab) -> Value {
    let [sandbox] = sandboxes(lab).try_into().expect("one sandbox");
    sandbox
}

#[track_caller]
pub fn only_id(lab: &Lab) -> String {
    only_sandbox(lab)["id"].as_str().expect("an id").to_owned()
}

/// Kills the `keeper` or the `worker` of the lab's one sandbox.
#[track_caller]
pub fn kill_supervisor(lab: &Lab, role: &str) {
    let pid = only_sandbox(lab)[format!("{role}_pid")].as_i64().expect("a process id");
    kill(Pid::from_raw(pid.try_into().unwrap()), Signal::SIGKILL).expect("kill it");
}

/// Whether the probe's open connection to an echo server still works.
pub fn still_echoes(probe: &mut Probe) -> bool {
    let mut wire = Wire(probe);
    wire.write_all(b"ping").and_then(|()| wire.read_exact(&mut [0; 4])).is_ok()
}
