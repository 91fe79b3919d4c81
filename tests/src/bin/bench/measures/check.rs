//! How many URLs are judged in a second, with no lookup and with the loading of the list left out.

use std::time::Duration;

use egress_tests::plan::BIN;

use super::{MANY_RULES, Size, rule_lists};
use crate::inputs;
use crate::run::Run;
use crate::site::Site;
use crate::table::{Bound, Table};

const URLS: u32 = 500_000;
const SOME_REFUSED: i32 = 1;

pub fn command(run: &mut Run) {
    let site = Site::new();
    let mut shell = site.shell();
    site.lab.write("one-url.txt", "https://unlisted.example/\n");
    rate(run, &site, "egress check", |list, urls| {
        let command = format!("egress check --offline --allow-file {list} -");
        let [loading, all] =
            ["one-url.txt", urls].map(|input| shell.run(&command, Some(input), SOME_REFUSED).took);
        all.saturating_sub(loading)
    });
}

pub fn library(run: &mut Run) {
    let site = Site::new();
    if !site.lab.exists(&format!("{BIN}/time-check-url")) {
        return println!("\ncheck_url: NOT MEASURED, as time-check-url is not among the binaries");
    }
    rate(run, &site, "check_url", |list, urls| {
        let outcome = site.lab.bare(["time-check-url", list, urls]).run();
        Duration::from_secs_f64(outcome.assert_success().stdout.trim().parse().expect("seconds"))
    });
}

/// `time` is given a file of rules and a file of URLs.
fn rate(run: &mut Run, site: &Site, title: &str, mut time: impl FnMut(&str, &str) -> Duration) {
    let (count, mut lists) = (run.size(URLS), rule_lists(site, [10, run.size(MANY_RULES)]));
    let urls = |list: &Size| format!("urls-{}", list.file());
    lists.iter().for_each(|list| site.lab.write(&urls(list), inputs::urls(count, list.0)));
    let table = Table::new(title, "thousand URLs/s");
    let mut table = table.interleave(run.few_rounds(), &mut lists, |list| {
        vec![f64::from(count) / 1e3 / time(&list.file(), &urls(list)).as_secs_f64()]
    });
    for list in &lists {
        table.target(list.to_string(), [list], |[rate]| rate, Bound::AtLeast(500.0));
    }
    table.ratio_target(&lists[1], &lists[0], Bound::AtLeast(0.9));
    run.publish(table);
}
