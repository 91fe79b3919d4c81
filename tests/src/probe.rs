//! The test's end of a conversation with the `probe` binary.

use std::io::{self, Read, Write};

use crate::{Outcome, Running};

/// A running `probe`, which tries what it is asked to and reports how that went. `probe --help`
/// lists the requests.
pub struct Probe(pub Running);

impl Probe {
    #[track_caller]
    pub(crate) fn new(mut running: Running) -> Self {
        running.read_until("ready\n");
        Self(running)
    }

    /// Returns `ok`, the result, or the name of the error (`EPERM`).
    #[track_caller]
    pub fn ask(&mut self, request: impl AsRef<str>) -> String {
        self.0.write_line(request.as_ref());
        self.0.read_line()
    }

    #[track_caller]
    pub fn expect(&mut self, request: impl AsRef<str>, expected: &str) {
        let request = request.as_ref();
        let answer = self.ask(request);
        if answer != expected {
            let what = format!("answered {request:?} with {answer:?}, not {expected:?}");
            self.0.fail(&what);
        }
    }

    /// Expects any error from the kernel but a time-out.
    #[track_caller]
    pub fn expect_refusal(&mut self, request: impl AsRef<str>) {
        let request = request.as_ref();
        let answer = self.ask(request);
        let timed_out = ["ETIMEDOUT", "EAGAIN"].contains(&answer.as_str());
        if !answer.starts_with('E') || timed_out {
            let what = format!("answered {request:?} with {answer:?}, not a refusal");
            self.0.fail(&what);
        }
    }

    /// Opens a TCP connection from where the probe runs, for the test to speak through.
    #[track_caller]
    pub fn open(&mut self, target: impl AsRef<str>) -> Wire<'_> {
        self.expect(format!("open {}", target.as_ref()), "ok");
        Wire(self)
    }

    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.0.finish()
    }
}

/// The probe's open connection. Each write here is one write there, with Nagle's delay off.
pub struct Wire<'a>(pub &'a mut Probe);

impl Wire<'_> {
    /// Reads until `text` has come or the connection has ended, and returns all that came.
    pub fn read_through(&mut self, text: &str) -> String {
        let mut seen = String::new();
        let mut chunk = [0; 4096];
        while !seen.contains(text) {
            match self.read(&mut chunk) {
                Ok(length @ 1..) => seen += &String::from_utf8_lossy(&chunk[..length]),
                _ => break,
            }
        }
        seen
    }
}

impl Read for Wire<'_> {
    /// Panics on a time-out, because no verdict may leave a client hanging.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let answer = self.0.ask(format!("read {}", buffer.len()));
        if answer == "EAGAIN" {
            self.0.0.fail("was left waiting on its connection");
        }
        let bytes = hex::decode(&answer).map_err(|_| io::Error::other(answer))?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}

impl Write for Wire<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.ask(format!("write {}", hex::encode(bytes))).as_str() {
            "ok" => Ok(bytes.len()),
            error => Err(io::Error::other(error)),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
