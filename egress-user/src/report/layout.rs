//! Tables for a terminal or for Markdown, in which text from the log stays text.

use super::tally::Tally;
use crate::text::Printable;
use std::hash::Hash;
use std::io::{self, Write};

/// One long cell does not push the next column out for every row.
const MAX_PADDED_WIDTH: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Markdown,
}

impl Style {
    pub(super) fn heading(self, out: &mut impl Write, text: &str) -> io::Result<()> {
        writeln!(out, "{}{text}", if self == Self::Markdown { "### " } else { "" })
    }
}

pub enum Cell {
    Ours(String),
    /// Text that the sandboxed command may have chosen.
    Foreign(String),
}

impl Cell {
    /// A verdict, reason or protocol, spelled as in the log.
    pub fn code_of(value: impl serde::Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        Self::Ours(value.as_str().unwrap_or_default().to_owned())
    }

    fn render(&self, style: Style) -> String {
        match (self, style) {
            (Self::Ours(text), _) => text.clone(),
            (Self::Foreign(text), _) if text.is_empty() => "-".to_owned(),
            (Self::Foreign(text), Style::Plain) => Printable(text).to_string(),
            // In a code span nothing is a link, a mention or HTML, and only these two can end it.
            (Self::Foreign(text), Style::Markdown) => {
                let text = Printable(text).to_string();
                format!("`{}`", text.replace('`', r"\u{60}").replace('|', r"\u{7c}"))
            }
        }
    }
}

/// Its first column is a count.
pub struct Table {
    title: &'static str,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(title: &'static str, columns: &[&str]) -> Self {
        Self {
            title,
            rows: vec![columns.iter().map(|name| Cell::Ours((*name).to_owned())).collect()],
        }
    }

    pub fn push(&mut self, count: u64, mut cells: Vec<Cell>) {
        cells.insert(0, Cell::Ours(count.to_string()));
        cells.resize_with(self.rows[0].len(), || Cell::Ours(String::new()));
        self.rows.push(cells);
    }

    /// Adds the top `limit` keys of `tally`, and a row named `others` for the rest.
    pub fn fill<K: Hash + Ord, D>(
        &mut self,
        tally: &Tally<K, D>,
        limit: usize,
        others: &str,
        cells: impl Fn(&K, &D) -> Vec<Cell>,
    ) {
        let (top, rest) = tally.top(limit);
        for (count, key, detail) in top {
            self.push(count, cells(key, detail));
        }
        if rest > 0 {
            self.push(rest, vec![Cell::Ours(format!("({others})"))]);
        }
    }

    pub fn write(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        let render = |row: &Vec<Cell>| row.iter().map(|cell| cell.render(style)).collect();
        let rows: Vec<Vec<String>> = self.rows.iter().map(render).collect();
        match style {
            _ if rows.len() == 1 => Ok(()),
            Style::Plain => plain(out, self.title, &rows),
            Style::Markdown => markdown(out, self.title, &rows),
        }
    }
}

fn plain(out: &mut impl Write, title: &str, rows: &[Vec<String>]) -> io::Result<()> {
    let width = |column: usize| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or(0).min(MAX_PADDED_WIDTH)
    };
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    writeln!(out, "\n{title}")?;
    for row in rows {
        let cells = row.iter().zip(&widths).skip(1);
        let rest: String = cells.map(|(cell, &width)| format!("  {cell:width$}")).collect();
        writeln!(out, "  {:>width$}{}", row[0], rest.trim_end(), width = widths[0])?;
    }
    Ok(())
}

fn markdown(out: &mut impl Write, title: &str, rows: &[Vec<String>]) -> io::Result<()> {
    writeln!(out, "\n#### {title}\n\n| {} |", rows[0].join(" | "))?;
    writeln!(out, "|--:|{}", "---|".repeat(rows[0].len() - 1))?;
    rows[1..].iter().try_for_each(|row| writeln!(out, "| {} |", row.join(" | ")))
}
