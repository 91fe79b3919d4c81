//! The chart in the README: a panel of bars for each headline measure.

use std::fmt::Write;

use anyhow::{Context, Result};

use crate::contender::Kind;
use crate::measures::HEADLINES;
use crate::statistics::{figure, median};
use crate::table::Table;

pub const PATH: &str = "docs/bench.svg";

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 420;
const PANEL_HEIGHT: usize = 190;
const LINE_HEIGHT: usize = 21;
const BARS_START: usize = 160;
const LONGEST_BAR: f64 = 200.0;
/// These colours can be read on a light page and on a dark one.
const STYLE: &str = "text{font:13px sans-serif;fill:#768390}.title{font-weight:600}\
    rect{fill:#9aa4af}rect.ours{fill:#2f81f7}";

pub fn draw(tables: &[Table]) -> Result<String> {
    let (width, height) = (COLUMNS * PANEL_WIDTH, HEADLINES.len().div_ceil(COLUMNS) * PANEL_HEIGHT);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' \
         role='img'>\n<title>egress beside its peers</title>\n<style>{STYLE}</style>\n"
    );
    for (place, (title, better)) in HEADLINES.into_iter().enumerate() {
        let table = tables.iter().find(|table| table.title == title);
        let table = table.with_context(|| format!("the chart needs the measure of `{title}`"))?;
        let (x, y) = (place % COLUMNS * PANEL_WIDTH, place / COLUMNS * PANEL_HEIGHT);
        writeln!(svg, "<g transform='translate({x} {y})'>")?;
        let unit = table.unit;
        writeln!(svg, "<text class='title' y='16'>{title} ({unit}, {better} is better)</text>")?;
        draw_bars(&mut svg, table)?;
        svg += "</g>\n";
    }
    Ok(svg + "</svg>\n")
}

fn draw_bars(svg: &mut String, table: &Table) -> Result<()> {
    let values: Vec<_> = table.rows.iter().map(|row| median(&row.rounds)).collect();
    let largest = values.iter().copied().fold(0.0, f64::max);
    for (line, (row, value)) in table.rows.iter().zip(values).enumerate() {
        let (label, y) = (&row.label, 40 + line * LINE_HEIGHT);
        let length = (value / largest * LONGEST_BAR).ceil() as usize;
        let class = if label.starts_with(&Kind::Egress.to_string()) { "ours" } else { "peer" };
        writeln!(
            svg,
            "<text y='{y}'>{label}</text>\
             <rect class='{class}' x='{BARS_START}' y='{}' width='{length}' height='14' rx='2'/>\
             <text x='{}' y='{y}'>{}</text>",
            y - 12,
            BARS_START + length + 6,
            figure(value),
        )?;
    }
    Ok(())
}
