//! The tile loaders, which copy steps of A and B into the stages, past the registers.
//!
//! The host's [`CopyParams`] says who copies what. A step with all its values of k, in whole pieces, is *regular*.
//! Its copies have no branch, so they hide among the multiplications.
//!
//! Where an input's lines are [mapped](is_mapped) and run along k, a step is regular only if it gathers in chunks, or
//! has whole halves.

use core::marker::PhantomData;
use core::mem::zeroed;

use oxgemm_core::Storable;
use oxgemm_core::kernel::{CHUNK, Coord, CopyParams, Matrix, Params, SmemTile, WorkTile};

use crate::arch::memory::shared::{self, Extent};
use crate::arch::outlined::input_config;
use crate::arch::thread::{opaque, opaque_address, opaque_each_time, thread_idx_x};
use crate::gemm::atom::Variant;
use crate::tile::Window;
use crate::tile::routing::{BlockWork, col_in_halves, gathered_row, is_mapped};

/// The most passes in chunks over a tile of A.
const MOST_PASSES: usize = 16;

/// One thread's share of the tiles of A or B: `INPUT` 0 or 1.
struct TileLoader<'a, V, const INPUT: usize> {
    copy: &'a CopyParams,
    params: &'a Params,
    /// The tile's first row of A or column of B, and how many exist.
    first: u32,
    across: u32,
    /// The address of this thread's next piece, and the offset of its first in a stage.
    address: u64,
    offset: u32,
    /// Whether steps that have all their values of k are regular, and this thread's passes in one.
    is_regular: bool,
    passes: u32,
    /// If it gathers, the row of A for each of those. Its address is then in the first row.
    rows: [u32; MOST_PASSES],
    variant: PhantomData<V>,
}

impl<'a, V: Variant, const INPUT: usize> TileLoader<'a, V, INPUT> {
    const LEN: u32 = V::GEOMETRY.tile[INPUT];
    const DEPTH: u32 = V::GEOMETRY.tile[2];
    const PIECE: u32 = V::GEOMETRY.piece;
    const PASSES: u32 = V::GEOMETRY.passes(INPUT);
    const NARROW_PASSES: u32 = Self::PASSES * Self::PIECE / V::GEOMETRY.narrow_piece;
    /// Those of them that an irregular step makes in one turn of its loop.
    const TOGETHER: u32 = if Self::IS_FMA {
        1
    } else if Self::NARROW_PASSES < 8 {
        Self::NARROW_PASSES
    } else {
        8
    };
    /// Whether pieces are always elements, in a padded tile.
    const IS_FMA: bool = V::GEOMETRY.block_config.atom.is_fma();

    /// The tiles from `corner` on, of a `matrix` of that `shape` with k down its rows.
    ///
    /// # Safety
    /// The corner must exist. If it gathers, the previous kernel must have ended.
    unsafe fn new(copy: &'a CopyParams, params: &'a Params, matrix: &Matrix, shape: [u64; 2], corner: Coord) -> Self {
        const { assert!(INPUT == 1 || Self::IS_FMA || Self::PASSES as usize <= MOST_PASSES) };
        let (layout, window) = (&copy.layout, Window::new(matrix, shape, corner));
        let ([k, across], [_, mut len]) = (copy.by_line(copy.place(thread_idx_x())), window.clip(0, Self::LEN));
        let (first, rows, variant) = (corner.col as u32, zeroed(), PhantomData);
        let mut loader =
            Self { copy, params, first, across: 0, address: 0, offset: 0, is_regular: false, passes: 0, rows, variant };
        let mut is_regular = !Self::is_wide() || layout.along_k || len.is_multiple_of(Self::PIECE);
        let mut address = window.address::<V::Input>(k, across);
        if is_mapped(INPUT) {
            let line = if INPUT == 0 && layout.along_k { 0 } else { loader.line(across) };
            address = address.wrapping_add(loader.bytes_in(i64::from(line) - i64::from(loader.first + across)));
            is_regular = !layout.along_k || if INPUT == 0 { Self::is_wide() } else { len == Self::LEN };
            // Each half has its own edge, past which lines are read again.
            len = if INPUT == 0 { len } else { Self::LEN };
            for pass in 0..if INPUT == 0 && !Self::IS_FMA { Self::PASSES } else { 0 } {
                let row = loader.line(across + pass * (Self::LEN / Self::PASSES));
                loader.rows[pass as usize] = if layout.along_k { row } else { 0 };
            }
        }
        let passes = |all: u32| match len.saturating_sub(across) {
            _ if !is_regular => 0,
            lines if layout.along_k => lines.div_ceil(Self::LEN / all),
            elements => elements.min(1) * all,
        };
        let passes = if Self::is_wide() { passes(Self::PASSES) } else { passes(Self::NARROW_PASSES) };
        let (address, offset) = (opaque_address(address), opaque(layout.swizzle(layout.plain([k, across]))));
        Self { across: len, address, offset, is_regular, passes: opaque(passes), ..loader }
    }

