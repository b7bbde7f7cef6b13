//! Reads eight 16-bit elements from any address, at nearly the cost of an aligned load.

use core::array::from_fn;

use crate::arch::arithmetic::{funnel_shift, low_bits, select};
use crate::arch::memory::global;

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
    /// Whether [`Span::load`] from `address` could pass a matrix's `end`. That is harmless, but memory checkers
    /// object. It cannot pass the start of an allocation, which is aligned.
    pub fn overruns(address: u64, end: u64) -> bool {
        address + u64::from(2 * SPAN) > end & !15
    }

    /// A bit for each 16 bytes that hold some of the first `len` elements from `address` on, which may be none.
    pub fn halves(address: u64, len: i32) -> u32 {
        let in_first = (16 - address as u32 % 16) as i32 / 2;
        u32::from(len > 0) | u32::from(len.min(SPAN as i32) > in_first) << 1
    }

    /// Starts to load those [`halves`](Span::halves) of a span that are the low bits of `wanted`. Others are arbitrary.
    ///
    /// # Safety
    /// The elements that they were wanted for must be readable.
    pub unsafe fn load(address: u64, wanted: u32) -> Self {
        let half = |i: u32| global::load_or_any(wanted >> i & 1 == 1, (address & !15) + u64::from(16 * i));
        Self::within([half(0), half(1)], address as u32 % 16)
    }

    /// The first `len` elements, loaded singly from `stride` bytes apart, two to a word, and zeros after them.
    ///
    /// # Safety
    /// Those must be readable.
    pub unsafe fn gather(address: u64, stride: i64, len: i32) -> [u32; 4] {
        let at =
            |i: i32| u32::from(global::load_if::<u16>(i < len, address.wrapping_add_signed(i64::from(i) * stride)));
        let elements = [at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)];
        from_fn(|i| elements[2 * i] | elements[2 * i + 1] << 16)
    }

    /// The span that starts `skip` bytes, fewer than 16, into `halves`.
    pub fn within(halves: [[u32; 4]; 2], skip: u32) -> Self {
        Self { halves, skip }
    }

    /// The same span, which is aligned as `address` is. Spans that share that address share its arithmetic too.
    pub fn at(self, address: u64) -> Self {
        Self::within(self.halves, address as u32 % 16)
    }

    /// The elements, two to a word.
    pub fn words(self) -> [u32; 4] {
        let word = |i: usize| self.halves[i / 4][i % 4];
        let by_eight: [u32; 6] = from_fn(|i| select(self.skip & 8, word(i + 2), word(i)));
        let by_four: [u32; 5] = from_fn(|i| select(self.skip & 4, by_eight[i + 1], by_eight[i]));
        from_fn(|i| funnel_shift(by_four[i], by_four[i + 1], self.skip * 8))
    }

    /// [`Span::words`], for a span that starts on 16 bytes.
    pub fn aligned_words(self) -> [u32; 4] {
        self.halves[0]
    }

    /// The first `len` elements of `words`, and zeros after them.
    pub fn first(words: [u32; 4], len: i32) -> [u32; 4] {
        from_fn(|i| words[i] & low_bits((16 * len.min(SPAN as i32) - 32 * i as i32).max(0) as u32))
    }
}
