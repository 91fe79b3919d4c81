//! systemd's units and cgroups, and the daemon as one of them.

use egress_tests::plan::*;
use egress_tests::{User, wait_until};

use super::host::Host;
use crate::support::live::still_echoes;

#[test]
#[ignore = "needs the systemd guest"]
fn a_unit_stays_enforced_while_the_daemons_own_unit_restarts() {
    let host = Host::join_lab();
    let restart_daemon = || {
        host.run("systemctl restart egress");
        let users_run =
            ["egress-run", "--allow", LISTED, "--", "probe", "get", "listed.example:80"];
        wait_until("an ordinary user needs no sudo", || {
            host.0.bare(User::Ordinary, &users_run).run().stdout == "200\n"
        });
    };
    restart_daemon();
    let unit = "systemd-run --quiet --pipe --collect";
    let mut roots = host.job(&format!("{unit} --unit=roots probe")).probe();
    let mut probe = host.job(&format!("{unit} --unit=agent -p DynamicUser=yes probe")).probe();
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "ok");

    host.refused("egress attach --unit roots", "`NoNewPrivileges=yes`");
    host.refused("egress attach --unit no-such-unit", "no unit called");
    host.refused("egress attach --unit rescue.service", "not running");
    host.refused("egress attach --partial --unit egress", "holds the egress daemon");
    host.refused("egress attach --partial --cgroup /sys/fs/cgroup", "root cgroup");
    let own = host.job("egress attach --partial --cgroup").args([host.0.lab.cgroup()]).run();
    own.assert_code(2).assert_stderr_has("holds this very process");
    roots.expect(format!("echo {UNLISTED_V4}:7000"), "ok");
    assert_eq!(host.run(&format!("probe echo {UNLISTED_V4}:7000")), "ok");

    host.run("egress attach --unit agent --allow listed.example:7000,only-v4.example:7000");
    probe.open("listed.example:7000");
    restart_daemon();
    assert!(still_echoes(&mut probe));
    probe.expect("echo only-v4.example:7000", "ok");
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
    probe.expect("unix-connect /run/dbus/system_bus_socket", "EPERM");

    host.run("egress detach --unit agent");
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "ok");
    // Other tests expect an ordinary user to need sudo.
    host.run("systemctl stop egress");
}
