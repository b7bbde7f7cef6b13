//! The tables that the docs show.

use std::fmt::Write;

use crate::shapes::Shape;

/// The times of one shape, in seconds a call.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Row {
    pub shape: Shape,
    pub operations: f64,
    pub bytes: f64,
    pub ours: f64,
    /// cuBLAS's, where it has the operation.
    pub peer: Option<f64>,
    /// Ours with other plans forced.
    pub trials: Vec<f64>,
}

/// A Markdown table for each class, with its geometric mean and its worst ratio. `trials` names the extra columns.
pub fn render(rows: &[Row], trials: &[String]) -> String {
    let mut text = String::new();
    for class in rows.chunk_by(|one, other| one.shape.class == other.shape.class) {
        let ratios: Vec<f64> = class.iter().filter_map(|row| Some(row.peer? / row.ours)).collect();
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let slower = ratios.iter().filter(|&&ratio| ratio < 0.8).count();
        let slower = if slower == 0 { String::new() } else { format!(", {slower} of {} below 0.8", ratios.len()) };
        let summary =
            ratios.into_iter().reduce(f64::min).map(|worst| format!(": mean {mean:.3}, worst {worst:.3}{slower}"));
        let names: String = trials.iter().map(|name| format!(" {name} |")).collect();
        let _ = writeln!(text, "### `{}`{}\n", class[0].shape.class, summary.unwrap_or_default());
        let _ = writeln!(text, "| shape | µs | TFLOP/s | TB/s | cuBLAS µs | ratio |{names}");
        let _ = writeln!(text, "|---|{}", "--:|".repeat(5 + trials.len()));
        for Row { shape, operations, bytes, ours, peer, trials } in class {
            let rate = if *operations == 0.0 {
                "–".into()
            } else {
                format!("{:.*}", decimals(operations / ours / 1e12), operations / ours / 1e12)
            };
            let versus = peer.map_or("– | –".into(), |peer| format!("{:.1} | {:.3}", peer * 1e6, peer / ours));
            let trials: String =
                trials.iter().map(|trial| format!(" {:.3} |", peer.unwrap_or(*ours) / trial)).collect();
            let bandwidth = bytes / ours / 1e12;
            let _ = writeln!(
                text,
                "| {shape} | {:.1} | {rate} | {bandwidth:.*} | {versus} |{trials}",
                ours * 1e6,
                decimals(bandwidth)
            );
        }
        text.push('\n');
    }
    text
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
        let shape = select(BUILT_IN, 1, &[]).unwrap().remove(0);
        let row = |peer| Row { shape: shape.clone(), operations: 5e8, bytes: 2e6, ours: 1e-6, peer, trials: vec![] };
        let text = render(&[row(Some(0.5e-6)), row(Some(8e-6)), row(None)], &[]);
        assert!(text.starts_with("### `half`: mean 2.000, worst 0.500, 1 of 2 below 0.8\n"), "{text}");
        assert!(text.contains("| 1.0 | 500 | 2.00 | 8.0 | 8.000 |\n") && text.contains("| – | – |"), "{text}");
    }
}
