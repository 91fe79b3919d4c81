//! Randomness straight from the kernel. A generator's state would be copied into each process that
//! we start, and in a static build it reseeds through a descriptor that those close.

use rustix::rand::{GetRandomFlags, getrandom};

/// For values of up to 256 bytes, which the kernel fills in one call that cannot be interrupted.
pub fn random<T: bytemuck::Pod>() -> std::io::Result<T> {
    let mut value = T::zeroed();
    getrandom(bytemuck::bytes_of_mut(&mut value), GetRandomFlags::empty())?;
    Ok(value)
}
