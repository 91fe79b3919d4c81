//! From a mount namespace of its own, a command is out from under the mounts that protect files.

use egress_tests::{Lab, Probe, User};

use crate::support::has_lsm;

const ATTEMPTS: [&str; 4] = [
    "rename kept/policy.toml kept/old.toml",
    "rename kept/other kept/policy.toml",
    "rename kept moved",
    "remove kept/policy.toml",
];

fn furnish(lab: &Lab) {
    let script = "rm -rf kept moved; mkdir kept; touch kept/policy.toml kept/other";
    lab.bare(["sh", "-c", script]).user(User::Ordinary).run().assert_success();
}

fn sandbox(lab: &Lab, flags: &[&str], user: User) -> Probe {
    furnish(lab);
    let flags = ["--quiet", "--policy", "kept/policy.toml"].iter().chain(flags);
    lab.guarded(flags, ["probe"]).user(user).probe()
}

#[test]
fn only_an_ordinary_user_under_self_gets_one() {
    let lab = Lab::with_dns_only();
    for (flags, user) in
        [(&[][..], User::Ordinary), (&[], User::Root), (&["--allow", "@self"], User::Root)]
    {
        lab.bare(["probe"]).user(user).probe().expect("leave-mounts", "ok");
        sandbox(&lab, flags, user).expect("leave-mounts", "EPERM");
    }
}

#[test]
fn the_policy_stays_in_its_place_or_without_the_lsm_its_loss_is_reported() {
    let lab = Lab::with_dns_only();
    let has_lsm = has_lsm(&lab);
    for attempt in ATTEMPTS {
        furnish(&lab);
        lab.bare(["probe"]).user(User::Ordinary).probe().expect(attempt, "ok");

        let mut probe = sandbox(&lab, &["--allow", "@self"], User::Ordinary);
        probe.expect("leave-mounts", "ok");
        if has_lsm {
            probe.expect(attempt, "EPERM");
            probe.expect("rename kept/other kept/another", "ok");
            // The person outside can still edit it as editors do.
            lab.bare(["probe"]).probe().expect("rename kept/another kept/policy.toml", "ok");
        } else {
            probe.expect(attempt, "ok");
            probe.finish().assert_stderr_has("policy.toml was replaced during the run");
        }
    }
}
