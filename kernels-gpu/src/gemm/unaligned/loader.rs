//! Moves tiles of any 16-bit matrix through registers into shared memory.

use core::marker::PhantomData;
use core::mem::zeroed;

use oxgemm_core::kernel::{Access, Matrix, half_line_offset};

use crate::arch::memory::{global, shared};
use crate::arch::thread::{opaque, opaque_address, opaque_each_time, thread_idx_x};
use crate::gemm::atom::Variant;
use crate::tile::Window;
use crate::tile::span::{SPAN, Span};

const MOST_PASSES: usize = 4;

/// What a thread has asked for of one tile: a span in each pass.
pub type Loads = [Span; MOST_PASSES];

/// One thread's share of an input's `K`×`LEN` tiles along k: a span in each pass of the block over a tile's lines.
///
/// Lines follow whichever axis is nearer in memory. A pass covers a multiple of eight, so all of a thread's spans are
/// aligned alike.
pub struct TileLoader<V, const INPUT: usize> {
    matrix: Matrix,
    /// The rows of A or columns of B that exist.
    across: u32,
    /// The address past the entry's highest element.
    end: u64,
    /// The address of this thread's first span in the current tile, and its offset in shared memory.
    address: u64,
    offset: u32,
    /// Two bits for each pass: the [halves](Span::halves) to load. Or else [`TileLoader::GATHER`].
    wanted: u32,
    variant: PhantomData<V>,
}

impl<V: Variant, const INPUT: usize> TileLoader<V, INPUT> {
    const LEN: u32 = V::GEOMETRY.tile[INPUT];
    const K: u32 = V::GEOMETRY.tile[2];
    const THREADS: u32 = V::GEOMETRY.threads;
    const PASSES: usize = (Self::LEN * Self::K / SPAN / Self::THREADS) as usize;
    /// Elements are loaded singly, as late as they are stored.
    const GATHER: u32 = 1 << (2 * MOST_PASSES);

    /// The tiles from the corner of `window` on, which has k down its rows.
    pub fn new(&matrix: &Matrix, window: Window) -> Self {
        let (across, end) = (window.clip(0, Self::LEN)[1], window.end(&matrix));
        let loader = Self { matrix, across, end, address: 0, offset: 0, wanted: 0, variant: PhantomData };
        let [line, first] = loader.place();
        let [row, col] = loader.by_line([line, first]);
        let offset = opaque(loader.oriented(|len| half_line_offset(line, first, len)));
        Self { address: opaque_address(window.address::<u16>(row, col)), offset, ..loader }
    }

    /// Turns what is said of rows and columns into the same of lines and their elements, and back.
    fn by_line<R: Copy>(&self, [rows, cols]: [R; 2]) -> [R; 2] {
        if self.matrix.column_major { [cols, rows] } else { [rows, cols] }
    }

    /// `of` the elements in a tile's line.
    fn oriented<R>(&self, of: impl Fn(u32) -> R) -> R {
        if self.matrix.column_major { of(Self::K) } else { of(Self::LEN) }
    }

    /// The line of this thread's first span, and its first element there.
    fn place(&self) -> [u32; 2] {
        let first = thread_idx_x() * SPAN;
        self.oriented(|len| [first / len, first % len])
    }

    /// The lines from the first pass to this one.
    fn down(&self, pass: usize) -> u32 {
        pass as u32 * self.oriented(|len| Self::THREADS * SPAN / len)
    }

    /// The bytes from one line to the next, and from one element to the next.
    fn strides(&self) -> [i64; 2] {
        self.by_line([2 * self.matrix.row_stride, 2 * self.matrix.col_stride])
    }

    /// The address of a pass's span, some `steps` on.
    fn address(&self, steps: u32, pass: usize) -> u64 {
        let along_k = 2 * i64::from(steps * Self::K) * self.matrix.row_stride;
        self.address.wrapping_add_signed(along_k + i64::from(self.down(pass)) * self.strides()[0])
    }

