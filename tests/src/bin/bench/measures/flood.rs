//! Floods from one sandbox, and what they do to its log, to its memory and to a neighbour.

use std::time::{Duration, Instant};

use egress_tests::memory::Memory;
use egress_tests::plan::{LISTED, UNLISTED, UNLISTED_V4, WILD};
use egress_tests::traffic::{Protocol, Request, Resource, Tally, Traffic};
use serde::Deserialize;

use super::{mebibytes, micros};
use crate::contender::{self, Contender, Kind};
use crate::run::Run;
use crate::site::{CLIENT, Site};
use crate::table::{Bound, Table};

const LOG: &str = "flood.jsonl";
const NEIGHBOURS_TURN: Duration = Duration::from_millis(300);

pub fn each_kind(run: &mut Run) {
    let (connects, lookups) = (run.size(1_000_000), run.size(200_000));
    let to = format!("{UNLISTED_V4}:443").parse().expect("an address");
    let look_up =
        |zone: &str| Request::Flood { zone: zone.into(), numbers: 0..lookups, at_once: 32 };
    let floods = [
        ("denied connects", connects, Request::Dial { to, count: connects }, "EPERM"),
        ("lookups of unlisted names", lookups, look_up(UNLISTED), "NXDomain"),
        ("lookups under a wildcard", lookups, look_up(WILD), "NoError"),
    ];
    let Contender { client: neighbour, .. } = &mut Contender::start(Kind::Egress, run.options);
    let resource = Resource::new(Protocol::Http, LISTED, "/");
    let fetch = Request::Fetch { resource, repeat_for: NEIGHBOURS_TURN };
    let mut costs = Table::new("Floods", "µs each").unrelated();
    let mut memory = Table::new("Memory after a flood", "MiB").unrelated();
    let mut lost = Table::new("Events counted as lost in a flood", "%").unrelated();
    let mut missing = Table::new("Neither logged nor counted", "events").unrelated();
    let mut beside = Table::new("HTTP connection in another sandbox", "µs");
    beside.add_samples("with no flood", micros(neighbour.ask(&fetch)));
    for (what, count, request, outcome) in floods {
        let (site, label) = (Site::new(), format!("{count} {what}"));
        let wrapper = ["egress-run", "--log", LOG, "--allow", &contender::egress_rules(), "--"];
        let mut client = Traffic::start(site.lab.bare(wrapper).args([CLIENT]));
        let start = Instant::now();
        client.send(&request);
        neighbour.send(&fetch);
        assert_eq!(client.receive::<Tally>(), Ok([(outcome.into(), count)].into()));
        costs.add(&label, micros(vec![start.elapsed() / count])[0]);
        beside
            .add_samples(&label, micros(neighbour.receive().expect("a neighbour that is served")));
        memory.add(&label, mebibytes(Memory::of(&site.lab.processes("egress-run")).total()));
        client.finish().assert_success();
        let (logged, counted) = account(&site.lab.read(LOG));
        lost.add(&label, f64::from(counted) / f64::from(count) * 100.0);
        missing.add(&label, count.saturating_sub(logged + counted).into());
        missing.target(&label, [&label], |[events]| events, Bound::AtMost(0.0));
    }
    [costs, memory, lost, missing, beside].into_iter().for_each(|table| run.publish(table));
}

/// How many decisions the log holds, and how many it says were lost.
fn account(log: &str) -> (u32, u32) {
    #[derive(Deserialize)]
    struct Line<'a> {
        verdict: Option<&'a str>,
        count: Option<u32>,
    }
    log.lines().fold((0, 0), |(logged, lost), line| {
        let Line { verdict, count } = serde_json::from_str(line).expect("a record");
        (logged + u32::from(verdict.is_some()), lost + count.unwrap_or(0))
    })
}
