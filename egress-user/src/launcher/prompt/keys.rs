//! Tells what a person types from what the terminal sends by itself.

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;

/// Where in an escape sequence the input is.
#[derive(Clone, Copy, Default)]
pub enum Keys {
    #[default]
    Plain,
    Escape,
    Parameters,
    /// Such as the window's title, which the sandbox may have set to anything.
    Text,
}

impl Keys {
    /// Gives `byte` back unless it is part of a sequence.
    pub fn typed(&mut self, byte: u8) -> Option<u8> {
        *self = match (*self, byte) {
            (_, ESCAPE) => Self::Escape,
            (Self::Plain, _) => return Some(byte),
            (Self::Escape, b'[' | b'O') => Self::Parameters,
            (Self::Escape, b']' | b'P' | b'X' | b'^' | b'_') => Self::Text,
            (Self::Escape, _) | (Self::Parameters, b'@'..=b'~') | (Self::Text, BELL) => Self::Plain,
            (within, _) => within,
        };
        None
    }
}
