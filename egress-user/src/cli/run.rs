//! `egress-run`.

use super::sandbox_args::SandboxArgs;
use crate::launcher::{self, FAILED, Launch, Reporter};
use clap::{CommandFactory, Parser};
use std::ffi::OsString;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  egress-run --allow api.example.com -- curl https://api.example.com/
  egress-run --policy egress.toml --log egress.jsonl -- my-agent

The exit status is the command's; 125 if enforcement could not start, 126 if the command cannot
be run, 127 if it was not found.";

/// Run a command that can reach the hosts on its list, and nothing else
#[derive(Debug, Parser)]
#[command(name = "egress-run", version, after_help = EXAMPLES)]
#[command(override_usage = "egress-run [OPTIONS] -- COMMAND...")]
struct Run {
    /// Print no denials and no warnings
    #[arg(long, short)]
    quiet: bool,
    /// Exit 1 from a successful run that had a denial which no deny rule asked for
    #[arg(long)]
    fail_on_deny: bool,
    #[command(flatten)]
    command: CommandArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

#[derive(Clone, Debug, clap::Args)]
pub struct CommandArgs {
    /// Run the command as this user [default: you, or whoever called sudo]
    #[arg(long, value_name = "NAME|UID[:GID]")]
    pub user: Option<String>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub words: Vec<OsString>,
}

pub fn run_command() -> clap::Command {
    Run::command()
}

pub fn run_main() -> ExitCode {
    let run = || {
        let run = match Run::try_parse_from(launcher::arguments()?) {
            Ok(run) => run,
            Err(message) => {
                message.print()?;
                return Ok(ExitCode::from(if message.use_stderr() { FAILED } else { 0 }));
            }
        };
        let mut reporter = Reporter::new(run.quiet);
        let status = Launch::new(&run.command, &run.sandbox)?.run(&mut reporter)?;
        let fails = run.fail_on_deny && status.success() && reporter.saw_unasked_denial();
        anyhow::Ok(if fails { ExitCode::FAILURE } else { launcher::end_like(status) })
    };
    run().unwrap_or_else(|error| {
        eprintln!("egress: {error:#}");
        ExitCode::from(FAILED)
    })
}
