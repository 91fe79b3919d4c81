//! Writes the man pages and shell completions below the `share` folder that it is given.
//!
//! It is a program of its own because it links the product, which xtask must be able to do
//! without: the product cannot compile until xtask has built its kernel object.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use clap_complete::Shell;

/// Where each shell looks for the completions of a command called `NAME`.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "NAME"),
    (Shell::Fish, "fish/vendor_completions.d", "NAME.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_NAME"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(env::args_os().nth(1).context("usage: manuals FOLDER")?);
    let folder = |path| {
        let folder = share.join(path);
        fs::create_dir_all(&folder).map(|()| folder)
    };
    for mut command in [egress::cli::egress_command(), egress::cli::run_command()] {
        clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
        let name = command.get_name().to_owned();
        for (shell, path, pattern) in COMPLETIONS {
            let mut file = fs::File::create(folder(path)?.join(pattern.replace("NAME", &name)))?;
            clap_complete::generate(shell, &mut command, &name, &mut file);
        }
    }
    Ok(())
}
