//! Fuzzes each parser for a fixed time.

use std::num::NonZeroU32;

use anyhow::{Result, bail};
use xshell::cmd;

use crate::{cache, workspace};

const CARGO_FUZZ_VERSION: &str = "0.13.2";
/// It has a target of its own, which generates its inputs and so needs no seeds.
const HELLO: &str = "hello";

#[derive(clap::Args)]
pub struct Args {
    /// `hello`, or a folder of fuzz/seeds; all of them if none is named
    parsers: Vec<String>,
    /// How long each one runs
    #[arg(long, default_value = "600")]
    seconds: NonZeroU32,
}

pub fn run(Args { mut parsers, seconds }: Args) -> Result<()> {
    let sh = workspace::shell()?;
    let seeded = sh.read_dir("fuzz/seeds")?;
    let seeded = seeded.iter().filter_map(|folder| folder.file_name()?.to_str());
    let known: Vec<_> = seeded.chain([HELLO]).map(String::from).collect();
    if let Some(unknown) = parsers.iter().find(|parser| !known.contains(parser)) {
        bail!("there is no parser `{unknown}`: choose among {}", known.join(", "));
    }
    if parsers.is_empty() {
        parsers = known;
    }
    let fuzzer = cache::cargo_tool(&sh, "cargo-fuzz", CARGO_FUZZ_VERSION)?;
    for parser in parsers {
        // New inputs go to the first folder, so the seeds stay as they are.
        let corpus = sh.create_dir(format!("fuzz/corpus/{parser}"))?;
        let seeds = (parser != HELLO).then(|| format!("fuzz/seeds/{parser}"));
        let target = if parser == HELLO { HELLO } else { "parsers" };
        // The parsers are safe Rust, so a sanitizer would find nothing, and it needs nightly.
        cmd!(
            sh,
            "{fuzzer} run --sanitizer none --codegen-units 16 {target} {corpus} {seeds...} --"
        )
        .env("PARSER", &parser)
        .arg(format!("-max_total_time={seconds}"))
        .args(["-timeout=30", "-print_final_stats=1"])
        .run()?;
    }
    Ok(())
}
