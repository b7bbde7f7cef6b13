//! Reads weights as a checkpoint stores them: into rows of `f32`, and into a GPU's tiles.

pub mod rows;
pub mod tiles;

use oxgemm_core::problem::Operand;
use oxgemm_core::weights::{HostInstructions, Source};
use oxgemm_core::with_format;

/// The number in all of the `source`'s rows of the first of an entry of its `operand`.
pub fn first_row(source: &Source, operand: &Operand<'_>, entry: u64) -> u64 {
    operand.entry_address(entry % operand.batch.entries()) / source.cols
}

/// Sets `to` to the weights of a `row` from column `first` on, which must be a multiple of 32.
///
/// # Safety
/// Those must exist, and the source be readable.
pub unsafe fn decode(source: &Source, row: u64, first: u64, to: &mut [f32]) {
    let run_len = source.run_len(32);
    with_format!(source.format, FORMAT => {
        let (row, mut first) = (source.row(FORMAT, row), first);
        // With a length that is known, a run of GGUF's is decoded in vectors.
        for run in to.chunks_mut(if FORMAT.gguf_block().is_some() { 16 } else { run_len as usize }) {
            let scaling = row.scaling::<HostInstructions>(first, source.block_of(first));
            if let Ok(run) = <&mut [f32; 16]>::try_from(&mut *run) {
                *run = std::array::from_fn(|i| row.weight::<HostInstructions>(first / 16 * 16 + i as u64, &scaling));
            } else {
                run.iter_mut().zip(first..).for_each(|(to, col)| *to = row.weight::<HostInstructions>(col, &scaling));
            }
            first += run.len() as u64;
        }
    });
}
