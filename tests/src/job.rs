//! A command that is about to run in a lab.

use std::ffi::{OsStr, OsString};
use std::process::{Command, Stdio};

use crate::log::LogFile;
use crate::namespaces::Namespaces;
use crate::plan::{USER_ID, USER_NAME};
use crate::{Outcome, Probe, Running, Terminal, sys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Root,
    /// [`USER_NAME`].
    Ordinary,
}

impl User {
    pub const BOTH: [Self; 2] = [Self::Root, Self::Ordinary];
}

#[must_use = "a job does nothing until it is run"]
pub struct Job {
    command: Command,
    /// What follows `--`, when the command is `egress-run`.
    wrapped: Option<Vec<OsString>>,
    log: Option<LogFile>,
    input: Vec<u8>,
}

impl Job {
    pub(crate) fn new(command: Command) -> Self {
        Self { command, wrapped: None, log: None, input: Vec::new() }
    }

    pub(crate) fn wrapping(
        mut self,
        words: impl IntoIterator<Item: AsRef<OsStr>>,
        machine: Namespaces,
        log: String,
    ) -> Self {
        self.wrapped = Some(Vec::new());
        self.log = Some(LogFile::new(machine, log));
        self.args(words)
    }

    /// Adds arguments to the command; for a guarded job, to the one inside.
    pub fn args(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let words = words.into_iter().map(|word| word.as_ref().to_owned());
        match &mut self.wrapped {
            Some(wrapped) => wrapped.extend(words),
            None => _ = self.command.args(words),
        }
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Who the command runs as. For a guarded job, root calls `egress-run` with `--user`.
    pub fn user(mut self, user: User) -> Self {
        match (user, &self.wrapped) {
            (User::Root, _) => {}
            (User::Ordinary, Some(_)) => _ = self.command.args(["--user", USER_NAME]),
            (User::Ordinary, None) => sys::become_user(&mut self.command, USER_ID),
        }
        self
    }

    /// What [`Job::run`] gives the command to read.
    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// Runs the command to its end.
    #[track_caller]
    pub fn run(mut self) -> Outcome {
        let input = std::mem::take(&mut self.input);
        let mut running = self.spawn();
        running.feed(input);
        running.finish()
    }

    /// Starts the command with pipes for its three streams.
    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let log = self.log.take();
        let mut command = self.into_command();
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Running::start(command, log)
    }

    /// Starts the command as the leader of a new terminal's session.
    #[track_caller]
    pub fn spawn_on_terminal(mut self) -> Terminal {
        let log = self.log.take();
        Terminal::start(self.into_command(), log)
    }

    /// Starts the command, which must be `probe` or end up in it, and waits until it answers.
    #[track_caller]
    pub fn probe(self) -> Probe {
        Probe::new(self.spawn())
    }

    /// The plain command, for a caller that wants its own streams or timing.
    pub fn into_command(mut self) -> Command {
        if let Some(wrapped) = self.wrapped {
            self.command.arg("--").args(wrapped);
        }
        self.command
    }
}
