//! The tile loaders, which copy steps of A and B into the stages, past the registers.
//!
//! The host's [`CopyParams`] says who copies what. A step with all its values of k, in whole pieces, is *regular*.
//! Its copies have no branch, so they hide among the multiplications.

use core::marker::PhantomData;

use oxgemm_core::Storable;
use oxgemm_core::kernel::{CHUNK, Coord, CopyParams, Params, SmemTile, WorkTile};

use crate::arch::memory::shared::{self, Extent};
use crate::arch::outlined::input_config;
use crate::arch::thread::{opaque, opaque_address, opaque_each_time, thread_idx_x};
use crate::gemm::atom::Variant;
use crate::tile::Window;

/// One thread's share of the tiles of A or B: `INPUT` 0 or 1.
struct TileLoader<'a, V, const INPUT: usize> {
    copy: &'a CopyParams,
    /// The rows of A or columns of B that exist.
    across: u32,
    /// The address of this thread's next piece, and the offset of its first in a stage.
    address: u64,
    offset: u32,
    /// Whether steps that have all their values of k are regular, and this thread's passes in one.
    is_regular: bool,
    passes: u32,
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

    /// The tiles from the corner of `window` on, which has k down its rows.
    fn new(copy: &'a CopyParams, window: Window) -> Self {
        let (layout, [_, len]) = (&copy.layout, window.clip(0, Self::LEN));
        let [k, across] = copy.by_line(copy.place(thread_idx_x()));
        let is_regular = !Self::is_wide() || layout.along_k || len.is_multiple_of(Self::PIECE);
        let passes = |all: u32| match len.saturating_sub(across) {
            _ if !is_regular => 0,
            lines if layout.along_k => lines.div_ceil(Self::LEN / all),
            elements => elements.min(1) * all,
        };
        let passes = if Self::is_wide() { passes(Self::PASSES) } else { passes(Self::NARROW_PASSES) };
        let address = opaque_address(window.address::<V::Input>(k, across));
        let offset = opaque(layout.swizzle(layout.plain([k, across])));
        Self { copy, across: len, address, offset, is_regular, passes: opaque(passes), variant: PhantomData }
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
        for pass in part * passes / parts..(part + 1) * passes / parts {
            let (extent, swizzled) =
                (Extent::If(pass < wanted), || layout.beyond(to, pass * V::GEOMETRY.threads * bytes));
            if WIDE {
                shared::start_copy(tile + swizzled(), self.address, CHUNK, extent);
            } else if Self::IS_FMA {
                Self::copy_narrow(tile + to, self.address, extent);
                to = opaque_each_time(to + self.copy.shared);
            } else {
                Self::copy_narrow(tile + swizzled(), self.address, extent);
            }
            let ahead = if pass + 1 == passes { self.copy.next_step } else { self.copy.global };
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
        let mut next = || {
            let piece = (stage + V::GEOMETRY.offsets[INPUT] + layout.swizzle(plain), from);
            (plain, from) = (plain + copy.shared, opaque_address(from.wrapping_add_signed(copy.global)));
            piece
        };
        let ([mut line, first], [lines, len]) = (copy.place(thread_idx_x()), copy.by_line([depth, self.across]));
        let (elements, [end, _]) = (len.saturating_sub(first), copy.by_line([Self::DEPTH, self.across]));
        while is_wide && line < end {
            let ((to, from), bytes) = (next(), elements.min(Self::PIECE) * V::GEOMETRY.size);
            // Part of a chunk is read as all of it. That is harmless, but past a matrix's end memory checkers object.
            if is_last && line + 1 == lines && (1..Self::PIECE).contains(&elements) {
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
                let (to, from) = next();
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
    /// The tile must exist.
    pub unsafe fn new(copies: &'a [CopyParams; 2], params: &Params, work: WorkTile) -> Self {
        let WorkTile { corner, input_entry: entry, k_steps: steps } = work;
        let (first, end) = (steps.start * Self::DEPTH as u64, params.k.min(steps.end * Self::DEPTH as u64));
        let window = |matrix, len, col| Window::new(matrix, [end, len], Coord { entry, row: first, col });
        let a = params.a.transposed();
        Self {
            a: TileLoader::new(&copies[0], window(&a, params.m, corner.row)),
            b: TileLoader::new(&copies[1], window(&params.b, params.n, corner.col)),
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
