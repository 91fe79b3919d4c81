//! Measures egress beside its peers, each in a sealed lab of its own.

mod chart;
mod contender;
mod inputs;
mod measures;
mod run;
mod site;
mod statistics;
mod table;

use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};

use contender::Kind;
use measures::Measure;
use run::Run;

/// Measure egress beside its peers, in interleaved rounds.
///
/// With EGRESS_BIN_DIR set, the binaries in that folder are measured and none is built.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
pub struct Options {
    /// What to measure; everything if nothing is named
    measures: Vec<Measure>,
    /// Only these contenders
    #[arg(long, value_name = "CONTENDER", value_delimiter = ',')]
    only: Vec<Kind>,
    /// Rounds for each measure; those that take long make do with a fifth [default: 30]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Six rounds, on inputs a tenth of the size
    #[arg(long)]
    quick: bool,
    /// Draw docs/bench.svg from what was measured
    #[arg(long, conflicts_with = "quick")]
    chart: bool,
    /// The folder into which npm has installed sandbox-runtime
    #[arg(long, hide = true)]
    sandbox_runtime: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let chosen =
        |measure: &&Measure| options.measures.is_empty() || options.measures.contains(measure);
    let start = Instant::now();
    let mut run = Run::new(&options);
    for measure in Measure::value_variants().iter().filter(chosen) {
        measure.take(&mut run);
    }
    let tables = run.tables;
    if tables.iter().any(|table| !table.targets.is_empty()) {
        println!("\nTargets");
    }
    for table in &tables {
        table.targets.iter().for_each(|target| println!("  {}: {target}", table.title));
    }
    println!(
        "\nTook {} s. Brackets hold the 95% interval of a median, or the range of up to 8 rounds.",
        start.elapsed().as_secs()
    );
    if options.chart {
        std::fs::write(chart::PATH, chart::draw(&tables)?)?;
    }
    Ok(())
}
