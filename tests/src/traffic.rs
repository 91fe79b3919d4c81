//! What the `traffic` binary can be asked, and the asking end. It is the client of the benchmark
//! and of the load tests: where `probe` tries a thing once, this does it many times.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Job, Outcome, Probe};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    /// HTTP on a port where no firewall expects it, so that it is just a stream of bytes.
    Tcp,
    Tls,
    Http,
}

impl Protocol {
    pub const fn port(self) -> u16 {
        match self {
            Self::Tcp => 7000,
            Self::Tls => 443,
            Self::Http => 80,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    pub protocol: Protocol,
    pub host: String,
    pub path: String,
    /// The request says `Connection: close`, so nothing on its way can keep a connection.
    pub closes: bool,
}

impl Resource {
    pub fn new(protocol: Protocol, host: &str, path: &str) -> Self {
        Self { protocol, host: host.into(), path: path.into(), closes: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Fetches on a new connection each time, once and then until the time is up. Gives a
    /// `Duration` for each.
    Fetch { resource: Resource, repeat_for: Duration },
    /// Downloads until the connection fails. Gives a [`Cut`].
    DownloadUntilCut(Resource),
    /// Looks the names up one after another, each on a new socket. Gives a `Duration` for each.
    LookUp(Vec<String>),
    /// Runs a command with its output thrown away. Gives a [`Finished`].
    Run { words: Vec<String>, input: Option<String> },
    /// Connects and closes, `count` times. Gives a [`Tally`].
    Dial { to: SocketAddr, count: u32 },
    /// Connects `count` times, and keeps the connections open and silent. Gives a [`Tally`].
    Hold { to: SocketAddr, count: u32 },
    /// Gives the number of held connections that the other side has not closed.
    CountHeld,
    /// Closes the held connections.
    Release,
    /// Looks up the numbered names of `zone`, with `at_once` queries under way. Gives a [`Tally`].
    Flood { zone: String, numbers: Range<u32>, at_once: u32 },
    /// Sends queries for the numbered names of `zone`, and waits for no answer.
    Spray { zone: String, numbers: Range<u32> },
}

/// How often each thing happened: `ok`, the name of an error, or a DNS response code.
pub type Tally = BTreeMap<String, u32>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Cut {
    pub bytes: u64,
    /// On the clock of [`now`].
    pub at: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finished {
    pub took: Duration,
    pub code: Option<i32>,
    pub stderr: String,
    /// The highest of all the commands that this client has run.
    pub peak_kib: u64,
}

/// The time on a clock that all processes share.
pub fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).expect("read the clock").into()
}

/// A running `traffic`.
pub struct Traffic(pub Probe);

impl Traffic {
    /// `job` must be `traffic`, or end up in it.
    #[track_caller]
    pub fn start(job: Job) -> Self {
        Self(job.probe())
    }

    #[track_caller]
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> T {
        match self.try_ask(request) {
            Ok(answer) => answer,
            Err(error) => panic!("{:.200} failed: {error}", format!("{request:?}")),
        }
    }

    #[track_caller]
    pub fn try_ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, String> {
        self.send(request);
        self.receive()
    }

    #[track_caller]
    pub fn send(&mut self, request: &Request) {
        self.0.0.write_line(&serde_json::to_string(request).expect("encode a request"));
    }

    /// Waits for the answer to the oldest request that has had none.
    #[track_caller]
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        serde_json::from_str(&self.0.0.read_line()).expect("an answer of the request's type")
    }

    /// Fetches the front page of `host` once.
    #[track_caller]
    pub fn fetch(&mut self, protocol: Protocol, host: &str) -> Result<Duration, String> {
        let resource = Resource::new(protocol, host, "/");
        let request = Request::Fetch { resource, repeat_for: Duration::ZERO };
        self.try_ask(&request).map(|[took]: [Duration; 1]| took)
    }

    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.0.finish()
    }
}
