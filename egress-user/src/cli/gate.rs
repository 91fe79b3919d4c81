//! Answering `--ask` from another terminal.

use super::live::require_outside;
use crate::supervisor::client;
use crate::supervisor::protocol::{Choice, Question, Reply, Request};
use crate::text::Printable;
use anyhow::{Context, Result};
use std::io::{self, Write};

#[derive(Debug, clap::Subcommand)]
pub enum GateCommand {
    /// List the requests that wait for an answer
    Pending {
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Allow a request, for the rest of its sandbox's run
    Approve {
        /// The code shown with the request
        code: String,
        /// For one connection only
        #[arg(long)]
        once: bool,
    },
    /// Refuse a request
    Reject {
        /// The code shown with the request
        code: String,
    },
}

impl GateCommand {
    pub fn run(self) -> Result<()> {
        require_outside()?;
        match self {
            Self::Pending { json } => pending().try_for_each(|(_, question)| show(&question, json)),
            Self::Approve { code, once: true } => answer(code, Choice::Once),
            Self::Approve { code, once: false } => answer(code, Choice::ForTheRun),
            Self::Reject { code } => answer(code, Choice::Refuse),
        }
    }
}

/// Each question with the id of its sandbox.
fn pending() -> impl Iterator<Item = (String, Question)> {
    client::reachable().into_iter().flat_map(|id| {
        let questions = match client::request(&id, &Request::Pending) {
            Ok((Reply::Pending(questions), _)) => questions,
            _ => Vec::new(),
        };
        questions.into_iter().map(move |question| (id.clone(), question))
    })
}

fn show(question: &Question, json: bool) -> Result<()> {
    let text = if json {
        crate::record::line(question)?
    } else {
        format!(
            "{}  {}\n{}\n",
            Printable(&question.code),
            Printable(&question.name),
            question.evidence()
        )
        .into()
    };
    Ok(io::stdout().write_all(&text)?)
}

fn answer(code: String, choice: Choice) -> Result<()> {
    let (id, question) = pending()
        .find(|(_, question)| question.code.eq_ignore_ascii_case(&code))
        .context("no request has that code: it is mistyped, has been answered or has expired. See `egress pending`")?;
    client::request(&id, &Request::Answer { code, choice })?;
    Ok(writeln!(io::stdout(), "{}: {}", Printable(question.name), choice.outcome())?)
}
