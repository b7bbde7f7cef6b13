//! Stores a slab whose columns are gated, or whose rows are scattered, a vector of C at a time.

use core::array::from_fn;

use oxgemm_core::kernel::{Coord, Params};
use oxgemm_core::{Element, ElementType};

use super::post_ops::PostOps;
use super::slab::{RowMajor, Slab};
use super::{Epilogue, VectorFragment};
use crate::arch::arithmetic::DeviceElement;
use crate::arch::outlined::{epilogue_config, routing_config};
use crate::arch::thread::{keep_rolled, opaque};
use crate::tile::routing::row_of_c;
use crate::tile::{Positions, Vectors, Window};

/// The most results that threads take side by side.
const WIDEST: u32 = 64;

/// Whether there is a gate, for inputs of type `T`.
fn is_gated<T: Element>() -> bool {
    !matches!(T::ELEMENT_TYPE, ElementType::C32 | ElementType::C64) && epilogue_config().is_gated()
}

/// Whether slabs must be stored this way.
pub fn is_gated_or_scattered() -> bool {
    epilogue_config().is_gated() || routing_config().scatters()
}

/// The columns of C for so many `cols` of the product.
pub fn cols_of_c(cols: u64) -> u64 {
    if epilogue_config().is_gated() { cols / 2 } else { cols }
}

/// The window on C for the tile at `corner` of a product, whose rows are yet to be scattered, and stop at that `end`.
///
/// # Safety
/// The corner must exist.
pub unsafe fn window_of_c(params: &Params, corner: Coord, end: u64) -> Window {
    Window::new(&params.epilogue.c, [end, cols_of_c(params.n)], Coord { col: cols_of_c(corner.col), ..corner })
}

impl Slab<RowMajor> {
    /// As [`Slab::store`], for a product of so many `cols` in C's orientation. The slab's columns must be a multiple of
    /// 16, or else a power of two.
    ///
    /// # Safety
    /// As for that. The window must be as [`window_of_c`] gives it.
    pub unsafe fn store_routed<T: DeviceElement, const VECTOR_LEN: usize>(
        self,
        epilogue: Epilogue<T>,
        params: &Params,
        cols: u32,
    ) {
        let width = cols_of_c(self.cols.into()) as u32;
        let has_vectors = self.c.vectorised && !epilogue_config().has_triangle();
        if has_vectors && self.c.clip(0, width)[1].is_multiple_of(VECTOR_LEN as u32) {
            self.store_rows::<T, VECTOR_LEN>(epilogue, params, cols, true);
        } else {
            self.store_rows::<T, 1>(epilogue, params, cols, false);
        }
    }

    /// # Safety
    /// As for [`Slab::store_routed`]. Each vector of `LEN` must be wholly inside C or outside it, and aligned if
    /// `vectorised`.
    unsafe fn store_rows<T: DeviceElement, const LEN: usize>(
        self,
        epilogue: Epilogue<T>,
        params: &Params,
        product_cols: u32,
        vectorised: bool,
    ) {
        let (len, width) = (LEN as u32, cols_of_c(self.cols.into()) as u32);
        let side_by_side = (1 << (width | WIDEST).trailing_zeros()).min(32 * len);
        let ([rows, cols], first) = (self.c.clip(self.rows, width), self.thread * len);
        let mut row = first / side_by_side;
        while row < opaque(rows) {
            keep_rolled();
            let (target, exists) = row_of_c(params, self.c.corner()[0] as u32 + row, true);
            let mut col = if exists { first % side_by_side } else { cols };
            while col < opaque(cols) {
                keep_rolled();
                let c = self.c.at_row(target).skip(0, col);
                let (address, positions) =
                    (c.address_of_size([0; 2], epilogue.size), Positions { first: c.corner(), step: [0; 2] });
                let vector = Vectors { addresses: [address], inside: [true], along: 0 };
                if LEN > 1 || epilogue.post_ops.covers(c.corner(), [1, 1]) {
                    let results =
                        self.finish::<T, LEN>(&epilogue, [row, col], address, positions, product_cols, vectorised);
                    epilogue.write([results], &vector, positions, vectorised);
                }
                col += side_by_side;
            }
            row += self.threads * len / side_by_side;
        }
    }

    /// The results at a `row` of the slab and a `col` of its window, which belong at that `address` and `position`.
    ///
    /// # Safety
    /// As for [`Slab::store_rows`], and they must exist.
    unsafe fn finish<T: DeviceElement, const LEN: usize>(
        self,
        epilogue: &Epilogue<T>,
        [row, col]: [u32; 2],
        address: u64,
        Positions { first: [row_of_c, col_of_c], .. }: Positions,
        product_cols: u32,
        vectorised: bool,
    ) -> [T::Scalar; LEN] {
        // A gate takes two vectors of the product. Here is how far apart they are in the slab, and in B.
        let (is_gated, has_halves) = (is_gated::<T>(), epilogue_config().has_halves());
        let [apart, apart_in_b] = if has_halves { [self.cols / 2, product_cols / 2] } else { [LEN as u32; 2] };
        let spread = if is_gated && !has_halves { 2 } else { 1 };
        let first = self.source.load(row, spread * col);
        let mut acc: [[T::Scalar; LEN]; 2] =
            [first, if is_gated { self.source.load(row, spread * col + apart) } else { first }];
        let positions = Positions { first: [row_of_c, u64::from(spread) * col_of_c], step: [0, apart_in_b] };
        let c = Vectors { addresses: [address; 2], inside: [true, is_gated], along: 0 };
        epilogue.apply(acc.as_flattened_mut(), &VectorFragment::<T, LEN, 2> { epilogue, c: &c, positions, vectorised });
        if !is_gated {
            epilogue.post_ops.activate(&mut acc[0]);
            return acc[0];
        }
        let (mut results, acc) = (acc[0], acc.as_flattened());
        let terms: [_; LEN] =
            from_fn(|i| if has_halves { [acc[i], acc[LEN + i]] } else { [acc[2 * i], acc[2 * i + 1]] });
        (0..LEN).for_each(|i| results[i] = PostOps::gate(terms[i][0], terms[i][1]));
        results
    }
}
