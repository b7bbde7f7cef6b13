//! Rounds a matrix to 8 bits, with a scale for each block.
//!
//! A block of threads loads a tile into registers, finds the largest magnitude in each of its blocks, and rounds from
//! the registers. So memory is read once, unless the matrix's blocks are larger than a tile. Magnitudes are compared as
//! bits, so a NaN beats all, and their order does not matter.

use core::array::from_fn;
use core::marker::PhantomData;
use core::mem::{replace, transmute_copy, zeroed};

use oxgemm_core::epilogue::scale_for;
use oxgemm_core::kernel::{Coord, Params, QuantizePass, QuantizeTile};
use oxgemm_core::types::Fused;
use oxgemm_core::{ElementType, f8e4m3, f8e5m2};

use crate::arch::arithmetic::{DeviceElement, Fma, reciprocal};
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::outlined::{epilogue_config, input_config};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::quantized::{larger_halves, round_four};
use crate::arch::thread::{
    block_idx_x, from_lane, keep_rolled, lane, opaque, opaque_address, opaque_each_time, sync_threads, thread_idx_x,
};
use crate::tile::{Window, first_scale};

const LEN: usize = QuantizeTile::VECTOR_LEN as usize;
const VECTORS: usize = QuantizeTile::THREAD_VECTORS as usize;

/// Calls `$function::<Q>` for the values' type.
macro_rules! in_value_type {
    ($function:ident $arguments:tt) => {
        if epilogue_config().writes(ElementType::F8E4M3) {
            $function::<f8e4m3> $arguments
        } else if epilogue_config().writes(ElementType::F8E5M2) {
            $function::<f8e5m2> $arguments
        } else {
            $function::<i8> $arguments
        }
    };
}

/// A vector of elements of type `T`. As words, those of 16 bits take half the registers.
#[derive(Clone, Copy)]
struct Vector<T>([u32; LEN], PhantomData<T>);

impl<T: DeviceElement<Scalar = f32>> Vector<T> {
    const WORDS: usize = LEN * size_of::<T>() / 4;

    fn new(elements: [T; LEN]) -> Self {
        // SAFETY: the two arrays have at least as many bytes as the words.
        Self(unsafe { transmute_copy(&[elements; 2]) }, PhantomData)
    }

    fn widen(self) -> [f32; LEN] {
        let words: [u32; LEN] = from_fn(|i| if i < Self::WORDS { opaque_each_time(self.0[i]) } else { 0 });
        // SAFETY: those start with the elements.
        unsafe { transmute_copy::<_, [T; LEN]>(&words) }.map(T::widen)
    }

    /// The bits of each element's magnitude.
    fn magnitudes(self) -> [u32; LEN] {
        self.widen().map(|element| element.abs().to_bits())
    }

    /// The largest of those at each place in some `vectors`.
    fn largest_in_columns(vectors: &[Self; VECTORS]) -> [u32; LEN] {
        let larger = |most: u32, word: u32| match Self::WORDS {
            LEN => most.max(word & 0x7FFF_FFFF),
            _ => larger_halves(most, word & 0x7FFF_7FFF),
        };
        Self(from_fn(|j| (0..VECTORS).fold(0, |most, i| larger(most, vectors[i].0[j]))), PhantomData).magnitudes()
    }

    /// The largest of its own.
    fn largest_magnitude(self) -> u32 {
        if Self::WORDS == LEN {
            let magnitudes = self.magnitudes();
            return (0..LEN).fold(0, |most, i| most.max(magnitudes[i]));
        }
        let pair =
            (1..Self::WORDS).fold(self.0[0] & 0x7FFF_7FFF, |most, i| larger_halves(most, self.0[i] & 0x7FFF_7FFF));
        Self([(pair >> 16).max(pair & 0xFFFF); LEN], PhantomData).widen()[0].to_bits()
    }
}

/// A block's tile, and the table of the blocks that it reaches into.
struct Tile<'a> {
    plan: &'a QuantizeTile,
    thread: u32,
    /// The rows and columns that exist.
    shape: [u32; 2],
    /// Those of its first block that lie before it, as far as [`QuantizeTile::block`] counts them.
    skipped: [u32; 2],
    /// The address of that block's scale.
    first_scale: u64,
}

