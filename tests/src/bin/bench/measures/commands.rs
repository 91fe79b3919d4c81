//! The other commands, each on a small input and a large one.

use std::fs::{self, File};
use std::io::BufWriter;
use std::time::Duration;

use egress_tests::plan::{HOME, WILD};
use egress_tests::servers::numbered_dns;
use egress_tests::traffic::{Protocol, Request, Resource};

use super::{MANY_RULES, Size, mebibytes, millis, rule_lists};
use crate::contender::{Contender, Kind};
use crate::inputs;
use crate::run::Run;
use crate::site::{CLIENT, Site};
use crate::table::{Bound, Table};

fn time_each(
    run: &mut Run,
    title: &str,
    sizes: &mut [Size],
    mut time: impl FnMut(&Size) -> Duration,
) {
    let table = Table::new(title, "ms");
    run.publish(table.interleave(run.few_rounds(), sizes, |size| millis(time(size))));
}

pub fn attach(run: &mut Run) {
    let site = Site::new();
    let cgroup = site.lab.cgroup().join("target");
    let target = site.client().probe();
    fs::create_dir(&cgroup).expect("make a cgroup");
    fs::write(cgroup.join("cgroup.procs"), target.0.pid().to_string()).expect("move the target");
    let (mut shell, mut lists) = (site.shell(), rule_lists(&site, [10, run.size(MANY_RULES)]));
    time_each(run, "egress attach", &mut lists, |list| {
        let flags = format!("--log attach.jsonl --allow-file {}", list.file());
        // The target is root's, so there are ways round that attach would otherwise refuse.
        let took =
            shell.time(&format!("egress attach {flags} --partial --cgroup {}", cgroup.display()));
        shell.time(&format!("egress detach {}", site.sandbox_id()));
        took
    });
}

pub fn reload(run: &mut Run) {
    let sandbox = Contender::start(Kind::Egress, run.options);
    let (mut shell, id) = (sandbox.site.shell(), sandbox.site.sandbox_id());
    let mut lists = rule_lists(&sandbox.site, [10, run.size(MANY_RULES)]);
    time_each(run, "egress reload", &mut lists, |list| {
        let took = shell.time(&format!("egress reload {id} --allow-file {}", list.file()));
        shell.time(&format!("egress reload {id} --allow {WILD}"));
        took
    });
}

/// The time includes the command's own work: a lookup and a request for each host.
pub fn learn(run: &mut Run) {
    let site = Site::new();
    let mut shell = site.shell();
    let mut sizes = [10, run.size(5000)].map(|count| Size(count, "hosts"));
    for size in &sizes {
        let visit = |number| {
            let resource = Resource::new(Protocol::Http, &numbered_dns::name(WILD, number), "/");
            let request = Request::Fetch { resource, repeat_for: Duration::ZERO };
            serde_json::to_string(&request).expect("encode a request") + "\n"
        };
        site.lab.write(&size.file(), (0..size.0).map(visit).collect::<String>());
    }
    time_each(run, "egress learn", &mut sizes, |size| {
        let command = format!("egress learn -o learned.toml -- {CLIENT}");
        let took = shell.run(&command, Some(&size.file()), 0).took;
        assert!(site.lab.read("learned.toml").contains(WILD), "nothing was learned");
        shell.time("rm learned.toml");
        took
    });
}

pub fn import(run: &mut Run) {
    let site = Site::new();
    let mut shell = site.shell();
    let mut sizes = [10, run.size(MANY_RULES)].map(|count| Size(count, "domains"));
    sizes.iter().for_each(|size| site.lab.write(&size.file(), inputs::squid_domains(size.0)));
    time_each(run, "egress import", &mut sizes, |size| {
        shell.time(&format!("egress import {}", size.file()))
    });
}

pub fn report(run: &mut Run) {
    let site = Site::new();
    let sizes = [run.size(250), run.size(1000)].map(|megabytes| Size(megabytes, "MB"));
    let mut times = Table::new("egress report", "ms");
    let mut peaks = Table::new("egress report, peak memory", "MiB");
    for size in &sizes {
        let path = format!("{HOME}/{}", size.file());
        let bytes = u64::from(size.0) * 1_000_000;
        let write = || inputs::write_log(BufWriter::new(File::create(&path)?), bytes);
        site.lab.on_host(write).expect("write a log");
        let finished = site.shell().run(&format!("egress report {path}"), None, 0);
        times.add(size, millis(finished.took)[0]);
        peaks.add(size, mebibytes(finished.peak_kib << 10));
    }
    peaks.ratio_target(&sizes[1], &sizes[0], Bound::AtMost(1.1));
    run.publish(times);
    run.publish(peaks);
}
