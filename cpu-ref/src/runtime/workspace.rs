//! Buffers for packing and accumulators: on the stack if small, and otherwise kept by each thread for its next call.
//!
//! A thread gets all of its heap memory at once, before it writes anything, so a shortage leaves C as it was.

use std::cell::Cell;
use std::mem::{self, MaybeUninit};
use std::ptr;

use crate::simd::CACHE_LINE;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "kernels reach it through pointers")] [u8; CACHE_LINE]);

/// The sizes of buffers on the stack. A frame of more than a page is slow to enter, so tiny calls get a small one.
const SMALL_FRAME_LINES: usize = 48;
const LARGE_FRAME_LINES: usize = 600;

/// What a buffer is for. A thread may hold one of each from the heap at a time.
#[derive(Clone, Copy, Debug)]
pub enum Workspace {
    /// The packed inputs of a product.
    Panels,
    /// The partial results of split-K.
    SplitK,
    /// The accumulators of a block that cannot accumulate in C.
    Accumulators,
    /// The epilogue's packed terms.
    Terms,
    /// Some interleaved panels, and their scales.
    Interleaved,
    /// The packed rows of A that multiply those, on every thread. It takes the place of the first two.
    Rows,
}

thread_local! {
    /// The memory of this thread's last reservation.
    static CACHED: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
    /// The start of that of its current one, or null.
    static RESERVED: Cell<*mut u8> = const { Cell::new(ptr::null_mut()) };
}

/// The heap has no room for a call's workspace.
#[derive(Clone, Copy, Debug)]
pub struct OutOfMemory {
    /// What was asked for.
    pub bytes: usize,
}

/// While it lives, this thread's workspaces may outgrow the stack. The thread then keeps the memory for its next.
pub struct Reservation(Vec<Line>);

impl Reservation {
    /// The memory of all workspaces, under 8 MB. The system backs only the pages that are used.
    pub const BYTES: usize = Workspace::Interleaved.offset() + Workspace::Interleaved.max_bytes();

    /// This thread's, if one `is_needed`. It must not hold one already.
    #[inline]
    pub fn new_if(is_needed: bool) -> Result<Option<Self>, OutOfMemory> {
        is_needed.then(Self::new).transpose()
    }

    fn new() -> Result<Self, OutOfMemory> {
        let mut lines = CACHED.try_with(Cell::take).unwrap_or_default();
        lines.try_reserve_exact(Self::BYTES / CACHE_LINE).map_err(|_| OutOfMemory { bytes: Self::BYTES })?;
        RESERVED.set(lines.as_mut_ptr().cast());
        Ok(Self(lines))
    }

    pub(crate) fn is_held() -> bool {
        !RESERVED.get().is_null()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.set(ptr::null_mut());
        // A thread that is ending keeps nothing.
        let _ = CACHED.try_with(|cached| cached.set(mem::take(&mut self.0)));
    }
}

impl Workspace {
    /// The largest buffer that needs no [`Reservation`].
    pub const STACK_BYTES: usize = LARGE_FRAME_LINES * CACHE_LINE;

    /// What plans may ask for.
    pub const fn max_bytes(self) -> usize {
        [3 << 20, 3 << 19, 2 << 20, 1 << 20, 100 << 10, 9 << 19][self as usize]
    }

    /// Where it lies in a reservation.
    const fn offset(self) -> usize {
        let before = match self {
            Self::Panels | Self::Rows => return 0,
            Self::SplitK => Self::Panels,
            Self::Accumulators => Self::SplitK,
            Self::Terms => Self::Accumulators,
            Self::Interleaved => Self::Terms,
        };
        before.offset() + before.max_bytes()
    }

    /// Calls `work` with that many uninitialised `bytes`, which start on a cache line.
    #[inline(always)]
    pub fn with_buffer(self, bytes: usize, mut work: impl FnMut(*mut u8)) {
        if bytes <= SMALL_FRAME_LINES * CACHE_LINE {
            work(MaybeUninit::<[Line; SMALL_FRAME_LINES]>::uninit().as_mut_ptr().cast());
        } else if bytes <= Self::STACK_BYTES {
            with_stack_buffer(&mut work);
        } else {
            self.with_heap_buffer(bytes, &mut work);
        }
    }

    fn with_heap_buffer(self, bytes: usize, work: &mut dyn FnMut(*mut u8)) {
        let is_reserved = Reservation::is_held() && bytes <= self.max_bytes();
        assert!(is_reserved || !cfg!(feature = "assertions"), "no plan foresaw {bytes} bytes for {self:?}");
        if is_reserved {
            work(RESERVED.get().wrapping_add(self.offset()));
        } else {
            work(Vec::<Line>::with_capacity(bytes.div_ceil(CACHE_LINE)).as_mut_ptr().cast());
        }
    }
}

#[inline(never)]
fn with_stack_buffer(work: &mut dyn FnMut(*mut u8)) {
    work(MaybeUninit::<[Line; LARGE_FRAME_LINES]>::uninit().as_mut_ptr().cast());
}

/// The pitch for rows of `bytes`, with which a column is spread over many of a cache's sets.
#[inline]
pub fn padded(bytes: usize) -> usize {
    let lines = bytes.div_ceil(CACHE_LINE);
    if lines <= 1 { bytes.next_power_of_two() } else { (lines + usize::from(lines.is_multiple_of(8))) * CACHE_LINE }
}
