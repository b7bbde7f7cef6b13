//! Memory for packing and for sums: on the stack if it is little, and otherwise kept by each thread for its next call.

use std::cell::Cell;
use std::mem::MaybeUninit;

use crate::simd::CACHE_LINE;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "kernels reach it through pointers")] [u8; CACHE_LINE]);

/// What is lent from the stack. A frame of more than a page is slow to enter, so tiny calls get a smaller one.
const FEW_LINES: usize = 48;
const MOST_LINES: usize = 600;

/// What memory is for. A thread may hold one of each at a time.
#[derive(Clone, Copy, Debug)]
pub enum Workspace {
    /// The packed inputs of a product.
    Panels,
    /// The sums of a block that cannot add up in C.
    Sums,
    /// The sums of each part of a product that is split along k.
    Parts,
    /// The terms of a sum, as contiguous rows.
    Terms,
}

thread_local! {
    static KEPT: [Cell<Vec<MaybeUninit<Line>>>; 4] = const { [const { Cell::new(Vec::new()) }; 4] };
}

impl Workspace {
    /// What plans may ask for. All four come to less than 8 MB.
    pub const fn most_bytes(self) -> usize {
        match self {
            Self::Panels => 3 << 20,
            Self::Sums => 2 << 20,
            Self::Parts => 3 << 19,
            Self::Terms => 1 << 20,
        }
    }

    /// Lends `work` that many uninitialised `bytes`, which start on a cache line.
    #[inline(always)]
    pub fn lend(self, bytes: usize, mut work: impl FnMut(*mut u8)) {
        if bytes <= FEW_LINES * CACHE_LINE {
            work(MaybeUninit::<[Line; FEW_LINES]>::uninit().as_mut_ptr().cast());
        } else if bytes <= MOST_LINES * CACHE_LINE {
            lend_from_stack(&mut work);
        } else {
            self.lend_from_heap(bytes, &mut work);
        }
    }

    fn lend_from_heap(self, bytes: usize, work: &mut dyn FnMut(*mut u8)) {
        debug_assert!(bytes <= self.most_bytes(), "{bytes} bytes for {self:?}");
        // It is taken, not borrowed: while this thread waits for others, rayon may have it make another call.
        let mut lines = KEPT.try_with(|kept| kept[self as usize].take()).unwrap_or_default();
        if lines.capacity() < bytes.div_ceil(CACHE_LINE) {
            drop(lines);
            lines =
                Vec::with_capacity(bytes.next_power_of_two().min(self.most_bytes()).max(bytes).div_ceil(CACHE_LINE));
        }
        work(lines.as_mut_ptr().cast());
        // A thread that is ending keeps nothing.
        let _ = KEPT.try_with(|kept| kept[self as usize].set(lines));
    }
}

#[inline(never)]
fn lend_from_stack(work: &mut dyn FnMut(*mut u8)) {
    work(MaybeUninit::<[Line; MOST_LINES]>::uninit().as_mut_ptr().cast());
}

/// The pitch for rows of `bytes`, with which a column is spread over many of a cache's sets.
#[inline]
pub fn padded(bytes: usize) -> usize {
    let lines = bytes.div_ceil(CACHE_LINE);
    if lines <= 1 { bytes.next_power_of_two() } else { (lines + usize::from(lines.is_multiple_of(8))) * CACHE_LINE }
}
