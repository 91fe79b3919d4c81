//! Downloads and tools kept per user, so that every checkout shares them.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// The cached folder called `name`, which `fill` makes the first time it is asked for.
///
/// `fill` gets a path that does not exist yet. Other processes wait for it, and what an
/// interrupted one left is thrown away.
pub fn entry(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = directory()?;
    let folder = cache.join(name);
    let complete = folder.join(".complete");

    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !complete.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fill(&folder).with_context(|| format!("cannot prepare {}", folder.display()))?;
        File::create(complete)?;
    }
    Ok(folder)
}

/// The program of the crate `name` at `version`: the one on `PATH`, or else a cached build.
pub fn cargo_tool(sh: &Shell, name: &str, version: &str) -> Result<PathBuf> {
    let installed = cmd!(sh, "{name} --version").ignore_stderr().read();
    if installed.is_ok_and(|line| line == format!("{name} {version}")) {
        return Ok(name.into());
    }
    let tools = entry(&format!("{name}-{version}"), |folder| {
        Ok(cmd!(sh, "cargo install {name} --version {version} --locked --root {folder}").run()?)
    })?;
    Ok(tools.join("bin").join(name))
}

fn directory() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?
        .join("egress-xtask");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    Ok(cache)
}