impl<'a> Tile<'a> {
    /// # Safety
    /// The `corner` must exist, and `x` be the window there.
    unsafe fn new(plan: &'a QuantizeTile, corner: Coord, x: &Window) -> Self {
        let (axes, first) = (plan.scales.axes, [corner.row, corner.col]);
        let skipped = from_fn(|i| {
            let len = plan.block[i].value();
            len - axes[i].locate(first[i]).1.min(len.into()) as u32
        });
        let offset = axes[0].offset(corner.row).wrapping_add(axes[1].offset(corner.col));
        let first_scale = first_scale(&plan.scales, corner.entry).wrapping_add(offset);
        Self { plan, thread: thread_idx_x(), shape: x.clip(plan.shape[0], plan.shape[1]), skipped, first_scale }
    }

    /// The same tile, whose vectors' places `ptxas` must work out anew. Kept, they would take a third of the registers.
    ///
    /// # Safety
    /// The whole warp must call this together.
    unsafe fn recomputed(&self) -> Self {
        Self { thread: from_lane(self.thread, lane()), ..*self }
    }

    /// The row and the first column of one of this thread's vectors, and how many of its elements exist.
    fn vector(&self, number: usize) -> ([u32; 2], u32) {
        let (QuantizeTile { row_shift, step, .. }, number) = (*self.plan, number as u32);
        let first = [self.thread >> row_shift, (self.thread & ((1 << row_shift) - 1)) * LEN as u32];
        let [row, col] = [first[0] + number * step[0], first[1] + number * step[1]];
        ([row, col], if row < self.shape[0] { self.shape[1].saturating_sub(col) } else { 0 })
    }

    /// How many of this thread's vectors exist, the first ones.
    fn vectors(&self) -> u32 {
        let (([row, col], len), [down, across]) = (self.vector(0), self.plan.step);
        let (left, step) = if down > 0 { (self.shape[0] - row, down) } else { (self.shape[1] - col, across) };
        if len > 0 { ((left - 1) >> step.trailing_zeros()) + 1 } else { 0 }
    }

    /// Gives the shared address of the word for each of those, where a vector lies in one block.
    fn words(&self) -> impl Fn(usize) -> u32 + use<> {
        let (QuantizeTile { step: [down, across], block, table_cols, table_len, .. }, (place, _)) =
            (*self.plan, self.vector(0));
        let [row, col] = self.block_of(place);
        // Only one of the two changes from vector to vector.
        let (first, step, block, stride, fixed) = match down > 0 {
            true => (place[0] + self.skipped[0], down, block[0], table_cols.value(), col),
            false => (place[1] + self.skipped[1], across, block[1], 1, row * table_cols.value()),
        };
        move |i| word_address((block.divide(first + i as u32 * step).0 * stride + fixed).min(table_len - 1))
    }

    /// Gives the addresses of those vectors in turn, in a `window` on elements of type `T`.
    fn addresses<T>(&self, window: &Window) -> impl FnMut() -> u64 + use<T> {
        let (([row, col], _), [down, across]) = (self.vector(0), self.plan.step);
        stepping(
            window.address::<T>(row, col),
            window.address::<T>(down, across).wrapping_sub(window.address::<T>(0, 0)),
        )
    }

    /// The row and column in the table of the block that an element is in.
    fn block_of(&self, place: [u32; 2]) -> [u32; 2] {
        from_fn(|i| self.plan.block[i].divide(place[i] + self.skipped[i]).0)
    }

    /// The shared address of that block's word. An element that does not exist has some word too.
    fn word(&self, place: [u32; 2]) -> u32 {
        let [row, col] = self.block_of(place);
        word_address((row * self.plan.table_cols.value() + col).min(self.plan.table_len - 1))
    }

