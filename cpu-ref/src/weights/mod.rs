//! Reads weights as a checkpoint stores them: into rows of `f32`, into the CPU's panels, and into a GPU's tiles.

pub mod interleave;
pub mod layout;
pub mod rows;
pub mod tiles;

use oxgemm_core::problem::Operand;
use oxgemm_core::weights::{HostInstructions, Source};
use oxgemm_core::with_format;

/// The number in all the rows of some weights with so many `cols` of the first of an entry of their `operand`.
pub fn first_row(cols: u64, operand: &Operand<'_>, entry: u64) -> u64 {
    operand.entry_address(entry % operand.batch.entries()) / cols
}

/// The column at each place of a row, unless they are in order.
#[derive(Clone, Copy)]
pub struct Order<'a>(pub Option<&'a [u32]>);

impl Order<'_> {
    #[inline(always)]
    pub fn col_at(self, place: u64) -> u64 {
        self.0.map_or(place, |order| order[place as usize].into())
    }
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
