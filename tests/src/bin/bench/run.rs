//! One run of the benchmark: its settings, and the tables made so far.

use clap::ValueEnum;

use crate::Options;
use crate::contender::{Contender, Kind};
use crate::table::Table;

pub struct Run<'a> {
    pub options: &'a Options,
    pub tables: Vec<Table>,
}

impl<'a> Run<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, tables: Vec::new() }
    }

    pub fn rounds(&self) -> u32 {
        self.options.rounds.unwrap_or(if self.options.quick { 6 } else { 30 })
    }

    /// For the measures in which one round takes seconds.
    pub fn few_rounds(&self) -> u32 {
        self.rounds().div_ceil(5)
    }

    /// The size of an input in this run.
    pub fn size(&self, full: u32) -> u32 {
        if self.options.quick { full / 10 } else { full }
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> + use<'a> {
        let only = &self.options.only;
        Kind::value_variants().iter().copied().filter(|kind| only.is_empty() || only.contains(kind))
    }

    /// Starts those of the chosen contenders that `take_part`.
    pub fn contenders(&self, take_part: impl Fn(Kind) -> bool) -> Vec<Contender> {
        let kinds = self.kinds().filter(|kind| take_part(*kind));
        kinds.map(|kind| Contender::start(kind, self.options)).collect()
    }

    pub fn publish(&mut self, table: Table) {
        if !table.rows.is_empty() {
            println!("\n{table}");
            self.tables.push(table);
        }
    }
}
