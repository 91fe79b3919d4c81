//! Makes everything that a release consists of, in `target/dist`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::workspace;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const BINARIES: [&str; 2] = ["egress", "egress-run"];
const CRATES: [&str; 2] = ["egress-common", "egress-user"];

#[derive(clap::Args)]
pub struct Args {
    /// Package changes that are not committed yet
    #[arg(long)]
    allow_dirty: bool,
}

pub fn run(args: Args) -> Result<()> {
    let sh = workspace::shell()?;
    let dist = workspace::target_dir().join("dist");
    sh.remove_path(&dist)?;
    sh.create_dir(&dist)?;

    // First, because it is what refuses uncommitted changes.
    write_crates(&sh, &dist, args.allow_dirty)?;

    let staging = sh.create_temp_dir()?;
    let prefix = staging.path().join("usr");
    let target = cmd!(sh, "rustc --print host-tuple").read()?;
    install_files(&sh, &build_static_binaries(&sh, &target)?, &prefix)?;
    cmd!(sh, "chmod -R u=rwX,go=rX").arg(staging.path()).quiet().run()?;
    write_tarball(&sh, &prefix, &dist, &target)?;
    write_debian_package(&sh, staging.path(), &dist)?;
    write_checksums(&sh, &dist)
}

fn write_crates(sh: &Shell, dist: &Path, allow_dirty: bool) -> Result<()> {
    cmd!(sh, "cargo package --locked")
        .args(CRATES.map(|name| format!("--package={name}")))
        .args(allow_dirty.then_some("--allow-dirty"))
        .run()?;
    for name in CRATES {
        let archive = format!("package/{name}-{VERSION}.crate");
        sh.copy_file(workspace::target_dir().join(archive), dist)?;
    }
    Ok(())
}

fn build_static_binaries(sh: &Shell, target: &str) -> Result<[PathBuf; 2]> {
    // With an explicit target the flag spares procedural macros, which cannot be static.
    cmd!(sh, "cargo build --locked --release --package egress-user --target {target}")
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .run()?;
    let folder = workspace::target_dir().join(target).join("release");
    let binaries = BINARIES.map(|name| folder.join(name));
    for binary in &binaries {
        let dynamic_section = cmd!(sh, "readelf --dynamic {binary}").read()?;
        ensure!(!dynamic_section.contains("NEEDED"), "{} is not static", binary.display());
    }
    Ok(binaries)
}

/// Lays the product out as it is installed under `/usr`.
fn install_files(sh: &Shell, binaries: &[PathBuf], prefix: &Path) -> Result<()> {
    cmd!(sh, "install -D -t {prefix}/bin {binaries...}").run()?;
    cmd!(sh, "ln --symbolic egress {prefix}/bin/egress-oci-runtime").run()?;
    cmd!(sh, "install -D -m 644 -t {prefix}/lib/systemd/system packaging/egress.service").run()?;
    let documents = sh.create_dir(prefix.join("share/doc/egress"))?;
    cmd!(sh, "cp --recursive README.md docs LICENSE-APACHE LICENSE-MIT {documents}").run()?;
    cmd!(sh, "cargo run --quiet --locked --package xtask --features manuals --bin manuals")
        .arg(prefix.join("share"))
        .run()?;
    cmd!(sh, "gzip --best --no-name --recursive {prefix}/share/man").run()?;
    Ok(())
}

fn write_tarball(sh: &Shell, prefix: &Path, dist: &Path, target: &str) -> Result<()> {
    let name = format!("egress-{VERSION}-{target}");
    cmd!(sh, "tar --create --gzip --file {dist}/{name}.tar.gz -C {prefix}")
        .args(["--owner=0", "--group=0", "--sort=name"])
        .args([&format!("--transform=s,^[.],{name},"), "."])
        .run()?;
    Ok(())
}

fn write_debian_package(sh: &Shell, root: &Path, dist: &Path) -> Result<()> {
    let usage = cmd!(sh, "du --summarize --apparent-size --block-size=1K {root}").read()?;
    let size = usage.split_whitespace().next().context("du gave no size")?;
    let control = sh
        .read_file("packaging/debian/control")?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", &cmd!(sh, "dpkg --print-architecture").read()?)
        .replace("@SIZE@", size);

    let scripts = ["postinst", "prerm", "postrm"].map(|name| format!("packaging/debian/{name}"));
    cmd!(sh, "install -D -t {root}/DEBIAN {scripts...}").run()?;
    sh.write_file(root.join("DEBIAN/control"), control)?;
    cmd!(sh, "dpkg-deb --root-owner-group --build {root} {dist}").run()?;
    Ok(())
}

fn write_checksums(sh: &Shell, dist: &Path) -> Result<()> {
    let _inside = sh.push_dir(dist);
    let files = sh.read_dir(".")?;
    let names = files.iter().filter_map(|file| file.file_name());
    let sums = cmd!(sh, "sha256sum {names...}").read()?;
    sh.write_file("SHA256SUMS", format!("{sums}\n"))?;
    println!("in {}:\n{sums}", dist.display());
    Ok(())
}
