//! The plots of speed and error against size, and of speed against tokens.

use std::path::Path;

use anyhow::{Result, bail};
use plotters::chart::SeriesLabelPosition::{LowerRight, UpperLeft, UpperRight};
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use crate::table::{CONTENDERS, EmulationRow, Row};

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

/// For each format of `rows` with weights, and for cuBLAS on dense ones, a `rate` of the seconds and bytes of a call.
fn weight_lines(rows: &[&Row], rate: impl Fn(&Row, f64, f64) -> f64) -> Vec<Line> {
    let formats = Vec::from_iter(rows.chunk_by(|one, other| one.shape.format() == other.shape.format()));
    let ours = |row: &&Row| (row.shape.m() as u32, rate(row, row.ours, row.bytes));
    let dense = |row: &&Row| {
        let bytes = row.shape.lens().iter().sum::<usize>() as f64 * f64::from(row.shape.input().size());
        Some((row.shape.m() as u32, rate(row, row.peer.filter(|(name, _)| *name == "cuBLAS")?.1, bytes)))
    };
    let line = |rows: &&[&Row]| (format!("oxgemm, {}", rows[0].shape.type_name()), rows.iter().map(ours).collect());
    let mut lines: Vec<Line> = formats.iter().map(line).collect();
    lines.insert(1, ("cuBLAS, bf16".into(), formats[0].iter().filter_map(dense).collect()));
    lines
}

/// Draws class `sizes`, `tokens` or `w-tokens` of `rows` as an SVG file: our speed and cuBLAS's.
pub fn draw(rows: &[Row], hardware: &str, path: &Path) -> Result<()> {
    let of = |class: &'static str| rows.iter().filter(move |row| row.shape.class == class);
    let canvas = SVGBackend::new(path, (860, if of("w-tokens").count() > 0 { 760 } else { 480 })).into_drawing_area();
    let against_tokens = |last: &Row| {
        let caption = format!("bf16 tokens×{}×{} on {hardware}", last.shape.n(), last.shape.k());
        (caption, ("tokens", (1..last.shape.m() as u32).log_scale().base(2.0)))
    };
    if let Some(largest) = of("sizes").map(|row| row.shape.n() as u32).max() {
        let both = [(0, ", aligned n"), (1, ", odd n")].map(|(parity, suffix)| {
            lines(of("sizes").filter(move |row| row.shape.n() % 2 == parity), suffix, |row| row.shape.n())
        });
        chart(
            &format!("bf16 n×n×n on {hardware}"),
            ("n", 0..largest),
            ("TFLOP/s", LowerRight),
            both.as_flattened(),
            &canvas,
        )?;
    } else if let Some((caption, axis)) = of("tokens").next_back().map(against_tokens) {
        chart(&caption, axis, ("TFLOP/s", LowerRight), &lines(of("tokens"), "", |row| row.shape.m()), &canvas)?;
    } else if let Some((caption, axis)) = of("w-tokens").next_back().map(against_tokens) {
        let (rows, (upper, lower)) = (Vec::from_iter(of("w-tokens")), canvas.split_vertically(400));
        let operations = weight_lines(&rows, |row, seconds, _| row.operations / seconds / 1e12);
        chart(&caption, axis.clone(), ("TFLOP/s", LowerRight), &operations, &upper)?;
        chart(
            "",
            axis,
            ("TB/s", UpperRight),
            &weight_lines(&rows, |_, seconds, bytes| bytes / seconds / 1e12),
            &lower,
        )?;
    } else {
        bail!("a plot shows class `sizes`, `tokens` or `w-tokens`, and none was run");
    }
    Ok(canvas.present()?)
}

