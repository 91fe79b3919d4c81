//! `egress import`.

use crate::import::Format;
use crate::policy::file::read_text;
use crate::text::Printable;
use anyhow::{anyhow, ensure};
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: 0 if all was translated, 1 if something was not, 2 on a bad file."
)]
pub struct ImportArgs {
    /// The other tool's file; - reads stdin
    file: PathBuf,
    /// The file's format, where its content does not show it
    #[arg(long, value_name = "FORMAT")]
    from: Option<Format>,
    /// The workflow's job, or the Cilium policy, to take from a file with several
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
}

impl ImportArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let path = if self.file == Path::new("-") { Path::new("/dev/stdin") } else { &self.file };
        let name = Printable(path.display());
        let text = read_text(path)?;
        let format = self.from.unwrap_or_else(|| Format::detect(&text));
        let translation = format
            .translate(&text, path, self.only.as_deref())
            .map_err(|error| anyhow!("{name}: {}", Printable(format_args!("{error:#}"))))?;
        for note in translation.notes() {
            eprintln!("egress: {}", Printable(note));
        }
        ensure!(
            translation.is_complete() || !translation.is_empty(),
            "{name}: nothing in it could be translated; --from names its format"
        );
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        stdout().write_all(translation.render(&file_name)?.as_bytes())?;
        Ok(if translation.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
