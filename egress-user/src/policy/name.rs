//! Host names in one spelling.

use super::Problem;
use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

const MAX_LABEL_LEN: usize = 63;
const MAX_NAME_LEN: usize = 253;

/// A host name in lower-case ASCII, with no trailing dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    /// Joins labels as they come off the wire. A label that holds a dot, a NUL or any other byte
    /// that a host name cannot hold gives `None`, so it can never pass for another name.
    pub fn from_labels<'a>(labels: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        let mut name = String::with_capacity(MAX_LABEL_LEN);
        for label in labels {
            let legal = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
            if !(1..=MAX_LABEL_LEN).contains(&label.len()) || !label.iter().all(legal) {
                return None;
            }
            if !name.is_empty() {
                name.push('.');
            }
            name.push_str(str::from_utf8(label).ok()?);
        }
        name.make_ascii_lowercase();
        (1..=MAX_NAME_LEN).contains(&name.len()).then(|| Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn shared_text(&self) -> Arc<str> {
        self.0.clone()
    }

    /// For text that a sandbox chose: the name, if a rule would read it as that one name. To a
    /// rule, `10.0.0.1` is an address and `.example.com` a wildcard.
    #[cfg(feature = "enforce")]
    pub(crate) fn fit_for_a_rule(text: &str) -> Option<Self> {
        use super::rule::{Host, Reach};
        match text.parse() {
            Ok(Host::Names(Reach::Exact, name)) if name.as_str() == text => Some(name),
            _ => None,
        }
    }

    /// The names above this one, nearest first: `b.c` and `c` for `a.b.c`.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('.').map(|(dot, _)| &self.0[dot + 1..])
    }

    /// The name itself if it has one label, otherwise its last label.
    pub(crate) fn top_level(&self) -> &str {
        self.ancestors().last().unwrap_or(&self.0)
    }
}

impl FromStr for Name {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let ascii = if text.is_ascii() {
            text.into()
        } else {
            idna::domain_to_ascii_cow(text.as_bytes(), idna::AsciiDenyList::URL)
                .map_err(|_| Problem::BadName)?
        };
        let relative = ascii.strip_suffix('.').unwrap_or(&ascii);
        Self::from_labels(relative.as_bytes().split(|byte| *byte == b'.')).ok_or(Problem::BadName)
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}
