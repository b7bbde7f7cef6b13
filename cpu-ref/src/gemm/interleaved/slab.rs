//! Rows of A, packed once for all threads: block by block of k, each with its rows side by side.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use oxgemm_core::ElementType;

use super::panel::PanelBuffer;
use super::{Entry, Inputs, Plan};
use crate::kernels::interleaved::{InterleaveArgs, LeastExponentArgs, MAX_WORDS, RowScale, RunArgs, TILE_LEN};
use crate::matrix::{Matrix, chunks};
use crate::runtime::threads::Threads;
use crate::simd::{CACHE_LINE, prefetch_l2};
use crate::weights::Order;

/// Room for a block of a row as `f32`, and for what packing writes past it.
type RowBuffer = MaybeUninit<[f32; 4 * MAX_WORDS + CACHE_LINE]>;

pub struct Slab<'e> {
    entry: &'e Entry<'e>,
    /// The first block. The rows of the others follow its own.
    packed: Matrix,
    rows: Range<usize>,
    least_exponent: AtomicU8,
}

impl<'e> Slab<'e> {
    /// The memory for so many `rows`.
    pub fn bytes(plan: &Plan, rows: usize) -> usize {
        plan.padded_rows(rows) * plan.depth.div_ceil(plan.kc) * plan.row_pitch
    }

    /// These `rows` of an `entry`, which will lie in that `buffer`.
    pub fn new(entry: &'e Entry<'e>, buffer: *mut u8, rows: Range<usize>) -> Self {
        let element = match entry.plan.unit.word_len() {
            1 => ElementType::F32,
            2 => ElementType::Bf16,
            _ => ElementType::I8,
        };
        Self {
            entry,
            packed: Matrix::rows_at(buffer, element, entry.plan.row_pitch),
            rows,
            least_exponent: u8::MAX.into(),
        }
    }

    /// The address of its `row` in a `block` of k.
    pub fn row(&self, block: usize, row: usize) -> *mut u8 {
        self.packed.at(block * self.entry.plan.padded_rows(self.rows.len()) + row, 0)
    }

    /// The least biased exponent of any `bf16` but zero that has been packed.
    pub fn least_exponent(&self) -> u8 {
        self.least_exponent.load(Relaxed)
    }

    /// # Safety
    /// A and any scales must be valid to read, and the buffer have its [bytes](Slab::bytes).
    pub unsafe fn pack(&self, threads: Threads<'_>, workers: usize) {
        let (plan, rows) = (self.entry.plan, self.rows.len());
        // Columns are transposed 16 rows at a time.
        let height = if self.entry.product.a.is_column_major() { TILE_LEN } else { 1 };
        let (blocks, workers) =
            (plan.depth.div_ceil(plan.kc), workers.min(threads.count_for((rows * plan.depth) as f64)));
        threads.parallel_for(workers, (rows.div_ceil(height) * blocks) as u64, &|tasks| {
            let least = Cell::new(u8::MAX);
            for (row, block) in tasks.map(|task| (task as usize / blocks * height, task as usize % blocks)) {
                self.pack_block(block, row..rows.min(row + height), &least);
            }
            if least.get() < self.least_exponent() {
                self.least_exponent.fetch_min(least.get(), Relaxed);
            }
        });
        for block in 0..blocks {
            self.row(block, rows).write_bytes(0, (plan.padded_rows(rows) - rows) * plan.row_pitch);
        }
    }

