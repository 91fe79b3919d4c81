//! Builds and runs the benchmark, whose code is in `tests/src/bin/bench`.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cache, setup, workspace};

const SANDBOX_RUNTIME_VERSION: &str = "0.0.78";

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// Measures and options: see --help
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub fn run(Args { arguments }: Args) -> Result<()> {
    let sh = workspace::shell()?;
    cmd!(sh, "cargo build --profile harness --package egress-tests --bin bench --bin traffic")
        .run()?;
    let bench = workspace::target_dir().join("harness/bench");
    if arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
        return Ok(cmd!(sh, "{bench} --help").quiet().run()?);
    }
    setup::install(&sh, &[setup::LAB, setup::BENCH].concat())?;
    let sandbox_runtime = sandbox_runtime(&sh)?;
    let binaries = match std::env::var_os("EGRESS_BIN_DIR") {
        Some(folder) => std::path::absolute(folder)?,
        None => build_product(&sh)?,
    };
    setup::as_root(&sh, "env")
        .arg(format!("EGRESS_BIN_DIR={}", binaries.display()))
        .args([bench, "--sandbox-runtime".into(), sandbox_runtime])
        .args(arguments)
        .run()?;
    Ok(())
}

fn build_product(sh: &Shell) -> Result<PathBuf> {
    cmd!(
        sh,
        "cargo build --release --package egress-user --package xtask --features xtask/library"
    )
    .args(["--bin", "egress", "--bin", "egress-run", "--bin", "time-check-url"])
    .run()?;
    Ok(workspace::target_dir().join("release"))
}

fn sandbox_runtime(sh: &Shell) -> Result<PathBuf> {
    cache::entry(&format!("sandbox-runtime-{SANDBOX_RUNTIME_VERSION}"), |folder| {
        // With no scripts, none of its code runs outside the lab.
        cmd!(sh, "npm install --ignore-scripts --no-audit --no-fund --prefix {folder}")
            .arg(format!("@anthropic-ai/sandbox-runtime@{SANDBOX_RUNTIME_VERSION}"))
            .run()?;
        Ok(())
    })
}
