//! What can be measured.

mod check;
mod commands;
mod connections;
mod flood;
mod lookups;
mod memory;
mod revoke;
mod scale;
mod start;

use std::time::Duration;

use egress_tests::traffic::Protocol;

use crate::run::Run;

/// The titles of the tables that the chart shows, and which way is better.
pub const HEADLINES: [(&str, &str); 4] = [
    (connections::title(Protocol::Tls), "less"),
    (connections::download_title(Protocol::Tls), "more"),
    (lookups::NEW, "less"),
    (start::TITLE, "less"),
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Measure {
    /// A TCP connection and a small request, on a port with no name check
    Tcp,
    /// A TLS connection with a full handshake, and a small request
    Tls,
    /// A connection to port 80 and a small request
    Http,
    /// The same with `Connection: close`, which leaves the relay no connection to use again
    HttpClose,
    /// The same as `http`, but with a pause before each, in which every process goes to sleep
    HttpAlone,
    TlsDownload,
    HttpDownload,
    /// A lookup that gives an address never seen before
    LookupNew,
    LookupCached,
    /// Running `true` in a sandbox
    Start,
    /// One idle sandbox
    Memory,
    /// 200 idle sandboxes, each with its own policy
    Many,
    /// How soon `egress revoke` stops a download
    Revoke,
    /// A million denied connects, and floods of lookups
    Flood,
    /// Connections and lookups under 100,000 rules and 50,000 grants
    Scale,
    /// Start-up as the list grows
    StartScale,
    /// `egress check` on a stream of URLs
    Check,
    /// The library's `check_url`
    CheckUrl,
    /// `egress report` on a log of 1 GB
    Report,
    Attach,
    Reload,
    Learn,
    Import,
}

impl Measure {
    pub fn take(self, run: &mut Run) {
        match self {
            Self::Tcp => connections::connect(run, Protocol::Tcp),
            Self::Tls => connections::connect(run, Protocol::Tls),
            Self::Http => connections::connect(run, Protocol::Http),
            Self::HttpClose => connections::connect_and_close(run),
            Self::HttpAlone => connections::connect_after_a_pause(run),
            Self::TlsDownload => connections::download(run, Protocol::Tls),
            Self::HttpDownload => connections::download(run, Protocol::Http),
            Self::LookupNew => lookups::new_address(run),
            Self::LookupCached => lookups::cached(run),
            Self::Start => start::beside_peers(run),
            Self::Memory => memory::one(run),
            Self::Many => memory::many(run),
            Self::Revoke => revoke::during_download(run),
            Self::Flood => flood::each_kind(run),
            Self::Scale => scale::traffic(run),
            Self::StartScale => scale::start(run),
            Self::Check => check::command(run),
            Self::CheckUrl => check::library(run),
            Self::Report => commands::report(run),
            Self::Attach => commands::attach(run),
            Self::Reload => commands::reload(run),
            Self::Learn => commands::learn(run),
            Self::Import => commands::import(run),
        }
    }
}

/// An input of some size, as a row of a table.
struct Size(u32, &'static str);

impl Size {
    /// A name for the file that holds it.
    fn file(&self) -> String {
        format!("{}-{}.txt", self.0, self.1)
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {}", self.0, self.1)
    }
}

/// Writes a list of rules of each size into the lab.
fn rule_lists<const N: usize>(site: &crate::site::Site, counts: [u32; N]) -> [Size; N] {
    let lists = counts.map(|count| Size(count, "rules"));
    lists.iter().for_each(|list| site.lab.write(&list.file(), crate::inputs::rules(list.0)));
    lists
}

const MANY_RULES: u32 = 100_000;

fn micros(times: Vec<Duration>) -> Vec<f64> {
    times.iter().map(|time| time.as_secs_f64() * 1e6).collect()
}

fn millis(time: Duration) -> Vec<f64> {
    vec![time.as_secs_f64() * 1e3]
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
