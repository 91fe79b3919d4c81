//! Lookups. With no enforcement, each goes straight to the upstream server.

use std::ops::Range;

use egress_tests::plan::{LISTED, WILD};
use egress_tests::servers::numbered_dns;
use egress_tests::traffic::Request;

use crate::contender::{Contender, Kind};
use crate::run::Run;
use crate::table::{Bound, Table};

pub const NEW: &str = "Lookup of a new address";
pub const CACHED: &str = "Cached lookup";
const NEW_IN_A_TURN: u32 = 300;
const CACHED_IN_A_TURN: usize = 2000;

pub fn numbered(numbers: Range<u32>) -> Request {
    Request::LookUp(numbers.map(|number| numbered_dns::name(WILD, number)).collect())
}

/// No name from `first` on may have been looked up before.
pub fn time_new(table: Table, run: &Run, contenders: &mut [Contender], mut first: u32) -> Table {
    table.interleave(run.rounds(), contenders, |each| {
        first += NEW_IN_A_TURN;
        super::micros(each.client.ask(&numbered(first - NEW_IN_A_TURN..first)))
    })
}

pub fn time_cached(table: Table, run: &Run, contenders: &mut [Contender]) -> Table {
    let request = Request::LookUp(vec![LISTED.into(); CACHED_IN_A_TURN]);
    table.interleave(run.rounds(), contenders, |each| super::micros(each.client.ask(&request)))
}

pub fn new_address(run: &mut Run) {
    let mut table = time_new(Table::new(NEW, "µs"), run, &mut run.contenders(Kind::is_direct), 0);
    table.ratio_target(&Kind::Egress, &Kind::Nftables, Bound::AtMost(0.5));
    run.publish(table);
}

pub fn cached(run: &mut Run) {
    let mut table =
        time_cached(Table::new(CACHED, "µs"), run, &mut run.contenders(Kind::is_direct));
    table.ratio_target(&Kind::Egress, &Kind::Nftables, Bound::AtMost(1.0));
    run.publish(table);
}
