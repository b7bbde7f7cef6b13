//! The plot of speed against size.

use std::path::Path;

use anyhow::{Result, ensure};
use plotters::prelude::*;

use crate::table::Row;

/// Draws class `sizes` of `rows` as an SVG file: TFLOP/s against n, ours and cuBLAS's, for aligned and for odd sizes.
pub fn draw(rows: &[Row], hardware: &str, path: &Path) -> Result<()> {
    let rows: Vec<&Row> = rows.iter().filter(|row| row.shape.class == "sizes").collect();
    ensure!(!rows.is_empty(), "the plot shows class `sizes`, which was not run");
    let rate = |row: &Row, seconds: f64| row.operations / seconds / 1e12;
    let fastest =
        rows.iter().map(|row| rate(row, row.ours.min(row.peer.map_or(row.ours, |peer| peer.1)))).fold(0.0, f64::max);
    let largest = rows.iter().map(|row| row.shape.n()).max().unwrap_or(0);

    let canvas = SVGBackend::new(path, (860, 480)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(format!("bf16 n×n×n on {hardware}"), ("sans-serif", 20))
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d(0..largest, 0.0..fastest * 1.05)?;
    let (text, whole) = (("sans-serif", 16), |rate: &f64| format!("{rate:.0}"));
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(text)
        .y_label_formatter(&whole)
        .x_desc("n")
        .y_desc("TFLOP/s")
        .draw()?;

    let series = [
        ("oxgemm, aligned n", true, 0, RGBColor(183, 65, 14)),
        ("cuBLAS, aligned n", false, 0, RGBColor(30, 80, 150)),
        ("oxgemm, odd n", true, 1, RGBColor(240, 160, 70)),
        ("cuBLAS, odd n", false, 1, RGBColor(125, 180, 225)),
    ];
    for (name, is_ours, parity, colour) in series {
        let point = |row: &&Row| Some((row.shape.n(), rate(row, if is_ours { row.ours } else { row.peer?.1 })));
        let points = rows.iter().filter(|row| row.shape.n() % 2 == parity).filter_map(point);
        let pen = colour.stroke_width(3);
        chart
            .draw_series(LineSeries::new(points, pen))?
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
    fn draws_four_lines() {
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
        let rows: Vec<Row> = select(BUILT_IN, &["sizes".into()]).unwrap().into_iter().map(row).collect();
        let path = std::env::temp_dir().join(format!("oxgemm-plot-{}.svg", std::process::id()));
        draw(&rows, "a GPU", &path).unwrap();
        let svg = std::fs::read_to_string(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        assert!(svg.contains("cuBLAS, odd n") && svg.matches("stroke-width=\"3\"").count() == 8, "{svg}");
        assert!(draw(&[], "a GPU", &path).is_err());
    }
}
