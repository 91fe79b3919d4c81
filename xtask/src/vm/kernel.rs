//! Finds a kernel to boot, and its modules.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::debian;
use crate::cache;

pub struct Kernel {
    pub image: PathBuf,
    /// `None` for a kernel that has all its drivers built in.
    pub modules: Option<Modules>,
}

pub struct Modules {
    pub prefix: PathBuf,
    pub release: String,
}

impl Modules {
    pub fn folder(&self) -> PathBuf {
        self.prefix.join("lib/modules").join(&self.release)
    }
}

impl Kernel {
    /// Debian's newest cloud kernel of a series such as `6.1`.
    pub fn from_debian(sh: &Shell, series: &str) -> Result<Self> {
        let prefix = format!("linux-image-{series}.");
        let names = cmd!(sh, "apt-cache pkgnames {prefix}").read()?;
        let package = newest_cloud_kernel(&names).with_context(|| {
            format!("apt knows no {series} cloud kernel: run `apt-get update`, or pass --kernel")
        })?;
        Self::unpacked(sh, package, |root| debian::fetch(sh, package, root))
    }

    pub fn from_file(sh: &Shell, file: &Path) -> Result<Self> {
        let file = file
            .canonicalize()
            .with_context(|| format!("cannot find the kernel {}", file.display()))?;
        if !debian::is_package(&file) {
            return Ok(Self::from_image(file));
        }
        let name = format!("kernel-{}", debian::fingerprint(sh.read_binary_file(&file)?));
        Self::unpacked(sh, &name, |root| debian::unpack(sh, &file, root))
    }

    fn unpacked(sh: &Shell, name: &str, unpack: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        let root = cache::entry(name, |root| {
            unpack(root)?;
            if let Some(Modules { release, .. }) = Self::installed_in(sh, root)?.modules {
                cmd!(sh, "depmod --basedir {root} {release}").quiet().run()?;
            }
            Ok(())
        })?;
        Self::installed_in(sh, &root)
    }

    fn installed_in(sh: &Shell, root: &Path) -> Result<Self> {
        sh.read_dir(root.join("boot"))?
            .into_iter()
            .find(|file| release_of(file).is_some())
            .map(Self::from_image)
            .context("the package holds no /boot/vmlinuz-RELEASE")
    }

    fn from_image(image: PathBuf) -> Self {
        let modules = release_of(&image)
            .zip(image.ancestors().nth(2))
            .map(|(release, prefix)| Modules {
                prefix: prefix.to_owned(),
                release: release.to_owned(),
            })
            .filter(|modules| modules.folder().exists());
        Self { image, modules }
    }
}

fn release_of(image: &Path) -> Option<&str> {
    image.file_name()?.to_str()?.strip_prefix("vmlinuz-")
}

fn newest_cloud_kernel(package_names: &str) -> Option<&str> {
    let numbers_in = |name: &str| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    package_names
        .lines()
        .filter(|name| name.ends_with("-cloud-amd64"))
        .max_by_key(|name| numbers_in(name))
}

#[cfg(test)]
mod tests {
    use super::newest_cloud_kernel;

    #[test]
    fn versions_are_compared_as_numbers() {
        let names = "linux-image-6.12.99+deb12-cloud-amd64\n\
                     linux-image-6.12.100+deb12-cloud-amd64\n\
                     linux-image-6.12.101+deb12-cloud-amd64-dbg\n\
                     linux-image-6.12.101+deb12-rt-amd64\n";
        assert_eq!(newest_cloud_kernel(names), Some("linux-image-6.12.100+deb12-cloud-amd64"));
    }
}
