//! Policy files and list files.

use super::limits::MAX_FILE_BYTES;
use super::paths::PathList;
use super::rule::Effect;
use super::{PolicyBuilder, PolicyError, Problem};
use serde::Deserialize;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use toml::Spanned;

/// The version of the policy file's format.
pub const FORMAT: i64 = 1;

type List = Vec<Spanned<String>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PolicyFile {
    version: Option<Spanned<i64>>,
    allow: List,
    deny: List,
    allow_private: List,
    listen: List,
    allow_unix: List,
    write: List,
    hide: List,
    audit: bool,
}

/// All that can be read from a file of any version.
#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<i64>>,
}

/// Finds the line that a byte is on.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &[u8]) -> Self {
        Self((0..text.len()).filter(|offset| text[*offset] == b'\n').collect())
    }

    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|newline| *newline < offset) + 1
    }
}

/// Reads a text file of bounded size, without its byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String, PolicyError> {
    let refuse = |problem| PolicyError::from(problem).in_file(path);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(Problem::Unreadable(error.to_string())))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(refuse(Problem::TooLarge));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = Lines::of(error.as_bytes()).at(error.utf8_error().valid_up_to());
        refuse(Problem::NotUtf8).on_line(line)
    })?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// The lines of a list that hold more than a comment, with their numbers. A `#` inside a word
/// starts none, so that it cannot silently cut a rule short.
pub(crate) fn content_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(|line| {
        let line = line.trim_start_matches('\u{feff}');
        let mut hashes = line.match_indices('#').map(|(offset, _)| &line[..offset]);
        let code = hashes.find(|before| before.chars().last().is_none_or(char::is_whitespace));
        code.unwrap_or(line).trim()
    });
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

impl PolicyBuilder {
    /// Adds a TOML policy file.
    pub fn policy_file(self, path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        self.file(path.as_ref(), Self::toml)
    }

    /// Adds a file of allow rules, one a line, with `#` comments.
    pub fn allow_file(self, path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        self.file(path.as_ref(), Self::allow_list)
    }

    /// Adds the text of a policy file.
    pub fn toml(mut self, text: &str) -> Result<Self, PolicyError> {
        let lines = Lines::of(text.as_bytes());
        let file = parse(text, &lines)?;
        for (effect, list) in [
            (Effect::Allow, file.allow),
            (Effect::Deny, file.deny),
            (Effect::AllowPrivate, file.allow_private),
            (Effect::Listen, file.listen),
        ] {
            for rules in list {
                self.add_line(effect, rules.get_ref(), lines.at(rules.span().start))?;
            }
        }
        for (list, paths) in [
            (PathList::AllowUnix, file.allow_unix),
            (PathList::Write, file.write),
            (PathList::Hide, file.hide),
        ] {
            for path in paths {
                self.add_path(list, Path::new(path.get_ref()))
                    .map_err(|error| error.on_line(lines.at(path.span().start)))?;
            }
        }
        self.text.audit |= file.audit;
        Ok(self)
    }

    pub(crate) fn allow_list(mut self, text: &str) -> Result<Self, PolicyError> {
        for (line, rules) in content_lines(text) {
            self.add_line(Effect::Allow, rules, line)?;
        }
        Ok(self)
    }

    fn add_line(&mut self, effect: Effect, rules: &str, line: usize) -> Result<(), PolicyError> {
        let earlier = self.warnings.len();
        self.add_rules(effect, rules).map_err(|error| error.on_line(line))?;
        for warning in &mut self.warnings[earlier..] {
            warning.place.line = Some(line);
        }
        Ok(())
    }

    fn file(
        self,
        path: &Path,
        add: fn(Self, &str) -> Result<Self, PolicyError>,
    ) -> Result<Self, PolicyError> {
        let earlier = self.warnings.len();
        let mut builder = add(self, &read_text(path)?).map_err(|error| error.in_file(path))?;
        for warning in &mut builder.warnings[earlier..] {
            warning.place.file = Some(path.to_owned());
        }
        Ok(builder)
    }
}

fn parse(text: &str, lines: &Lines) -> Result<PolicyFile, PolicyError> {
    let check_version = |version: &Option<Spanned<i64>>| match version {
        Some(version) if *version.get_ref() != FORMAT => {
            let error = PolicyError::from(Problem::UnknownVersion(*version.get_ref()));
            Err(error.on_line(lines.at(version.span().start)))
        }
        _ => Ok(()),
    };
    match toml::from_str::<PolicyFile>(text) {
        Ok(file) => check_version(&file.version).map(|()| file),
        Err(error) => {
            // A newer file may have keys that we do not know; its version is the better answer.
            if let Ok(Versioned { version }) = toml::from_str(text) {
                check_version(&version)?;
            }
            let message = error.message().replace("a sequence", "a list, as in [\"example.com\"]");
            let mut refusal = PolicyError::from(Problem::Syntax(message));
            refusal.place.line = error.span().map(|span| lines.at(span.start));
            Err(refusal)
        }
    }
}
