//! The results as a table and as a plot.

use std::fmt::Write;

use crate::row::Row;

/// A whole number, or three significant digits with no exponent.
fn figure(value: f64) -> String {
    let decimals = if value.fract() == 0.0 {
        0.0
    } else {
        (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0)
    };
    format!("{value:.*}", decimals as usize)
}

pub fn table(rows: &[Row]) -> String {
    let mut table = String::from(
        "| Measure | Contender | Median | Quartiles | Range | Samples | Times rejoin's |\n|---|---|---|---|---|---|---|\n",
    );
    for group in rows.chunk_by(|one, other| one.measure == other.measure) {
        let ours = group
            .iter()
            .find(|row| row.contender == "rejoin")
            .map(Row::median)
            .filter(|median| *median > 0.0);
        for (place, row) in group.iter().enumerate() {
            let count = row.samples.len();
            let span = |low, high| {
                if count > 1 {
                    format!("{}–{}", figure(row.quantile(low)), figure(row.quantile(high)))
                } else {
                    String::new()
                }
            };
            let ratio = ours
                .filter(|_| row.contender != "rejoin")
                .map(|ours| figure(row.median() / ours))
                .unwrap_or_default();
            let measure = if place == 0 { &row.measure } else { "" };
            let median = format!("{} {}", figure(row.median()), row.unit);
            writeln!(
                table,
                "| {measure} | {} | {median} | {} | {} | {count} | {ratio} |",
                row.contender,
                span(0.25, 0.75),
                span(0.0, 1.0)
            )
            .unwrap();
        }
    }
    table
}

/// Every timed trial that has a rival, as a dot on one logarithmic axis, with a bar at the median.
pub fn plot(rows: &[Row]) -> String {
    let (left, per_decade, line) = (200.0, 112.0, 17.0);
    let x = |seconds: f64| left + per_decade * (seconds.clamp(1e-4, 100.0).log10() + 4.0);
    let text = |x: f64, y: f64, style: &str, words: &str| {
        format!(
            "<text x=\"{x:.0}\" y=\"{y:.0}\" {style}>{}</text>\n",
            words.replace('&', "&amp;").replace('<', "&lt;")
        )
    };
    let (mut body, mut y) = (String::new(), 20.0);
    for group in
        rows.chunk_by(|one, other| one.measure == other.measure).filter(|group| group.len() > 1)
    {
        let scale = match group[0].unit.as_str() {
            "s" => 1.0,
            "ms" => 1e-3,
            _ => continue,
        };
        y += 1.5 * line;
        body += &text(10.0, y, "font-weight=\"bold\"", &group[0].measure);
        for row in group {
            y += line;
            let colour = if row.contender == "rejoin" { "#0072b2" } else { "#d55e00" };
            body += &text(left - 10.0, y, "text-anchor=\"end\"", &row.contender);
            for sample in &row.samples {
                writeln!(
                    body,
                    "<circle cx=\"{:.1}\" cy=\"{:.0}\" r=\"4\" fill=\"{colour}\" opacity=\".35\"/>",
                    x(sample * scale),
                    y - 4.0
                )
                .unwrap();
            }
            writeln!(
                body,
                "<path d=\"M{:.1} {:.0}v14\" stroke=\"#000\" stroke-width=\"2\"/>",
                x(row.median() * scale),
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
