//! The results, as Markdown.

use std::time::Duration;

use crate::contender::{Entry, Role};
use crate::measure::Figures;
use crate::options::Options;
use crate::site::Site;
use crate::workload::Workload;

/// The contenders that everybody is compared with, besides the best peer.
const YARDSTICKS: [&str; 3] = ["recipe", "ifeq", "lua"];

/// One contender's figures over all rounds.
pub(crate) struct Row {
    pub(crate) name: &'static str,
    role: Role,
    pub(crate) figures: Figures,
}

impl Row {
    pub(crate) fn new(entry: &Entry, rounds: &[Figures]) -> Self {
        let figures = Figures {
            per_second: median(rounds, |round| round.per_second),
            p50: median(rounds, |round| round.p50),
            p99: median(rounds, |round| round.p99),
            slowest: rounds.iter().map(|round| round.slowest).max().unwrap_or_default(),
        };
        Self { name: entry.name, role: entry.role, figures }
    }
}

pub(crate) fn print_heading(site: &Site, options: &Options) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("## {} on loopback, {cores} cores shared with the clients\n", site.product);
    println!("Medians of {} interleaved rounds of {:?} each.", options.rounds, options.duration);
    println!("Clients run on a current-thread runtime unless stated.");
    println!("The slowest call is the slowest of any round.");
    println!("`lua` computes on the server and runs no Rust closure, so it is not a peer.\n");
}

pub(crate) fn print_table(workload: &Workload, rows: &[Row]) {
    let peers = rows.iter().filter(|row| row.role == Role::Peer);
    let best = peers.max_by(|a, b| a.figures.per_second.total_cmp(&b.figures.per_second));
    let named = rows.iter().filter(|row| YARDSTICKS.contains(&row.name));
    let baselines: Vec<_> = (best.map(|row| ("best peer", row)).into_iter())
        .chain(named.map(|row| (row.name, row)))
        .collect();

    let mut header = ["Contender", "Calls/s", "p50", "p99", "Slowest"].map(String::from).to_vec();
    header.extend(baselines.iter().map(|(name, _)| format!("vs {name}")));
    let mut lines = vec![header];
    for row in rows {
        let Figures { per_second, p50, p99, slowest } = row.figures;
        let mut line = vec![row.name.to_owned(), with_commas(per_second as u64)];
        line.extend([p50, p99, slowest].map(milliseconds));
        line.extend(baselines.iter().map(|(_, base)| ratio(per_second, base.figures.per_second)));
        lines.push(line);
    }
    println!("### {}\n\n{workload}\n\n{}", workload.name, table(lines));
}

/// Pads the cells so that the table also reads well in a terminal. The first line is the header.
pub(crate) fn table(mut lines: Vec<Vec<String>>) -> String {
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    let mut rule: Vec<_> = widths.iter().map(|width| "-".repeat(width - 1) + ":").collect();
    rule[0] = "-".repeat(widths[0]);
    lines.insert(1, rule);

    let mut text = String::new();
    for line in lines {
        for (column, (cell, &width)) in line.iter().zip(&widths).enumerate() {
            text += &match column {
                0 => format!("| {cell:<width$} "),
                _ => format!("| {cell:>width$} "),
            };
        }
        text += "|\n";
    }
    text
}

fn median<T: Copy + PartialOrd>(rounds: &[Figures], figure: impl Fn(&Figures) -> T) -> T {
    let mut values: Vec<_> = rounds.iter().map(figure).collect();
    values.sort_by(|a, b| a.partial_cmp(b).expect("figures are numbers"));
    values[values.len() / 2]
}

fn ratio(rate: f64, baseline: f64) -> String {
    if baseline > 0.0 { format!("{:.2}x", rate / baseline) } else { "-".to_owned() }
}

fn milliseconds(duration: Duration) -> String {
    format!("{:.3} ms", duration.as_secs_f64() * 1e3)
}

pub(crate) fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}
