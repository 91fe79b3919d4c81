//! The time from starting `egress revoke` until a download in the sandbox fails.

use std::time::Duration;

use egress_tests::plan::LISTED;
use egress_tests::traffic::{Cut, Protocol, Request, Resource, now};

use super::connections::download_title;
use crate::contender::{Contender, Kind};
use crate::run::Run;
use crate::table::{Bound, Table};

/// More than can arrive before the cut.
const MEBIBYTES: u32 = 16 << 10;
const HEAD_START: Duration = Duration::from_millis(80);

pub fn during_download(run: &mut Run) {
    let Contender { mut client, site, .. } = Contender::start(Kind::Egress, run.options);
    let (mut shell, id, path) = (site.shell(), site.sandbox_id(), site.serve_zeros(MEBIBYTES));
    let mut labels = [Protocol::Tls, Protocol::Http].map(download_title);
    let mut table = Table::new("Revoke", "ms").interleave(run.rounds(), &mut labels, |label| {
        let is_tls = *label == download_title(Protocol::Tls);
        let protocol = if is_tls { Protocol::Tls } else { Protocol::Http };
        client.send(&Request::DownloadUntilCut(Resource::new(protocol, LISTED, &path)));
        std::thread::sleep(HEAD_START);
        let start = now();
        shell.time(&format!("egress revoke {id} {LISTED}"));
        let cut: Cut = client.receive().expect("a download that is cut");
        assert!(cut.bytes > 0 && cut.at > start, "the download was not running: {cut:?}");
        shell.time(&format!("egress allow {id} {LISTED}"));
        client.ask::<Vec<Duration>>(&Request::LookUp(vec![LISTED.into()]));
        super::millis(cut.at - start)
    });
    for label in labels {
        table.target(label, [&label], |[time]| time, Bound::AtMost(100.0));
    }
    run.publish(table);
}
