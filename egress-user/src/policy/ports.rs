//! The part of a rule after its colon.

use super::Problem;
use egress_common::Protocol;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

pub(crate) const EVERY_NUMBER: RangeInclusive<u16> = 0..=u16::MAX;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ports {
    pub numbers: RangeInclusive<u16>,
    pub suffix: Option<Suffix>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Suffix {
    Tcp,
    Udp,
    /// TCP, with no check of the name.
    Raw,
}

impl Ports {
    pub const EVERY: Self = Self { numbers: EVERY_NUMBER, suffix: None };

    pub fn one(number: u16, suffix: Option<Suffix>) -> Self {
        Self { numbers: number..=number, suffix }
    }

    pub fn protocol(&self) -> Option<Protocol> {
        self.suffix.map(|suffix| match suffix {
            Suffix::Tcp | Suffix::Raw => Protocol::Tcp,
            Suffix::Udp => Protocol::Udp,
        })
    }
}

fn number(digits: &str) -> Result<u16, Problem> {
    let parsed = digits.parse().ok().filter(|number| *number != 0 && !digits.starts_with('+'));
    parsed.ok_or(Problem::BadPorts)
}

impl FromStr for Ports {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (numbers, suffix) = match text.to_ascii_lowercase().split_once('/') {
            None => (text, None),
            Some((numbers, "tcp")) => (&text[..numbers.len()], Some(Suffix::Tcp)),
            Some((numbers, "udp")) => (&text[..numbers.len()], Some(Suffix::Udp)),
            Some((numbers, "raw")) => (&text[..numbers.len()], Some(Suffix::Raw)),
            Some(_) => return Err(Problem::BadPorts),
        };
        let numbers = match numbers.split_once('-') {
            _ if numbers == "*" => EVERY_NUMBER,
            Some((first, last)) => number(first)?..=number(last)?,
            None => number(numbers).map(|only| only..=only)?,
        };
        if numbers.is_empty() { Err(Problem::BadPorts) } else { Ok(Self { numbers, suffix }) }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.numbers.start(), self.numbers.end()) {
            _ if self.numbers == EVERY_NUMBER => formatter.write_str("*"),
            (first, last) if first == last => write!(formatter, "{first}"),
            (first, last) => write!(formatter, "{first}-{last}"),
        }?;
        formatter.write_str(match self.suffix {
            None => "",
            Some(Suffix::Tcp) => "/tcp",
            Some(Suffix::Udp) => "/udp",
            Some(Suffix::Raw) => "/raw",
        })
    }
}
