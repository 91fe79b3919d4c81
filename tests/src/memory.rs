//! The memory that a set of processes keeps to itself, in user space and in the kernel.

use std::collections::HashMap;
use std::fs;

use nix::unistd::Pid;

const KERNEL_STACK_BYTES: u64 = 16 << 10;

/// All in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    /// Pages that no file backs. One that several processes share is counted once.
    pub private: u64,
    /// Page tables and kernel stacks.
    pub tasks: u64,
    /// The BPF maps that the processes hold, ring buffers included.
    pub maps: u64,
    pub programs: u64,
}

impl Memory {
    pub fn of(processes: &[Pid]) -> Self {
        let mut memory = Self::default();
        let (mut maps, mut programs) = (HashMap::new(), HashMap::new());
        for pid in processes {
            let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
            let (pages, status) = (read("smaps_rollup"), read("status"));
            let kib = |text, key| field(text, key).unwrap_or(0) << 10;
            memory.private += ["Pss_Anon", "Pss_Shmem", "SwapPss"]
                .map(|key| kib(&pages, key))
                .iter()
                .sum::<u64>();
            memory.tasks += kib(&status, "VmPTE");
            memory.tasks += field(&status, "Threads").unwrap_or(0) * KERNEL_STACK_BYTES;
            for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten() {
                let facts = descriptor.and_then(|file| fs::read_to_string(file.path()));
                let facts = facts.unwrap_or_default();
                maps.extend(field(&facts, "map_id").zip(field(&facts, "memlock")));
                programs.extend(field(&facts, "prog_id").zip(field(&facts, "memlock")));
            }
        }
        Self { maps: maps.values().sum(), programs: programs.values().sum(), ..memory }
    }

    pub fn total(&self) -> u64 {
        self.private + self.tasks + self.maps + self.programs
    }
}

/// The bytes that the whole machine could still give out.
pub fn available() -> u64 {
    let facts = fs::read_to_string("/proc/meminfo").expect("read /proc/meminfo");
    field(&facts, "MemAvailable").expect("a figure for available memory") << 10
}

/// The number on the line `key: NUMBER`.
fn field(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    rest.split_whitespace().next()?.parse().ok()
}
