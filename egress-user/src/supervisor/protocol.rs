//! The messages that a sandbox's processes, and the commands that control it, exchange.

use crate::cli::policy_args::PolicyArgs;
use crate::host::unix_server::UnixServer;
use crate::policy::PolicyText;
use crate::record::{Record, Verdict};
use crate::text::Printable;
use egress_common::Reason;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::os::fd::RawFd;
use std::path::PathBuf;

/// A TXT query for this name, from inside, is answered with the sandbox's latest denials.
pub const WHY_NAME: &str = "why.egress.invalid";

/// All that a keeper needs, the policy aside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub target: Target,
    /// What to call the target: a program's name, or a container's.
    pub label: String,
    /// Who may control the sandbox. Believed only if root says so.
    pub owner: u32,
    pub origin: Option<Origin>,
    /// The target's `/etc/resolv.conf` and `/etc/hosts`, read before it could edit them.
    pub resolv_conf: String,
    pub hosts: String,
    pub unix_servers: Vec<UnixServer>,
    /// The device number of the command's terminal, which it may open again.
    pub terminal: Option<u64>,
    /// The sender's descriptors of the files that must stay at their paths.
    #[serde(default)]
    pub pinned: Vec<RawFd>,
    /// If set, the open file comes with the message.
    pub log: Option<PathBuf>,
    /// If set, a socket for [`Notice`]s comes with the message, after the log.
    pub feed: Option<Feed>,
    /// Seconds for which to hold an unlisted lookup while a person decides.
    pub ask_timeout: Option<u32>,
    /// Seconds for which a grant outlasts its TTL.
    pub grace: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    /// A command that the sender is about to start, in a new cgroup below its own.
    Command,
    /// Something that already runs. Only for root.
    Running {
        cgroup: PathBuf,
        vetting: Vetting,
        /// The ways round that stay open. The keeper fills these in, and the resolver settings.
        gaps: Vec<String>,
    },
}

impl Target {
    pub fn gaps(&self) -> &[String] {
        match self {
            Self::Command => &[],
            Self::Running { gaps, .. } => gaps,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Vetting {
    /// A target that holds a way round is refused.
    Full,
    Partial,
    /// As `Full`, for a container whose runtime is about to run its program.
    BeforeStart,
}

/// The flags that the policy came from, for a `reload` that gives none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub directory: PathBuf,
    pub home: Option<PathBuf>,
    pub flags: PolicyArgs,
}

/// Which decisions go to the launcher, each distinct one once.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Feed {
    Refusals,
    Everything,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToKeeper {
    Start(Box<Spec>, Box<PolicyText>),
    /// Moves this child of the sender into a cgroup that is not open to it.
    Enter(i32),
    Freeze(bool),
    Exit(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromKeeper {
    Created {
        id: String,
        /// The sender can start its child in the cgroup, which comes with the message.
        is_open: bool,
    },
    /// Enforcement is on.
    Ready {
        id: String,
    },
    /// Enforcement is on, for something that was running.
    Attached {
        id: String,
        gaps: Vec<String>,
    },
    /// The target holds these ways round, and has been left as it was.
    Refused {
        gaps: Vec<String>,
    },
    Done,
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToWorker {
    /// Cut the open connections that the policy does not allow.
    Cut,
    Finish {
        uid: u32,
        status: Option<i32>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum FromWorker {
    Done,
    Failed(String),
    Detach { uid: u32 },
}

/// From the worker to the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    Decision(Box<Record>),
    Question(Question),
    /// Refusals that were too many to send, or lost. `unasked` unless deny rules explain them all.
    Unsent {
        count: u64,
        unasked: bool,
    },
    Warning(String),
}

/// A lookup that waits for a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub code: String,
    pub sandbox: String,
    pub label: String,
    pub name: String,
    pub ports: Vec<u16>,
    pub pid: Option<u32>,
    pub command: Option<String>,
    pub expires: Timestamp,
    pub link: String,
}

impl Question {
    /// What the person should know beside the name, as labels and values that are safe to print.
    pub fn facts(&self) -> [(&'static str, String); 3] {
        let ports: Vec<_> = self.ports.iter().map(u16::to_string).collect();
        let command = Printable(self.command.as_deref().unwrap_or("unknown"));
        let pid = self.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        [
            ("ports", format!("TCP {}", ports.join(" and "))),
            ("program", format!("{command}{pid}")),
            ("sandbox", format!("{} ({})", Printable(&self.sandbox), Printable(&self.label))),
        ]
    }

    pub fn seconds_left(&self) -> i64 {
        self.expires.duration_since(Timestamp::now()).as_secs().max(0)
    }

    /// The facts and the link, a line each.
    pub fn evidence(&self) -> String {
        let lines = self.facts().into_iter().chain([("link", Printable(&self.link).to_string())]);
        lines.map(|(label, value)| format!("  {label:8} {value}\n")).collect()
    }
}

impl Choice {
    pub fn outcome(self) -> &'static str {
        match self {
            Self::Once => "allowed once",
            Self::ForTheRun => "allowed for this run",
            Self::Refuse => "refused",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Choice {
    Once,
    ForTheRun,
    Refuse,
}

/// To a sandbox's control socket.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// Answered with [`Reply::Done`], and then with lines of the log.
    Log {
        follow: bool,
    },
    /// Adds the rules of these lists that allow.
    Allow(Box<PolicyText>),
    Revoke(String),
    Reload(Box<PolicyText>),
    Pending,
    Answer {
        code: String,
        choice: Choice,
    },
    Detach,
    /// From the launcher, where the sandbox's init judges unix sockets in place of the kernel.
    RefusedSocket {
        name: String,
        pid: Option<u32>,
        command: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// The policy has changed, and this many connections were cut.
    Changed {
        cut: usize,
    },
    Status(Box<Status>),
    Pending(Vec<Question>),
    Failed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub id: String,
    pub label: String,
    pub owner: u32,
    pub cgroup: PathBuf,
    pub attached: bool,
    pub gaps: Vec<String>,
    pub audit: bool,
    pub started: Timestamp,
    pub keeper_pid: i32,
    pub worker_pid: i32,
    pub rules: usize,
    pub grants: usize,
    /// Since the worker started.
    pub decisions: Vec<(Verdict, Reason, u64)>,
    pub lost: u64,
    pub origin: Option<Origin>,
}