    /// Shares the table's words among the threads. `visit` gets each one's shared address, and its scale's address if
    /// the tile reaches into that block.
    fn for_each_word(&self, visit: impl Fn(u32, Option<u64>)) {
        let (last, mut index) = (self.block_of(self.shape.map(|len| len - 1)), thread_idx_x());
        while index < opaque(self.plan.table_len) {
            keep_rolled();
            let (row, col) = self.plan.table_cols.divide(index);
            let offset =
                i64::from(row) * self.plan.scales.axes[0].stride + i64::from(col) * self.plan.scales.axes[1].stride;
            let exists = row <= last[0] && col <= last[1];
            visit(word_address(index), exists.then_some(self.first_scale.wrapping_add_signed(offset)));
            index += QuantizeTile::THREADS;
        }
    }

    /// This thread's vectors, with zeros for what does not exist.
    ///
    /// # Safety
    /// The previous kernel must have ended.
    unsafe fn load<T: DeviceElement<Scalar = f32>>(&self, x: &Window) -> [Vector<T>; VECTORS] {
        let (mut vectors, mut next_vector) = (zeroed::<[Vector<T>; VECTORS]>(), self.addresses::<T>(x));
        if input_config().has_chunks(0) {
            let count = self.vectors() as usize;
            (0..VECTORS).for_each(|i| vectors[i] = Vector::new(global::load_chunks_if(i < count, next_vector())));
        } else {
            for i in 0..VECTORS {
                let mut next = stepping(next_vector(), (x.col_stride * size_of::<T>() as i64) as u64);
                vectors[i] = Vector::new(from_fn(|j| global::load_if((j as u32) < self.vector(i).1, next())));
            }
        }
        vectors
    }

    /// Raises each block's word to the bits of its largest magnitude.
    ///
    /// # Safety
    /// The whole block must call this together, with the table cleared.
    unsafe fn find_magnitudes<T: DeviceElement<Scalar = f32>>(&self, vectors: &[Vector<T>; VECTORS]) {
        if input_config().has_scale_per_column() {
            let (([row, col], len), largest) = (self.vector(0), Vector::largest_in_columns(vectors));
            return (0..LEN as u32)
                .for_each(|j| shared::raise_if(j < len, self.word([row, col + j]), largest[j as usize]));
        }
        if input_config().has_short_blocks() {
            for i in 0..VECTORS {
                let (([row, col], len), magnitudes) = (self.vector(i), vectors[i].magnitudes());
                (0..LEN as u32)
                    .for_each(|j| shared::raise_if(j < len, self.word([row, col + j]), magnitudes[j as usize]));
            }
            return;
        }
        let (mut largest, mut distance, lanes) = (zeroed::<[u32; VECTORS]>(), 1, self.plan.sharing_lanes);
        (0..VECTORS).for_each(|i| largest[i] = vectors[i].largest_magnitude());
        while distance < opaque(lanes) {
            let partner = lane() ^ distance;
            (0..VECTORS).for_each(|i| largest[i] = largest[i].max(from_lane(largest[i], partner)));
            distance *= 2;
        }
        let (count, word) = (if lane() & (lanes - 1) == 0 { self.vectors() as usize } else { 0 }, self.words());
        (0..VECTORS).for_each(|i| shared::raise_if(i < count, word(i), largest[i]));
    }

    /// Divides the vectors by the scales in the table, and stores them in `values`.
    ///
    /// # Safety
    /// The table must be whole, and the window at this tile.
    unsafe fn store<T: DeviceElement<Scalar = f32>>(&self, vectors: &[Vector<T>; VECTORS], values: &Window) {
        let (mut next_vector, count, word) = (self.addresses::<u8>(values), self.vectors() as usize, self.words());
        let reciprocal_at =
            |[row, col]: [u32; 2], j: usize| Reciprocal::new(shared::load(self.word([row, col + j as u32])));
        let mut of_columns = zeroed::<[Reciprocal; LEN]>();
        if input_config().has_scale_per_column() {
            (0..LEN).for_each(|j| of_columns[j] = reciprocal_at(self.vector(0).0, j));
        }
        for i in 0..VECTORS {
            let ((place, len), x, address) = (self.vector(i), vectors[i].widen(), next_vector());
            let quotients: [f32; LEN] = if input_config().has_scale_per_column() {
                from_fn(|j| of_columns[j].divide(x[j]))
            } else if input_config().has_short_blocks() {
                from_fn(|j| reciprocal_at(place, j).divide(x[j]))
            } else {
                Reciprocal::divide_all(x, shared::load(word(i)))
            };
            let words: [u32; 2] = from_fn(|half| in_value_type!(round_four(from_fn(|j| quotients[4 * half + j]))));
            if input_config().has_chunks(1) {
                global::store_if(i < count, address, words);
            } else {
                let mut next = stepping(address, values.col_stride as u64);
                for j in 0..LEN as u32 {
                    let byte = (words[j as usize / 4] >> (j % 4 * 8)) as u8;
                    global::store_if(j < len, next(), byte);
                }
            }
        }
    }
}

