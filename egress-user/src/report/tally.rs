//! Counts by key, for a bounded number of keys.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

pub const MAX_KEYS: usize = 20_000;

/// Each key has a count, and a detail taken from its first occurrence.
pub struct Tally<K, D> {
    counts: HashMap<K, (u64, D)>,
    beyond: u64,
}

impl<K, D> Default for Tally<K, D> {
    fn default() -> Self {
        Self { counts: HashMap::new(), beyond: 0 }
    }
}

impl<K: Hash + Ord, D> Tally<K, D> {
    pub fn count(&mut self, key: K, detail: impl FnOnce() -> D) {
        if let Some((count, _)) = self.counts.get_mut(&key) {
            *count += 1;
        } else if self.counts.len() < MAX_KEYS {
            self.counts.insert(key, (1, detail()));
        } else {
            self.beyond += 1;
        }
    }

    pub fn overflowed(&self) -> bool {
        self.beyond > 0
    }

    /// The `limit` most frequent keys, and the count of all the others.
    pub fn top(&self, limit: usize) -> (Vec<(u64, &K, &D)>, u64) {
        let mut rows: Vec<_> =
            self.counts.iter().map(|(key, (count, detail))| (*count, key, detail)).collect();
        rows.sort_unstable_by_key(|&(count, key, _)| (Reverse(count), key));
        let others: u64 = rows.drain(limit.min(rows.len())..).map(|(count, ..)| count).sum();
        (rows, others + self.beyond)
    }
}
