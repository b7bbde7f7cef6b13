//! The kernel that weighs, adds and rounds. It is the last step of every sum, and of products that cannot add up in C.

use std::marker::PhantomData;
use std::ops::Range;

use oxgemm_core::epilogue::Axpby;
use oxgemm_core::{Element, Scalar, c64};

use super::factor::{Factor, parts};
use crate::matrix::{Matrix, pieces};
use crate::simd::{CACHE_LINE, Kernel, Vector, end_streaming, prefetch};

/// `c = alpha·terms[0] + beta·terms[1]`, with the bits of [`Axpby::combine`]. Alpha is zero only if beta is.
///
/// The elements must be valid to use. Each term with a weight must be contiguous rows of sums, and may be `c` itself.
pub struct Mixture {
    pub terms: [Matrix; 2],
    pub scalars: Axpby<c64>,
    pub c: Matrix,
    pub shape: [usize; 2],
    /// Whether C is written past the caches, which saves reading it first.
    pub streams: bool,
}

/// The kernel for a C of type `O`.
pub struct Blend<O>(PhantomData<O>);

impl<O: Element> Blend<O> {
    /// The result of the first `TERMS`, from lane `first` of `lines` on. If `RAGGED`, it has only `lanes`.
    #[inline(always)]
    unsafe fn vector<V: Vector, const TERMS: usize, const RAGGED: bool>(
        factors: &[Factor<V>; 2],
        lines: [*mut u8; 2],
        [first, lanes]: [usize; 2],
    ) -> V {
        let mut sum = V::pairs(0.0, 0.0);
        for term in 0..TERMS {
            let at = lines[term].add(first * align_of::<O::Scalar>());
            let value = if RAGGED { V::load_first::<O::Scalar>(at, lanes) } else { V::load::<O::Scalar>(at) };
            sum = if term == 0 { factors[0].times(value) } else { sum.add(factors[1].times(value)) };
        }
        sum
    }

    /// Blends some `lanes` of one row.
    #[inline(always)]
    unsafe fn run_of<V: Vector, const TERMS: usize>(
        factors: &[Factor<V>; 2],
        lines: [*mut u8; 2],
        to: *mut u8,
        lanes: Range<usize>,
    ) {
        let mut first = lanes.start;
        while first + V::LANES <= lanes.end {
            Self::vector::<V, TERMS, false>(factors, lines, [first, V::LANES])
                .store::<O>(to.add(first * align_of::<O>()));
            first += V::LANES;
        }
        if let rest @ 1.. = lanes.end - first {
            Self::vector::<V, TERMS, true>(factors, lines, [first, rest])
                .store_first::<O>(to.add(first * align_of::<O>()), rest);
        }
    }

    #[inline(always)]
    unsafe fn in_vectors<V: Vector, const TERMS: usize>(
        &Mixture { terms: [x, y], scalars, c, shape: [rows, cols], streams }: &Mixture,
    ) {
        let factors = [Factor::new::<O>(scalars.alpha, x.conjugate), Factor::new::<O>(scalars.beta, y.conjugate)];
        let (lanes, bytes, streams) = (cols * parts::<O>(), cols * size_of::<O>(), streams && size_of::<O>() > 2);
        for row in 0..rows {
            let (lines, to) = ([x.at(row, 0), y.at(row, 0)], c.at(row, 0));
            // Short rows defeat the processor's own prefetching.
            if bytes <= 2048 && rows > 2 {
                let later = [x.at(row + 2, 0), y.at(row + 2, 0), c.at(row + 2, 0)];
                for (first, _) in pieces(cols * size_of::<O::Scalar>(), CACHE_LINE) {
                    (0..TERMS).for_each(|term| prefetch(later[term].wrapping_add(first)));
                    prefetch(later[2].wrapping_add(if streams {
                        0
                    } else {
                        first * size_of::<O>() / size_of::<O::Scalar>()
                    }));
                }
                prefetch(later[2].wrapping_add(bytes - 1));
            }
            let mut first = 0;
            if streams {
                // Only whole cache lines can skip the caches.
                const fn lanes_in<O>(bytes: usize) -> usize {
                    bytes / align_of::<O>()
                }
                let head = lanes_in::<O>(to.addr().wrapping_neg() % CACHE_LINE);
                if head.is_multiple_of(parts::<O>()) && head < lanes {
                    Self::run_of::<V, TERMS>(&factors, lines, to, 0..head);
                    first = head;
                    while first + lanes_in::<O>(CACHE_LINE) <= lanes {
                        for _ in 0..CACHE_LINE / size_of::<V>() {
                            Self::vector::<V, TERMS, false>(&factors, lines, [first, V::LANES])
                                .stream(to.add(first * align_of::<O>()));
                            first += V::LANES;
                        }
                    }
                }
            }
            Self::run_of::<V, TERMS>(&factors, lines, to, first..lanes);
        }
        if streams {
            end_streaming();
        }
    }

    #[inline(always)]
    unsafe fn singly(&Mixture { terms: [x, y], scalars, c, shape: [rows, cols], .. }: &Mixture) {
        let scalars = scalars.map(O::Scalar::from_c64);
        for row in 0..rows {
            for col in 0..cols {
                let read = |term: Matrix, is_used: bool| match is_used {
                    true => term.at(row, col).cast::<O::Scalar>().read().conjugate_if(term.conjugate),
                    false => O::Scalar::default(),
                };
                let result = scalars.combine(read(x, scalars.uses_x()), read(y, scalars.uses_y()));
                c.at(row, col).cast::<O>().write(O::round_from_scalar(result));
            }
        }
    }
}

impl<O: Element> Kernel for Blend<O> {
    type Job = Mixture;

    #[inline(always)]
    unsafe fn run<V: Vector>(job: &Mixture) {
        match (job.c.has_contiguous_rows(), job.scalars.uses_x(), job.scalars.uses_y()) {
            (false, ..) => Self::singly(job),
            (true, false, _) => Self::in_vectors::<V, 0>(job),
            (true, true, false) => Self::in_vectors::<V, 1>(job),
            (true, true, true) => Self::in_vectors::<V, 2>(job),
        }
    }
}
