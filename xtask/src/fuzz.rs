//! Runs the fuzz targets in `fuzz/`, each for a fixed time.

use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::{cache, workspace};

const CARGO_FUZZ_VERSION: &str = "0.13.2";

#[derive(clap::Args)]
pub struct Args {
    /// The targets to run; all of them if none is named
    targets: Vec<String>,
    /// How long each one runs
    #[arg(long, default_value = "600")]
    seconds: NonZeroU32,
}

pub fn run(Args { mut targets, seconds }: Args) -> Result<()> {
    let sh = workspace::shell()?;
    let fuzzer = cache::cargo_tool(&sh, "cargo-fuzz", CARGO_FUZZ_VERSION)?;
    if targets.is_empty() {
        targets = cmd!(sh, "{fuzzer} list").read()?.lines().map(String::from).collect();
    }
    ensure!(!targets.is_empty(), "there is no fuzz target");
    for target in targets {
        // New inputs go to the first folder, so the seeds stay as they are.
        let corpus = sh.create_dir(format!("fuzz/corpus/{target}"))?;
        let seeds = Some(format!("fuzz/seeds/{target}")).filter(|seeds| sh.path_exists(seeds));
        // The parsers are safe Rust, so a sanitizer would find nothing, and it needs nightly.
        cmd!(
            sh,
            "{fuzzer} run --sanitizer none --codegen-units 16 {target} {corpus} {seeds...} --"
        )
        .arg(format!("-max_total_time={seconds}"))
        .args(["-timeout=30", "-print_final_stats=1"])
        .run()?;
    }
    Ok(())
}
