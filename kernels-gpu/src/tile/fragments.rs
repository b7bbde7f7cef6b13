//! Reads the 16-bit tensor cores' operands from swizzled tiles, in either orientation.

use oxgemm_core::kernel::half_line_offset;

use crate::arch::mma::load_matrix;
use crate::arch::thread::{lane, opaque, opaque_each_time};

/// A warp's rows of A or columns of B in an input's `K`×`LEN` tile, by the offset at which this lane points.
#[derive(Clone, Copy)]
pub struct FragmentLoader<const LEN: u32, const K: u32>(u32);

impl<const LEN: u32, const K: u32> FragmentLoader<LEN, K> {
    /// The rows of A from `first` on: a value of k, and a row.
    pub fn of_a(first: [u32; 2], k_contiguous: bool) -> Self {
        Self::new(first, [lane() / 16, lane() / 8 % 2], k_contiguous)
    }

    /// The columns of B from `first` on: a value of k, and a column.
    pub fn of_b(first: [u32; 2], k_contiguous: bool) -> Self {
        Self::new(first, [lane() / 8 % 2, lane() / 16], k_contiguous)
    }

    /// This lane points into one `quarter` of each square: along k, and across.
    fn new(first: [u32; 2], quarter: [u32; 2], k_contiguous: bool) -> Self {
        let (k, across, line) = (first[0] + quarter[0] * 8, first[1] + quarter[1] * 8, lane() % 8);
        Self(opaque(if k_contiguous {
            half_line_offset(across + line, k, K)
        } else {
            half_line_offset(k + line, across, LEN)
        }))
    }

    /// The same strip, whose squares' offsets are worked out anew and not kept in registers.
    pub fn recomputed(self) -> Self {
        Self(opaque_each_time(self.0))
    }

    /// The 16×16 square that is number `deep` along k and number `across` the strip, in the tile at that address.
    ///
    /// # Safety
    /// The whole warp must call this together, with the tile filled.
    pub unsafe fn load(self, tile: u32, [deep, across]: [u32; 2], k_contiguous: bool) -> [u32; 4] {
        // The swizzle repeats every eight lines, so a square down adds a constant, and a square along flips fixed bits.
        let (down, along) = if k_contiguous { (across * K, deep) } else { (deep * LEN, across) };
        load_matrix(tile + (self.0 ^ (32 * along)) + 32 * down, !k_contiguous)
    }
}