    /// Where that span goes in the tile at shared address `tile`.
    fn slot(&self, tile: u32, pass: usize) -> u32 {
        tile + self.offset + pass as u32 * Self::THREADS * SPAN * 2
    }

    /// The elements that exist from each pass's span on, where `depth` values of k are left. A span may take fewer.
    fn lens(&self, depth: i32) -> impl Fn(usize) -> i32 + use<V, INPUT> {
        let down = self.down(1);
        let ([line, first], [lines, len]) = (self.place(), self.by_line([depth, self.across as i32]));
        move |pass| if ((line + pass as u32 * down) as i32) < lines { len - first as i32 } else { 0 }
    }

    /// Works out what to load of a tile, where `depth` values of k are left. The answer holds for the whole tiles after
    /// it that have another after them, if the rows ascend in memory.
    pub fn compute_predicates(&mut self, depth: i32) {
        let (lens, mut overruns) = (self.lens(depth), false);
        self.wanted = 0;
        for pass in 0..Self::PASSES {
            self.wanted |= Span::halves(self.address, lens(pass)) << (2 * pass);
            overruns |= (lens(pass) > 0) & Span::overruns(self.address(0, pass), self.end);
        }
        if overruns || self.matrix.access == Access::Scalar {
            self.wanted = Self::GATHER;
        }
    }

    /// Loads nothing from here on.
    pub fn clear_predicates(&mut self) {
        self.wanted = 0;
    }

    /// Asks for the tile that is some `steps` on to be cached.
    ///
    /// # Safety
    /// That tile must be as deep as the one that the predicates are for.
    pub unsafe fn prefetch(&self, steps: u32) {
        for pass in 0..Self::PASSES {
            global::prefetch_if(opaque_each_time(self.wanted) >> (2 * pass) & 1 == 1, self.address(steps, pass));
        }
    }

    /// Starts to load the tile.
    ///
    /// # Safety
    /// The window must be on the matrix, and the predicates computed.
    pub unsafe fn load(&self) -> Loads {
        let (mut spans, wanted): (Loads, _) = (zeroed(), opaque_each_time(self.wanted));
        for pass in 0..Self::PASSES {
            spans[pass] = Span::load(self.address(0, pass), wanted >> (2 * pass));
        }
        spans
    }

    /// Stores this thread's spans in the tile at shared address `tile`, where `depth` values of k are left.
    ///
    /// Past the end of k the tile gets zeros. Past the other edge it may get anything, since those accumulators are not
    /// stored.
    ///
    /// # Safety
    /// As for [`TileLoader::load`], and nobody may be reading the tile.
    pub unsafe fn store(&self, loads: &Loads, depth: i32, tile: u32) {
        let mut spans: [[u32; 4]; MOST_PASSES] = zeroed();
        for pass in 0..Self::PASSES {
            spans[pass] = loads[pass].aligned_words();
        }
        if self.matrix.access != Access::Vector {
            for pass in 0..Self::PASSES {
                spans[pass] = loads[pass].at(self.address).words();
            }
        }
        if depth < Self::K as i32 {
            let lens = self.lens(depth);
            for pass in 0..Self::PASSES {
                spans[pass] = Span::first(spans[pass], lens(pass));
            }
        }
        for pass in 0..Self::PASSES {
            shared::store(self.slot(tile, pass), spans[pass]);
        }
    }

    /// Stores the spans anew if this thread gathers its elements, and moves on. By now registers are free for that.
    ///
    /// # Safety
    /// As for [`TileLoader::store`].
    pub unsafe fn advance(&mut self, depth: i32, tile: u32) {
        if self.wanted == Self::GATHER {
            let (lens, stride) = (self.lens(depth), opaque_address(self.strides()[1] as u64) as i64);
            for pass in 0..opaque(Self::PASSES as u32) as usize {
                shared::store(self.slot(tile, pass), Span::gather(self.address(0, pass), stride, lens(pass)));
            }
        }
        self.address = opaque_address(self.address(1, 0));
    }
}
