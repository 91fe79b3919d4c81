//! The command lines.

mod attach;
mod check;
mod gate;
mod import;
mod learn;
mod live;
mod oci;
pub mod policy_args;
mod presets;
mod report;
pub mod run;
pub mod sandbox_args;
mod why;

pub use run::{run_command, run_main};
pub(crate) use {live::require_outside, why::ask_the_resolver};

use clap::{CommandFactory, Parser, Subcommand};
use std::io;
use std::process::ExitCode;

/// The status for a bad call or policy, which is also clap's.
const FAILED: u8 = 2;

/// An egress firewall for AI agents. To run a command under it, see egress-run.
#[derive(Debug, Parser)]
#[command(name = "egress", version)]
struct Egress {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Say what would happen to a URL or a host:port, and why
    Check(Box<check::CheckArgs>),
    /// Sum up a log by host, process and reason
    Report(report::ReportArgs),
    /// Print the policy for another tool's list
    Import(import::ImportArgs),
    /// List the presets with their rules
    Presets(presets::PresetsArgs),
    /// Try each layer of enforcement on this machine, and say how to fix what is missing
    Doctor {
        #[arg(long, hide = true)]
        probe: bool,
    },
    /// Run a command with public hosts open, and write the tightest policy that it needed
    Learn(learn::LearnArgs),
    #[command(hide = true, disable_help_flag = true)]
    Run {
        #[arg(allow_hyphen_values = true)]
        _words: Vec<std::ffi::OsString>,
    },
    /// Inside a sandbox: print its latest denials
    Why,
    /// Enforce a policy on a running container, unit or cgroup, and print the sandbox's id
    Attach(Box<attach::AttachArgs>),
    /// Stop enforcing on what was attached to
    Detach(attach::DetachArgs),
    /// Wrap runc or crun, so that a container is enforced from its first instruction
    OciRuntime(oci::OciArgs),
    #[command(flatten)]
    Live(live::LiveCommand),
    #[command(flatten)]
    Gate(gate::GateCommand),
    /// Run the system service, through which any user can call egress-run without sudo
    Daemon {
        /// Serve Prometheus metrics on this loopback address, such as 127.0.0.1:9477
        #[arg(long, value_name = "ADDRESS:PORT")]
        metrics: Option<std::net::SocketAddr>,
    },
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check(args) => args.run(),
            Self::Report(args) => args.run(),
            Self::Import(args) => args.run(),
            Self::Presets(args) => args.run(),
            Self::Doctor { probe: false } => crate::doctor::run(),
            Self::Doctor { probe: true } => crate::doctor::probe(),
            Self::Learn(args) => args.run(),
            Self::Run { .. } => anyhow::bail!("to run a command, use `egress-run`"),
            Self::Why => why::run().map(|()| ExitCode::SUCCESS),
            Self::Attach(args) => args.run().map(|()| ExitCode::SUCCESS),
            Self::Detach(args) => args.run().map(|()| ExitCode::SUCCESS),
            Self::OciRuntime(args) => match args.run()? {},
            Self::Live(command) => command.run().map(|()| ExitCode::SUCCESS),
            Self::Gate(command) => command.run().map(|()| ExitCode::SUCCESS),
            Self::Daemon { metrics } => match crate::daemon::run(metrics)? {},
        }
    }
}

pub fn egress_command() -> clap::Command {
    Egress::command()
}

pub fn egress_main() -> ExitCode {
    let arguments = crate::launcher::arguments().map(oci::name_subcommand);
    arguments.and_then(|arguments| Egress::parse_from(arguments).command.run()).unwrap_or_else(
        |error| {
            // A reader such as `head` that has seen enough needs no message.
            let kind = error.downcast_ref().map(io::Error::kind);
            if kind != Some(io::ErrorKind::BrokenPipe) {
                eprintln!("egress: {error:#}");
            }
            ExitCode::from(FAILED)
        },
    )
}
