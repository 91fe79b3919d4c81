//! Which devices may be opened. A disk, a tap or a virtual keyboard is a way out too.

use crate::Pass;
use crate::maps::DEVICES;
use egress_common::maps::Device;

#[inline(always)]
pub fn open(device: Device) -> Pass {
    DEVICES.get(&device).or_else(|| DEVICES.get(&Device::every(device.major))).map(drop)
}