    /// The row of A or column of B, which must be mapped, of a piece that is so far `across` the tile.
    ///
    /// # Safety
    /// As for [`TileLoader::new`].
    unsafe fn line(&self, across: u32) -> u32 {
        if INPUT == 0 {
            return gathered_row(&self.params.routing.gather, self.first + across);
        }
        let piece = if Self::is_wide() { Self::PIECE } else { V::GEOMETRY.narrow_piece };
        let piece = if self.copy.layout.along_k { 1 } else { piece };
        col_in_halves(self.params.n as u32, [self.first, Self::LEN], across, piece)
    }

    /// The bytes in so many rows of A or columns of B.
    fn bytes_in(&self, lines: i64) -> u64 {
        let stride = if INPUT == 0 { self.params.a.row_stride } else { self.params.b.col_stride };
        lines.wrapping_mul(stride.wrapping_mul(V::GEOMETRY.size.into())) as u64
    }

    /// Whether pieces are chunks, as a constant where the atom leaves no choice.
    fn is_wide() -> bool {
        V::GEOMETRY.block_config.atom.needs_k_major() || (!Self::IS_FMA && input_config().has_chunks(INPUT))
    }

    /// Starts to copy a piece that is no chunk.
    ///
    /// # Safety
    /// As for [`shared::start_element_copy`].
    unsafe fn copy_narrow(to: u32, from: u64, extent: Extent) {
        if V::GEOMETRY.narrow_piece == 2 {
            shared::start_element_copy::<u32>(to, from, extent);
        } else if V::Input::ELEMENT_TYPE.is_complex() && !input_config().copies_halves() {
            shared::start_copy(to, from, V::GEOMETRY.size, extent);
        } else {
            shared::start_element_copy::<V::Input>(to, from, extent);
        }
    }

    /// Starts those of a regular step's copies that belong to `part` of `parts`, if it is `wanted`, and moves on.
    ///
    /// # Safety
    /// The window must be on the matrix, and nobody may be reading the stage at shared address `stage`.
    unsafe fn copy_regular(&mut self, stage: u32, layout: &SmemTile, wanted: bool, part: [u32; 2]) {
        let wanted = opaque(if wanted { self.passes } else { 0 });
        if Self::is_wide() {
            self.copy_pieces::<true>(stage, layout, wanted, part);
        } else {
            self.copy_pieces::<false>(stage, layout, wanted, part);
        }
    }

    /// The same, for the first `wanted` passes, where pieces are chunks if `WIDE`.
    ///
    /// # Safety
    /// As for [`TileLoader::copy_regular`].
    unsafe fn copy_pieces<const WIDE: bool>(
        &mut self,
        stage: u32,
        layout: &SmemTile,
        wanted: u32,
        [part, parts]: [u32; 2],
    ) {
        let (passes, bytes) = if WIDE {
            (Self::PASSES, CHUNK)
        } else {
            (Self::NARROW_PASSES, V::GEOMETRY.narrow_piece * V::GEOMETRY.size)
        };
        let (tile, mut to) = (V::GEOMETRY.offsets[INPUT], stage + self.offset);
        let own = part * passes / parts..(part + 1) * passes / parts;
        // With constant bounds the loop is unrolled soon enough for the rows to stay in registers.
        for pass in if WIDE && INPUT == 0 { 0..passes } else { own.clone() } {
            if !own.contains(&pass) {
                continue;
            }
            let (extent, swizzled) =
                (Extent::If(pass < wanted), || layout.beyond(to, pass * V::GEOMETRY.threads * bytes));
            if WIDE {
                let row = if INPUT == 0 { opaque_each_time(self.rows[pass as usize]) } else { 0 };
                shared::start_copy(
                    tile + swizzled(),
                    self.address.wrapping_add(self.bytes_in(row.into())),
                    CHUNK,
                    extent,
                );
            } else if Self::IS_FMA {
                Self::copy_narrow(tile + to, self.address, extent);
                to = opaque_each_time(to + self.copy.shared);
            } else {
                Self::copy_narrow(tile + swizzled(), self.address, extent);
            }
            let ahead = match pass + 1 {
                done if done == passes => self.copy.next_step,
                done if 2 * done == passes && INPUT == 1 => self.copy.halfway,
                _ => self.copy.global,
            };
            self.address = opaque_address(self.address.wrapping_add_signed(ahead));
        }
    }

