//! Floods and failures. The counts suit a debug build; `cargo xtask bench flood` has larger ones.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use egress_tests::memory::Memory;
use egress_tests::plan::*;
use egress_tests::servers::mock_dns::Reply;
use egress_tests::servers::numbered_dns;
use egress_tests::traffic::{Protocol, Request, Tally, Traffic};
use egress_tests::{Lab, Log, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::{ALLOW_LISTED, at, octets};

const MAX_GRANTS: u64 = 65_536;
const MAX_RESOLVER_CONNECTIONS: u32 = 256;
const MAX_RELAY_CONNECTIONS: u32 = 2048;
/// 512 lookups may wait, each with a socket for its first try and one for its second.
const MAX_UPSTREAM_SOCKETS: usize = 2 * 512;
const ECHO_PORT: u16 = 7000;
const MIB: u64 = 1 << 20;

/// A sandbox to put under load, and another beside it.
struct Scene {
    busy: Traffic,
    neighbour: Traffic,
    worker: Pid,
    lab: Lab,
}

impl Scene {
    fn new(lab: Lab) -> Self {
        let rules = format!("{LISTED},*.{WILD}:{ECHO_PORT}");
        let busy = Traffic::start(lab.guarded(["--allow", &rules], ["traffic"]));
        Self::around(busy, lab)
    }

    fn around(busy: Traffic, lab: Lab) -> Self {
        let worker = statuses(&lab)[0]["worker_pid"].as_i64().expect("a process id");
        let neighbour = Traffic::start(lab.guarded(ALLOW_LISTED, ["traffic"]));
        Self { busy, neighbour, worker: Pid::from_raw(worker as i32), lab }
    }

    /// Serves the neighbour while the busy sandbox is at `request`.
    #[track_caller]
    fn load(&mut self, request: &Request) -> Tally {
        self.busy.send(request);
        assert_served(&mut self.neighbour);
        self.busy.receive().expect("a tally")
    }

    /// Also shows that the worker has not died and been replaced.
    fn status(&self) -> Value {
        let mut all = statuses(&self.lab).into_iter();
        all.find(|status| status["worker_pid"] == self.worker.as_raw()).expect("the same worker")
    }

    /// Waits until that many refusals have been recorded or counted as lost.
    fn wait_for_refusals(&self, count: u32) {
        wait_until("the worker has caught up", || {
            let status = self.status();
            counted(&status, |verdict| verdict == "deny") + number(&status["lost"]) >= count.into()
        });
    }

    fn memory(&self) -> u64 {
        Memory::of(&[self.worker]).total()
    }

    #[track_caller]
    fn assert_memory_below(&self, limit: u64) {
        let memory = self.memory();
        assert!(memory < limit, "the worker has {memory} bytes, and the limit is {limit}");
    }

    fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.worker)).expect("a live worker").count()
    }

    fn finish(self) -> Log {
        let outcome = self.busy.finish();
        outcome.assert_success();
        outcome.log
    }
}

fn statuses(lab: &Lab) -> Vec<Value> {
    Log::parse(lab.bare(["egress", "ps", "--json"]).run().stdout).records
}

fn number(value: &Value) -> u64 {
    value.as_u64().expect("a count")
}

fn counted(status: &Value, verdicts: impl Fn(&Value) -> bool) -> u64 {
    let counts = status["decisions"].as_array().expect("a list").iter();
    counts.filter(|count| verdicts(&count[0])).map(|count| number(&count[2])).sum()
}

#[track_caller]
fn assert_served(client: &mut Traffic) {
    client.ask::<Vec<Duration>>(&Request::LookUp(vec![LISTED.into()]));
    for protocol in [Protocol::Tls, Protocol::Http] {
        client.fetch(protocol, LISTED).expect("the listed host is served");
    }
}

fn all(outcome: &str, count: u32) -> Tally {
    [(outcome.into(), count)].into()
}

fn endpoint(address: &str, port: u16) -> SocketAddr {
    at(address, port).parse().expect("an address")
}

