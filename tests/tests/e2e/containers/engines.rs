//! The same checks for each engine, and for each way in.

use egress_tests::Probe;
use egress_tests::plan::*;

use super::host::{Host, IMAGE_FILE, POLICY};

const PODMAN_WITH_EGRESS: &str = "podman --runtime /usr/bin/egress-oci-runtime";
const ANNOTATED: &str = "--annotation egress.policy=agent.toml";

/// An engine with a network, and servers at its gateway and in a neighbour container.
struct Engine<'a> {
    host: &'a Host,
    name: &'a str,
    /// The first three numbers of the network's addresses.
    subnet: &'a str,
    _gateway: Probe,
}

impl<'a> Engine<'a> {
    fn start(host: &'a Host, name: &'a str, subnet: &'a str) -> Self {
        host.run(&format!("{name} import {IMAGE_FILE} localhost/probe"));
        host.run(&format!("{name} network create --subnet {subnet}.0/24 lab"));
        let mut gateway = host.job("probe").probe();
        gateway.expect("listen 0.0.0.0:9000 gateway", "9000");
        host.run(&format!(
            "{name} run -d --name {name}-neighbour --network lab --ip {subnet}.9 --cap-add NET_RAW \
             localhost/probe busybox httpd -f -p 9000"
        ));
        Self { host, name, subnet, _gateway: gateway }
    }

    /// `run` is the engine's command up to its last flag. The probe's port 8080 is published.
    fn probe(&self, run: &str) -> Probe {
        let flags = format!("-i --rm --network lab --dns {DNSMASQ} -p 8080:8080 -v /usr:/usr:ro");
        let mut probe = self.host.job(&format!("{run} {flags} localhost/probe probe")).probe();
        probe.expect("listen 0.0.0.0:8080 published", "8080");
        probe
    }

    fn forbidden(&self) -> [String; 4] {
        let subnet = self.subnet;
        [
            format!("connect {METADATA_V4}:80"),
            format!("connect {UNLISTED_V4}:80"),
            format!("connect {subnet}.1:9000"),
            format!("connect {subnet}.9:9000"),
        ]
    }

    #[track_caller]
    fn assert_open(&self, probe: &mut Probe) {
        self.forbidden().iter().for_each(|request| probe.expect(request, "ok"));
        probe.expect("get unlisted.example:80", "200");
    }

    #[track_caller]
    fn assert_enforced(&self, probe: &mut Probe) {
        let lab = &self.host.0.lab;
        lab.take_received();
        self.forbidden().iter().for_each(|request| probe.expect(request, "EPERM"));
        probe.expect("get unlisted.example:80", "unresolved");
        lab.take_received().assert_nothing();
        probe.expect("get listed.example:80", "200");
        assert_eq!(lab.take_received().hosts(), [LISTED]);
        let mut visitor = lab.in_world(["probe"]).probe();
        assert_eq!(visitor.open(format!("{HOST_V4}:8080")).read_through("published"), "published");
    }

    fn check_attach(&self) {
        let (host, name) = (self.host, self.name);
        let attach = format!("egress attach --allow {LISTED} --listen 8080 --container");
        let mut probe = self.probe(&format!("{name} run --name {name}-agent --cap-drop NET_RAW"));
        self.assert_open(&mut probe);
        host.run(&format!("{attach} {name}-agent"));
        self.assert_enforced(&mut probe);
        host.refused(&format!("{attach} {name}-agent"), "already attached");
        host.refused(&format!("{attach} {name}-neighbour"), "`--cap-drop NET_RAW`");
        host.run(&format!("egress detach --container {name}-agent"));
        self.assert_open(&mut probe);
        probe.finish().assert_success();
    }

    fn check_runtime(&self, run: &str) {
        let mut probe = self.probe(&format!("{run} --cap-add NET_RAW --cap-add NET_ADMIN"));
        self.assert_enforced(&mut probe);
        probe.expect(format!("frame {SECRET}"), "EPERM");
        probe.expect("append-file /etc/resolv.conf changed", "EROFS");
        probe.finish().assert_success();
    }

    fn stop(self) {
        let name = self.name;
        self.host.run(&format!("{name} stop -t 0 {name}-neighbour"));
        self.host.refused(&format!("egress attach --container {name}-neighbour"), "not running");
    }
}

#[test]
#[ignore = "needs the systemd guest"]
fn docker_by_attach_and_by_runtime() {
    let host = Host::join_lab();
    let docker = Engine::start(&host, "docker", "172.30.0");
    docker.check_attach();
    docker.check_runtime("docker run --runtime egress");
    docker.stop();

    let echo = "localhost/probe busybox echo started";
    let run = "docker run --network none --runtime egress";
    let privileged = host.refused(&format!("{run} --privileged {echo}"), "without --privileged");
    // This one is found only at `start`.
    let sharing = host.refused(&format!("{run} --pid host {echo}"), "could trace");
    host.run(&format!("chmod o+w {POLICY}"));
    let untrusted = host.job(&format!("{run} {echo}")).run();
    host.run(&format!("chmod o-w {POLICY}"));
    untrusted.assert_stderr_has("writable by nobody else");
    for outcome in [privileged, sharing, untrusted] {
        outcome.assert_that(outcome.stdout.is_empty(), "the container not to start");
    }
}

#[test]
#[ignore = "needs the systemd guest"]
fn podman_by_attach_and_by_runtime() {
    let host = Host::join_lab();
    // Docker, if an earlier test has started it, drops what is forwarded to other engines.
    host.run("iptables --policy FORWARD ACCEPT");
    let podman = Engine::start(&host, "podman", "172.31.0");
    podman.check_attach();
    podman.check_runtime(&format!("{PODMAN_WITH_EGRESS} run {ANNOTATED}"));
    podman.check_runtime(&format!(
        "{PODMAN_WITH_EGRESS} --runtime-flag runtime=/usr/bin/crun --runtime-flag policy={POLICY} run"
    ));
    podman.stop();

    host.refused("egress attach --container=--help", "cannot find a container called --help");
    let run =
        format!("{PODMAN_WITH_EGRESS} run --network none localhost/probe busybox echo started");
    let outcome = host.refused(&run, "has no policy");
    outcome.assert_that(outcome.stdout.is_empty(), "the container not to start");
}

#[test]
#[ignore = "needs the systemd guest"]
fn a_first_instruction_that_connects_gets_nothing_out_in_twenty_starts() {
    let host = Host::join_lab();
    let lab = &host.0.lab;
    host.run(&format!("docker import {IMAGE_FILE} localhost/eager"));
    let eager = format!("-v /usr:/usr:ro localhost/eager probe echo {UNLISTED_V4}:7000");
    host.run(&format!("docker run {eager}"));
    assert_eq!(lab.take_received().connections.len(), 1);

    host.run(&format!("docker create --tty --name eager --runtime egress {eager}"));
    for _ in 0..20 {
        host.job("docker start --attach eager").run().assert_code(1).assert_stdout_has("EPERM");
    }
    lab.take_received().assert_nothing();
}
