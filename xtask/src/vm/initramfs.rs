//! The first files that a guest sees: just enough to mount the share and move onto it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::kernel::{Kernel, Modules};

pub fn write(sh: &Shell, kernel: &Kernel, archive: &Path) -> Result<()> {
    let contents = sh.create_temp_dir()?;
    let _inside = sh.push_dir(contents.path());

    sh.copy_file("/bin/busybox", "busybox")?;
    sh.write_file("init", include_str!("initramfs.sh"))?;
    fs::set_permissions(contents.path().join("init"), Permissions::from_mode(0o755))?;
    let mut names = vec!["busybox".to_owned(), "init".to_owned()];

    if let Some(modules) = &kernel.modules {
        for (position, file) in boot_modules(sh, modules)?.iter().enumerate() {
            // The guest loads them in the order of their names.
            let name = format!("{position:02}.ko");
            let unpacker = if file.ends_with(".zst") { "zstd" } else { "xz" };
            let module = cmd!(sh, "{unpacker} --decompress --stdout --force {file}").output()?;
            sh.write_file(&name, module.stdout)?;
            names.push(name);
        }
    }
    cmd!(sh, "cpio --quiet --create --format=newc -O {archive}")
        .stdin(names.join("\n"))
        .quiet()
        .run()?;
    Ok(())
}

/// The module files that the share and the overlay need, each after those that it depends on.
fn boot_modules(sh: &Shell, Modules { prefix, release }: &Modules) -> Result<Vec<String>> {
    let plan = cmd!(sh, "modprobe --dirname {prefix} --set-version {release}")
        .args(["--show-depends", "--all", "virtio_pci", "virtiofs", "overlay"])
        .read()?;
    let mut files = Vec::new();
    for line in plan.lines() {
        let file = line.strip_prefix("insmod ").map(|file| file.trim().to_owned());
        files.extend(file.filter(|file| !files.contains(file)));
    }
    Ok(files)
}
