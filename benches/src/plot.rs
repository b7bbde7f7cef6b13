//! The plots of speed against size, and against tokens.

use std::path::Path;

use anyhow::{Result, bail};
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use crate::table::Row;

/// Ours and cuBLAS's, and then their lighter shades.
const COLOURS: [RGBColor; 4] =
    [RGBColor(183, 65, 14), RGBColor(30, 80, 150), RGBColor(240, 160, 70), RGBColor(125, 180, 225)];

/// A line's name, and its points.
type Line = (String, Vec<(u32, f64)>);

/// Our TFLOP/s on `rows` against `x`, and cuBLAS's.
fn lines<'a>(rows: impl Iterator<Item = &'a Row> + Clone, suffix: &str, x: fn(&Row) -> usize) -> [Line; 2] {
    [("oxgemm", true), ("cuBLAS", false)].map(|(name, is_ours)| {
        let point =
            |row: &Row| Some((x(row) as u32, row.operations / if is_ours { row.ours } else { row.peer?.1 } / 1e12));
        (format!("{name}{suffix}"), rows.clone().filter_map(point).collect())
    })
}

/// Draws class `sizes` of `rows`, or else class `tokens`, as an SVG file: our TFLOP/s and cuBLAS's.
pub fn draw(rows: &[Row], hardware: &str, path: &Path) -> Result<()> {
    let of = |class: &'static str| rows.iter().filter(move |row| row.shape.class == class);
    if let Some(largest) = of("sizes").map(|row| row.shape.n() as u32).max() {
        let both = [(0, ", aligned n"), (1, ", odd n")].map(|(parity, suffix)| {
            lines(of("sizes").filter(move |row| row.shape.n() % 2 == parity), suffix, |row| row.shape.n())
        });
        chart(&format!("bf16 n×n×n on {hardware}"), ("n", 0..largest), both.as_flattened(), path)
    } else if let Some(last) = of("tokens").next_back() {
        let caption = format!("bf16 tokens×{}×{} on {hardware}", last.shape.n(), last.shape.k());
        let axis = (1..last.shape.m() as u32).log_scale().base(2.0);
        chart(&caption, ("tokens", axis), &lines(of("tokens"), "", |row| row.shape.m()), path)
    } else {
        bail!("a plot shows class `sizes` or `tokens`, and neither was run")
    }
}

fn chart<X>(caption: &str, (x_name, x_range): (&str, X), lines: &[Line], path: &Path) -> Result<()>
where
    X: AsRangedCoord<Value = u32, CoordDescType: ValueFormatter<u32>>,
{
    let fastest = lines.iter().flat_map(|(_, points)| points).map(|(_, rate)| *rate).fold(0.0, f64::max);
    let canvas = SVGBackend::new(path, (860, 480)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(caption, ("sans-serif", 20))
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d(x_range, 0.0..fastest * 1.05)?;
    let (text, whole) = (("sans-serif", 16), |rate: &f64| format!("{rate:.0}"));
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(text)
        .x_labels(14)
        .y_label_formatter(&whole)
        .x_desc(x_name)
        .y_desc("TFLOP/s")
        .draw()?;
    for ((name, points), colour) in lines.iter().zip(COLOURS) {
        let pen = colour.stroke_width(3);
        chart
            .draw_series(LineSeries::new(points.iter().copied(), pen))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], pen));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::MiddleRight)
        .label_font(text)
        .background_style(WHITE)
        .draw()?;
    Ok(canvas.present()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shapes::{BUILT_IN, select};

    #[test]
    fn draws_each_line_and_its_legend() {
        let row = |shape: crate::shapes::BenchShape| {
            let operations = 2.0 * (shape.n() as f64).powi(3);
            Row {
                shape,
                operations,
                bytes: 1.0,
                ours: 3e-6 + operations / 7e14,
                peer: Some(("cuBLAS", 3e-6 + operations / 2e14)),
                streaming: None,
                peak: None,
                overrides: vec![],
            }
        };
        let path = std::env::temp_dir().join(format!("oxgemm-plot-{}.svg", std::process::id()));
        for (class, words, lines) in [("sizes", "cuBLAS, odd n", 4), ("tokens", "tokens×4096×4096", 2)] {
            let rows: Vec<Row> = select(BUILT_IN, &[class.into()]).unwrap().into_iter().map(row).collect();
            draw(&rows, "a GPU", &path).unwrap();
            let svg = std::fs::read_to_string(&path).unwrap();
            std::fs::remove_file(&path).unwrap();
            assert!(svg.contains(words) && svg.matches("stroke-width=\"3\"").count() == 2 * lines, "{svg}");
        }
        assert!(draw(&[], "a GPU", &path).is_err());
    }
}
