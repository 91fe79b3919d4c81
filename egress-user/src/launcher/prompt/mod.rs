//! Puts a question from `--ask` to the person at the terminal.
//!
//! The sandbox is frozen meanwhile, so it can neither draw over the prompt nor read the answer. It
//! could have made the terminal type a reply to an escape sequence, so allowing takes the code.

mod keys;

use crate::host::channel::Channel;
use crate::host::process::Status;
use crate::host::wait_readable;
use crate::supervisor::client;
use crate::supervisor::protocol::{Choice, Question, Reply, Request, ToKeeper};
use anyhow::Result;
use jiff::Timestamp;
use keys::Keys;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::SignalFd;
use nix::sys::termios::{
    FlowArg, FlushArg, SetArg, cfmakeraw, tcdrain, tcflow, tcflush, tcgetattr, tcsetattr,
};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

/// For output that was already on its way through a pipe.
const SETTLING_TIME: Duration = Duration::from_millis(100);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_ANSWER_LEN: usize = 32;

/// Undoes what would hide or garble the prompt: an unfinished sequence, colours and character
/// sets, held-back drawing, a scroll region, and another way of reporting keys.
const PLAIN_TERMINAL: &str = "\x18\x1b\\\x1b[?2026l\x1b7\x1b[r\x1b8\x1b[0m\x0f\x1b(B\x1b]110\x1b\\\x1b]111\x1b\\\x1b[?7h\x1b[>0u\r\n\x1b[J";
const EARLIER_KEYS: &str = "\x1b[<u";

/// Whether the job, or a group inside the sandbox, is in the foreground.
pub fn is_ours(terminal: &File, init: Pid) -> bool {
    let is_below_init = |group: Pid| {
        let parent = |pid: &Pid| {
            Some(Pid::from_raw(Status::of(*pid).ok()?.number("PPid", 10).ok()?.try_into().ok()?))
        };
        std::iter::successors(Some(group), parent).any(|pid| pid == init)
    };
    tcgetpgrp(terminal).is_ok_and(|group| group == getpgrp() || is_below_init(group))
}

/// False if there could be no prompt, so that the person must be told in another way.
pub fn ask(terminal: &File, id: &str, question: &Question, keeper: &mut Channel) -> Result<bool> {
    if !is_pending(id, question) {
        return Ok(true);
    }
    let mut freeze =
        |frozen| keeper.send(&ToKeeper::Freeze(frozen)).and_then(|()| client::hear(keeper));
    let asked =
        freeze(true).and_then(|_| with_the_terminal(terminal, || converse(terminal, id, question)));
    freeze(false).map(|_| asked.is_ok())
}

fn with_the_terminal(terminal: &File, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (foreground, settings) = (tcgetpgrp(terminal)?, tcgetattr(terminal)?);
    let mut raw = settings.clone();
    cfmakeraw(&mut raw);
    tcsetpgrp(terminal, getpgrp())?;
    tcsetattr(terminal, SetArg::TCSANOW, &raw)?;
    // Only this pair restarts output however it was stopped.
    tcflow(terminal, FlowArg::TCOOFF)?;
    tcflow(terminal, FlowArg::TCOON)?;
    let worked = work();
    tcsetattr(terminal, SetArg::TCSAFLUSH, &settings)?;
    tcsetpgrp(terminal, foreground)?;
    // Makes a full-screen program draw itself again.
    let _ = killpg(foreground, Signal::SIGWINCH);
    worked
}

fn converse(mut terminal: &File, id: &str, question: &Question) -> Result<()> {
    std::thread::sleep(SETTLING_TIME);
    tcdrain(terminal)?;
    tcflush(terminal, FlushArg::TCIFLUSH)?;
    write!(terminal, "{PLAIN_TERMINAL}{}", request(question).replace('\n', "\r\n"))?;
    let outcome = loop {
        write!(terminal, "> ")?;
        let Some(typed) = read_line(terminal, || is_pending(id, question))? else {
            break "no longer waiting".to_owned();
        };
        let choice = match typed.to_ascii_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
            [code] if code == question.code => Choice::Once,
            [code, "run"] if code == question.code => Choice::ForTheRun,
            // Not Enter alone: the person may have been typing to the command.
            ["n" | "no"] => Choice::Refuse,
            _ => {
                write!(terminal, "\r\nType the code to allow it, or n to refuse.\r\n")?;
                continue;
            }
        };
        let answered =
            client::request(id, &Request::Answer { code: question.code.clone(), choice });
        break answered.map_or_else(|error| format!("{error:#}"), |_| choice.outcome().to_owned());
    };
    Ok(write!(terminal, "\r\negress: {}: {outcome}\r\n{EARLIER_KEYS}", question.name)?)
}

fn request(question: &Question) -> String {
    let Question { code, name, .. } = question;
    let bold = |text: &str| format!("\x1b[1m{text}\x1b[0m");
    format!(
        "egress: the sandbox is paused, and asks to reach {}\n{}\n\
         Type one of these, or in {} seconds it is denied:\n  \
         {}      to allow one connection\n  \
         {}  to allow it for this run\n  \
         {}           to refuse\n",
        bold(name),
        question.evidence(),
        question.seconds_left(),
        bold(code),
        bold(&format!("{code} run")),
        bold("n"),
    )
}

/// `None` if the question goes away, or the launcher is told to end.
fn read_line(mut terminal: &File, is_wanted: impl Fn() -> bool) -> Result<Option<String>> {
    // Only watched: the signal stays pending, and is passed on to the command afterwards.
    let ending = SignalFd::new(&SigSet::from_iter([
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGQUIT,
    ]))?;
    let (mut line, mut keys) = (String::new(), Keys::default());
    loop {
        let [typed, must_end] =
            wait_readable([Some(terminal.as_fd()), Some(ending.as_fd())], Some(CHECK_INTERVAL))?;
        if must_end || !is_wanted() {
            return Ok(None);
        }
        if !typed {
            // A sequence that never ends must not swallow the answer.
            keys = Keys::default();
            continue;
        }
        let mut byte = [0];
        terminal.read_exact(&mut byte)?;
        let Some(key) = keys.typed(byte[0]) else { continue };
        match key {
            b'\r' | b'\n' => return Ok(Some(line)),
            // Ctrl-C and Ctrl-D.
            3 | 4 => return Ok(Some("n".to_owned())),
            8 | 0x7f if line.pop().is_some() => write!(terminal, "\x08 \x08")?,
            b' '..=b'~' if line.len() < MAX_ANSWER_LEN => {
                line.push(key.into());
                terminal.write_all(&byte)?;
            }
            _ => {}
        }
    }
}

fn is_pending(id: &str, question: &Question) -> bool {
    match client::request(id, &Request::Pending) {
        Ok((Reply::Pending(pending), _)) => pending.iter().any(|held| held.code == question.code),
        // A sandbox can keep the worker too busy to reply in time.
        _ => Timestamp::now() < question.expires,
    }
}
