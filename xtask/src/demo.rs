//! Shows the firewall at work in the sealed lab.

use anyhow::Result;
use xshell::cmd;

use crate::{setup, workspace};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<()> {
    let sh = workspace::shell()?;
    setup::install(&sh, setup::LAB)?;
    cmd!(sh, "cargo build --bins --package egress-user --package egress-tests").run()?;
    setup::as_root(&sh, workspace::target_dir().join("debug/demo")).run()?;
    Ok(())
}
