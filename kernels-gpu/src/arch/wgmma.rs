//! Hopper: the warpgroup's matrix instruction, and those that store its results.

use core::arch::asm;

use oxgemm_core::{ElementType, Storable};

use super::thread::converge;

/// A thread's part of a warp's strip of 16×`N` accumulators: the first `N / 2` values.
///
/// Of each 8 columns `j`, a lane holds the two from `2·(lane % 4)`: those of row `lane / 4` at
/// `4j`, and those of the row 8 below at `4j + 2`.
pub struct Accumulator<const N: u32>(pub [f32; 128]);

/// The instructions of one width. Each lists all its accumulators as operands, so each width is its own `asm!`.
pub trait Wgmma {
    /// Starts `self = keep·self + A·B` over 32 bytes of k, for inputs of type `T`, where `f32` stands for TF32. A
    /// 16-bit input that is not k-contiguous is `TRANSPOSED`: 1.
    ///
    /// # Safety
    /// The whole warpgroup must call this together, between [`begin`] and [`commit`]. The descriptors' tiles must be
    /// filled and stay so until the product is waited for.
    unsafe fn multiply<T: Storable, const A_TRANSPOSED: u32, const B_TRANSPOSED: u32>(
        &mut self,
        a: u64,
        b: u64,
        keep: bool,
    );

    /// Waits for every product. The accumulators are operands, which keeps the compiler from reading one earlier.
    ///
    /// # Safety
    /// The whole warpgroup must call this together.
    unsafe fn finish(&mut self);
}

/// Implements [`Wgmma`] for a width and the indices of its accumulators after 0, then for each next width with more
/// indices.
macro_rules! widths {
    ($n:literal [$($i:tt)*] $($next:literal [$($more:tt)*] $($rest:tt)*)?) => {
        impl Wgmma for Accumulator<$n> {
            unsafe fn multiply<T: Storable, const A_TRANSPOSED: u32, const B_TRANSPOSED: u32>(
                &mut self,
                a: u64,
                b: u64,
                keep: bool,
            ) {
                if T::ELEMENT_TYPE == ElementType::F32 {
                    return asm!(
                        concat!(
                            "{{ .reg .pred p; setp.ne.b32 p, {keep}, 0; wgmma.mma_async.sync.aligned.m64n", $n,
                            "k8.f32.tf32.tf32 {{{0}", $(",{", $i, "}",)* "}}, {a}, {b}, p, 1, 1; }}",
                        ),
                        inout(reg32) self.0[0], $(inout(reg32) self.0[$i],)*
                        a = in(reg64) a, b = in(reg64) b, keep = in(reg32) u32::from(keep),
                    );
                }
                asm!(
                    concat!(
                        "{{ .reg .pred p; setp.ne.b32 p, {keep}, 0; wgmma.mma_async.sync.aligned.m64n", $n,
                        "k16.f32.#half.#half {{{0}", $(",{", $i, "}",)* "}}, {a}, {b}, p, 1, 1, {ta}, {tb}; }}",
                    ),
                    inout(reg32) self.0[0], $(inout(reg32) self.0[$i],)*
                    a = in(reg64) a, b = in(reg64) b, keep = in(reg32) u32::from(keep),
                    ta = const A_TRANSPOSED, tb = const B_TRANSPOSED,
                );
            }

            unsafe fn finish(&mut self) {
                converge();
                asm!(
                    concat!("wgmma.wait_group.sync.aligned 0; /* {0}", $("{", $i, "}",)* " */"),
                    inout(reg32) self.0[0], $(inout(reg32) self.0[$i],)*
                );
            }
        }
        widths!(@next [$($i)*] $($next [$($more)*] $($rest)*)?);
    };
    (@next [$($i:tt)*] $next:literal [$($more:tt)*] $($rest:tt)*) => { widths!($next [$($i)* $($more)*] $($rest)*); };
    (@next [$($i:tt)*]) => {};
}
widths! {
    32 [1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]
    64 [16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31]
    96 [32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47]
    128 [48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63]
    160 [64 65 66 67 68 69 70 71 72 73 74 75 76 77 78 79]
    192 [80 81 82 83 84 85 86 87 88 89 90 91 92 93 94 95]
    224 [96 97 98 99 100 101 102 103 104 105 106 107 108 109 110 111]
    256 [112 113 114 115 116 117 118 119 120 121 122 123 124 125 126 127]
}

/// Opens a group of products.
///
/// # Safety
/// The whole warpgroup must call this together.
pub unsafe fn begin() {
    converge();
    asm!("wgmma.fence.sync.aligned;");
}

/// Closes a group of products, and waits for the group before it.
///
/// # Safety
/// The whole warpgroup must call this together.
pub unsafe fn commit() {
    converge();
    asm!("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;");
}

/// Rounds two accumulators to 16 bits each, in one word.
pub fn round_pair(low: f32, high: f32) -> u32 {
    let pair;
    // SAFETY: works on registers alone.
    unsafe {
        asm!("cvt.rn.#halfx2.f32 {}, {}, {};", out(reg32) pair, in(reg32) high, in(reg32) low, options(pure, nomem))
    };
    pair
}

/// Writes a warp's 16×16 elements, held as an [`Accumulator`] holds them.
///
/// # Safety
/// The whole warp must call this together. Each lane's `to` must be 16 writable, aligned bytes: those for row
/// `lane % 16`, from column `8·(lane / 16)`.
pub unsafe fn store_matrix(to: u32, pairs: [u32; 4]) {
    converge();
    asm!(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [{}], {{{}, {}, {}, {}}};",
        in(reg32) to, in(reg32) pairs[0], in(reg32) pairs[1], in(reg32) pairs[2], in(reg32) pairs[3],
    );
}
