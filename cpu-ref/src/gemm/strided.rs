//! Evenly spaced batches of small products. Entries are packed and written some at a time, and as one matrix where they
//! follow on, so that short sides waste few lanes.

use std::ops::Range;

use super::method::Method;
use super::{dot, small, tiny};
use crate::epilogue::axpby;
use crate::kernels::{AxpbyArgs, Library, MicroTile};
use crate::matrix::{Matrix, chunks};
use crate::product::Product;
use crate::runtime::workspace::{OutOfMemory, Reservation, Workspace, padded};
use crate::simd::CACHE_LINE;

/// About the bytes that are packed at a time, which stay in L1.
const GROUP_BYTES: usize = 12 << 10;

/// Products like the `first`, whose As, Bs and Cs lie `strides` bytes apart.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct StridedBatch {
    pub first: Product,
    pub strides: [isize; 3],
}

/// One operand's entries, and their copies with contiguous rows of the accumulator type.
struct Packed {
    source: Matrix,
    shape: [usize; 2],
    stride: isize,
    /// Whether the copies lie side by side, and not below one another.
    is_across: bool,
    pitch: usize,
    bytes: usize,
}

impl Packed {
    /// For a `group` of entries of that `shape`.
    fn new(source: Matrix, shape @ [rows, cols]: [usize; 2], stride: isize, group: usize) -> Self {
        let row_bytes = cols * source.element.scalar().size() as usize;
        let is_across = source.is_column_major();
        let (pitch, lines) = if is_across { (padded(group * row_bytes), rows) } else { (row_bytes, group * rows) };
        // Packing may write a cache line past the end.
        let bytes = (lines * pitch).next_multiple_of(CACHE_LINE) + CACHE_LINE;
        Self { source, shape, stride, is_across, pitch, bytes }
    }

    /// The first copy in a `buffer`, and the bytes from there to the next.
    fn copies(&self, buffer: *mut u8) -> (Matrix, isize) {
        let first = Matrix::rows_at(buffer, self.source.element.scalar(), self.pitch);
        let stride = if self.is_across {
            first.col_stride * self.shape[1] as isize
        } else {
            (self.pitch * self.shape[0]) as isize
        };
        (first, stride)
    }

    /// Calls `each` with the fewest parts that make up so many entries from the `first` on: a part, its copy, and their shape.
    #[inline(always)]
    fn for_parts(&self, buffer: *mut u8, [first, count]: [usize; 2], mut each: impl FnMut(Matrix, Matrix, [usize; 2])) {
        let (&Self { mut source, shape: mut shape @ [rows, cols], stride, .. }, mut parts) = (self, count);
        let (copy, copy_stride) = self.copies(buffer);
        let follows = |step: isize, len: usize, next: isize| len == 1 || step.wrapping_mul(len as isize) == next;
        if self.is_across && follows(source.col_stride, cols, stride) {
            source.col_stride = if cols == 1 { stride } else { source.col_stride };
            (shape[1], parts) = (count * cols, 1);
        } else if !self.is_across && follows(source.row_stride, rows, stride) {
            source.row_stride = if rows == 1 { stride } else { source.row_stride };
            (shape[0], parts) = (count * rows, 1);
        }
        if !self.is_across && source.col_stride.wrapping_mul(cols as isize) == source.row_stride {
            shape = [1, shape[0] * cols];
        }
        (0..parts).for_each(|part| each(source.nth(first + part, stride), copy.nth(part, copy_stride), shape));
    }
}

impl StridedBatch {
    /// The batch that computes each `Cᵀ` in the same memory.
    #[inline]
    #[must_use]
    pub fn transposed(&self) -> Self {
        let [a, b, c] = self.strides;
        Self { first: self.first.transposed(), strides: [b, a, c] }
    }

    /// Which of A, B and C go through a buffer, and so many bytes for each entry.
    fn buffers(&self, method: Method) -> ([bool; 3], usize) {
        let product @ &Product { a, c, lens: [m, n, k], .. } = &self.first;
        let is_dot = matches!(method, Method::Dot { .. });
        let [packs_a, packs_b] = if is_dot { [!a.has_accumulator_rows(), false] } else { small::packs(product) };
        let packs = [packs_a, packs_b, !c.has_accumulator_rows() || (is_dot && !product.is_unscaled())];
        let elements: usize = [m * k, k * n, m * n].into_iter().zip(packs).map(|(len, is)| len * usize::from(is)).sum();
        (packs, elements * c.element.scalar().size() as usize)
    }

