//! Sums up a log in one pass and in bounded memory.

mod layout;
mod tally;

pub use layout::Style;

use crate::hint::flag_for;
use crate::lines::Lines;
use crate::record::{FORMAT, Record, Traffic, Verdict};
use anyhow::ensure;
use egress_common::Reason;
use jiff::Timestamp;
use layout::{Cell, Table};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use tally::{MAX_KEYS, Tally};

/// A `start` record holds the whole policy.
const MAX_LINE_BYTES: usize = 2 * crate::policy::MAX_FILE_BYTES as usize;
/// The longest host name, with a port.
const MAX_TEXT_CHARS: usize = 270;

const VERDICTS: [(Verdict, &str); 3] = [
    (Verdict::Deny, "Denied"),
    (Verdict::WouldDeny, "Would be denied"),
    (Verdict::Allow, "Allowed"),
];

/// What a summary needs of the records that are not decisions. Their policies are skipped unread,
/// and kinds of event that a later release adds do no harm.
#[derive(serde::Deserialize)]
struct Milestone {
    event: String,
    format: Option<u32>,
    #[serde(default)]
    count: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Destination {
    host: String,
    protocol: Traffic,
    reason: Reason,
}

#[derive(Default)]
struct Decisions {
    /// With the flag that would allow it, or the rule that decided.
    by_host: Tally<Destination, Option<String>>,
    by_process: Tally<String, ()>,
    by_reason: BTreeMap<Reason, u64>,
}

#[derive(Default)]
pub struct Summary {
    /// Kept apart, so that a flood of one verdict cannot crowd out another.
    decisions: BTreeMap<Verdict, Decisions>,
    period: Option<(Timestamp, Timestamp)>,
    runs: u64,
    lost: u64,
    unreadable: u64,
    first_unreadable: Option<u64>,
}

impl Summary {
    pub fn read(log: impl Read) -> anyhow::Result<Self> {
        let mut summary = Self::default();
        let mut lines = Lines::new(log, MAX_LINE_BYTES);
        let (mut number, mut any_record) = (0, false);
        while let Some(line) = lines.read()? {
            number += 1;
            if line.bytes.trim_ascii().is_empty() {
                continue;
            } else if let Ok(record) = serde_json::from_slice(line.bytes) {
                summary.add(&record);
            } else if let Ok(Milestone { event, format, count }) =
                serde_json::from_slice(line.bytes)
            {
                let format = format.unwrap_or(FORMAT);
                ensure!(
                    format <= FORMAT,
                    "line {number}: log format {format} is newer than this release reads"
                );
                summary.runs += u64::from(event == "start");
                summary.lost = summary.lost.saturating_add(if event == "lost" { count } else { 0 });
            } else {
                summary.unreadable += 1;
                summary.first_unreadable.get_or_insert(number);
                continue;
            }
            any_record = true;
        }
        ensure!(
            any_record || summary.unreadable == 0,
            "not a log: no line is a record that --log writes"
        );
        Ok(summary)
    }

    fn add(&mut self, record: &Record) {
        let (first, last) = self.period.unwrap_or((record.time, record.time));
        self.period = Some((first.min(record.time), last.max(record.time)));
        let decisions = self.decisions.entry(record.verdict).or_default();
        let destination = Destination {
            host: shortened(host(record)),
            protocol: record.protocol,
            reason: record.reason,
        };
        decisions
            .by_host
            .count(destination, || record.rule.clone().or_else(|| flag_for(record)).map(shortened));
        decisions.by_process.count(shortened(record.command.clone().unwrap_or_default()), || ());
        *decisions.by_reason.entry(record.reason).or_default() += 1;
    }

    /// `rows` is the most that one table shows.
    pub fn write(&self, out: &mut impl Write, style: Style, rows: usize) -> io::Result<()> {
        style.heading(out, &self.headline())?;
        for remark in self.remarks() {
            writeln!(out, "\n{remark}")?;
        }
        let mut processes = Table::new("By process", &["count", "verdict", "process"]);
        let mut reasons = Table::new("By reason", &["count", "verdict", "reason"]);
        for (verdict, title) in VERDICTS {
            let Some(decisions) = self.decisions.get(&verdict) else { continue };
            let last = if verdict == Verdict::Allow { "rule" } else { "rule, or flag to allow it" };
            let mut hosts = Table::new(title, &["count", "host", "protocol", "reason", last]);
            hosts.fill(&decisions.by_host, rows, "other hosts", |destination, advice| {
                vec![
                    Cell::Foreign(destination.host.clone()),
                    Cell::code_of(destination.protocol),
                    Cell::code_of(destination.reason),
                    Cell::Foreign(advice.clone().unwrap_or_default()),
                ]
            });
            hosts.write(out, style)?;
            processes.fill(&decisions.by_process, rows, "other processes", |command, ()| {
                vec![Cell::code_of(verdict), Cell::Foreign(command.clone())]
            });
            for (reason, count) in &decisions.by_reason {
                reasons.push(*count, vec![Cell::code_of(verdict), Cell::code_of(reason)]);
            }
        }
        processes.write(out, style)?;
        reasons.write(out, style)
    }

    fn headline(&self) -> String {
        let total = |verdict| -> u64 {
            self.decisions.get(&verdict).map_or(0, |decisions| decisions.by_reason.values().sum())
        };
        let [denied, audited, allowed] = VERDICTS.map(|(verdict, _)| total(verdict));
        let audited =
            if audited > 0 { format!(", {audited} would be denied") } else { String::new() };
        format!("egress: {allowed} allowed, {denied} denied{audited}")
    }

    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if let Some((first, last)) = self.period {
            remarks.push(format!("From {first:.0} to {last:.0}. Runs started: {}.", self.runs));
        }
        if self.lost > 0 {
            remarks.push(format!("Decisions that were enforced but not recorded: {}.", self.lost));
        }
        if let Some(first) = self.first_unreadable {
            remarks.push(format!(
                "Lines that could not be read: {}, from line {first}.",
                self.unreadable
            ));
        }
        if self.decisions.values().any(|decisions| decisions.by_host.overflowed()) {
            remarks.push(format!(
                "Hosts after the first {MAX_KEYS} of a verdict are counted together."
            ));
        }
        remarks
    }
}

fn host(record: &Record) -> String {
    match (&record.name, record.address, record.port) {
        (Some(name), _, Some(port)) => format!("{name}:{port}"),
        (Some(name), _, None) => name.clone(),
        (None, Some(address), Some(port)) => SocketAddr::new(address, port).to_string(),
        (None, Some(address), None) => address.to_string(),
        (None, None, _) => String::new(),
    }
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
