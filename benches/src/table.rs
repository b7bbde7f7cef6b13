//! Measurements as tables.

use std::fmt::Write;

use oxgemm_core::ElementType;

use crate::shapes::BenchShape;

/// The times of one shape, in seconds a call.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Row {
    pub shape: BenchShape,
    pub operations: f64,
    pub bytes: f64,
    pub ours: f64,
    /// The name and the time of the fastest peer that has the operation.
    pub peer: Option<(&'static str, f64)>,
    /// For a sum on a GPU, its streaming bandwidth in bytes a second.
    pub streaming: Option<f64>,
    /// On a CPU, its peak in operations a second.
    pub peak: Option<f64>,
    /// Ours with other plans forced.
    pub overrides: Vec<f64>,
    /// For weights on a CPU: our error with `Precision::Int8`, that without, and any peer's.
    pub errors: Vec<f64>,
}

impl Row {
    /// A sum's bandwidth, in per cent of the streaming one.
    fn share(&self) -> Option<f64> {
        self.streaming.map(|streaming| 100.0 * self.bytes / self.ours / streaming)
    }
}

/// What an [`EmulationRow`] compares. The first is ours, which emulates where its planner chooses to.
pub const CONTENDERS: [&str; 5] =
    ["oxgemm, `Emulated`", "oxgemm, always emulating", "oxgemm, native", "cuBLAS, native", "cuBLAS, emulating"];

/// A square product, with the TFLOP/s and the [error](crate::accuracy::errors) of each of the [`CONTENDERS`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct EmulationRow {
    pub input: ElementType,
    pub side: usize,
    pub rates: [f64; CONTENDERS.len()],
    pub errors: [f64; CONTENDERS.len()],
}

/// A Markdown table for each class, with its geometric mean and its worst ratio. `overrides` names the extra columns.
///
/// A peer other than cuBLAS is named beside its time.
pub fn render(rows: &[Row], overrides: &[String]) -> String {
    let mut text = String::new();
    for class in rows.chunk_by(|one, other| one.shape.class == other.shape.class) {
        let ratios: Vec<f64> = class.iter().filter_map(|row| Some(row.peer?.1 / row.ours)).collect();
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let slower = ratios.iter().filter(|&&ratio| ratio < 0.8).count();
        let slower = if slower == 0 { String::new() } else { format!(", {slower} of {} below 0.8", ratios.len()) };
        let summary =
            ratios.into_iter().reduce(f64::min).map(|worst| format!(": mean {mean:.3}, worst {worst:.3}{slower}"));
        // A sum has no arithmetic to speak of, so its column shows the share of the streaming bandwidth.
        let shares: Option<Vec<f64>> = class.iter().map(Row::share).collect();
        let unit = if shares.is_some() { "of streaming" } else { "TFLOP/s" };
        let share = shares.zip(class[0].streaming).map(|(all, streaming)| {
            format!(
                ", {:.0}% of the {:.2} TB/s of streaming",
                all.iter().sum::<f64>() / all.len() as f64,
                streaming / 1e12
            )
        });
        let names: String = overrides.iter().map(|name| format!(" {name} |")).collect();
        let _ = writeln!(
            text,
            "### `{}`{}\n",
            class[0].shape.class,
            summary.unwrap_or_default() + &share.unwrap_or_default()
        );
        if class[0].peak.is_some() {
            text += &cpu_rows(class);
            continue;
        }
        let _ = writeln!(text, "| shape | µs | {unit} | TB/s | peer µs | ratio |{names}");
        let _ = writeln!(text, "|---|{}", "--:|".repeat(5 + overrides.len()));
        for row @ Row { shape, operations, bytes, ours, peer, overrides, .. } in class {
            let rate = if *operations == 0.0 {
                row.share().map_or("–".into(), |share| format!("{share:.0}%"))
            } else {
                format!("{:.*}", decimals(operations / ours / 1e12), operations / ours / 1e12)
            };
            let versus = peer.map_or("– | –".into(), |(name, time)| {
                let name = if name == "cuBLAS" { String::new() } else { format!("{name} ") };
                format!("{name}{:.1} | {:.3}", time * 1e6, time / ours)
            });
            let overrides: String =
                overrides.iter().map(|time| format!(" {:.3} |", peer.map_or(*ours, |peer| peer.1) / time)).collect();
            let bandwidth = bytes / ours / 1e12;
            let _ = writeln!(
                text,
                "| {shape} | {:.1} | {rate} | {bandwidth:.*} | {versus} |{overrides}",
                ours * 1e6,
                decimals(bandwidth)
            );
        }
        text.push('\n');
    }
    text
}

