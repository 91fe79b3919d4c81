//! Writes policy files, with comments, and adds to them without disturbing what is there.

use super::file::FORMAT;
use crate::text::Printable;
use anyhow::Context;
use std::fmt::{self, Write};
use toml_edit::{Array, DocumentMut, RawString, Value};

const INDENT: &str = "\n    ";

/// The lists of a policy file, in the order in which they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Allow,
    AllowPrivate,
    Deny,
    Listen,
    AllowUnix,
    Write,
    Hide,
}

impl Key {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::AllowPrivate => "allow_private",
            Self::Deny => "deny",
            Self::Listen => "listen",
            Self::AllowUnix => "allow_unix",
            Self::Write => "write",
            Self::Hide => "hide",
        }
    }
}

/// One line of a list.
pub struct Entry {
    pub key: Key,
    pub value: String,
    pub comment: Option<String>,
    /// Otherwise it is written as a comment, for a person to enable.
    pub in_force: bool,
}

impl Entry {
    pub fn new(key: Key, value: impl fmt::Display) -> Self {
        Self { key, value: value.to_string(), comment: None, in_force: true }
    }

    pub fn because(self, comment: impl fmt::Display) -> Self {
        Self { comment: Some(comment.to_string()), ..self }
    }

    pub fn disabled(self) -> Self {
        Self { in_force: false, ..self }
    }

    pub fn commented_out(&self) -> String {
        format!("# {},", Printable(Value::from(&self.value)))
    }
}

pub struct Document(DocumentMut);

impl Document {
    /// A policy with no rules, under these lines of comment.
    pub fn new(heading: &[String]) -> anyhow::Result<Self> {
        let comments: String =
            heading.iter().map(|line| format!("# {}\n", Printable(line))).collect();
        Self::parse(&format!("{comments}version = {FORMAT}\n"))
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Ok(Self(text.parse()?))
    }

    /// Adds each entry to the end of its list.
    pub fn extend(&mut self, mut entries: Vec<Entry>) -> anyhow::Result<()> {
        entries.sort_by_key(|entry| entry.key);
        for group in entries.chunk_by(|a, b| a.key == b.key) {
            let name = group[0].key.name();
            if !self.0.contains_key(name) {
                let key =
                    toml_edit::Key::new(name).with_leaf_decor(toml_edit::Decor::new("\n", " "));
                self.0.insert_formatted(&key, toml_edit::value(Array::new()));
            }
            let list =
                self.0[name].as_array_mut().with_context(|| format!("{name} is not a list"))?;
            append(list, group)?;
        }
        Ok(())
    }
}

/// A comment after a value belongs, in toml_edit, to whatever comes next; `pending` carries it.
fn append(list: &mut Array, entries: &[Entry]) -> fmt::Result {
    let text = |raw: Option<&RawString>| raw.and_then(RawString::as_str).unwrap_or("").to_owned();
    let mut pending = String::new();
    if let Some(last) = list.iter_mut().last() {
        pending = text(last.decor().suffix());
        last.decor_mut().set_suffix("");
    }
    pending += &text(Some(list.trailing()));
    pending.truncate(pending.trim_end().len());
    for entry in entries {
        pending += INDENT;
        if entry.in_force {
            let value = Value::from(&entry.value);
            list.push_formatted(value.decorated(std::mem::take(&mut pending), ""));
        } else {
            pending += &entry.commented_out();
        }
        if let Some(comment) = &entry.comment {
            write!(pending, "  # {}", Printable(comment))?;
        }
    }
    list.set_trailing(pending + "\n");
    list.set_trailing_comma(true);
    Ok(())
}

impl fmt::Display for Document {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
