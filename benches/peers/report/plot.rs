//! Every timed trial as a dot on one logarithmic axis, with a bar at the median.

use std::fmt::Write;

use super::estimate::percentile;
use crate::figure::{Figure, Summary};

pub fn plot(figures: &[Figure]) -> String {
    let (left, per_decade, line) = (200.0, 112.0, 17.0);
    let x = |seconds: f64| left + per_decade * (seconds.clamp(1e-4, 100.0).log10() + 4.0);
    let text = |x: f64, y: f64, style: &str, words: &str| {
        format!(
            "<text x=\"{x:.0}\" y=\"{y:.0}\" {style}>{}</text>\n",
            words.replace('&', "&amp;").replace('<', "&lt;")
        )
    };
    let (mut body, mut y) = (String::new(), 20.0);
    let timed: Vec<_> =
        figures.iter().filter(|it| matches!(it.summary, Summary::Times { .. })).collect();
    for group in timed.chunk_by(|one, other| one.is_in_row_of(other)) {
        y += 1.5 * line;
        body += &text(10.0, y, "font-weight=\"bold\"", &group[0].row);
        for figure in group {
            y += line;
            let colour = if figure.column.ends_with("rejoin") { "#0072b2" } else { "#d55e00" };
            body += &text(left - 10.0, y, "text-anchor=\"end\"", &figure.column);
            for sample in figure.samples() {
                writeln!(
                    body,
                    "<circle cx=\"{:.1}\" cy=\"{:.0}\" r=\"4\" fill=\"{colour}\" opacity=\".35\"/>",
                    x(sample),
                    y - 4.0
                )
                .unwrap();
            }
            writeln!(
                body,
                "<path d=\"M{:.1} {:.0}v14\" stroke=\"#000\" stroke-width=\"2\"/>",
                x(percentile(figure.samples(), 50.0)),
                y - 11.0
            )
            .unwrap();
        }
    }
    let mut axis = String::new();
    for (decade, label) in (-4..).zip(["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"])
    {
        let at = x(10_f64.powi(decade));
        writeln!(axis, "<path d=\"M{at:.0} 26V{:.0}\" stroke=\"#ddd\"/>", y + 8.0).unwrap();
        axis += &(text(at, 20.0, "text-anchor=\"middle\"", label)
            + &text(at, y + 24.0, "text-anchor=\"middle\"", label));
    }
    let frame =
        format!("viewBox=\"0 0 910 {:.0}\" font-family=\"sans-serif\" font-size=\"12\"", y + 36.0);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {frame}>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{axis}{body}</svg>\n"
    )
}
