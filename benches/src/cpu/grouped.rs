//! Times a grouped product beside a loop of our own plain ones.

use anyhow::{Result, ensure};
use oxgemm::{Gemm, Layout, MatMut, MatRef};

use super::{Bench, Candidate, take_turns};
use crate::shapes::{BenchShape, Routing};
use crate::table::Row;
use crate::workload::{filled_groups, group_ends, random};

/// As [`measure`](super::measure), for a shape with groups.
pub fn measure_grouped(bench: &Bench, shape: &BenchShape, rounds: usize) -> Result<Row> {
    let is_plain = shape.type_name() == "f32" && !shape.is_transposed(0) && shape.is_transposed(1);
    ensure!(is_plain && shape.routing != Some(Routing::Gated), "the CPU's routed products are groups of f32 nt");
    let ([m, n, k], ends) = ([shape.m(), shape.n(), shape.k()], group_ends(shape, 0));
    let (a, b) = (random::<f32>(m * k, 1), random::<f32>(ends.len() * n * k, 2));
    let grouped = |c: &mut [f32]| {
        let experts = MatRef::new(&b, Layout::row_major(n, k).batch(ends.len(), (n * k) as isize))?;
        Gemm::new(MatRef::new(&a, Layout::row_major(m, k))?, experts.t(), MatMut::new(c, Layout::row_major(m, n))?)
            .groups(MatRef::new(&ends, Layout::row_major(1, ends.len()))?)
            .run(&bench.cpu)
    };
    let looped = |c: &mut [f32]| {
        let mut first = 0;
        for (expert, end) in b.chunks(n * k).zip(ends.iter().map(|&end| end as usize)) {
            if end > first {
                let x = MatRef::new(&a[first * k..], Layout::row_major(end - first, k))?;
                let y = MatMut::new(&mut c[first * n..], Layout::row_major(end - first, n))?;
                Gemm::new(x, MatRef::new(expert, Layout::row_major(n, k))?.t(), y).run(&bench.cpu)?;
            }
            first = end;
        }
        anyhow::Ok(())
    };
    let [mut ours, mut theirs] = [vec![0.0; m * n], vec![1.0; m * n]];
    grouped(&mut ours)?;
    looped(&mut theirs)?;
    ensure!(ours == theirs, "the grouped product differs from the loop's");
    let candidates = vec![
        Candidate::checked("a loop", |calls| (0..calls).try_for_each(|_| looped(&mut theirs)))?,
        Candidate::checked(Candidate::OURS, |calls| Ok((0..calls).try_for_each(|_| grouped(&mut ours))?))?,
    ];
    let (operations, bytes) = (2.0 * (m * n * k) as f64, (4 * (m * k + filled_groups(&ends) * n * k + m * n)) as f64);
    Ok(Row { operations, bytes, ..take_turns(bench, shape, candidates, rounds)? })
}
