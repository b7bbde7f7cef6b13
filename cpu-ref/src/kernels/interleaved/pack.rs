//! Packs a matrix of `bf16` or bytes, with any strides, into a panel.

use std::marker::PhantomData;

use super::TILE_LEN;
use crate::matrix::{Matrix, chunks};
use crate::simd::{CACHE_LINE, Strided, WordKernel, Words, prefetch_l2};

/// Packs that `shape` of a matrix with k down its rows, into so many lines of `words`, with no gaps but to a multiple of
/// 16 columns.
///
/// Past its last row the panel holds zeros, and past its last column any of its values. All must be valid to use.
pub struct InterleaveArgs {
    pub from: Matrix,
    pub shape: [usize; 2],
    pub to: *mut u8,
    pub words: usize,
    /// Whether 128 is added to each byte, which makes it unsigned.
    pub adds_128: bool,
    /// The bytes from what is read to what is prefetched meanwhile.
    pub prefetch_offset: isize,
    /// The contiguous rows or columns for which it is, from the first on.
    pub prefetched: usize,
}

/// The kernel for elements with the bits of `T`.
pub struct Interleave<T>(PhantomData<T>);

impl<T: Copy + Into<u32>> Interleave<T> {
    const WORD_LEN: usize = 4 / size_of::<T>();

    /// Packs the first `words` of contiguous columns, which is a transpose of words.
    #[inline(always)]
    unsafe fn transpose<V: Words>(
        from: Matrix,
        cols: usize,
        words: usize,
        to: Strided,
        (prefetch_offset, prefetched): (isize, usize),
    ) {
        for (col, _) in chunks(TILE_LEN, V::LANES) {
            let (first, lines) = (from.at(0, col.min(cols - 1)), cols.saturating_sub(col).clamp(1, V::LANES));
            for (word, _) in chunks(words, V::LANES) {
                let from = Strided::new(first.add(4 * word), from.col_stride);
                let to = to.skip(word, 4 * col);
                if lines == V::LANES {
                    V::transpose_words(from, to, V::LANES);
                } else {
                    V::transpose_words(from, to, lines);
                }
                for line in (0..V::LANES).filter(|_| (4 * word).is_multiple_of(CACHE_LINE)) {
                    prefetch_l2(from.nth(line).wrapping_offset(if col + line < prefetched {
                        prefetch_offset
                    } else {
                        0
                    }));
                }
            }
        }
    }

    /// Packs the first `words` of 16 columns with contiguous rows.
    #[inline(always)]
    unsafe fn zip_rows(from: Matrix, words: usize, to: Strided, (prefetch_offset, prefetched): (isize, usize)) {
        for word in 0..words {
            let mut line = [0u32; TILE_LEN];
            for place in 0..Self::WORD_LEN {
                let at = from.at(word * Self::WORD_LEN + place, 0);
                let row = at.cast::<[T; TILE_LEN]>().read();
                prefetch_l2(at.wrapping_offset(if word * Self::WORD_LEN < prefetched { prefetch_offset } else { 0 }));
                for col in 0..TILE_LEN {
                    line[col] |= row[col].into() << (8 * size_of::<T>() * place);
                }
            }
            to.nth(word).cast::<[u32; TILE_LEN]>().write(line.map(u32::to_le));
        }
    }
}

impl<T: Copy + Into<u32>> WordKernel for Interleave<T> {
    type Args = InterleaveArgs;

    #[inline(always)]
    unsafe fn run<V: Words>(
        args @ &InterleaveArgs { shape: [rows, cols], words, prefetch_offset, .. }: &InterleaveArgs,
    ) {
        let pitch = 4 * cols.next_multiple_of(TILE_LEN);
        for (col, cols) in chunks(cols, TILE_LEN) {
            let (from, to) = (args.from.skip(0, col), Strided::new(args.to.add(4 * col), pitch as isize));
            let mut done = rows / Self::WORD_LEN;
            if from.has_contiguous_cols() {
                done -= done % V::LANES;
                Self::transpose::<V>(from, cols, done, to, (prefetch_offset, args.prefetched.saturating_sub(col)));
            } else if from.has_contiguous_rows() && cols == TILE_LEN {
                Self::zip_rows(from, done, to, (prefetch_offset, args.prefetched));
            } else {
                done = 0;
            }
            (done..words).for_each(|word| to.nth(word).write_bytes(0, 4 * TILE_LEN));
            for row in done * Self::WORD_LEN..rows {
                let first = to.nth(row / Self::WORD_LEN).cast::<T>().add(row % Self::WORD_LEN);
                (0..cols).for_each(|col| first.add(col * Self::WORD_LEN).write(from.at(row, col).cast::<T>().read()));
            }
        }
        if args.adds_128 {
            std::slice::from_raw_parts_mut(args.to, words * pitch).iter_mut().for_each(|byte| *byte ^= 128);
        }
    }
}
