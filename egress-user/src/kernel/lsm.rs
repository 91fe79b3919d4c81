//! The BPF security module, which the programs for unix sockets and pinned files need.

use crate::registry;
use anyhow::{Context, Result, ensure};
use aya_obj::btf::{Btf, BtfKind};
use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;

/// Whether `bpf` is among the kernel's security modules. Without it the programs would attach
/// and enforce nothing. Needs root.
pub fn is_active() -> bool {
    // A mount of our own, attached nowhere: many containers and some hosts have none.
    let modules = || -> io::Result<String> {
        let context = fsopen("securityfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
        io::read_to_string(File::from(openat(mount, "lsm", OFlags::CLOEXEC, Mode::empty())?))
    };
    modules().is_ok_and(|modules| modules.trim().split(',').any(|module| module == "bpf"))
}

/// The kernel's ids for these hooks. Reading its BTF takes longer than all the rest of start-up,
/// so they are kept until the next boot.
pub fn hook_ids(hooks: &[&str]) -> Result<BTreeMap<String, u32>> {
    ensure!(is_active(), "`bpf` is not among the kernel's security modules");
    let boot =
        fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the boot id")?;
    let file = registry::prepare()?.join("hooks.json");
    let kept = fs::read(&file).ok().and_then(|kept| serde_json::from_slice(&kept).ok());
    if let Some::<(String, BTreeMap<_, _>)>((kept_boot, ids)) = kept
        && kept_boot == boot
        && ids.len() == hooks.len()
        && hooks.iter().all(|hook| ids.contains_key(*hook))
    {
        return Ok(ids);
    }
    let btf = Btf::from_sys_fs()
        .context("cannot read the kernel's BTF: it needs CONFIG_DEBUG_INFO_BTF")?;
    let id = |hook: &&str| {
        Ok((
            (*hook).to_owned(),
            btf.id_by_type_name_kind(&format!("bpf_lsm_{hook}"), BtfKind::Func)?,
        ))
    };
    let ids = hooks.iter().map(id).collect::<Result<_>>()?;
    // A reader that meets a half-written file takes it for none.
    fs::write(&file, serde_json::to_vec(&(boot, &ids))?)
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(ids)
}
