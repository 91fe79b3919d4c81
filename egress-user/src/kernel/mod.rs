//! User space's side of the kernel programs: loading them, and writing their maps.

mod layout;
pub mod lsm;
mod maps;
mod programs;
mod rulebook;
mod verifier;

pub use maps::{Maps, Single};
pub use programs::{Attachment, Programs, Purpose};
pub use rulebook::{GrantStore, Rulebook};
