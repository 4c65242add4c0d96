//! The main results as an SVG bar chart, on a logarithmic scale.

use std::fmt::Write;

use crate::report::{Row, with_commas};

const SERIES: [(&str, &str); 3] = [("cas", "#c8402a"), ("recipe", "#5b7fa6"), ("ifeq", "#a9b8c7")];
/// The axis runs from 10^3 to 10^6 calls a second.
const DECADES: std::ops::RangeInclusive<i32> = 3..=6;
const DECADE_WIDTH: f64 = 170.0;
const LEFT: f64 = 90.0;
const BAR: usize = 14;
const GROUP: usize = BAR * (SERIES.len() + 1);

pub(crate) fn svg(title: &str, results: &[(&str, Vec<Row>)]) -> String {
    let x_of =
        |rate: f64| LEFT + DECADE_WIDTH * (rate.log10() - f64::from(*DECADES.start())).max(0.0);
    let bottom = 40 + GROUP * results.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{}' font-family='sans-serif' \
         font-size='11'>\n<rect width='100%' height='100%' fill='white'/>\n",
        bottom + 26
    );
    let mut add = |element: String| writeln!(svg, "{element}").expect("a string can grow");
    add(text(LEFT, 20, "start", &format!("Updates a second on {title} (log scale)")));
    for rate in DECADES.map(|decade| 10f64.powi(decade)) {
        let x = x_of(rate);
        add(format!("<path d='M{x:.0} 32V{bottom}' stroke='#ddd'/>"));
        add(text(x, bottom + 14, "middle", &with_commas(rate as u64)));
    }
    for (group, (workload, rows)) in results.iter().enumerate() {
        let top = 40 + GROUP * group;
        add(text(LEFT - 8.0, top + 2 * BAR - 3, "end", workload));
        for (place, (name, colour)) in SERIES.into_iter().enumerate() {
            let Some(row) = rows.iter().find(|row| row.name == name) else { continue };
            let (rate, y) = (row.figures.per_second, top + BAR * place);
            let width = x_of(rate) - LEFT;
            add(format!(
                "<rect x='{LEFT}' y='{y}' width='{width:.0}' height='12' fill='{colour}'/>"
            ));
            add(text(
                x_of(rate) + 5.0,
                y + 10,
                "start",
                &format!("{name} {}", with_commas(rate as u64)),
            ));
        }
    }
    svg + "</svg>\n"
}

fn text(x: f64, y: usize, anchor: &str, content: &str) -> String {
    format!("<text x='{x:.0}' y='{y}' text-anchor='{anchor}'>{content}</text>")
}
