//! New connections, and downloads.

use std::time::Duration;

use egress_tests::plan::LISTED;
use egress_tests::traffic::{Protocol, Request, Resource};

use crate::contender::{Contender, Kind};
use crate::run::Run;
use crate::table::{Bound, Table};

/// Long enough for a log's delayed writes to fall in the turn that caused them.
const TURN: Duration = Duration::from_millis(120);
const PAUSE: Duration = Duration::from_millis(2);
const PAUSES_IN_A_TURN: usize = 30;
const DOWNLOAD_MEBIBYTES: u32 = 128;

pub const fn title(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Tcp => "New TCP connection",
        Protocol::Tls => "New TLS connection",
        Protocol::Http => "New HTTP connection",
    }
}

pub const fn download_title(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Tls => "TLS download",
        Protocol::Tcp | Protocol::Http => "HTTP download",
    }
}

pub fn time_connections(
    table: Table,
    run: &Run,
    contenders: &mut [Contender],
    protocol: Protocol,
) -> Table {
    let request =
        Request::Fetch { resource: Resource::new(protocol, LISTED, "/"), repeat_for: TURN };
    table.interleave(run.rounds(), contenders, |each| super::micros(each.client.ask(&request)))
}

pub fn connect(run: &mut Run, protocol: Protocol) {
    let table = Table::new(title(protocol), "µs");
    let mut table = time_connections(table, run, &mut run.contenders(|_| true), protocol);
    let (peer, most) = match protocol {
        Protocol::Tcp => (Kind::Nftables, None),
        Protocol::Tls => (Kind::Nftables, Some(1.06)),
        Protocol::Http => (Kind::Squid, Some(2.0)),
    };
    // A difference, because the ratio of two small differences is mostly noise.
    table.target(
        format!("µs added beyond half of what {peer} adds"),
        [&Kind::None, &Kind::Egress, &peer],
        |[none, egress, peer]| (egress - none) - (peer - none) / 2.0,
        Bound::AtMost(0.0),
    );
    if let Some(most) = most {
        table.ratio_target(&Kind::Egress, &Kind::None, Bound::AtMost(most));
    }
    run.publish(table);
}

pub fn connect_and_close(run: &mut Run) {
    let resource = Resource { closes: true, ..Resource::new(Protocol::Http, LISTED, "/") };
    let request = Request::Fetch { resource, repeat_for: TURN };
    let turn = |each: &mut Contender| super::micros(each.client.ask(&request));
    let table = Table::new("New HTTP connection, asked to close", "µs");
    run.publish(table.interleave(run.rounds(), &mut run.contenders(|_| true), turn));
}

pub fn connect_after_a_pause(run: &mut Run) {
    let turn = |each: &mut Contender| {
        let fetch = |_| {
            std::thread::sleep(PAUSE);
            each.client.fetch(Protocol::Http, LISTED).expect("a response")
        };
        super::micros((0..PAUSES_IN_A_TURN).map(fetch).collect())
    };
    let table = Table::new("New HTTP connection, after a pause", "µs");
    run.publish(table.interleave(run.rounds(), &mut run.contenders(|_| true), turn));
}

pub fn download(run: &mut Run, protocol: Protocol) {
    let size = run.size(DOWNLOAD_MEBIBYTES);
    let turn = |each: &mut Contender| {
        let resource = Resource::new(protocol, LISTED, &each.site.serve_zeros(size));
        let times: Vec<Duration> = each.client.ask(&Request::Fetch { resource, repeat_for: TURN });
        times.iter().map(|time| f64::from(size) / time.as_secs_f64()).collect()
    };
    let table = Table::new(download_title(protocol), "MiB/s");
    let mut table = table.interleave(run.rounds(), &mut run.contenders(|_| true), turn);
    let least = if protocol == Protocol::Tls { 0.97 } else { 0.76 };
    table.ratio_target(&Kind::Egress, &Kind::None, Bound::AtLeast(least));
    run.publish(table);
}
