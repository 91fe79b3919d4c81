//! Runs the end-to-end suite on other kernels, in QEMU guests that have no network card.
//!
//! A guest sees this machine's files through a read-only share under a throwaway overlay, so it
//! needs no disk image and runs the executables that were just built.
//!
//! ```text
//! cargo xtask vm                                        every guest
//! cargo xtask vm --guest 6.1 tls::                      one guest, some tests
//! cargo xtask vm --guest systemd containers::NAME       one test beside systemd and Docker
//! cargo xtask vm --guest systemd --shell 'docker info'  any command, for debugging
//! ```
//!
//! In the `systemd` guests the tests run as a root service. D-Bus, systemd-resolved, nscd and
//! cron are up; Docker starts when its socket is first used; `guest::system::System` in the suite
//! joins such a guest to a lab. Each run leaves its console log and output in a folder under
//! `target/vm`, which the guest can write to as `/job`.

mod debian;
mod guest;
mod initramfs;
mod kernel;
mod machine;
mod suite;

use std::path::PathBuf;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use self::guest::{GUESTS, Guest};
use self::kernel::Kernel;
use self::machine::{Accelerator, Machine};
use self::suite::{Job, Suite};
use crate::{setup, workspace};

const NEEDS: &[setup::Need] = &[
    ("busybox-static", "/usr/share/doc/busybox-static"),
    ("cpio", "/bin/cpio"),
    ("kmod", "/sbin/depmod"),
    ("qemu-system-x86", "/usr/bin/qemu-system-x86_64"),
    ("xz-utils", "/usr/bin/xz"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// Boot only this guest; may repeat
    #[arg(long = "guest", value_name = "NAME", value_parser = guest_names())]
    guests: Vec<String>,
    /// Boot this kernel: a Debian package, or PREFIX/boot/vmlinuz-RELEASE with any modules in
    /// PREFIX/lib/modules/RELEASE
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// Run this shell command in place of the tests, building nothing
    #[arg(long, value_name = "COMMAND", conflicts_with = "filters")]
    shell: Option<String>,
    /// Run every test in each guest, as is done where KVM works
    #[arg(long)]
    all: bool,
    /// Processors for each guest
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    cpus: u16,
    /// Give up on a guest after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 1800)]
    timeout: u64,
}

fn guest_names() -> PossibleValuesParser {
    PossibleValuesParser::new(GUESTS.iter().map(|guest| guest.name))
}

pub fn run(args: Args) -> Result<()> {
    ensure!(setup::is_root(), "sharing this machine's files with a guest needs root");
    let sh = workspace::shell()?;
    setup::install(&sh, NEEDS)?;
    let suite = match args.shell {
        Some(_) => None,
        None => Some(Suite::build(&sh)?),
    };

    let mut runs = Vec::new();
    let mut known_accelerator = None;
    for guest in GUESTS.iter().filter(|guest| args.selects(guest)) {
        let kernel = match &args.kernel {
            Some(file) => Kernel::from_file(&sh, file)?,
            None => Kernel::from_debian(&sh, guest.kernel_series)?,
        };
        let accelerator = *known_accelerator.get_or_insert_with(|| Accelerator::best(&kernel));
        let all = args.all || accelerator == Accelerator::Kvm;
        let job = match &suite {
            Some(suite) => suite.job(guest, &args.filters, all),
            None => args.shell.as_deref().map(Job::shell),
        };
        if let Some(job) = job {
            let machine = Machine {
                guest,
                kernel,
                accelerator,
                cpus: args.cpus,
                timeout: Duration::from_secs(args.timeout),
            };
            runs.push((machine, job));
        }
    }
    ensure!(!runs.is_empty(), "no test matches in the chosen guests");

    let at_once = thread::available_parallelism()?.get() / usize::from(args.cpus);
    let failures = run_all(&runs, at_once.max(1));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

impl Args {
    fn selects(&self, guest: &Guest) -> bool {
        if self.guests.is_empty() {
            // With the kernel replaced, the older series would only repeat the newer one's run.
            return self.kernel.is_none() || guest.kernel_series == guest::NEWEST_SERIES;
        }
        self.guests.iter().any(|name| name == guest.name)
    }
}

/// Runs every job, and returns a line for each guest that did not pass.
fn run_all(runs: &[(Machine, Job)], at_once: usize) -> Vec<String> {
    let waiting = Mutex::new(runs.iter());
    let next = || waiting.lock().expect("taking a job cannot panic").next();
    let work = || -> Vec<String> {
        std::iter::from_fn(next).filter_map(|(machine, job)| run_one(machine, job).err()).collect()
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..at_once).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().expect("a guest's thread panicked"))
            .collect()
    })
}

fn run_one(machine: &Machine, job: &Job) -> Result<(), String> {
    let name = machine.guest.name;
    let started = Instant::now();
    let verdict = machine.run(&job.command).and_then(|output| job.check(&output));
    let seconds = started.elapsed().as_secs();
    verdict.map_err(|error| format!("guest {name} failed after {seconds} s: {error:#}"))?;
    println!("guest {name} passed in {seconds} s");
    Ok(())
}
