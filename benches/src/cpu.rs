//! Times a shape on the CPU.

use std::time::Instant;

use anyhow::Result;
use oxgemm::{Cpu, Element, OutputOf};

use crate::median;
use crate::shapes::Shape;
use crate::table::Row;
use crate::workload::Workload;

/// Checks the result, then takes the median of `rounds` timings on every core.
pub fn measure<T: Element, O: OutputOf<T>>(shape: &Shape, beta: f64, rounds: usize) -> Result<Row> {
    let workload = Workload::<T, O>::new(shape, beta);
    let (cpu, mut c) = (Cpu::new(), workload.old.clone());
    let seconds_each = |c: &mut Vec<O>, calls: usize| -> Result<f64> {
        let start = Instant::now();
        (0..calls).try_for_each(|_| workload.run(workload.inputs.each_ref(), c, [0; 3], &cpu))?;
        Ok(start.elapsed().as_secs_f64() / calls as f64)
    };
    let calls = (5e-3 / seconds_each(&mut c, 1)?).ceil() as usize;
    workload.verify(&c, false)?;
    let ours = median((0..rounds).map(|_| seconds_each(&mut c, calls)).collect::<Result<_>>()?);
    let (operations, bytes) = (workload.operations(), workload.bytes() as f64);
    Ok(Row { shape: shape.clone(), operations, bytes, ours, peer: None, streaming: None, trials: Vec::new() })
}
