//! Prints the seconds that the library takes to judge a file of URLs by a file of rules.
//!
//! It is built with the product, so that the rest of the benchmark does not depend on it.

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use egress::Policy;

#[derive(Parser)]
struct Files {
    rules: PathBuf,
    urls: PathBuf,
}

fn main() -> Result<()> {
    let files = Files::parse();
    let policy = Policy::builder().allow_file(&files.rules)?.build();
    let urls = std::fs::read_to_string(files.urls)?;
    let start = Instant::now();
    let allowed = urls.lines().filter(|url| black_box(policy.check_url(url)).is_ok()).count();
    println!("{}", start.elapsed().as_secs_f64());
    ensure!(allowed > 0, "no URL was allowed");
    Ok(())
}
