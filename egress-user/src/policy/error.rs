//! What can be wrong with a policy, and where.

use super::limits::{MAX_FILE_BYTES, MAX_RULES};
use crate::text::Printable;
use std::fmt;
use std::path::{Path, PathBuf};

/// How much of a rule a message quotes: a file of the wrong kind can be one long line.
const MAX_QUOTED_CHARS: usize = 120;

/// The cause of a [`PolicyError`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    #[error("the rule is empty")]
    Empty,
    #[error("a rule holds no spaces; separate rules with commas or new lines")]
    Spaces,
    #[error("not a host name: labels are 1 to 63 letters, digits, `-` or `_`, and 253 in all")]
    BadName,
    #[error("not an address; write it in full, as in 192.0.2.7, 10.1.0.0/16 or [fd00::1]")]
    BadAddress,
    #[error("the last group could be a port; put the address in brackets, as in [::1]:8080")]
    NeedsBrackets,
    #[error("the address has bits set past the prefix; the range that holds it is {0}")]
    HostBits(String),
    #[error("NAT64 and 6to4 addresses are judged as the IPv4 address inside; write that range")]
    TranslatedRange,
    #[error("a wildcard is a whole first label: *.example.com, **.example.com or .example.com")]
    BadWildcard,
    #[error(
        "a wildcard over a whole top-level domain is refused; for every public host use @public"
    )]
    TopLevelWildcard,
    #[error("ports are written :22, :8000-8100, :*, :123/udp or :443/raw, from 1 to 65535")]
    BadPorts,
    #[error("paths are not enforced, so a rule cannot have one; give the host alone")]
    UrlPath,
    #[error("a rule cannot hold a user name or password; give the host alone")]
    UrlUser,
    #[error("only http and https URLs are rules; write host:port")]
    UrlScheme,
    #[error(
        "there is no such preset; `egress presets` lists them, and `egress learn` finds other hosts"
    )]
    UnknownPreset,
    #[error("a preset comes with its own ports")]
    PresetPorts,
    #[error("a deny rule is a name or an address, with ports if wanted")]
    NotDeniable,
    #[error("only a name can be allowed to resolve to private addresses; use allow for this")]
    NotAName,
    #[error(
        "write [FROM:]PORTS, where FROM is the peer's address, range or localhost; for any peer give the ports alone"
    )]
    BadListen,
    #[error("a unix socket can be allowed only when the sandbox starts")]
    NotLive,
    #[error("{0} is not set")]
    Unset(&'static str),
    #[error(
        "a path must be UTF-8, and start at /, at ~/ or in the working directory; the only other forms are $SSH_AUTH_SOCK and, to hide, @secrets"
    )]
    BadPath,
    #[error("format version {0} is not one that this release reads, which is version 1")]
    UnknownVersion(i64),
    #[error("a policy holds at most {MAX_RULES} rules")]
    TooManyRules,
    #[error("the file is larger than {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("the text is not UTF-8; save the file as UTF-8")]
    NotUtf8,
    #[error("{}", Printable(.0))]
    Syntax(String),
    #[error("cannot read it: {0}")]
    Unreadable(String),
}

/// Where a rule was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub file: Option<PathBuf>,
    /// Counted from 1.
    pub line: Option<usize>,
}

/// Why a policy was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError {
    pub place: Place,
    /// The rule or path as it was written.
    pub rule: Option<String>,
    pub problem: Problem,
}

impl Problem {
    pub(crate) fn in_rule(self, rule: &str) -> PolicyError {
        PolicyError { rule: Some(rule.chars().take(MAX_QUOTED_CHARS).collect()), ..self.into() }
    }
}

impl From<Problem> for PolicyError {
    fn from(problem: Problem) -> Self {
        Self { place: Place::default(), rule: None, problem }
    }
}

impl PolicyError {
    pub(crate) fn on_line(mut self, line: usize) -> Self {
        self.place.line = Some(line);
        self
    }

    pub(crate) fn in_file(mut self, file: &Path) -> Self {
        self.place.file = Some(file.to_owned());
        self
    }
}

/// Reads as the start of a message: `file:line: `, or as much of that as is known.
impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.file.as_ref().map(|file| Printable(file.display())), self.line) {
            (Some(file), Some(line)) => write!(formatter, "{file}:{line}: "),
            (Some(file), None) => write!(formatter, "{file}: "),
            (None, Some(line)) => write!(formatter, "line {line}: "),
            (None, None) => Ok(()),
        }
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.place)?;
        if let Some(rule) = &self.rule {
            write!(formatter, "`{}`: ", Printable(rule))?;
        }
        self.problem.fmt(formatter)
    }
}

impl std::error::Error for PolicyError {}