/// Draws the speed and the error of `f32` and of `f64` products against their size, as an SVG file.
pub fn draw_emulation(rows: &[EmulationRow], hardware: &str, path: &Path) -> Result<()> {
    let canvas = SVGBackend::new(path, (1100, 800)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let panels = canvas.titled(hardware, ("sans-serif", 20))?.split_evenly((2, 2));
    for (column, rows) in rows.chunk_by(|one, other| one.input == other.input).enumerate() {
        let (input, sides) = (rows[0].input, rows[0].side as u32..rows[rows.len() - 1].side as u32);
        let epsilon = if input.size() == 4 { f32::EPSILON.into() } else { f64::EPSILON };
        // Where cuBLAS has no emulation, it gives its native result.
        let has_emulation = rows.iter().any(|row| row.errors[3] != row.errors[4]);
        let lines = |value: &dyn Fn(&EmulationRow, usize) -> f64| {
            let line = |who: usize| {
                (CONTENDERS[who].replace('`', ""), rows.iter().map(|row| (row.side as u32, value(row, who))).collect())
            };
            Vec::from_iter([0, 3, 2].into_iter().chain(has_emulation.then_some(4)).map(line))
        };
        let axis = ("n", sides.log_scale().base(2.0));
        chart(
            &format!("{input} n×n×n"),
            axis.clone(),
            ("TFLOP/s", UpperLeft),
            &lines(&|row, who| row.rates[who]),
            &panels[column],
        )?;
        chart(
            "",
            axis,
            ("relative error ÷ EPSILON", UpperLeft),
            &lines(&|row, who| row.errors[who] / epsilon),
            &panels[2 + column],
        )?;
    }
    Ok(canvas.present()?)
}

fn chart<X>(
    caption: &str,
    (x_name, x_range): (&str, X),
    (y_name, legend): (&str, SeriesLabelPosition),
    lines: &[Line],
    canvas: &DrawingArea<SVGBackend<'_>, Shift>,
) -> Result<()>
where
    X: AsRangedCoord<Value = u32, CoordDescType: ValueFormatter<u32>>,
{
    let fastest = lines.iter().flat_map(|(_, points)| points).map(|(_, rate)| *rate).fold(0.0, f64::max);
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(canvas)
        .caption(caption, ("sans-serif", 20))
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d(x_range, 0.0..fastest * 1.05)?;
    let (text, figure) = (("sans-serif", 16), |rate: &f64| format!("{rate:.*}", usize::from(fastest < 10.0)));
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(text)
        .x_labels(14)
        .y_label_formatter(&figure)
        .x_desc(x_name)
        .y_desc(y_name)
        .draw()?;
    for ((name, points), colour) in lines.iter().zip(COLOURS) {
        let pen = colour.stroke_width(3);
        chart
            .draw_series(LineSeries::new(points.iter().copied(), pen))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], pen));
    }
    chart.configure_series_labels().position(legend).label_font(text).background_style(WHITE).draw()?;
    Ok(())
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
                errors: Vec::new(),
                overrides: vec![],
            }
        };
        let path = std::env::temp_dir().join(format!("oxgemm-plot-{}.svg", std::process::id()));
        for (class, words, lines) in
            [("sizes", "cuBLAS, odd n", 4), ("tokens", "tokens×4096×4096", 2), ("w-tokens", "oxgemm, q4_k", 8)]
        {
            let rows: Vec<Row> = select(BUILT_IN, &[class.into()]).unwrap().into_iter().map(row).collect();
            draw(&rows, "a GPU", &path).unwrap();
            let svg = std::fs::read_to_string(&path).unwrap();
            std::fs::remove_file(&path).unwrap();
            assert!(svg.contains(words) && svg.matches("stroke-width=\"3\"").count() == 2 * lines, "{svg}");
        }
        assert!(draw(&[], "a GPU", &path).is_err());
    }

    #[test]
    fn the_peers_emulation_is_only_drawn_where_it_has_one() {
        use oxgemm_core::ElementType::{F32, F64};
        let rows = [(F32, 512, 1.0), (F32, 1024, 1.0), (F64, 512, 2.0), (F64, 1024, 2.0)].map(|(input, side, last)| {
            EmulationRow { input, side, rates: [1.0; 5], errors: [1.0, 1.0, 1.0, 1.0, last] }
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        draw_emulation(&rows, "a GPU", file.path()).unwrap();
        let svg = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(["cuBLAS, native", "cuBLAS, emulating"].map(|name| svg.matches(name).count()), [4, 2]);
    }
}
