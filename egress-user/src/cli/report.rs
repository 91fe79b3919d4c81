//! `egress report`.

use crate::report::{Style, Summary};
use crate::text::Printable;
use anyhow::Context;
use std::fs::File;
use std::io::{BufWriter, Write, stdin, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// A file that --log wrote; - reads stdin
    log: PathBuf,
    /// Write Markdown, as for a CI job's summary
    #[arg(long)]
    markdown: bool,
    /// The most hosts or processes to show for each verdict
    #[arg(long, value_name = "N", default_value_t = 50)]
    top: usize,
}

impl ReportArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let summary = if self.log == Path::new("-") {
            Summary::read(stdin().lock())
        } else {
            File::open(&self.log).context("cannot read it").and_then(Summary::read)
        };
        let summary = summary.with_context(|| Printable(self.log.display()).to_string())?;
        let mut out = BufWriter::new(stdout().lock());
        summary.write(
            &mut out,
            if self.markdown { Style::Markdown } else { Style::Plain },
            self.top,
        )?;
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}
