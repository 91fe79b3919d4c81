//! Compiles `egress-ebpf` into the object that the binaries embed.
//!
//! The object is committed, so anyone must be able to rebuild it bit for bit: nothing in it may
//! depend on where the checkout, cargo's home or the standard library's source lie.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{cache, workspace};

const OBJECT: &str = "egress-user/src/kernel/egress.bpf.o";
const TARGET: &str = "bpfel-unknown-none";
/// The last release that uses rustc's own LLVM and needs no other.
const LINKER_VERSION: &str = "0.10.3";
/// Set when cargo starts this executable in place of rustc.
const WRAPPER_MARK: &str = "EGRESS_XTASK_WRAPS_RUSTC";

#[derive(clap::Args)]
pub struct Args {
    /// Write nothing, and fail if the committed object is not what the source builds
    #[arg(long)]
    check: bool,
    /// Lint the kernel programs first, as they are compiled for the kernel
    #[arg(long)]
    clippy: bool,
}

pub fn run(args: Args) -> Result<()> {
    let sh = workspace::shell()?;
    // A check must not pass on the strength of a lock file that it has just changed.
    let locked = args.check.then_some("--locked");
    if args.clippy {
        cargo(&sh, "clippy")?.args(locked).args(["--", "-D", "warnings"]).run()?;
    }
    let built = sh.read_binary_file(build(&sh, locked)?)?;
    let is_current = sh.read_binary_file(OBJECT).is_ok_and(|kept| kept == built);
    if is_current {
        println!("{OBJECT} is what the source builds");
        return Ok(());
    }
    ensure!(
        !args.check,
        "{OBJECT} is not what the source builds: run `cargo xtask build-ebpf` with Rust {}",
        env!("CARGO_PKG_RUST_VERSION"),
    );
    sh.write_file(OBJECT, &built)?;
    println!("wrote {OBJECT} ({} bytes)", built.len());
    Ok(())
}

fn build(sh: &Shell, locked: Option<&str>) -> Result<PathBuf> {
    let output = workspace::target_dir().join("ebpf");
    cargo(sh, "build")?.args(locked).run()?;

    // The loader reads only BTF. The DWARF that it was made from is most of the file.
    let linked = output.join(TARGET).join("release/egress-ebpf");
    let stripped = output.join("egress.bpf.o");
    let host_libraries = PathBuf::from(cmd!(sh, "rustc --print target-libdir").read()?);
    let objcopy = host_libraries.with_file_name("bin/rust-objcopy");
    cmd!(sh, "{objcopy} --strip-debug {linked} {stripped}").quiet().run()?;
    Ok(stripped)
}

/// A cargo command for the kernel crate, with the tools that it needs in place.
fn cargo<'a>(sh: &'a Shell, subcommand: &str) -> Result<xshell::Cmd<'a>> {
    let library = standard_library_source(sh)?;
    let cargo_home = env::var_os("CARGO_HOME").context("run this through `cargo xtask`")?;
    let remap = |from: &Path, to| format!("--remap-path-prefix={}={to}", from.display());
    let flags = [
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        // Every start waits for the verifier, so the programs are kept short: 32-bit instructions,
        // and memory filled by words in place of a call to a loop over bytes.
        "-Ctarget-cpu=v3".to_owned(),
        "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
        "-Cdebuginfo=2".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        format!("-Clinker={}", cache::cargo_tool(sh, "bpf-linker", LINKER_VERSION)?.display()),
        // Where prefixes overlap the last one wins, so the likeliest outer folder comes first.
        remap(workspace::root(), "/egress"),
        remap(Path::new(&cargo_home), "/cargo"),
        remap(&library, "/library"),
    ];
    Ok(cmd!(sh, "cargo {subcommand} --release --target {TARGET}")
        .args(["--manifest-path", "egress-ebpf/Cargo.toml"])
        .arg("-Zbuild-std=core")
        .env("CARGO_TARGET_DIR", workspace::target_dir().join("ebpf"))
        .env("RUSTC_WRAPPER", env::current_exe()?)
        .env(WRAPPER_MARK, "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // The target has no prebuilt `core`, and building one is not a stable feature yet.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library))
}

fn standard_library_source(sh: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";

    let in_toolchain = Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join(LIBRARY);
    if !in_toolchain.exists() && cmd!(sh, "rustup component add rust-src").run().is_err() {
        eprintln!("rustup cannot fetch rust-src here, so conda-forge's is used");
    }
    if in_toolchain.exists() {
        return Ok(in_toolchain);
    }
    let rustc = cmd!(sh, "rustc --version").read()?;
    let version = rustc.split(' ').nth(1).context("rustc gave no version")?;
    let fetched = cache::entry(&format!("conda-rust-src-{version}"), |folder| {
        cmd!(sh, "micromamba create --quiet --yes --prefix {folder}")
            .args(["--channel", "conda-forge", &format!("rust-src={version}")])
            .run()
            .context("neither rustup nor micromamba could fetch rust-src")
    })?;
    Ok(fetched.join(LIBRARY))
}

pub fn called_as_rustc_wrapper() -> bool {
    env::var_os(WRAPPER_MARK).is_some()
}

/// Becomes rustc, with the two inputs that differ between machines made constant.
///
/// Cargo salts symbol names with a hash of each crate's absolute path or registry address, and
/// unpacks a registry's crates into a folder named after that address.
pub fn wrap_rustc() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let mut rustc = Command::new(arguments.next().context("cargo named no compiler")?);
    let arguments: Vec<String> = arguments.collect();

    let package = ["CARGO_PKG_NAME", "CARGO_PKG_VERSION", "CARGO_MANIFEST_DIR"].map(env::var);
    match package {
        [Ok(name), Ok(version), Ok(folder)] if arguments.iter().any(|word| word == TARGET) => {
            let salt = format!("metadata={name}-{version}");
            rustc.args(
                arguments.iter().map(
                    |word| {
                        if word.starts_with("metadata=") { &salt } else { word }
                    },
                ),
            );
            rustc.arg(format!("--remap-path-prefix={folder}={name}"));
        }
        _ => {
            rustc.args(arguments);
        }
    }
    Err(rustc.exec()).context("cannot start rustc")
}
