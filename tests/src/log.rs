//! The file that `--log` writes.

use serde::Deserialize;
use serde_json::Value;

use crate::namespaces::Namespaces;

#[derive(Clone, Debug, Deserialize)]
pub struct Decision {
    pub sandbox: String,
    pub verdict: String,
    pub reason: String,
    pub rule: Option<String>,
    pub name: Option<String>,
    pub address: Option<String>,
    pub port: Option<u16>,
    pub protocol: Option<String>,
    pub pid: Option<u32>,
    pub command: Option<String>,
}

#[derive(Debug, Default)]
pub struct Log {
    pub text: String,
    pub records: Vec<Value>,
    /// The records that have a verdict.
    pub decisions: Vec<Decision>,
}

impl Log {
    /// Panics on a line that is not a record. A last line with no end is still being written.
    pub fn parse(text: String) -> Self {
        let records: Vec<Value> = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}")))
            .collect();
        let decisions = records
            .iter()
            .filter(|record| record.get("verdict").is_some())
            .map(|record| Decision::deserialize(record).unwrap_or_else(|e| panic!("{e}: {record}")))
            .collect();
        Self { text, records, decisions }
    }

    pub fn with_verdict<'a>(&'a self, verdict: &'a str) -> impl Iterator<Item = &'a Decision> {
        let decisions = self.decisions.iter();
        decisions.filter(move |decision| decision.verdict == verdict)
    }

    pub fn denials(&self) -> impl Iterator<Item = &Decision> {
        self.with_verdict("deny")
    }

    /// The records whose `event` is `kind`.
    pub fn events<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        let records = self.records.iter();
        records.filter(move |record| record["event"] == kind)
    }
}

pub(crate) struct LogFile {
    machine: Namespaces,
    path: String,
}

impl LogFile {
    pub fn new(machine: Namespaces, path: String) -> Self {
        Self { machine, path }
    }

    /// A run that was refused leaves no file, which reads as an empty log.
    pub fn read(&self) -> Log {
        let bytes = self.machine.enter(|| std::fs::read(&self.path));
        Log::parse(String::from_utf8(bytes.unwrap_or_default()).expect("a log in UTF-8"))
    }
}
