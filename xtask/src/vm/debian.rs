//! Debian packages, unpacked for a guest and never installed on this machine.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::cache;

const SERVICES: &[&str] = &[
    "apparmor",
    "containerd",
    "cron",
    "crun",
    "dbus",
    "dbus-user-session",
    "docker-compose",
    "docker.io",
    "iptables",
    "libnss-resolve",
    "libpam-systemd",
    "nscd",
    "podman",
    "runc",
    "sudo",
    "systemd",
    "systemd-resolved",
];

/// The files that a guest needs, on top of this machine's, to boot systemd and run containers.
pub fn services_layer(sh: &Shell) -> Result<PathBuf> {
    cache::entry(&format!("services-{}", fingerprint(SERVICES)), |layer| {
        let downloads = sh.create_temp_dir()?;
        let archives = downloads.path();
        sh.create_dir(archives.join("partial"))?;
        cmd!(sh, "apt-get install -qq --download-only {SERVICES...}")
            .args(["--no-install-recommends", "-o", "Debug::NoLocking=true"])
            .args(["-o", "APT::Sandbox::User=root", "-o"])
            .arg(format!("Dir::Cache::Archives={}", archives.display()))
            .run()?;
        unpack_all(sh, archives, layer)
    })
}

/// Downloads one package, without its dependencies, and unpacks it into `root`.
pub fn fetch(sh: &Shell, package: &str, root: &Path) -> Result<()> {
    let downloads = sh.create_temp_dir()?;
    let _inside = sh.push_dir(downloads.path());
    cmd!(sh, "apt-get download -qq {package}").args(["-o", "APT::Sandbox::User=root"]).run()?;
    unpack_all(sh, downloads.path(), root)
}

fn unpack_all(sh: &Shell, archives: &Path, root: &Path) -> Result<()> {
    sh.read_dir(archives)?
        .iter()
        .filter(|file| is_package(file))
        .try_for_each(|package| unpack(sh, package, root))
}

pub fn is_package(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "deb")
}

pub fn unpack(sh: &Shell, package: &Path, root: &Path) -> Result<()> {
    // Packages still name /bin and /lib. As real folders in an overlay they would hide the links
    // into /usr that lie below.
    for merged in ["bin", "lib", "lib64", "sbin"] {
        let target = Path::new("usr").join(merged);
        sh.create_dir(root.join(&target))?;
        if !root.join(merged).exists() {
            symlink(target, root.join(merged))?;
        }
    }
    let files = cmd!(sh, "dpkg-deb --fsys-tarfile {package}").output()?;
    cmd!(sh, "tar --extract --keep-directory-symlink -C {root}")
        .stdin(files.stdout)
        .quiet()
        .run()?;
    Ok(())
}

/// Tells cache entries made from different inputs apart.
pub fn fingerprint(input: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
