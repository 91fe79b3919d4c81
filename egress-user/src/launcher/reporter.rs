//! Tells the person what was denied, on standard error.

use crate::hint;
use crate::record::{Record, Traffic, Verdict};
use crate::supervisor::protocol::{Feed, Notice};
use crate::text::Printable;
use nix::sys::termios::{LocalFlags, OutputFlags, tcgetattr};
use std::collections::HashSet;
use std::io::{self, Write};
use url::{Host, Url};

const PROXY_VARIABLES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

type Observer = Box<dyn FnMut(&Record)>;

#[derive(Default)]
pub struct Reporter {
    quiet: bool,
    observer: Option<Observer>,
    said: HashSet<String>,
    /// What was not shown, because the command had the screen.
    held: Vec<String>,
    unasked_denial: bool,
}

impl Reporter {
    pub fn new(quiet: bool) -> Self {
        Self { quiet, ..Self::default() }
    }

    /// Gives each distinct decision to `observer`, and shows only real denials.
    pub fn observing(observer: impl FnMut(&Record) + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..Self::default() }
    }

    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    pub fn saw_unasked_denial(&self) -> bool {
        self.unasked_denial
    }

    pub(super) fn feed(&self) -> Feed {
        if self.observer.is_some() { Feed::Everything } else { Feed::Refusals }
    }

    pub(super) fn warn(&mut self, warning: &str) {
        self.say(format!("warning: {warning}"));
    }

    /// A warning that `--quiet` does not silence.
    pub(super) fn insist(&self, warning: &str) {
        print(&format!("warning: {warning}"));
    }

    pub(super) fn hear(&mut self, notice: Notice) {
        match notice {
            Notice::Decision(record) => {
                self.unasked_denial |= record.is_unasked_denial();
                self.observer.iter_mut().for_each(|observe| observe(&record));
                if record.verdict == Verdict::Deny || self.observer.is_none() {
                    self.say(hint::describe(&record) + &proxy_remark(&record).unwrap_or_default());
                }
            }
            Notice::Unsent { count, unasked } => {
                self.unasked_denial |= unasked;
                self.say(format!("{count} more decisions are not shown: there were too many"));
            }
            Notice::Warning(warning) => self.warn(&Printable(warning).to_string()),
            // Whatever else is kept quiet, somebody must hear of this.
            Notice::Question(question) => print(&format!(
                "{} asks to reach {}. To allow it: egress approve {}, or open {}",
                Printable(question.command.as_deref().unwrap_or(&question.label)),
                question.name,
                question.code,
                question.link
            )),
        }
    }

    pub(super) fn finish(&mut self) {
        if !self.held.is_empty() {
            print("while the command had the screen:");
            self.held.drain(..).for_each(|line| print(&line));
        }
    }

    fn say(&mut self, line: String) {
        if self.quiet || !self.said.insert(line.clone()) {
            return;
        }
        self.held.push(line);
        if !is_screen_taken() {
            self.held.drain(..).for_each(|line| print(&line));
        }
    }
}

/// A shell's line editor also reads key by key, but unlike a program that draws the screen it
/// leaves Ctrl-C and line ends to the terminal.
fn is_screen_taken() -> bool {
    tcgetattr(io::stderr()).is_ok_and(|terminal| {
        let is_plain = terminal.local_flags.contains(LocalFlags::ISIG)
            && terminal.output_flags.contains(OutputFlags::OPOST | OutputFlags::ONLCR);
        !terminal.local_flags.contains(LocalFlags::ICANON) && !is_plain
    })
}

/// In one write, so that it does not mix with the command's. A closed stream is no failure.
fn print(line: &str) {
    let _ = io::stderr().write_all(format!("egress: {line}\n").as_bytes());
}

fn proxy_remark(record: &Record) -> Option<String> {
    let is_the_target = |variable: &&str| {
        let value = std::env::var(variable).unwrap_or_default();
        let Ok(proxy) =
            Url::parse(&format!("http://{}", value.rsplit("://").next().unwrap_or_default()))
        else {
            return false;
        };
        let is_host = match proxy.host() {
            Some(Host::Domain("localhost")) => {
                record.address.is_some_and(|address| address.is_loopback())
            }
            Some(Host::Domain(name)) => record.name.as_deref() == Some(name),
            Some(Host::Ipv4(address)) => record.address == Some(address.into()),
            Some(Host::Ipv6(address)) => record.address == Some(address.into()),
            None => false,
        };
        is_host
            && (record.protocol == Traffic::Dns
                || proxy.port().is_none_or(|port| record.port == Some(port)))
    };
    let variable = PROXY_VARIABLES.into_iter().find(is_the_target)?;
    Some(format!(". This is the proxy in {variable}: allowing it hands the decision to the proxy"))
}
