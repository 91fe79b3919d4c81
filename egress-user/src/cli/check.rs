//! `egress check`.

use super::policy_args::PolicyArgs;
use crate::hint::flag_for;
use crate::lines::{Line, Lines};
use crate::record::{self, Record, Traffic, Verdict};
use crate::text::Printable;
use crate::{Checker, Host, Permit, Violation};
use egress_common::{Address, Reason};
use jiff::Timestamp;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use tokio::runtime::Runtime;

/// A longer line is `bad-url`. Browsers stop at the same length.
const MAX_TARGET_BYTES: usize = 2 << 20;
/// How much of such a line the answer repeats.
const CUT_TARGET_BYTES: usize = 200;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 if all are allowed, 1 if not, 2 on a bad call or policy.")]
pub struct CheckArgs {
    /// An http or https URL, or host:port; - reads them from stdin, one a line
    #[arg(value_name = "TARGET", required = true)]
    targets: Vec<OsString>,
    /// Judge the text alone: look nothing up, and ignore this machine's own addresses
    #[arg(long)]
    offline: bool,
    /// Print one JSON object for each target
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(serde::Serialize)]
struct Answer<'a> {
    target: &'a str,
    allowed: bool,
    verdict: Verdict,
    reason: Reason,
    rule: Option<&'a str>,
    host: Option<&'a Host>,
    port: Option<u16>,
    addresses: &'a [IpAddr],
}

struct Answerer {
    checker: Checker,
    /// Runs the lookups. There is none when offline.
    runtime: Option<Runtime>,
    json: bool,
    /// Whether a refusal names the flag that would allow it. A list from stdin goes without.
    hints: bool,
    out: BufWriter<StdoutLock<'static>>,
    all_allowed: bool,
}

impl CheckArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let loaded = self.policy.load(std::env::home_dir().as_deref())?;
        for warning in &loaded.warnings {
            eprintln!("egress: warning: {warning}");
        }
        let runtime = || tokio::runtime::Builder::new_current_thread().build();
        let mut answerer = Answerer {
            checker: Checker::new(loaded.policy.build()),
            runtime: (!self.offline).then(runtime).transpose()?,
            json: self.json,
            hints: self.targets.iter().all(|target| target != "-"),
            out: BufWriter::with_capacity(64 << 10, io::stdout().lock()),
            all_allowed: true,
        };
        for target in &self.targets {
            match target.as_bytes() {
                b"-" => answerer.answer_stdin()?,
                bytes => answerer.answer(Line { bytes, cut: false })?,
            }
        }
        answerer.out.flush()?;
        Ok(if answerer.all_allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Answerer {
    fn answer_stdin(&mut self) -> io::Result<()> {
        let mut lines = Lines::new(io::stdin().lock(), MAX_TARGET_BYTES);
        loop {
            // The writer may be waiting for these answers before it sends more.
            if lines.may_block() {
                self.out.flush()?;
            }
            match lines.read()? {
                None => return Ok(()),
                // A program counts on one answer a line; a person's list has blank lines.
                Some(line) if !self.json && line.bytes.trim_ascii().is_empty() => {}
                Some(line) => self.answer(line)?,
            }
        }
    }

    fn answer(&mut self, line: Line<'_>) -> io::Result<()> {
        let bytes = if line.cut { &line.bytes[..CUT_TARGET_BYTES] } else { line.bytes };
        match str::from_utf8(bytes) {
            Ok(target) if !line.cut => self.print(target, &self.check(target))?,
            _ => self.print(&String::from_utf8_lossy(bytes), &Err(Reason::BadUrl.into()))?,
        }
        // The next lookup may be slow.
        if self.runtime.is_some() { self.out.flush() } else { Ok(()) }
    }

    fn check(&self, target: &str) -> Result<Permit, Violation> {
        match &self.runtime {
            Some(runtime) => runtime.block_on(self.checker.check_target(target)),
            None => self.checker.policy().check_target(target),
        }
    }

    fn print(&mut self, target: &str, outcome: &Result<Permit, Violation>) -> io::Result<()> {
        self.all_allowed &= outcome.is_ok();
        if self.json {
            return self.out.write_all(&record::line(&Answer::new(target, outcome))?);
        }
        describe(&mut self.out, target, outcome)?;
        if let Some(flag) = outcome.as_ref().err().filter(|_| self.hints).and_then(flag_to_allow) {
            write!(self.out, ". To allow it: {flag}")?;
        }
        self.out.write_all(b"\n")
    }
}

impl<'a> Answer<'a> {
    fn new(target: &'a str, outcome: &'a Result<Permit, Violation>) -> Self {
        match outcome {
            Ok(permit) => Self {
                target,
                allowed: true,
                verdict: match permit.reason {
                    Reason::Allowed => Verdict::Allow,
                    _ => Verdict::WouldDeny,
                },
                reason: permit.reason,
                rule: permit.rule.as_deref(),
                host: Some(&permit.host),
                port: Some(permit.port),
                addresses: &permit.addresses,
            },
            Err(violation) => Self {
                target,
                allowed: false,
                verdict: Verdict::Deny,
                reason: violation.reason,
                rule: violation.rule.as_deref(),
                host: violation.host.as_ref(),
                port: violation.port,
                addresses: &[],
            },
        }
    }
}

/// What `egress-run` would propose after the same refusal.
fn flag_to_allow(violation: &Violation) -> Option<String> {
    flag_for(&Record {
        time: Timestamp::default(),
        sandbox: String::new(),
        verdict: Verdict::Deny,
        reason: violation.reason,
        rule: None,
        name: match violation.host.as_ref()? {
            Host::Name(name) => Some(name.to_string()),
            Host::Address(_) => None,
        },
        address: violation.address.map(|address| Address::from(address).judged().into()),
        port: violation.port,
        protocol: if violation.udp { Traffic::Udp } else { Traffic::Tcp },
        pid: None,
        command: None,
        nameless: false,
        inbound: false,
        approval_page: false,
    })
}

fn describe(
    out: &mut impl Write,
    target: &str,
    outcome: &Result<Permit, Violation>,
) -> io::Result<()> {
    // Escaping would take as long as the check, and few targets need it.
    let plain = target.bytes().all(|byte| byte.is_ascii_graphic());
    let target: &dyn Display = if plain { &target } else { &Printable(target) };
    let (host, addresses) = match outcome {
        Ok(permit) => {
            match &permit.rule {
                Some(rule) => write!(out, "allow  {target}  by {rule}")?,
                None => {
                    write!(out, "would-deny  {target}  passes under audit ({})", permit.reason)?
                }
            }
            (Some(&permit.host), permit.addresses.as_slice())
        }
        Err(violation) => {
            write!(out, "deny   {target}  {violation}")?;
            if let Some(rule) = &violation.rule {
                write!(out, ": {rule}")?;
            }
            (violation.host.as_ref(), violation.address.as_slice())
        }
    };
    if let (Some(Host::Name(_)), [first, others @ ..]) = (host, addresses) {
        write!(out, ", at {first}")?;
        others.iter().try_for_each(|address| write!(out, " {address}"))?;
    }
    Ok(())
}
