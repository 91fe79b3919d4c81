//! Builds the end-to-end suite, deals its tests out to the guests, and reads their verdicts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::guest::Guest;
use crate::{setup, workspace};

/// Unoptimised code is too slow under emulation, and a release build is too slow to compile.
const PROFILE: &str = "guest";

pub struct Suite {
    executable: PathBuf,
    tests: Vec<String>,
}

impl Suite {
    pub fn build(sh: &Shell) -> Result<Self> {
        setup::run(setup::Args {})?;
        // One command, so that the libraries that both packages use are compiled once.
        let messages = cmd!(sh, "cargo build --profile {PROFILE} --bins --test e2e")
            .args(["--package", "egress-user", "--package", "egress-tests"])
            .arg("--message-format=json-render-diagnostics")
            .read()?;
        let executable: PathBuf = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|message| message["target"]["name"] == "e2e")
            .find_map(|message| Some(message["executable"].as_str()?.into()))
            .context("cargo built no e2e executable")?;
        let tests = cmd!(sh, "{executable} --list --format terse")
            .read()?
            .lines()
            .filter_map(|line| Some(line.strip_suffix(": test")?.to_owned()))
            .collect();
        Ok(Self { executable, tests })
    }

    /// The run of the tests that belong in `guest`, if any of them pass the filters.
    pub fn job(&self, guest: &Guest, filters: &[String], all: bool) -> Option<Job> {
        let tests: Vec<&str> = self
            .tests
            .iter()
            .map(String::as_str)
            .filter(|test| filters.is_empty() || filters.iter().any(|part| test.contains(part)))
            .filter(|test| guest.runs(test, all || !filters.is_empty()))
            .collect();
        // Uncaptured, the cause of a failure shows at once, and survives a guest that then hangs.
        (!tests.is_empty()).then(|| Job {
            command: format!(
                "EGRESS_BIN_DIR={} {} --include-ignored --no-capture --exact {}",
                quoted(&workspace::target_dir().join(PROFILE)),
                quoted(&self.executable),
                tests.join(" "),
            ),
            test_count: Some(tests.len()),
        })
    }
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

/// What a guest is to do.
pub struct Job {
    pub command: String,
    test_count: Option<usize>,
}

impl Job {
    pub fn shell(command: &str) -> Self {
        Self { command: command.to_owned(), test_count: None }
    }

    /// An exit status of 0 is not enough: every test that was asked for must have passed.
    pub fn check(&self, output: &str) -> Result<()> {
        if let Some(count) = self.test_count {
            let verdict = format!("test result: ok. {count} passed; 0 failed; 0 ignored;");
            ensure!(
                output.lines().any(|line| line.starts_with(&verdict)),
                "the output does not say that all {count} tests passed"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vm::guest::GUESTS;

    fn suite() -> Suite {
        let tests = ["clients::curl", "dns_leaks::tcp", "guest::cron", "guest_sockets::sctp"];
        Suite { executable: "e2e".into(), tests: tests.map(String::from).into() }
    }

    fn job_for(name: &str, all: bool) -> Job {
        let guest = GUESTS.iter().find(|guest| guest.name == name).unwrap();
        suite().job(guest, &[], all).unwrap()
    }

    #[test]
    fn tests_are_dealt_out_by_whole_module_name() {
        for (guest, all, tests) in [
            ("6.1", false, "dns_leaks::tcp guest_sockets::sctp"),
            ("6.1", true, "clients::curl dns_leaks::tcp guest_sockets::sctp"),
            ("systemd", true, "guest::cron"),
        ] {
            let command = job_for(guest, all).command;
            assert_eq!(command.split_once("--exact ").unwrap().1, tests);
        }
    }

    #[test]
    fn a_missing_or_short_verdict_is_a_failure() {
        let job = job_for("6.1", false);
        let verdict = |passed| format!("test result: ok. {passed} passed; 0 failed; 0 ignored; 0");
        assert!(job.check(&verdict(2)).is_ok());
        assert!(job.check(&verdict(1)).is_err());
        assert!(job.check("test dns_leaks::tcp ... ok").is_err());
    }
}