/// Gives addresses in turn, `step` bytes apart. Worked out all at once, they would not fit in the registers.
fn stepping(mut address: u64, step: u64) -> impl FnMut() -> u64 {
    move || {
        let next = opaque_address(address.wrapping_add(step));
        replace(&mut address, next)
    }
}

fn word_address(index: u32) -> u32 {
    shared_base() + if input_config().has_short_blocks() { QuantizeTile::padded_offset(index) } else { 4 * index }
}

/// A scale, by which it divides as [`scaled_down`](oxgemm_core::epilogue::scaled_down) does, in a third of the
/// instructions: a reciprocal's product, corrected by its remainder.
#[derive(Clone, Copy)]
struct Reciprocal {
    /// What the scale and the dividends are multiplied by.
    boost: f32,
    scale: f32,
    inverse: f32,
}

impl Reciprocal {
    /// A scale below the inverse of this may have no reciprocal, and its remainders could underflow.
    const BOOST: f32 = (1u128 << 64) as f32;

    fn new(scale: f32) -> Self {
        let boost = if scale < 1.0 / Self::BOOST { Self::BOOST } else { 1.0 };
        let scale = if scale == 0.0 { boost } else { scale * boost };
        Self { boost, scale, inverse: reciprocal(scale) }
    }

    fn divide(self, x: f32) -> f32 {
        let (x, Self { scale, inverse, .. }) = (x * self.boost, self);
        Fma::f32(-Fma::f32(x * inverse, scale, -x), inverse, x * inverse)
    }

    /// Divides a vector by one `scale`.
    fn divide_all(mut x: [f32; LEN], mut scale: f32) -> [f32; LEN] {
        if scale < 1.0 / Self::BOOST {
            // Kept as a branch, this costs the usual block nothing.
            let boost = f32::from_bits(opaque_each_time(Self::BOOST.to_bits()));
            (x, scale) = (x.map(|x| x * boost), if scale == 0.0 { boost } else { scale * boost });
        }
        let plain = Self { boost: 1.0, scale, inverse: reciprocal(scale) };
        x.map(|x| plain.divide(x))
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement<Scalar = f32>>(plan: &QuantizeTile, params: &Params) {
    // The second of two passes starts with the tiles that the first has left in the cache.
    let index = u64::from(block_idx_x());
    let corner = params.scheduler.corner(if plan.pass == QuantizePass::Values {
        params.scheduler.tiles() - 1 - index
    } else {
        index
    });
    let x = Window::new(&params.a, [params.m, params.n], corner);
    let tile = Tile::new(plan, corner, &x);
    launch_dependents();
    wait_for_previous_kernel();
    let vectors = tile.load::<T>(&x);

    if plan.pass == QuantizePass::Values {
        tile.for_each_word(|word, scale| {
            shared::store(word, global::load_if::<f32>(scale.is_some(), scale.unwrap_or(0)))
        });
    } else {
        tile.for_each_word(|word, _| shared::store(word, 0u32));
        sync_threads();
        tile.recomputed().find_magnitudes(&vectors);
        sync_threads();
        tile.for_each_word(|word, address| {
            let (scale, to) = (in_value_type!(scale_for(shared::load(word))), address.unwrap_or(0));
            shared::store(word, scale);
            global::store_if(address.is_some() && plan.pass == QuantizePass::Whole, to, scale);
            global::raise_if(address.is_some() && plan.pass == QuantizePass::Scales, to, scale.to_bits());
        });
    }
    if plan.pass != QuantizePass::Scales {
        sync_threads();
        tile.recomputed().store(&vectors, &Window::new(&params.epilogue.c, [params.m, params.n], corner));
    }
}
