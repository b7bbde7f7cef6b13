//! Measurements as CSV files.

use std::fs::OpenOptions;
use std::path::Path;

use anyhow::{Context, Result};

use crate::table::{CONTENDERS, EmulationRow, Row};

/// Adds some `records` to a file, after the `header` if it is new.
fn append<const COLUMNS: usize>(
    path: &Path,
    header: [&str; COLUMNS],
    mut records: impl Iterator<Item = [String; COLUMNS]>,
) -> Result<()> {
    let mut write = || -> Result<()> {
        let file = OpenOptions::new().create(true).append(true).open(path)?;
        let (is_new, mut writer) = (file.metadata()?.len() == 0, csv::Writer::from_writer(file));
        if is_new {
            writer.write_record(header)?;
        }
        records.try_for_each(|record| writer.write_record(record))?;
        Ok(writer.flush()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Adds `rows` that were measured with these `settings`. Each of the `trials` has a record of its own.
pub fn append_times(path: &Path, rows: &[Row], settings: &str, trials: &[String]) -> Result<()> {
    let records = rows.iter().flat_map(|row| {
        let others = trials.iter().map(|trial| format!("{settings} --try {trial}")).zip(row.overrides.iter().copied());
        [(settings.to_owned(), row.ours)].into_iter().chain(others).map(move |(settings, seconds)| {
            let [peer, peer_time, ratio] = row.peer.map_or_else(Default::default, |(name, time)| {
                [name.into(), format!("{:.3}", time * 1e6), format!("{:.3}", time / seconds)]
            });
            let [time, rate, bandwidth] = [seconds * 1e6, row.operations / seconds / 1e9, row.bytes / seconds / 1e9];
            let [time, rate, bandwidth] = [format!("{time:.3}"), format!("{rate:.1}"), format!("{bandwidth:.1}")];
            [
                row.shape.class.clone(),
                settings.trim().into(),
                row.shape.to_string(),
                time,
                rate,
                bandwidth,
                peer,
                peer_time,
                ratio,
            ]
        })
    });
    append(path, ["class", "settings", "shape", "µs", "GFLOP/s", "GB/s", "peer", "peer µs", "ratio"], records)
}

/// Adds a record for each contender of each of `rows`.
pub fn append_emulation(path: &Path, rows: &[EmulationRow]) -> Result<()> {
    let records = rows.iter().flat_map(|EmulationRow { input, side, rates, errors }| {
        CONTENDERS.iter().zip(rates).zip(errors).map(move |((name, rate), error)| {
            [input.to_string(), side.to_string(), name.to_string(), format!("{rate:.1}"), format!("{error:.2e}")]
        })
    });
    append(path, ["type", "n", "library", "TFLOP/s", "error"], records)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shapes::BenchShape;

    #[test]
    fn a_second_run_adds_to_the_first() {
        let shape = BenchShape::parse("any", "f32 nn 2x3x4").unwrap();
        let (peer, overrides) = (Some(("cuBLAS", 3e-6)), vec![1e-6]);
        let row = Row {
            shape,
            operations: 4e3,
            bytes: 2e3,
            ours: 2e-6,
            peer,
            streaming: None,
            peak: None,
            overrides,
            errors: vec![],
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        append_times(file.path(), std::slice::from_ref(&row), "", &[]).unwrap();
        append_times(file.path(), &[row], "--fused", &["gather".into()]).unwrap();
        let text = std::fs::read_to_string(file.path()).unwrap();
        let lines = Vec::from_iter(text.lines());
        assert_eq!([lines.len(), text.matches("class").count()], [4, 1]);
        assert_eq!(lines[3], "any,--fused --try gather,f32 nn 2×3×4,1.000,4.0,2.0,cuBLAS,3.000,3.000");
    }
}
