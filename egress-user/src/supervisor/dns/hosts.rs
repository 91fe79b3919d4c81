//! The sandbox's hosts file. Its programs read it themselves, so its entries count as answers.

use crate::policy::Name;
use std::collections::HashMap;
use std::net::IpAddr;

#[derive(Default)]
pub struct Hosts(HashMap<Name, Vec<IpAddr>>);

impl Hosts {
    /// Skips what the C library would skip.
    pub fn parse(text: &str) -> Self {
        let mut hosts = Self::default();
        for line in text.trim_start_matches('\u{feff}').lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_ascii_whitespace();
            let Some(Ok(address)) = words.next().map(str::parse) else { continue };
            for name in words.filter_map(|word| word.parse().ok()) {
                hosts.0.entry(name).or_default().push(address);
            }
        }
        hosts
    }

    pub fn get(&self, name: &Name) -> Option<&[IpAddr]> {
        self.0.get(name).map(Vec::as_slice)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Name, IpAddr)> {
        self.0
            .iter()
            .flat_map(|(name, addresses)| addresses.iter().map(move |address| (name, *address)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_comments_case_and_line_ends_are_read_as_libc_reads_them() {
        let hosts = Hosts::parse(
            "\u{feff}10.0.0.1\tDB.corp db # old\r\n\r\n#10.0.0.2 db\nnonsense db\n::2 db\n",
        );
        let addresses =
            |name: &str| hosts.get(&name.parse().unwrap()).map(|found| format!("{found:?}"));
        assert_eq!(addresses("db").unwrap(), "[10.0.0.1, ::2]");
        assert_eq!(addresses("db.corp").unwrap(), "[10.0.0.1]");
        assert_eq!(addresses("old"), None);
    }
}
