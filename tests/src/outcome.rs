//! How a command ended, with assertions that show all of it when they fail.

use std::fmt;
use std::process::ExitStatus;

use crate::{Decision, Log};

pub struct Outcome {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// Empty unless the job was guarded.
    pub log: Log,
}

impl Outcome {
    #[track_caller]
    pub fn assert_that(&self, holds: bool, expected: &str) -> &Self {
        assert!(holds, "expected {expected}\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_code(&self, code: i32) -> &Self {
        self.assert_that(self.status.code() == Some(code), &format!("exit {code}"))
    }

    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        self.assert_code(0)
    }

    /// The command ran, and failed. A sandbox that did not start proves nothing.
    #[track_caller]
    pub fn assert_failure(&self) -> &Self {
        let failed = !matches!(self.status.code(), Some(0 | 125..=127));
        self.assert_that(failed, "the command to run and fail")
    }

    #[track_caller]
    pub fn assert_stdout_has(&self, text: &str) -> &Self {
        self.assert_that(self.stdout.contains(text), &format!("{text:?} on stdout"))
    }

    #[track_caller]
    pub fn assert_stderr_has(&self, text: &str) -> &Self {
        self.assert_that(self.stderr.contains(text), &format!("{text:?} on stderr"))
    }

    /// Returns the first denial in the log that has this reason.
    #[track_caller]
    pub fn assert_denied(&self, reason: &str) -> &Decision {
        match self.log.denials().find(|denial| denial.reason == reason) {
            Some(denial) => denial,
            None => panic!("expected a denial for {reason}\n{self}"),
        }
    }

    #[track_caller]
    pub fn assert_no_denial(&self) -> &Self {
        let clean = self.log.denials().next().is_none() && self.notices().is_empty();
        self.assert_that(clean, "no denial")
    }

    /// The lines that `egress-run` itself put on stderr.
    pub fn notices(&self) -> Vec<&str> {
        let lines = self.stderr.lines();
        lines.filter(|line| line.starts_with("egress: ")).collect()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "`{}`: {}", self.command, self.status)?;
        for (title, text) in
            [("stdout", &self.stdout), ("stderr", &self.stderr), ("log", &self.log.text)]
        {
            writeln!(out, "--- {title}\n{text:.4000}")?;
        }
        Ok(())
    }
}
