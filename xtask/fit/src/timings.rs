//! The recorded timings: for each GPU a compressed CSV file, under a comment that describes the GPU.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use oxgemm::Shape;
use oxgemm::oxgemm_internal::DeviceProps;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use crate::quality::geometric_mean;

/// The microseconds of each plan of each shape, both as the tuner prints them.
pub type Timings = BTreeMap<String, BTreeMap<String, f64>>;

#[derive(Deserialize, Serialize)]
struct Row {
    shape: String,
    plan: String,
    microseconds: f64,
}

fn path(gpu: &str) -> PathBuf {
    crate::in_repository(&format!("xtask/fit/timings/{gpu}.csv.gz"))
}

/// Those of `gpu`, if it has any.
pub fn read(gpu: &str) -> Result<Option<Timings>> {
    let path = path(gpu);
    if !path.exists() {
        return Ok(None);
    }
    let mut timings = Timings::new();
    let reader = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(GzDecoder::new(File::open(&path)?));
    for row in reader.into_deserialize() {
        let row: Row = row.with_context(|| format!("cannot read {}", path.display()))?;
        timings.entry(row.shape).or_default().insert(row.plan, row.microseconds);
    }
    Ok(Some(timings))
}

/// The timings in the tuner's `log`.
///
/// A finalist is timed twice, and its later time is the more precise. But that run is longer, so it spreads a graph's
/// start over more calls and warms the GPU more. So a shape's final times are scaled to agree with its screening.
pub fn parse_log(log: &str) -> Result<Timings> {
    let line = Regex::new(r"\] (screening|final) of (.+): (\S+:.+) took ([\d.]+) µs")?;
    let (mut timings, mut finals) = (Timings::new(), Timings::new());
    for fields in log.lines().filter_map(|text| line.captures(text)) {
        let round = if &fields[1] == "final" { &mut finals } else { &mut timings };
        round.entry(fields[2].to_owned()).or_default().insert(fields[3].to_owned(), fields[4].parse()?);
    }
    ensure!(!timings.is_empty(), "the log has no timings; run the tuner with RUST_LOG=debug, and keep standard error");
    for (shape, screened) in &mut timings {
        let mut finalists = finals.remove(shape).unwrap_or_default();
        finalists.retain(|plan, _| screened.contains_key(plan));
        let scale = geometric_mean(finalists.iter().map(|(plan, time)| screened[plan] / time));
        screened.extend(finalists.into_iter().map(|(plan, time)| (plan, (time * scale * 1e3).round() / 1e3)));
    }
    Ok(timings)
}

/// The `new` timings of each of some `shapes`, or else its `old` ones. Plans of different runs are never compared.
pub fn merged(shapes: &[Shape], mut old: Timings, new: Timings) -> Timings {
    old.extend(new);
    shapes.iter().filter_map(|shape| old.remove_entry(&shape.to_string())).collect()
}

/// Takes the timings in the file `log` for `gpu`, and keeps those that it has of the list's other shapes.
pub fn import(gpu: &str, log: &Path) -> Result<()> {
    let names = DeviceProps::NAMED.map(|(name, _)| name);
    ensure!(names.contains(&gpu), "add `{gpu}` to `DeviceProps::NAMED`, or choose from {}", names.join(", "));
    let log = fs::read_to_string(log).with_context(|| format!("cannot read {}", log.display()))?;
    let shapes = Shape::load_list(crate::in_repository(crate::SHAPES))?;
    let timings = merged(&shapes, read(gpu)?.unwrap_or_default(), parse_log(&log)?);
    // The tuner describes the GPU just above its table.
    let above_table = log.lines().zip(log.lines().skip(1)).find(|(_, next)| next.starts_with("shape "));
    let (description, _) = above_table.context("the log does not name the GPU; keep the tuner's standard output")?;

    let mut file = GzEncoder::new(File::create(path(gpu))?, Compression::best());
    writeln!(file, "# {description}")?;
    let mut table = csv::Writer::from_writer(file);
    for (shape, plans) in &timings {
        for (plan, microseconds) in plans.clone() {
            table.serialize(Row { shape: shape.clone(), plan, microseconds })?;
        }
    }
    table.into_inner()?.finish()?;
    println!("{} of the {} shapes now have timings, the latest from {description}", timings.len(), shapes.len());
    Ok(())
}