    /// Starts to copy a step of `depth` values of k, with zeros past those, unless it is regular. Rows of A and columns
    /// of B that do not exist may be skipped, since their accumulators are not stored.
    ///
    /// # Safety
    /// As for [`TileLoader::copy_regular`].
    unsafe fn copy_irregular(&self, stage: u32, depth: u32, is_last: bool) {
        let (copy @ CopyParams { layout, .. }, is_wide) = (self.copy, Self::is_wide());
        if depth == Self::DEPTH && self.is_regular {
            return;
        }
        // The swizzle undoes itself.
        let (mut plain, mut from) = (layout.swizzle(opaque_each_time(self.offset)), self.address);
        let ([mut line, first], [lines, len]) = (copy.place(thread_idx_x()), copy.by_line([depth, self.across]));
        let maps_lines = is_mapped(INPUT) && layout.along_k;
        let own_line = if maps_lines && INPUT == 1 { self.line(line) } else { 0 };
        let mut next = |line: u32| {
            let mut piece = (stage + V::GEOMETRY.offsets[INPUT] + layout.swizzle(plain), from);
            if maps_lines {
                piece.1 = self.address.wrapping_add(self.bytes_in(i64::from(self.line(line)) - i64::from(own_line)));
            }
            (plain, from) = (plain + copy.shared, opaque_address(from.wrapping_add_signed(copy.global)));
            piece
        };
        let (elements, [end, _]) = (len.saturating_sub(first), copy.by_line([Self::DEPTH, self.across]));
        while is_wide && line < end {
            let ((to, from), bytes) = (next(line), elements.min(Self::PIECE) * V::GEOMETRY.size);
            // Part of a chunk is read as all of it. That is harmless, but past a matrix's end memory checkers object.
            if is_last && (line + 1 == lines || maps_lines) && (1..Self::PIECE).contains(&elements) {
                for element in 0..opaque(Self::PIECE) {
                    let (at, extent) = (element * V::GEOMETRY.size, Extent::OrZeros(element < elements));
                    shared::start_element_copy::<V::Input>(to + at, from + u64::from(at), extent);
                }
            } else {
                shared::start_copy(to, from, CHUNK, Extent::First(if line < lines { bytes } else { 0 }));
            }
            line += copy.lines;
        }
        while !is_wide && line < end {
            // Several at a time, which keeps within the tile since their number divides the passes.
            let left = if elements > 0 { lines.saturating_sub(line) } else { 0 };
            for pass in 0..Self::TOGETHER {
                let (to, from) = next(line + pass * copy.lines);
                Self::copy_narrow(to, from, Extent::OrZeros(pass * copy.lines < left));
            }
            line += Self::TOGETHER * copy.lines;
        }
    }
}

/// One thread's share of both inputs, over a block's values of k.
pub struct TileLoaders<'a, V> {
    a: TileLoader<'a, V, 0>,
    b: TileLoader<'a, V, 1>,
    /// The values of k that are yet to be copied. It goes on falling while the last stages are multiplied.
    left: i64,
}

impl<'a, V: Variant> TileLoaders<'a, V> {
    const DEPTH: i64 = V::GEOMETRY.tile[2] as i64;
    const STAGES_B: bool = V::GEOMETRY.block_config.atom.stages_b();

    /// # Safety
    /// The work must be this block's.
    pub unsafe fn new(copies: &'a [CopyParams; 2], params: &'a Params, work: &BlockWork) -> Self {
        let WorkTile { corner, input_entry: entry, k_steps: ref steps } = work.tile;
        let (first, end) = (steps.start * Self::DEPTH as u64, params.k.min(steps.end * Self::DEPTH as u64));
        let at = |col| Coord { entry, row: first, col };
        Self {
            a: TileLoader::new(&copies[0], params, &params.a.transposed(), [end, work.end], at(corner.row)),
            b: TileLoader::new(&copies[1], params, &params.b, [end, params.n], at(corner.col)),
            left: (end - first) as i64,
        }
    }

    /// Whether the next step needs [`TileLoaders::start_irregular`].
    pub fn is_irregular(&self) -> bool {
        (self.left > 0) & !((self.left >= Self::DEPTH) & self.a.is_regular & (self.b.is_regular | !Self::STAGES_B))
    }

    /// Starts those of the next step's copies, to the stage at shared address `stage`, that are not regular.
    ///
    /// # Safety
    /// The previous kernel must have ended, and nobody may be reading the stage.
    pub unsafe fn start_irregular(&self, stage: u32) {
        if opaque(self.is_irregular().into()) == 1 {
            let (depth, is_last) = (self.left.min(Self::DEPTH) as u32, self.left <= Self::DEPTH);
            self.a.copy_irregular(stage, depth, is_last);
            if Self::STAGES_B {
                self.b.copy_irregular(stage, depth, is_last);
            }
        }
    }

    /// Starts one `part` of the regular ones. The last of the `parts`, a constant, makes all a group, which is empty if
    /// no step is left.
    ///
    /// # Safety
    /// As for [`TileLoaders::start_irregular`], which must come first. The parts must come in order.
    pub unsafe fn start_regular(&mut self, stage: u32, [a, b]: &[SmemTile; 2], [part, parts]: [u32; 2]) {
        let is_whole = self.left >= Self::DEPTH;
        self.a.copy_regular(stage, a, is_whole, [part, parts]);
        if Self::STAGES_B {
            self.b.copy_regular(stage, b, is_whole, [part, parts]);
        }
        if part + 1 == parts {
            shared::close_group();
            self.left = opaque_address((self.left - Self::DEPTH) as u64) as i64;
        }
    }

    /// Whether every stage but the oldest has been filled with nothing.
    pub fn is_drained(&self) -> bool {
        self.left <= -i64::from(V::GEOMETRY.block_config.stages - 1) * Self::DEPTH
    }
}