    /// Whether it has any use for a buffer with that `method`.
    pub(super) fn needs_heap(&self, method: Method) -> bool {
        self.buffers(method).1 > 0
    }

    /// Computes some `entries` with a `method` for small products.
    ///
    /// # Safety
    /// Their elements must be valid to use, and this thread hold any reservation that it [needs](Self::needs_heap).
    pub(super) unsafe fn run(&self, library: Library, method: Method, entries: Range<u64>) {
        let (&Self { first: product @ Product { a, b, c, lens: [m, n, k], scalars }, strides }, start) =
            (self, entries.start as usize);
        let (count, (packs, entry_bytes)) = (entries.end as usize - start, self.buffers(method));
        if entry_bytes == 0 {
            return self.multiply(library, method, start..start + count);
        }
        let group = (GROUP_BYTES / entry_bytes).clamp(1, count);
        // The microkernel takes any strides of A, so that need not be transposed.
        let keeps_columns = matches!(method, Method::Small) && a.is_column_major();
        let (a, a_shape) = if keeps_columns { (a.transposed(), [k, m]) } else { (a, [m, k]) };
        let all = [(a, a_shape), (b, [k, n]), (c, [m, n])];
        let all = [0, 1, 2].map(|i| packs[i].then(|| Packed::new(all[i].0, all[i].1, strides[i], group)));
        let bytes = all.each_ref().map(|packed| packed.as_ref().map_or(0, |it| it.bytes));
        Workspace::Panels.with_buffer(bytes.iter().sum(), |buffer| {
            let buffers = [buffer, buffer.add(bytes[0]), buffer.add(bytes[0] + bytes[1])];
            for (done, count) in chunks(count, group) {
                let [(a, a_stride), (b, b_stride), (c, c_stride)] = [0, 1, 2].map(|i| {
                    let source = [product.a, b, c][i];
                    let Some(packed) = &all[i] else { return (source.nth(start + done, strides[i]), strides[i]) };
                    if i < 2 {
                        packed.for_parts(buffers[i], [start + done, count], |from, to, shape| {
                            library.pack(from, to, shape);
                        });
                    }
                    let (copy, stride) = packed.copies(buffers[i]);
                    let copy = Matrix { conjugate: source.conjugate, ..copy };
                    (if i == 0 && keeps_columns { copy.transposed() } else { copy }, stride)
                });
                let first = Product { a, b, c, ..product };
                let first = if packs[2] { first.accumulated_in(c) } else { first };
                Self { first, strides: [a_stride, b_stride, c_stride] }.multiply(library, method, 0..count);
                if let Some(output) = &all[2] {
                    output.for_parts(buffers[2], [start + done, count], |c, acc, shape| {
                        axpby::run(library, AxpbyArgs::new([acc, c], scalars, c, shape));
                    });
                }
            }
        });
    }

    /// # Safety
    /// The elements of these `entries` must be valid to use, and need no buffer with that `method`.
    unsafe fn multiply(&self, library: Library, method: Method, entries: Range<usize>) {
        let Self { first, strides } = self;
        let (kernels, prefetch_offset) = (library.of(first.b.element), strides[1].wrapping_mul(4));
        let operands =
            |entry: usize| [(0, first.a), (1, first.b), (2, first.c)].map(|(i, it)| it.nth(entry, strides[i]));
        if let Method::Dot { .. } = method {
            let height = dot::height(kernels, first.lens[0], false);
            return entries.for_each(|it| dot::in_place(kernels, operands(it), first.lens, height, prefetch_offset));
        }
        let mut tile = MicroTile::first(first, prefetch_offset);
        for entry in entries {
            [tile.a, tile.b, tile.c] = operands(entry).map(|it| it.ptr);
            small::in_place(kernels, &tile);
        }
    }

    /// Computes so many `entries` that are [small](Product::is_small) and have a row-major C, as a [`Plan`](crate::Plan)
    /// would on one thread.
    ///
    /// # Safety
    /// Their elements must be valid to use, and those of C distinct. This thread must hold no reservation.
    pub unsafe fn multiply_small(&self, library: Library, entries: u64) -> Result<(), OutOfMemory> {
        let (method, transposes) = Method::choose(library, &self.first, entries);
        let batch = if transposes { &self.transposed() } else { self };
        let is_lanewise = tiny::suits(library, &batch.first, entries);
        let _reservation = Reservation::new_if(is_lanewise || batch.needs_heap(method))?;
        if is_lanewise {
            tiny::run(library, &batch.first, &batch.strides, 0..entries)
        } else {
            batch.run(library, method, 0..entries)
        }
        Ok(())
    }
}
