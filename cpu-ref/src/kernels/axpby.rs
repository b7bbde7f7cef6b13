//! The kernel that scales, adds and rounds: the last step of every GEAM, and of products that accumulate in a buffer.

use std::marker::PhantomData;
use std::ops::Range;

use oxgemm_core::epilogue::Axpby;
use oxgemm_core::{Element, Scalar, c64};

use super::scalar::ScalarRegs;
use crate::matrix::{Matrix, chunks};
use crate::simd::{CACHE_LINE, Kernel, Vector, is_widened, lane_bytes, lanes_of, prefetch, stream_fence};

/// `c = alpha·terms[0] + beta·terms[1]`, with the bits of [`Axpby::combine`]. Alpha is zero only if beta is.
///
/// The elements must be valid to use. Each term with a nonzero scalar must have contiguous rows of the accumulator
/// type, and may be `c` itself.
pub struct AxpbyArgs {
    pub terms: [Matrix; 2],
    pub scalars: Axpby<c64>,
    pub c: Matrix,
    pub shape: [usize; 2],
    /// Whether C is written past the caches, which saves reading it first.
    pub non_temporal: bool,
}

impl AxpbyArgs {
    /// With ordinary stores.
    #[inline]
    pub fn new(terms: [Matrix; 2], scalars: Axpby<c64>, c: Matrix, shape: [usize; 2]) -> Self {
        Self { terms, scalars, c, shape, non_temporal: false }
    }
}

/// The kernel for a C of type `O`.
pub struct AxpbyKernel<O>(PhantomData<O>);

impl<O: Element> AxpbyKernel<O> {
    /// The result of the first `TERMS`, from lane `first` of `lines` on. If `PARTIAL`, it has only `lanes`.
    #[inline(always)]
    unsafe fn vector<V: Vector, const TERMS: usize, const PARTIAL: bool>(
        regs: &[ScalarRegs<V>; 2],
        lines: [*mut u8; 2],
        [first, lanes]: [usize; 2],
    ) -> V {
        let mut sum = V::splat_pair(0.0, 0.0);
        for term in 0..TERMS {
            let at = lines[term].add(first * lane_bytes::<O::Scalar>());
            let value = if PARTIAL { V::load_partial::<O::Scalar>(at, lanes) } else { V::load::<O::Scalar>(at) };
            sum = if term == 0 { regs[0].times(value) } else { sum.add(regs[1].times(value)) };
        }
        sum
    }

    /// Computes and stores some `lanes` of one row.
    #[inline(always)]
    unsafe fn span<V: Vector, const TERMS: usize>(
        regs: &[ScalarRegs<V>; 2],
        lines: [*mut u8; 2],
        to: *mut u8,
        lanes: Range<usize>,
    ) {
        let mut first = lanes.start;
        while first + V::LANES <= lanes.end {
            Self::vector::<V, TERMS, false>(regs, lines, [first, V::LANES])
                .store::<O>(to.add(first * lane_bytes::<O>()));
            first += V::LANES;
        }
        if let rest @ 1.. = lanes.end - first {
            Self::vector::<V, TERMS, true>(regs, lines, [first, rest])
                .store_partial::<O>(to.add(first * lane_bytes::<O>()), rest);
        }
    }

    #[inline(always)]
    unsafe fn vectorised<V: Vector, const TERMS: usize>(args: &AxpbyArgs) {
        let &AxpbyArgs { terms: [x, y], scalars, c, shape: [rows, cols], non_temporal } = args;
        let alpha = ScalarRegs::new::<O>(scalars.alpha, x.conjugate);
        let regs = [alpha, ScalarRegs::new::<O>(scalars.beta, y.conjugate)];
        let (lanes, bytes) = (cols * lanes_of::<O>(), cols * size_of::<O>());
        let non_temporal = non_temporal && !is_widened::<O>();
        for row in 0..rows {
            let (lines, to) = ([x.at(row, 0), y.at(row, 0)], c.at(row, 0));
            // Short rows defeat the processor's own prefetching.
            if bytes <= 2048 && rows > 2 && is_widened::<O>() {
                // What is rounded comes from a buffer.
                chunks(bytes + CACHE_LINE, CACHE_LINE)
                    .for_each(|(first, _)| prefetch(c.at(row + 2, 0).wrapping_add(first)));
            } else if bytes <= 2048 && rows > 2 {
                let later = [x.at(row + 2, 0), y.at(row + 2, 0), c.at(row + 2, 0)];
                for (first, _) in chunks(bytes, CACHE_LINE) {
                    (0..TERMS).for_each(|term| prefetch(later[term].wrapping_add(first)));
                    prefetch(later[2].wrapping_add(if non_temporal { 0 } else { first }));
                }
                prefetch(later[2].wrapping_add(bytes - 1));
            }
            let mut first = 0;
            if non_temporal {
                // Only whole cache lines can skip the caches.
                let head = to.addr().wrapping_neg() % CACHE_LINE / lane_bytes::<O>();
                if head.is_multiple_of(lanes_of::<O>()) && head < lanes {
                    Self::span::<V, TERMS>(&regs, lines, to, 0..head);
                    first = head;
                    while first + CACHE_LINE / lane_bytes::<O>() <= lanes {
                        for _ in 0..CACHE_LINE / size_of::<V>() {
                            Self::vector::<V, TERMS, false>(&regs, lines, [first, V::LANES])
                                .stream(to.add(first * lane_bytes::<O>()));
                            first += V::LANES;
                        }
                    }
                }
            }
            Self::span::<V, TERMS>(&regs, lines, to, first..lanes);
        }
        if non_temporal {
            stream_fence();
        }
    }

    #[inline(always)]
    unsafe fn elementwise(&AxpbyArgs { terms: [x, y], scalars, c, shape: [rows, cols], .. }: &AxpbyArgs) {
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

impl<O: Element> Kernel for AxpbyKernel<O> {
    type Args = AxpbyArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &AxpbyArgs) {
        match (args.c.has_contiguous_rows(), args.scalars.uses_x(), args.scalars.uses_y()) {
            (false, ..) => Self::elementwise(args),
            (true, false, _) => Self::vectorised::<V, 0>(args),
            (true, true, false) => Self::vectorised::<V, 1>(args),
            (true, true, true) => Self::vectorised::<V, 2>(args),
        }
    }
}
