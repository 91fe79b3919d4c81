//! How large a policy may be.

/// The most distinct rules in one policy, with presets expanded.
pub const MAX_RULES: usize = 1_000_000;

/// The largest policy, list or imported file.
pub const MAX_FILE_BYTES: u64 = 64 << 20;
