//! The project's chores, run as `cargo xtask TASK`. Each task is one module.

mod bench;
mod cache;
mod demo;
mod ebpf;
mod fuzz;
mod package;
mod setup;
mod test;
mod vm;
mod workspace;

use clap::Parser;

/// Builds, tests, measures and packages egress.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compile the kernel programs into the object that the binaries embed
    BuildEbpf(ebpf::Args),
    /// Install the Debian packages that the tests need
    Setup(setup::Args),
    /// Show the firewall at work, in a sealed lab
    Demo(demo::Args),
    /// Run the unit and end-to-end tests on this machine
    Test(test::Args),
    /// Run the end-to-end tests on other kernels, in virtual machines
    Vm(vm::Args),
    /// Measure the firewall beside its peers, in sealed labs
    Bench(bench::Args),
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
        Task::Setup(args) => setup::run(args),
        Task::Demo(args) => demo::run(args),
        Task::Test(args) => test::run(args),
        Task::Vm(args) => vm::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Fuzz(args) => fuzz::run(args),
        Task::Package(args) => package::run(args),
    }
}