    /// Packs some of its `rows` in a `block` of k, and lowers the `least` exponent to theirs.
    ///
    /// # Safety
    /// As for [`Slab::pack`].
    unsafe fn pack_block(&self, block: usize, rows: Range<usize>, least: &Cell<u8>) {
        let (&Entry { plan, library, product, inputs, .. }, element) = (self.entry, self.packed.element);
        let (pc, size) = (block * plan.kc, element.size() as usize);
        let (padded_len, len) = (plan.kc.min(plan.depth - pc), plan.kc.min(product.lens[2] - pc));
        let order = if let Inputs::Weights(weights) = inputs { weights.order } else { Order(None) };
        let is_transposed = rows.len() > 1 && size < 4 && product.a.element == element && order.0.is_none();
        if is_transposed {
            let to = Matrix { ptr: self.row(block, rows.start), ..self.packed };
            self.transpose(product.a.skip(self.rows.start + rows.start, pc), to, [rows.len(), len]);
        }
        let [mut gathered, mut widened] = [RowBuffer::uninit(), RowBuffer::uninit()];
        let (gathered, widened) = (gathered.as_mut_ptr().cast::<u8>(), widened.as_mut_ptr().cast::<u8>());
        for row in rows {
            let (to, whole) = (self.row(block, row), product.a.skip(self.rows.start + row, 0));
            let (mut from, from_size) = (whole.skip(0, pc), whole.element.size() as usize);
            if !is_transposed && (order.0.is_some() || !from.has_contiguous_rows()) {
                gather(whole, order, pc..pc + len, gathered);
                from = Matrix::rows_at(gathered, from.element, 0);
            } else if !is_transposed {
                let later = if pc + len < product.lens[2] { whole.at(0, pc + len) } else { whole.at(1, 0) };
                chunks(len * from_size, CACHE_LINE).for_each(|(offset, _)| prefetch_l2(later.wrapping_add(offset)));
            }
            let is_rounded = element == ElementType::I8 && from.element != element;
            let (copy, copy_size) = if is_rounded { (widened, size_of::<f32>()) } else { (to, size) };
            if from_size < copy_size {
                library.pack(from, Matrix::rows_at(copy, ElementType::F32, 0), [1, len]);
            } else if !is_transposed {
                from.ptr.copy_to_nonoverlapping(copy, len * copy_size);
            }
            copy.add(len * copy_size).write_bytes(0, (padded_len - len) * copy_size);

            if element == ElementType::Bf16 {
                library.find_least_exponent(&LeastExponentArgs { first: to, words: padded_len / 2, least });
            } else if element == ElementType::I8 {
                let scales = to.add(plan.row_bytes()).cast::<RowScale>();
                if let Inputs::Scaled([of_a, _]) = inputs {
                    for (run, (first, _)) in chunks(padded_len, plan.run_len).enumerate() {
                        let k = pc + first.min(len - 1);
                        of_a.for_each(k, self.rows.start + row, 1, |_, scale| (*scales.add(run)).scale = scale);
                    }
                }
                let (values, zero) = (is_rounded.then_some(widened.cast_const().cast()), self.entry.zero());
                library.scale_runs(&RunArgs {
                    values,
                    row: to.cast(),
                    bytes: padded_len,
                    run_len: plan.run_len,
                    zero,
                    scales,
                });
            }
        }
    }

    /// Copies that shape `from` columns `to` rows, through a panel, in whole words.
    ///
    /// # Safety
    /// It must be at most 16 rows of a block, valid to use. This thread must hold a reservation.
    unsafe fn transpose(&self, from: Matrix, to: Matrix, [rows, cols]: [usize; 2]) {
        let (library, words) = (self.entry.library, (cols * from.element.size() as usize).div_ceil(4));
        PanelBuffer::with(|panel| {
            let (from, shape) = (from.transposed(), [cols, rows]);
            let prefetch_offset = CACHE_LINE as isize;
            library.interleave(&InterleaveArgs {
                from,
                shape,
                to: panel.words,
                words,
                adds_128: false,
                prefetched: cols,
                prefetch_offset,
            });
            let from = Matrix::rows_at(panel.words, ElementType::F32, CACHE_LINE).transposed();
            library.pack(from, Matrix::rows_at(to.ptr, ElementType::F32, to.row_stride as usize), [rows, words]);
        });
    }
}

/// Copies the elements at some `places` of a `row`, whose columns have that `order`.
///
/// # Safety
/// Those must be valid to read, and `to` be aligned and have room for them.
unsafe fn gather(row: Matrix, order: Order<'_>, places: Range<usize>, to: *mut u8) {
    for (i, place) in places.enumerate() {
        let from = row.at(0, order.col_at(place as u64) as usize);
        match row.element.size() {
            1 => to.add(i).write(from.read()),
            2 => to.cast::<u16>().add(i).write(from.cast::<u16>().read()),
            _ => to.cast::<u32>().add(i).write(from.cast::<u32>().read()),
        }
    }
}
