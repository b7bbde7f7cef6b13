//! The kernels that add, scale, copy and transpose: `C = x·A + y·B + beta·C`.

pub mod gather;
mod loader;
pub mod packed;
pub mod realign;
pub mod tiled;

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::epilogue::Axpby;

/// `x·A + y·B` for some vectors. An input whose scalar is zero is not read, and both are in flight together.
fn add_inputs<S: Scalar, const LEN: usize, const COUNT: usize>(
    scalars: Axpby<S>,
    a: impl FnOnce() -> [[S; LEN]; COUNT],
    b: impl FnOnce() -> [[S; LEN]; COUNT],
) -> [[S; LEN]; COUNT] {
    // SAFETY: zero is a valid scalar.
    let mut sums: [[S; LEN]; COUNT] = if scalars.uses_x() { a() } else { unsafe { zeroed() } };
    if scalars.uses_y() {
        let b = b();
        for i in 0..COUNT {
            sums[i] = from_fn(|j| scalars.combine(sums[i][j], b[i][j]));
        }
    } else if scalars.uses_x() {
        for i in 0..COUNT {
            sums[i] = from_fn(|j| sums[i][j].scaled_by(scalars.alpha));
        }
    }
    sums
}
