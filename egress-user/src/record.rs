//! The log's format: one JSON object a line.

use crate::policy::PolicyText;
use egress_common::{Decision, Reason};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// The version that `start` records carry.
pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Allow,
    WouldDeny,
    Deny,
}

impl From<Decision> for Verdict {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::Allow(_) => Self::Allow,
            Decision::WouldDeny(_) => Self::WouldDeny,
            Decision::Deny(_) => Self::Deny,
        }
    }
}

/// What a decision was about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Traffic {
    /// A lookup.
    Dns,
    Tcp,
    Udp,
    Icmp,
    Sctp,
    Unix,
    /// Any other kind of socket or packet.
    Other,
}

/// One decision. Fields that do not apply are `null`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub time: Timestamp,
    pub sandbox: String,
    pub verdict: Verdict,
    pub reason: Reason,
    pub rule: Option<String>,
    /// The name that was looked up, shown by the connection or last resolved to its address; or a
    /// unix socket's path.
    pub name: Option<String>,
    /// The destination, or the peer of an inbound connection.
    pub address: Option<IpAddr>,
    /// The destination port. For an inbound connection that is the one inside the sandbox.
    pub port: Option<u16>,
    pub protocol: Traffic,
    pub pid: Option<u32>,
    pub command: Option<String>,
    /// The connection went to port 80 or 443 and showed no name, so `name` is the one that
    /// resolved to its address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nameless: bool,
    /// A peer outside was connecting in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inbound: bool,
    /// It went to the page of `--ask`, which no rule opens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approval_page: bool,
}

impl Record {
    /// A denial that no deny rule asked for.
    pub fn is_unasked_denial(&self) -> bool {
        self.verdict == Verdict::Deny && self.reason != Reason::DeniedByRule
    }
}

/// A line of the log. It is plain ASCII, so that it is also safe to show on a terminal.
pub fn line(record: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    const DELETE: char = '\x7f';
    let mut json = Vec::with_capacity(320);
    serde_json::to_writer(&mut json, record)?;
    json.push(b'\n');
    if json.is_ascii() && !json.contains(&(DELETE as u8)) {
        return Ok(json);
    }
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte < DELETE as u8 => vec![byte],
        _ => format!("\\u{unit:04x}").into_bytes(),
    };
    Ok(String::from_utf8_lossy(&json).encode_utf16().flat_map(escape).collect())
}

/// Something that happened to the sandbox itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Milestone {
    pub time: Timestamp,
    pub sandbox: String,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// `uid` is who did it. `policy` has the keys of a policy file, with presets expanded.
    Start {
        format: u32,
        uid: u32,
        target: String,
        policy: Box<PolicyText>,
    },
    Policy {
        uid: u32,
        change: String,
        policy: Box<PolicyText>,
    },
    /// Decisions that were enforced but could not be recorded.
    Lost {
        count: u64,
    },
    End {
        uid: u32,
        status: Option<i32>,
    },
}