fn dial_unlisted(count: u32) -> Request {
    Request::Dial { to: endpoint(UNLISTED_V4, ECHO_PORT), count }
}

fn dial(address: Ipv4Addr) -> Request {
    Request::Dial { to: (address, ECHO_PORT).into(), count: 1 }
}

fn look_up(zone: &str, numbers: Range<u32>) -> Request {
    Request::Flood { zone: zone.into(), numbers, at_once: 32 }
}

fn lost(log: &Log) -> u64 {
    log.events("lost").map(|record| number(&record["count"])).sum()
}

#[test]
fn what_is_lost_while_the_worker_is_dead_is_counted_by_the_next() {
    const WAVE: u32 = 5000;
    let mut scene = Scene::new(Lab::new());
    kill(scene.worker, Signal::SIGSTOP).expect("stop the worker");
    assert_eq!(scene.load(&dial_unlisted(WAVE)), all("EPERM", WAVE));
    kill(scene.worker, Signal::SIGKILL).expect("kill the worker");
    assert_served(&mut scene.busy);
    let log = scene.finish();
    assert!(lost(&log) > 0);
    assert_eq!(log.denials().count() as u64 + lost(&log), u64::from(WAVE));
}

#[test]
fn every_denied_connect_of_a_flood_is_logged_or_counted_as_lost() {
    const WAVE: u32 = 20_000;
    let lab = Lab::new();
    let mut tap = lab.tap();
    assert_eq!(Traffic::start(lab.bare(["traffic"])).ask::<Tally>(&dial_unlisted(1)), all("ok", 1));
    assert!(tap.saw(octets(UNLISTED_V4)));
    crate::support::wait_for_connections_to_close(&lab);
    tap.take_frames();

    let mut scene = Scene::new(lab);
    // With nobody reading the events, the ring buffer is sure to overflow.
    kill(scene.worker, Signal::SIGSTOP).expect("stop the worker");
    assert_eq!(scene.load(&dial_unlisted(WAVE)), all("EPERM", WAVE));
    kill(scene.worker, Signal::SIGCONT).expect("continue the worker");
    scene.wait_for_refusals(WAVE);
    let settled = scene.memory();
    assert_eq!(scene.load(&dial_unlisted(2 * WAVE)), all("EPERM", 2 * WAVE));
    scene.wait_for_refusals(3 * WAVE);
    scene.assert_memory_below(settled + MIB);
    assert_served(&mut scene.busy);
    assert!(!tap.saw(octets(UNLISTED_V4)));

    let log = scene.finish();
    assert!(lost(&log) > 0);
    assert_eq!(log.denials().count() as u64 + lost(&log), u64::from(3 * WAVE));
}

#[test]
fn a_flood_of_unlisted_names_stays_on_the_machine() {
    const WAVE: u32 = 3000;
    let mut scene = Scene::new(Lab::new());
    let asked_upstream =
        |lab: &Lab| lab.dns_queries().iter().filter(|query| query.ends_with(UNLISTED)).count();
    Traffic::start(scene.lab.bare(["traffic"])).ask::<Tally>(&look_up(UNLISTED, 0..1));
    assert_eq!(asked_upstream(&scene.lab), 1);

    assert_eq!(scene.load(&look_up(UNLISTED, 0..WAVE)), all("NXDomain", WAVE));
    let settled = scene.memory();
    assert_eq!(scene.load(&look_up(UNLISTED, WAVE..3 * WAVE)), all("NXDomain", 2 * WAVE));
    scene.assert_memory_below(settled + MIB / 2);
    assert_served(&mut scene.busy);
    assert_eq!(asked_upstream(&scene.lab), 1);
    assert_eq!(scene.finish().denials().count(), 3 * WAVE as usize);
}

