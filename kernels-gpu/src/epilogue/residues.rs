//! The epilogue of a product of residues. Each entry of C has a modulus, and takes a byte for each sum.

use core::array::from_fn;

use oxgemm_core::ElementType;
use oxgemm_core::emulation::{MODULI, Modulus};
use oxgemm_core::kernel::{Params, holds_pieces};

use crate::arch::arithmetic::pack_bytes;
use crate::arch::memory::global;
use crate::arch::outlined::epilogue_config;
use crate::arch::thread::lane;

/// Whether a kernel for 8-bit inputs with this `tile` was loaded for one.
pub fn has_residues(tile: [u32; 2]) -> bool {
    holds_pieces(tile) && epilogue_config().writes(ElementType::I8)
}

/// An entry of C, at its address.
#[derive(Clone, Copy)]
pub struct ResidueStore {
    modulus: Modulus,
    address: u64,
}

impl ResidueStore {
    pub fn new(entry: u64, address: u64) -> Self {
        Self { modulus: Modulus::nth(entry as u32 % MODULI.len() as u32), address }
    }

    /// Stores a warp's 16×32 sums, whose first is at that `row` and `col`. `sum` gives each of a lane's four in each 8 columns.
    ///
    /// B's [order](oxgemm_core::kernel::Planes::line_of_residues) makes a lane's bytes neighbours.
    ///
    /// # Safety
    /// C's rows must be aligned multiples of 32 bytes, and the sums hold the bits of `i32`.
    pub unsafe fn store(self, params: &Params, [row, col]: [u32; 2], sum: impl Fn(usize, usize) -> f32) {
        let (row, col) = (row + lane() / 4, col + lane() % 4 * 8);
        for half in 0..2 {
            let residue = |byte: usize| self.modulus.reduce(sum(byte / 2, 2 * half + byte % 2).to_bits() as i32);
            let words: [u32; 2] = from_fn(|word| pack_bytes(from_fn(|i| residue(4 * word + i))));
            let row = row + 8 * half as u32;
            let to = self.address + u64::from(row) * params.epilogue.c.row_stride as u64 + u64::from(col);
            global::store_if((row < params.m as u32) & (col < params.n as u32), to, words);
        }
    }
}
