//! The project's chores, run as `cargo xtask TASK`. Each task is one module.

mod cache;
mod ebpf;
mod fuzz;
mod package;
mod vm;
mod workspace;

use clap::Parser;

/// Builds, tests, measures and packages egress.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compile the kernel programs into the object that the binaries embed
    BuildEbpf(ebpf::Args),
    /// Run the end-to-end tests on other kernels, in virtual machines
    Vm(vm::Args),
    /// Feed the parsers generated input
    Fuzz(fuzz::Args),
    /// Make the static binaries, the Debian package and the crates of a release
    Package(package::Args),
}

fn main() -> anyhow::Result<()> {
    if ebpf::called_as_rustc_wrapper() {
        return ebpf::wrap_rustc();
    }
    match Task::parse() {
        Task::BuildEbpf(args) => ebpf::run(args),
        Task::Vm(args) => vm::run(args),
        Task::Fuzz(args) => fuzz::run(args),
        Task::Package(args) => package::run(args),
    }
}
