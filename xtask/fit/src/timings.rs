//! The recorded timings: for each GPU a compressed CSV file, under a comment that describes the GPU.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use oxgemm::oxgemm_internal::DeviceProps;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

/// A plan, in the terms of a tuning file: its kernel, cluster, parts and copies.
pub type PlanKey = (String, [u32; 3], u32, bool);

/// The microseconds of each plan of each shape.
pub type Timings = HashMap<String, BTreeMap<PlanKey, f64>>;

#[derive(Deserialize, Serialize)]
struct Row {
    shape: String,
    kernel: String,
    cluster_m: u32,
    cluster_n: u32,
    cluster_k: u32,
    split_k: u32,
    repacks: bool,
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
        let plan = (row.kernel, [row.cluster_m, row.cluster_n, row.cluster_k], row.split_k, row.repacks);
        timings.entry(row.shape).or_default().insert(plan, row.microseconds);
    }
    Ok(Some(timings))
}

/// The timings in the tuner's `log`. A finalist is timed twice, and its later time is the more precise.
pub fn parse_log(log: &str) -> Result<Timings> {
    let line = Regex::new(r"\] \w+ of (.+): (\w+):(\d+)x(\d+)x(\d+):(\d+)( .+)? took ([\d.]+) µs")?;
    let mut timings = Timings::new();
    for fields in log.lines().filter_map(|text| line.captures(text)) {
        let cluster = [fields[3].parse()?, fields[4].parse()?, fields[5].parse()?];
        let plan = (fields[2].to_owned(), cluster, fields[6].parse()?, fields.get(7).is_some());
        timings.entry(fields[1].to_owned()).or_default().insert(plan, fields[8].parse()?);
    }
    ensure!(!timings.is_empty(), "the log has no timings; run the tuner with RUST_LOG=debug, and keep standard error");
    Ok(timings)
}

/// Replaces the timings of `gpu` with those in the file `log`.
pub fn import(gpu: &str, log: &Path) -> Result<()> {
    let names = DeviceProps::NAMED.map(|(name, _)| name);
    ensure!(names.contains(&gpu), "add `{gpu}` to `DeviceProps::NAMED`, or choose from {}", names.join(", "));
    let log = fs::read_to_string(log).with_context(|| format!("cannot read {}", log.display()))?;
    let timings = BTreeMap::from_iter(parse_log(&log)?);
    // The tuner describes the GPU just above its table.
    let above_table = log.lines().zip(log.lines().skip(1)).find(|(_, next)| next.starts_with("shape "));
    let (description, _) = above_table.context("the log does not name the GPU; keep the tuner's standard output")?;

    let mut file = GzEncoder::new(File::create(path(gpu))?, Compression::best());
    writeln!(file, "# {description}")?;
    let mut table = csv::Writer::from_writer(file);
    for (shape, plans) in &timings {
        for ((kernel, [cluster_m, cluster_n, cluster_k], split_k, repacks), microseconds) in plans.clone() {
            let shape = shape.clone();
            table.serialize(Row { shape, kernel, cluster_m, cluster_n, cluster_k, split_k, repacks, microseconds })?;
        }
    }
    table.into_inner()?.finish()?;
    println!("imported {} shapes from {description}", timings.len());
    Ok(())
}
