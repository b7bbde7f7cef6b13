//! The kernel for batches of tiny real products, with an entry in each lane.

use std::marker::PhantomData;

use oxgemm_core::Element;

use crate::matrix::Matrix;
use crate::simd::{Kernel, Vector};

/// Sets `c` to `a·b`. In place of each element, they have so many `bytes` of entries in the accumulator type: a multiple of
/// [`LanewiseArgs::STEP_BYTES`]. All must be valid to use.
pub struct LanewiseArgs {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub lens: [usize; 3],
    pub bytes: usize,
}

impl LanewiseArgs {
    pub const STEP_BYTES: usize = 128;
}

/// The kernel for accumulators of type `S`.
pub struct Lanewise<S>(PhantomData<S>);

impl<S: Element> Kernel for Lanewise<S> {
    type Args = LanewiseArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&LanewiseArgs { a, b, c, lens: [m, n, k], bytes }: &LanewiseArgs) {
        let vectors = LanewiseArgs::STEP_BYTES / size_of::<V>();
        for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
            for first in (0..bytes).step_by(LanewiseArgs::STEP_BYTES) {
                let mut sums = [V::splat_pair(0.0, 0.0); LanewiseArgs::STEP_BYTES / 16];
                for p in 0..k {
                    for v in 0..vectors {
                        let offset = first + v * size_of::<V>();
                        sums[v] = sums[v]
                            .plus_product(V::load::<S>(a.at(i, p).add(offset)), V::load::<S>(b.at(p, j).add(offset)));
                    }
                }
                for v in 0..vectors {
                    sums[v].store::<S>(c.at(i, j).add(first + v * size_of::<V>()));
                }
            }
        }
    }
}