#[test]
fn a_flood_under_a_wildcard_is_granted_to_its_own_sandbox_only() {
    const NAMES: u32 = 5000;
    let lab = Lab::new();
    numbered_dns::start(&lab);
    let mut scene = Scene::new(lab);
    let (idle, descriptors) = (scene.memory(), scene.descriptors());
    assert_eq!(scene.load(&look_up(WILD, 0..NAMES)), all("NoError", NAMES));
    scene.assert_memory_below(idle + u64::from(NAMES) * 3000);
    wait_until("the lookups' sockets are closed", || scene.descriptors() <= descriptors + 2);
    for address in [0, NAMES - 1].map(numbered_dns::address) {
        assert_eq!(scene.busy.ask::<Tally>(&dial(address)), all("ok", 1));
        assert_eq!(scene.neighbour.ask::<Tally>(&dial(address)), all("EPERM", 1));
    }
    assert_eq!(scene.busy.ask::<Tally>(&dial(numbered_dns::address(NAMES))), all("EPERM", 1));
}

#[test]
fn past_the_limit_the_oldest_grants_go() {
    const IN_AN_ANSWER: u32 = 64;
    const NAMES: u32 = MAX_GRANTS as u32 / IN_AN_ANSWER + 100;
    let address = |name: u32, place| numbered_dns::address(name * IN_AN_ANSWER + place);
    let lab = Lab::new();
    lab.mock_dns(move |question| match numbered_dns::number(&question.name) {
        Some(name) => {
            question.answer(3600, (0..IN_AN_ANSWER).map(|place| address(name, place).to_string()))
        }
        None => question.answer(3600, [LISTED_V4]),
    });
    let mut scene = Scene::new(lab);
    let pinned = number(&scene.status()["grants"]);
    assert_eq!(scene.load(&look_up(WILD, 0..1)), all("NoError", 1));
    assert_eq!(scene.busy.ask::<Tally>(&dial(address(0, 0))), all("ok", 1));

    assert_eq!(scene.load(&look_up(WILD, 1..NAMES)), all("NoError", NAMES - 1));
    assert_eq!(number(&scene.status()["grants"]), pinned + MAX_GRANTS);
    scene.assert_memory_below(100 * MIB);
    assert_eq!(scene.busy.ask::<Tally>(&dial(address(NAMES - 1, 0))), all("ok", 1));
    assert_eq!(scene.busy.ask::<Tally>(&dial(address(0, 0))), all("EPERM", 1));
    // A new lookup brings it back.
    assert_eq!(scene.load(&look_up(WILD, 0..1)), all("NoError", 1));
    assert_eq!(scene.busy.ask::<Tally>(&dial(address(0, 0))), all("ok", 1));
    assert_served(&mut scene.busy);
}

/// Holds more silent connections to `to` than `limit`.
fn assert_idle_connections_are_bounded(to: SocketAddr, limit: u32) {
    let mut scene = Scene::new(Lab::new());
    assert_served(&mut scene.busy);
    let (idle, descriptors) = (scene.memory(), scene.descriptors());
    let tally = scene.load(&Request::Hold { to, count: limit + 200 });
    assert!(tally["ok"] >= limit, "{tally:?}");
    wait_until("those past the limit are closed", || {
        assert!(scene.descriptors() <= descriptors + limit as usize + 8);
        scene.busy.ask::<u32>(&Request::CountHeld) <= limit
    });
    scene.assert_memory_below(idle + MIB + u64::from(limit) * 16_000);
    assert_served(&mut scene.neighbour);
    assert_eq!(scene.busy.ask::<Tally>(&look_up(WILD, 0..1)), all("NoError", 1));
    scene.busy.fetch(Protocol::Tls, LISTED).expect("TLS needs neither service");

    scene.busy.ask::<()>(&Request::Release);
    wait_until("the worker lets go of them", || scene.descriptors() <= descriptors + 2);
    assert_served(&mut scene.busy);
}

#[test]
fn idle_connections_to_the_resolver_are_bounded() {
    assert_idle_connections_are_bounded(endpoint(DNSMASQ, 53), MAX_RESOLVER_CONNECTIONS);
}

