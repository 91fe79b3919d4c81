//! What a long list and many live grants cost.

use egress_tests::plan::WILD;
use egress_tests::traffic::{Protocol, Request, Tally};

use super::{MANY_RULES, connections, lookups, rule_lists, start};
use crate::contender::{self, Contender, Kind};
use crate::run::Run;
use crate::site::Site;
use crate::table::{Bound, Table};

const GRANTS: u32 = 50_000;

pub fn traffic(run: &mut Run) {
    let (rules, grants) = (run.size(MANY_RULES), run.size(GRANTS));
    let label = format!("{rules} rules, {grants} grants");
    let mut large = Contender::start_with(label.clone(), true, |site| {
        let [list] = rule_lists(site, [rules]);
        contender::egress(site, &["--allow-file", &list.file()])
    });
    let fill = Request::Flood { zone: WILD.into(), numbers: 0..grants, at_once: 32 };
    assert_eq!(large.client.ask::<Tally>(&fill), [("NoError".into(), grants)].into());

    let both = &mut [Contender::start(Kind::Egress, run.options), large];
    let table = |title| Table::new(format!("{title}, at scale"), "µs");
    let mut tables = Vec::from([Protocol::Tcp, Protocol::Tls].map(|protocol| {
        connections::time_connections(table(connections::title(protocol)), run, both, protocol)
    }));
    tables.push(lookups::time_cached(table(lookups::CACHED), run, both));
    // Last, because it gives the small sandbox grants too.
    tables.push(lookups::time_new(table(lookups::NEW), run, both, grants));
    for mut table in tables {
        table.ratio_target(&label, &Kind::Egress, Bound::AtMost(1.1));
        run.publish(table);
    }
}

pub fn start(run: &mut Run) {
    let (site, most) = (Site::new(), run.size(MANY_RULES));
    let (mut shell, mut lists) = (site.shell(), rule_lists(&site, [10, most / 10, most]));
    let table = Table::new("Start-up, at scale", "ms");
    let mut table = table.interleave(run.few_rounds(), &mut lists, |list| {
        let wrapper = start::egress_run(&format!("--allow-file {}", list.file()));
        super::millis(shell.time(&format!("{wrapper} true")))
    });
    // Linear growth gives 1, and quadratic growth 10.
    table.target(
        "cost of a rule in the longest list / in one a tenth as long",
        [&lists[0], &lists[1], &lists[2]],
        |[base, short, long]| (long - base) / (short - base) / 10.0,
        Bound::AtMost(1.5),
    );
    run.publish(table);
}
