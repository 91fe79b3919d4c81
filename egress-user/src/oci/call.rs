//! One call from an engine: runc's command line, with our own flags among the global ones.

use crate::text::Printable;
use anyhow::{Context, Error, Result, ensure};
use std::convert::Infallible;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The global flags of runc and crun that take a value. The value of one that is missing here
/// would be taken for the command, and refused.
const WITH_A_VALUE: [&str; 7] =
    ["--cgroup-manager", "--criu", "--log", "--log-format", "--log-level", "--root", "--rootless"];
const RUNTIMES: [&str; 2] = ["runc", "crun"];
/// Engines do not pass a `PATH` to every call, and each call must find the same runtime.
const FOLDERS: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

#[derive(Debug, Default)]
pub struct Call {
    pub policy: Option<PathBuf>,
    pub decision_log: Option<PathBuf>,
    runtime: Option<PathBuf>,
    global: Vec<String>,
    /// The command, and all that follows it.
    rest: Vec<String>,
}

impl Call {
    pub fn parse(arguments: Vec<std::ffi::OsString>) -> Result<Self> {
        let words: Result<Vec<_>, _> =
            arguments.into_iter().map(|word| word.into_string()).collect();
        let mut words = words.ok().context("an argument is not UTF-8")?.into_iter().peekable();
        let mut call = Self::default();
        while let Some(word) = words.next_if(|word| word.starts_with('-')) {
            let (flag, joined) = split(&word);
            let own = match flag {
                "--policy" => Some(&mut call.policy),
                "--decision-log" => Some(&mut call.decision_log),
                "--runtime" => Some(&mut call.runtime),
                _ => None,
            };
            if let Some(own) = own {
                let value = joined.map(str::to_owned).or_else(|| words.next());
                *own = Some(value.with_context(|| format!("{flag} needs a value"))?.into());
            } else {
                let value = words.next_if(|_| WITH_A_VALUE.contains(&word.as_str()));
                call.global.extend([word].into_iter().chain(value));
            }
        }
        call.rest = words.collect();
        Ok(call)
    }

    pub fn command(&self) -> Option<&str> {
        self.rest.first().map(String::as_str)
    }

    /// The value of one of the command's flags, under either of its names.
    pub fn value_of(&self, names: [&str; 2]) -> Option<&Path> {
        last_value(&self.rest, &names).map(Path::new)
    }

    /// The container's id comes last, in each call that an engine makes.
    pub fn ask_state(&self) -> Result<Vec<u8>> {
        let id = self.rest[1..].last().context("no container was named")?;
        let asked = self.runtime()?.args(["state", id]).stdin(Stdio::null()).output();
        let output = asked.context("cannot run the runtime")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the runtime says: {}", Printable(complaint.trim()));
        Ok(output.stdout)
    }

    pub fn hand_over(&self) -> Result<Infallible> {
        let mut runtime = self.runtime()?;
        let error = runtime.args(&self.rest).exec();
        Err(error).with_context(|| format!("cannot run {}", runtime.get_program().display()))
    }

    /// containerd shows its user the last error in runc's log, and not what was printed.
    pub fn tell_engine(&self, error: &Error) {
        // crun also takes `file:PATH`, and `journald:` or `syslog:` with an id.
        let is_a_file = |log: &&str| !log.starts_with("journald:") && !log.starts_with("syslog:");
        let Some(log) = last_value(&self.global, &["--log"]).filter(is_a_file) else { return };
        let log = log.strip_prefix("file:").unwrap_or(log);
        let message = format!("egress: {error:#}");
        let line = match last_value(&self.global, &["--log-format"]) {
            Some("json") => {
                let time = jiff::Timestamp::now();
                serde_json::json!({"level": "error", "msg": message, "time": time}).to_string()
            }
            _ => message,
        };
        // The error is printed as well.
        let _ = File::options()
            .create(true)
            .append(true)
            .open(log)
            .and_then(|mut log| log.write_all(format!("{line}\n").as_bytes()));
    }

    fn runtime(&self) -> Result<Command> {
        let mut usual =
            RUNTIMES.iter().flat_map(|name| FOLDERS.map(|folder| Path::new(folder).join(name)));
        let program = self.runtime.clone().or_else(|| usual.find(|path| path.exists()));
        let mut runtime = Command::new(
            program.context("neither runc nor crun is installed: name one with --runtime")?,
        );
        runtime.args(&self.global);
        Ok(runtime)
    }
}

/// `--flag=value` as its two parts.
fn split(word: &str) -> (&str, Option<&str>) {
    word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)))
}

fn last_value<'a>(words: &'a [String], names: &[&str]) -> Option<&'a str> {
    let at = words.iter().rposition(|word| names.contains(&split(word).0))?;
    split(&words[at]).1.or(words.get(at + 1).map(String::as_str))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Call> {
        Call::parse(line.split(' ').map(Into::into).collect())
    }

    #[test]
    fn our_flags_are_taken_out_of_the_global_ones_only() {
        let call = parse(
            "--root /state --policy=/p --systemd-cgroup --log=/log --runtime /crun \
             create -b /old --bundle=/new --policy x id",
        )
        .unwrap();
        assert_eq!((call.command(), call.policy.as_deref()), (Some("create"), Some("/p".as_ref())));
        assert_eq!(call.global, ["--root", "/state", "--systemd-cgroup", "--log=/log"]);
        assert_eq!(call.value_of(["--bundle", "-b"]), Some("/new".as_ref()));
        assert_eq!(call.rest.len(), 7);
        assert_eq!(call.runtime().unwrap().get_program(), "/crun");
    }

    #[test]
    fn a_call_may_lack_a_command_but_not_a_value() {
        assert_eq!(parse("--version").unwrap().command(), None);
        assert_eq!(parse("--policy").unwrap_err().to_string(), "--policy needs a value");
    }
}
