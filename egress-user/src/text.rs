//! Keeps text from the agent or the user as text.

use std::fmt::{self, Display, Write};

/// Shows its content with control and invisible characters escaped, so that it cannot move the
/// cursor, start a line or reorder what is around it.
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut escaped = String::new();
        for character in self.0.to_string().chars() {
            match character {
                '\'' | '"' | '\\' => escaped.push(character),
                _ => write!(escaped, "{}", character.escape_debug())?,
            }
        }
        formatter.pad(&escaped)
    }
}
