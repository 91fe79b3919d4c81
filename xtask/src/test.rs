//! Runs the unit tests and the end-to-end suite on this machine's kernel.

use std::num::NonZero;

use anyhow::Result;
use xshell::cmd;

use crate::{setup, workspace};

/// Only the end-to-end suite needs root, so only its executable goes through sudo.
const SUDO_RUNNER: &str = r#"target.'cfg(all())'.runner = ['sh', '-c', '''
case $0 in
    */e2e-*) exec sudo --preserve-env=EGRESS_TEST_UNIX_CLOSED,RUST_TEST_THREADS "$0" "$@" ;;
    *) exec "$0" "$@" ;;
esac''']"#;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose name holds one of these
    filters: Vec<String>,
}

pub fn run(Args { filters }: Args) -> Result<()> {
    setup::run(setup::Args {})?;
    let sh = workspace::shell()?;
    if sh.var_os("RUST_TEST_THREADS").is_none() {
        // A lab spends much of its time waiting.
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        sh.set_var("RUST_TEST_THREADS", (2 * cores).to_string());
    }
    // `cargo test` alone does not promise to build the binaries that another package's tests run.
    cmd!(sh, "cargo build --workspace --all-features --bins --tests").run()?;
    let runner = if setup::is_root() { &[][..] } else { &["--config", SUDO_RUNNER] };
    cmd!(sh, "cargo test {runner...} --workspace --all-features --no-fail-fast -- {filters...}")
        .run()?;
    Ok(())
}
