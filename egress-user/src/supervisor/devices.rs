//! The devices that a command may open: those that lead nowhere.

use crate::kernel::Maps;
use crate::sys::bpf::Plain;
use anyhow::Result;
use egress_common::maps::Device;
use nix::sys::stat::{major, minor};

/// By the numbers that the kernel's `devices.txt` gives them.
const FIXED: [(u32, u32); 9] = [
    (1, 3),    // null
    (1, 5),    // zero
    (1, 7),    // full
    (1, 8),    // random
    (1, 9),    // urandom
    (5, 0),    // tty
    (5, 2),    // ptmx
    (10, 229), // fuse
    (10, 232), // kvm
];
/// By the start of their names in `/proc/devices`: terminals, sound and accelerators.
const DRIVERS: [&str; 6] = ["pts", "alsa", "drm", "nvidia", "kfd", "accel"];

pub fn allow_harmless(maps: &Maps, terminal: Option<u64>) -> Result<()> {
    let listed = std::fs::read_to_string("/proc/devices")?;
    let characters = listed.lines().take_while(|line| !line.starts_with("Block"));
    let drivers = characters.filter_map(|line| {
        let (major, name) = line.trim().split_once(' ')?;
        DRIVERS
            .iter()
            .any(|driver| name.starts_with(driver))
            .then_some(Device::every(major.parse().ok()?))
    });
    let terminal = terminal.map(|device| (major(device) as u32, minor(device) as u32));
    let single = FIXED.into_iter().chain(terminal).map(|(major, minor)| Device { major, minor });
    let mut allowed = maps.devices()?;
    Ok(single.chain(drivers).try_for_each(|device| allowed.insert(Plain(device), 0, 0))?)
}
