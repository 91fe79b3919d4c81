//! Installs the Debian packages that the lab and the tests need, where they are missing.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell};

use crate::workspace;

/// A package, and a file that shows it is there, whoever installed it.
pub type Need = (&'static str, &'static str);

pub const LAB: &[Need] =
    &[("curl", "/usr/bin/curl"), ("dnsmasq-base", "/usr/sbin/dnsmasq"), ("iproute2", "/sbin/ip")];

pub const BENCH: &[Need] = &[
    ("bubblewrap", "/usr/bin/bwrap"),
    ("nftables", "/usr/sbin/nft"),
    ("nginx-light", "/usr/sbin/nginx"),
    ("npm", "/usr/bin/npm"),
    ("ripgrep", "/usr/bin/rg"),
    ("socat", "/usr/bin/socat"),
    ("squid", "/usr/sbin/squid"),
];

const TESTS: &[Need] = &[
    ("bind9-dnsutils", "/usr/bin/dig"),
    ("bubblewrap", "/usr/bin/bwrap"),
    ("chromium", "/usr/bin/chromium"),
    ("default-jdk-headless", "/usr/bin/javac"),
    ("git", "/usr/bin/git"),
    ("golang-go", "/usr/bin/go"),
    ("musl-tools", "/usr/bin/musl-gcc"),
    ("nftables", "/usr/sbin/nft"),
    ("nginx-light", "/usr/sbin/nginx"),
    ("nodejs", "/usr/bin/node"),
    ("openssh-client", "/usr/bin/ssh"),
    ("openssh-server", "/usr/sbin/sshd"),
    ("python3-pip", "/usr/lib/python3/dist-packages/pip"),
    ("python3-pycares", "/usr/lib/python3/dist-packages/pycares"),
    ("socat", "/usr/bin/socat"),
    ("sudo", "/usr/bin/sudo"),
    ("tmux", "/usr/bin/tmux"),
];

/// A new nginx or sshd would otherwise start serving on this machine. Debian's maintainer scripts
/// ask this program first, and 101 means no.
const START_NO_SERVICE: &str = r#"
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' > $policy
    chmod +x $policy
fi
"#;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<()> {
    install(&workspace::shell()?, &[LAB, TESTS].concat())
}

pub fn install(sh: &Shell, needs: &[Need]) -> Result<()> {
    let missing = needs.iter().filter(|(_, file)| !Path::new(file).exists());
    let packages = missing.map(|(package, _)| *package).collect::<Vec<_>>().join(" ");
    if packages.is_empty() {
        return Ok(());
    }
    eprintln!("Installing {packages}");
    let script = format!(
        "{START_NO_SERVICE}
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends {packages}"
    );
    let installed = as_root(sh, "sh").args(["-ec", &script]).secret().run();
    installed.with_context(|| format!("cannot install {packages}: install them by hand"))
}

/// A command that goes through sudo, unless this process is root already.
pub fn as_root(sh: &Shell, program: impl AsRef<Path>) -> Cmd<'_> {
    if is_root() { sh.cmd(program) } else { sh.cmd("sudo").arg(program.as_ref()) }.quiet()
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