#[test]
fn idle_connections_to_the_relay_are_bounded() {
    assert_idle_connections_are_bounded(endpoint(LISTED_V4, 80), MAX_RELAY_CONNECTIONS);
}

#[test]
fn a_dead_upstream_fails_only_the_lookups_that_need_it() {
    let lab = Lab::new();
    let is_dead = Arc::new(AtomicBool::new(true));
    let is_still_dead = Arc::clone(&is_dead);
    lab.mock_dns(move |question| {
        if question.name != LISTED && is_still_dead.load(Ordering::Relaxed) {
            return Reply::Silence;
        }
        question.answer(3600, [LISTED_V4])
    });
    let mut scene = Scene::new(lab);
    assert_served(&mut scene.busy);
    let (idle, descriptors) = (scene.memory(), scene.descriptors());
    for batch in 0..30 {
        let numbers = batch * 100..(batch + 1) * 100;
        scene.busy.ask::<()>(&Request::Spray { zone: WILD.into(), numbers });
        // This answer also shows that the resolver has read the batch.
        assert_eq!(scene.busy.ask::<Tally>(&look_up(UNLISTED, 0..1)), all("NXDomain", 1));
        assert!(scene.descriptors() <= descriptors + MAX_UPSTREAM_SOCKETS + 8);
    }
    scene.assert_memory_below(idle + 16 * MIB);
    assert_eq!(scene.load(&look_up(WILD, 0..1)), all("ServFail", 1));
    assert_served(&mut scene.busy);

    is_dead.store(false, Ordering::Relaxed);
    wait_until("lookups work again", || {
        scene.busy.ask::<Tally>(&look_up(WILD, 0..1)) == all("NoError", 1)
    });
}

#[test]
fn a_slow_upstream_loses_no_lookup() {
    const NAMES: u32 = 200;
    let lab = Lab::new();
    lab.mock_dns(|question| {
        std::thread::sleep(Duration::from_millis(10));
        question.answer(3600, [LISTED_V4])
    });
    let mut scene = Scene::new(lab);
    assert_eq!(scene.load(&look_up(WILD, 0..NAMES)), all("NoError", NAMES));
    assert_eq!(scene.finish().denials().count(), 0);
}

#[test]
fn a_full_disk_under_the_log_opens_nothing_and_is_owned_up_to() {
    const WAVE: u32 = 500;
    let lab = Lab::new();
    let fill =
        "mkdir disk && mount -t tmpfs -o size=64k disk disk && head -c 56k /dev/zero > disk/filler";
    lab.bare(["sh", "-c", fill]).run().assert_success();
    let run = ["egress-run", "--log", "disk/log", "--allow", LISTED, "--", "traffic"];
    let mut scene = Scene::around(Traffic::start(lab.bare(run)), lab);

    assert_eq!(scene.load(&dial_unlisted(WAVE)), all("EPERM", WAVE));
    scene.busy.0.0.wait_for_stderr("cannot write the log");
    assert_served(&mut scene.busy);
    assert_eq!(scene.load(&dial_unlisted(WAVE)), all("EPERM", WAVE));
    scene.wait_for_refusals(2 * WAVE);
    let decisions = counted(&scene.status(), |_| true);
    assert!(scene.lab.take_received().connections.iter().all(|seen| seen.to.port() != ECHO_PORT));

    scene.lab.bare(["rm", "disk/filler"]).run().assert_success();
    scene.busy.finish().assert_success();
    // The disk may have filled in the middle of a line.
    let text = scene.lab.read("disk/log");
    let (whole, torn): (Vec<_>, Vec<_>) =
        text.split_inclusive('\n').partition(|line| serde_json::from_str::<Value>(line).is_ok());
    assert!(torn.len() <= 1, "{torn:?}");
    let log = Log::parse(whole.concat());
    assert!(lost(&log) > 0);
    assert_eq!(log.decisions.len() as u64 + lost(&log), decisions);
    assert_eq!(log.events("end").count(), 1);
}
