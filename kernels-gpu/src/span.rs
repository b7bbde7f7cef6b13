//! Reads eight 16-bit elements from any address, at nearly the cost of an aligned load.

use core::array::from_fn;
use core::ops::Range;

use crate::device::arithmetic::{funnel_shift, select};
use crate::device::memory::global;

/// The elements in a span.
pub const SPAN: u32 = 8;

/// A span on its way from memory: the aligned 32 bytes that cover it.
///
/// The bytes around it are dropped, so it does not matter whose they are, and they share a page with wanted ones.
#[derive(Clone, Copy)]
pub struct Span {
    halves: [[u32; 4]; 2],
    /// The bytes before the first element.
    skip: u32,
}

impl Span {
    /// The addresses from which [`Span::load`] of `len` elements stays within `bounds`, an operand's first byte and the
    /// one past its last.
    pub fn safe_addresses(len: u32, [start, end]: [u64; 2]) -> Range<u64> {
        (start + 15) & !15..(end & !15) + 1 - u64::from(2 * len)
    }

    /// Starts to load a span of which the first `len` elements, perhaps none, exist. The others will be arbitrary.
    ///
    /// # Safety
    /// Those must be readable. Memory checkers object unless the address is [safe](Span::safe_addresses).
    pub unsafe fn load(address: u64, len: u32) -> Self {
        let (base, skip) = (address & !15, address as u32 % 16);
        Self { halves: [global::load_or_any(len > 0, base), global::load_or_any(skip + 2 * len > 16, base + 16)], skip }
    }

    /// As [`Span::load`], one element at a time: nothing else is read, and the others will be zero.
    ///
    /// # Safety
    /// The first `len` elements must be readable.
    pub unsafe fn load_exactly(address: u64, len: u32) -> Self {
        let element = |i: u32| u32::from(global::load_if::<u16>(i < len, address + u64::from(2 * i)));
        let pair = |i: u32| element(2 * i) | element(2 * i + 1) << 16;
        Self { halves: [[pair(0), pair(1), pair(2), pair(3)], [0; 4]], skip: 0 }
    }

    /// The span that starts `skip` bytes, fewer than 16, into `halves`.
    pub fn within(halves: [[u32; 4]; 2], skip: u32) -> Self {
        Self { halves, skip }
    }

    /// The words of spans that all start equally far into their bytes, with one branch in place of [`Span::words`]'s
    /// selections. It is quick if the whole warp takes the same branch.
    pub fn with_words<const LEN: usize>(spans: [Self; LEN], take: impl Fn(usize, [u32; 4])) {
        unroll!(FIRST in [0 1 2 3] {
            if spans[0].skip / 4 == FIRST {
                for i in 0..LEN {
                    let word = |j: usize| spans[i].halves[(FIRST as usize + j) / 4][(FIRST as usize + j) % 4];
                    take(i, from_fn(|j| funnel_shift(word(j), word(j + 1), spans[0].skip * 8)));
                }
            }
        });
    }

    /// The elements, two to a word.
    pub fn words(self) -> [u32; 4] {
        let word = |i: usize| self.halves[i / 4][i % 4];
        let by_eight: [u32; 6] = from_fn(|i| select(self.skip & 8, word(i + 2), word(i)));
        let by_four: [u32; 5] = from_fn(|i| select(self.skip & 4, by_eight[i + 1], by_eight[i]));
        from_fn(|i| funnel_shift(by_four[i], by_four[i + 1], self.skip * 8))
    }
}