/// The table of a class on the CPU, where times run from nanoseconds up, and peers differ from row to row.
fn cpu_rows(class: &[Row]) -> String {
    let figure = |value: f64| format!("{value:.*}", decimals(value) + usize::from(value < 0.1));
    let has_weights = class.iter().all(|row| !row.errors.is_empty());
    let (more, rules) = if has_weights { (" exact µs | error | exact error | peer's error |", 4) } else { ("", 0) };
    let mut text = format!("| shape | µs | GFLOP/s | of peak | GB/s | fastest peer | its µs | ratio |{more}\n");
    text += &format!("|---|--:|--:|--:|--:|---|--:|--:|{}\n", "--:|".repeat(rules));
    for &Row { ref shape, operations, bytes, ours, peer, peak, ref overrides, ref errors, .. } in class {
        let errors = (0..3).map(|i| errors.get(i).map_or("–".into(), |error| format!("{error:.1e}")));
        let more = overrides.iter().map(|time| figure(time * 1e6)).chain(errors).take(rules);
        let more: String = more.map(|cell| format!(" {cell} |")).collect();
        let rate = peak.filter(|_| operations > 0.0).map_or("– | –".into(), |peak| {
            format!("{} | {:.0}%", figure(operations / ours / 1e9), 100.0 * operations / ours / peak)
        });
        let versus = peer.map_or("– | – | –".into(), |(name, time)| {
            format!("{name} | {} | {:.2}", figure(time * 1e6), time / ours)
        });
        let _ = writeln!(
            text,
            "| {shape} | {} | {rate} | {} | {versus} |{more}",
            figure(ours * 1e6),
            figure(bytes / ours / 1e9)
        );
    }
    text + "\n"
}

/// The decimals that show three digits of a figure from 1 up.
fn decimals(figure: f64) -> usize {
    [100.0, 10.0, 1.0].into_iter().filter(|&bound| figure < bound).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shapes::{BUILT_IN, select};

    #[test]
    fn a_class_shows_its_geometric_mean_and_its_worst() {
        let shape = select(BUILT_IN, &[]).unwrap().remove(0);
        let plain = Row {
            shape,
            operations: 5e8,
            bytes: 2e6,
            ours: 1e-6,
            peer: None,
            streaming: None,
            peak: None,
            overrides: vec![],
            errors: vec![],
        };
        let row = |time: Option<f64>| Row { peer: time.map(|time| ("cuBLAS", time)), ..plain.clone() };
        let sum = render(
            &[Row { operations: 0.0, streaming: Some(4e12), peer: Some(("PyTorch", 3e-6)), ..plain.clone() }],
            &[],
        );
        assert!(
            sum.contains("3.000, 50% of the 4.00 TB/s of streaming\n") && sum.contains("| 50% | 2.00 | PyTorch 3.0 |"),
            "{sum}"
        );
        let on_cpu = render(&[Row { peak: Some(1e15), peer: Some(("faer", 2e-8)), ..plain.clone() }], &[]);
        assert!(on_cpu.contains("| 1.00 | 500000 | 50% | 2000 | faer | 0.0200 | 0.02 |"), "{on_cpu}");
        let text = render(&[row(Some(0.5e-6)), row(Some(8e-6)), row(None)], &[]);
        assert!(text.starts_with("### `half`: mean 2.000, worst 0.500, 1 of 2 below 0.8\n"), "{text}");
        assert!(text.contains("| 1.0 | 500 | 2.00 | 8.0 | 8.000 |\n") && text.contains("| – | – |"), "{text}");
    }
}
