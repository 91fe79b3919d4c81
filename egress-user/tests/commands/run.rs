//! Runs the `egress` binary in the folder of samples.

use std::io::{Seek, Write};
use std::process::Command;

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_egress"));
    command.args(arguments).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples"));
    command
}

pub fn egress(arguments: &[&str], stdin: impl AsRef<[u8]>) -> Outcome {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(stdin.as_ref()).unwrap();
    input.rewind().unwrap();
    let output = command(arguments).stdin(input).output().unwrap();
    Outcome {
        status: output.status.code().expect("an exit, not a signal"),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Outcome {
    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
