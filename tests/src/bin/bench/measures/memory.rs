//! The memory of idle sandboxes, without that of the commands in them.

use std::time::Duration;

use egress_tests::memory::{self, Memory};
use egress_tests::plan::WILD;
use egress_tests::servers::numbered_dns;
use egress_tests::traffic::{Protocol, Request, Tally, Traffic};

use super::mebibytes;
use crate::contender::Kind;
use crate::run::Run;
use crate::site::{CLIENT, Site};
use crate::table::{Bound, Table};

const MOST_MEBIBYTES: f64 = 3.0;
const SANDBOXES: u32 = 200;
/// Lets the processes that served the last connections end.
const SETTLING: Duration = Duration::from_secs(1);

pub fn one(run: &mut Run) {
    let mut table = Table::new("Idle memory, private plus kernel", "MiB");
    let contenders = run.contenders(|kind| kind != Kind::None);
    std::thread::sleep(SETTLING);
    for contender in &contenders {
        table.add(contender, mebibytes(Memory::of(&contender.processes()).total()));
    }
    table.target("egress", [&Kind::Egress], |[total]| total, Bound::AtMost(MOST_MEBIBYTES));
    run.publish(table);
}

pub fn many(run: &mut Run) {
    const TOTAL: &str = "private plus kernel";
    let (site, count) = (Site::new(), run.size(SANDBOXES));
    let available = memory::available();
    let mut clients: Vec<_> = (0..count).map(|number| sandbox_for(&site, number)).collect();
    for (number, client) in (0..).zip(&mut clients) {
        let to = (numbered_dns::address((number + 1) % count), Protocol::Tcp.port()).into();
        let tally: Tally = client.ask(&Request::Dial { to, count: 1 });
        assert!(tally.contains_key("EPERM"), "a grant has crossed to sandbox {number}: {tally:?}");
    }
    std::thread::sleep(SETTLING);
    let used = Memory::of(&site.lab.processes("egress-run"));
    let commands = Memory::of(&site.lab.processes("traffic"));
    let gone = available.saturating_sub(memory::available() + commands.total());

    let mut table = Table::new(format!("Each of {count} sandboxes"), "MiB");
    for (label, bytes) in [
        (TOTAL, used.total()),
        ("  private pages", used.private),
        ("  page tables and kernel stacks", used.tasks),
        ("  maps and ring buffer", used.maps),
        ("  programs", used.programs),
        ("fall in the machine's available memory", gone),
    ] {
        table.add(label, mebibytes(bytes) / f64::from(count));
    }
    table.target(TOTAL, [&TOTAL], |[total]| total, Bound::AtMost(MOST_MEBIBYTES));
    run.publish(table);
    clients.into_iter().for_each(|client| _ = client.finish().assert_success());
}

/// A sandbox that may reach one host, and has done so.
fn sandbox_for(site: &Site, number: u32) -> Traffic {
    let host = numbered_dns::name(WILD, number);
    let rule = format!("{host}:{}", Protocol::Tcp.port());
    let mut client = Traffic::start(site.lab.guarded(["--allow", &rule], [CLIENT]));
    client.fetch(Protocol::Tcp, &host).expect("reach the sandbox's own host");
    client
}
