//! A command that is running in a lab.

use std::io::Write;
use std::process::{Child, Command, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::capture::Capture;
use crate::log::LogFile;
use crate::wait::holds_in_time;
use crate::{Log, Outcome};

/// Dropping this closes the command's input and leaves it to run until the lab ends.
pub struct Running {
    child: Child,
    description: String,
    stdout: Capture,
    stderr: Capture,
    log: Option<LogFile>,
}

impl Running {
    /// Streams that are not pipes count as empty.
    #[track_caller]
    pub(crate) fn start(mut command: Command, log: Option<LogFile>) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        let description = words.join(" ");
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("start {description}: {error}"),
        };
        let empty = || Capture::start(std::io::empty());
        Self {
            stdout: child.stdout.take().map_or_else(empty, Capture::start),
            stderr: child.stderr.take().map_or_else(empty, Capture::start),
            child,
            description,
            log,
        }
    }

    pub(crate) fn show_as_stdout(&mut self, output: Capture) {
        self.stdout = output;
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("signal the command");
    }

    #[track_caller]
    pub fn write_line(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("an open input");
        if let Err(error) = input.write_all(format!("{line}\n").as_bytes()) {
            self.fail(&format!("could not take {line:?}: {error}"));
        }
    }

    /// Writes `bytes` in the background and closes the input.
    pub(crate) fn feed(&mut self, bytes: Vec<u8>) {
        let mut input = self.child.stdin.take().expect("an open input");
        // A command may end without reading it all.
        std::thread::spawn(move || _ = input.write_all(&bytes));
    }

    #[track_caller]
    pub fn read_line(&mut self) -> String {
        self.read_until("\n")
    }

    /// Waits for `text` on stdout, and returns what came between the last match and this one.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> String {
        match self.stdout.read_until(text) {
            Some(before) => before,
            None => self.fail(&format!("never printed {text:?}")),
        }
    }

    /// As [`Running::read_until`], for stderr.
    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) -> String {
        match self.stderr.read_until(text) {
            Some(before) => before,
            None => self.fail(&format!("never printed {text:?} on stderr")),
        }
    }

    /// The log of a guarded job, as far as it is written.
    pub fn log(&self) -> Log {
        self.log.as_ref().map(LogFile::read).unwrap_or_default()
    }

    /// Waits for the process itself, whatever it leaves running.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        if !holds_in_time(|| self.child.try_wait().expect("wait").is_some()) {
            self.fail("did not end");
        }
        self.child.wait().expect("wait")
    }

    /// Closes the input, and waits for the command and for the end of its output.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        if !(self.stdout.wait_for_end() && self.stderr.wait_for_end()) {
            self.fail("did not end, or left something that holds its output open");
        }
        Outcome {
            status: self.wait(),
            stdout: self.stdout.so_far(),
            stderr: self.stderr.so_far(),
            log: self.log(),
            command: self.description,
        }
    }

    #[track_caller]
    pub(crate) fn fail(&self, what: &str) -> ! {
        let (stdout, stderr) = (self.stdout.so_far(), self.stderr.so_far());
        let command = &self.description;
        panic!("`{command}` {what}\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
    }
}
