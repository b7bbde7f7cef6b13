//! The weights of a benchmark's layer, and the check of its result.

use anyhow::Result;
use oxgemm::oxgemm_internal::SampleWeights;
use oxgemm::{Cpu, Element, Layout, MatMut, MatRef, OutputOf};
use oxgemm_core::weights::Format;

use crate::workload::exact;

/// The rows and the columns of C that are checked.
const SAMPLES: usize = 14;

/// Random n×k weights of that `format`.
pub fn sample(format: Format, [n, k]: [usize; 2]) -> Result<SampleWeights> {
    Ok(SampleWeights::new(format, [n, k], [128, format.usual_group(k as u64) as usize], false, 2)?)
}

/// So many places, spread over a `len`.
pub fn spread(len: usize) -> [usize; SAMPLES] {
    std::array::from_fn(|sample| (len - 1) * sample / (SAMPLES - 1))
}

/// The true values of the checked elements of C, for this `x`, each with its place.
pub fn expected<T: OutputOf<f32>>(x: &[T], sample: &SampleWeights, [m, n, k]: [usize; 3]) -> Result<Vec<(usize, f64)>> {
    let (cpu, list, mut rows) = (Cpu::new(), spread(n).map(|row| row as u32), vec![0.0f32; SAMPLES * k]);
    let out = MatMut::new(&mut rows, Layout::row_major(SAMPLES, k))?;
    cpu.pack(sample.as_ref()?)?.decode_rows(MatRef::new(&list, Layout::row_major(1, SAMPLES))?, out).run(&cpu)?;
    let dot =
        |i: usize, row: &[f32]| x[i * k..].iter().zip(row).map(|(&x, &weight)| exact(x).re * f64::from(weight)).sum();
    let of_row = |i: usize| spread(n).into_iter().zip(rows.chunks(k)).map(move |(j, row)| (i * n + j, dot(i, row)));
    Ok(spread(m).into_iter().flat_map(of_row).collect())
}

/// The norm of the errors of `c` in the `expected` elements, over theirs.
pub fn error<T: Element>(c: &[T], expected: &[(usize, f64)]) -> f64 {
    let squares = expected.iter().map(|&(place, value)| [exact(c[place]).re - value, value].map(|it| it * it));
    let [errors, values] = squares.fold([0.0; 2], |sums, own| [sums[0] + own[0], sums[1] + own[1]]);
    (errors / values).sqrt()
}
