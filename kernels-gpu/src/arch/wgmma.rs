//! Hopper: the warpgroup's matrix instruction, and those that store its results.

use core::arch::asm;

use oxgemm_core::Storable;

use super::thread::converge;

/// A thread's part of a warp's strip of 16×`N` accumulators: the first `N / 2` values.
///
/// Of each 8 columns `j`, a lane holds the two from `2·(lane % 4)`: those of row `lane / 4` at
/// `4j`, and those of the row 8 below at `4j + 2`.
pub struct Accumulator<const N: u32>(pub [f32; 128]);

/// Calls the macro `$then` with each width, and the indices of its accumulators after 0. An instruction lists them all
/// as operands, so each width is its own `asm!`.
macro_rules! for_each_width {
    ($then:ident) => {
        for_each_width!($then []
            8 [1 2 3] 16 [4 5 6 7] 24 [8 9 10 11] 32 [12 13 14 15]
            40 [16 17 18 19] 48 [20 21 22 23] 56 [24 25 26 27] 64 [28 29 30 31]
            72 [32 33 34 35] 80 [36 37 38 39] 88 [40 41 42 43] 96 [44 45 46 47]
            104 [48 49 50 51] 112 [52 53 54 55] 120 [56 57 58 59] 128 [60 61 62 63]
            136 [64 65 66 67] 144 [68 69 70 71] 152 [72 73 74 75] 160 [76 77 78 79]
            168 [80 81 82 83] 176 [84 85 86 87] 184 [88 89 90 91] 192 [92 93 94 95]
            200 [96 97 98 99] 208 [100 101 102 103] 216 [104 105 106 107] 224 [108 109 110 111]
            232 [112 113 114 115] 240 [116 117 118 119] 248 [120 121 122 123] 256 [124 125 126 127]
        )
    };
    ($then:ident [$($i:tt)*] $n:literal [$($more:tt)*] $($rest:tt)*) => {{
        $then!($n [$($i)* $($more)*]);
        for_each_width!($then [$($i)* $($more)*] $($rest)*)
    }};
    ($then:ident [$($i:tt)*]) => { () };
}

impl<const N: u32> Accumulator<N> {
    /// Starts `self = keep·self + A·B` over 32 bytes of k, for all but the last `TRIM` columns. The inputs have type
    /// `T`, where `f32` stands for TF32. For `i8` the accumulators hold the bits of `i32`.
    ///
    /// # Safety
    /// The whole warpgroup must call this together, between [`begin`] and [`commit`]. The descriptors' tiles must be
    /// filled and stay so until the product is waited for.
    pub unsafe fn multiply<T: Storable, const TRIM: u32>(&mut self, a: u64, b: u64, keep: bool) {
        macro_rules! instruction {
            ($n:literal [$($i:tt)*]) => {
                if const { N - TRIM == $n && T::ELEMENT_TYPE.is_half() } {
                    instruction!($n "k16.f32.#half.#half" ", 1, 1, #transposes" [$($i)*]);
                } else if const { N - TRIM == $n && T::ELEMENT_TYPE.is_quantized() } {
                    instruction!($n "#bytes" "#signs" [$($i)*]);
                } else if const { N - TRIM == $n } {
                    instruction!($n "k8.f32.tf32.tf32" ", 1, 1" [$($i)*]);
                }
            };
            ($n:literal $types:literal $modifiers:literal [$($i:tt)*]) => {
                asm!(
                    concat!(
                        "{{ .reg .pred p; setp.ne.b32 p, {keep}, 0; wgmma.mma_async.sync.aligned.m64n", $n, $types,
                        " {{{0}", $(",{", $i, "}",)* "}}, {a}, {b}, p", $modifiers, "; }}",
                    ),
                    inout(reg32) self.0[0], $(inout(reg32) self.0[$i],)*
                    a = in(reg64) a, b = in(reg64) b, keep = in(reg32) u32::from(keep),
                )
            };
        }
        for_each_width!(instruction);
    }

    /// As [`Accumulator::multiply`] for a k-major B, with A in registers: the word at `lane % 4` of rows
    /// `lane / 4` and 8 below, and the same 4 words on.
    ///
    /// # Safety
    /// As for that. `ptxas` keeps `a` until it is waited for.
    pub unsafe fn multiply_registers<T: Storable, const TRIM: u32>(&mut self, a: [u32; 4], b: u64, keep: bool) {
        macro_rules! instruction {
            ($n:literal [$($i:tt)*]) => {
                if const { N - TRIM == $n && T::ELEMENT_TYPE.is_half() } {
                    instruction!($n "k16.f32.#half.#half" ", 0" [$($i)*]);
                } else if const { N - TRIM == $n } {
                    instruction!($n "k8.f32.tf32.tf32" "" [$($i)*]);
                }
            };
            ($n:literal $types:literal $transposes:literal [$($i:tt)*]) => {
                asm!(
                    concat!(
                        "{{ .reg .pred p; setp.ne.b32 p, {keep}, 0; wgmma.mma_async.sync.aligned.m64n", $n, $types,
                        " {{{0}", $(",{", $i, "}",)* "}}, {{{a0}, {a1}, {a2}, {a3}}}, {b}, p, 1, 1", $transposes, "; }}",
                    ),
                    inout(reg32) self.0[0], $(inout(reg32) self.0[$i],)*
                    a0 = in(reg32) a[0], a1 = in(reg32) a[1], a2 = in(reg32) a[2], a3 = in(reg32) a[3],
                    b = in(reg64) b, keep = in(reg32) u32::from(keep),
                )
            };
        }
        for_each_width!(instruction);
    }

    /// Waits for every product. The accumulators are operands, which keeps the compiler from reading one earlier.
    ///
    /// # Safety
    /// The whole warpgroup must call this together.
    pub unsafe fn finish(&mut self) {
        macro_rules! instruction {
            ($n:literal [$($i:tt)*]) => {
                if const { N == $n } {
                    asm!(
                        concat!("wgmma.wait_group.sync.aligned 0; /* {0}", $("{", $i, "}",)* " */"),
                        inout(reg32) self.0[0], $(inout(reg32) self.0[$i],)*
                    );
                }
            };
        }
        converge();
        for_each_width!(instruction);
    }
}

/// Opens a group of products.
///
/// # Safety
/// The whole warpgroup must call this together.
pub unsafe fn begin() {
    converge();
    asm!("wgmma.fence.sync.aligned;");
}

/// Closes a group of products.
///
/// # Safety
/// The whole warpgroup must call this together.
pub unsafe fn commit() {
    converge();
    asm!("wgmma.commit_group.sync.aligned;");
}

/// Waits until no more than the last `PENDING` groups are under way.
///
/// # Safety
/// The whole warpgroup must call this together.
pub unsafe fn wait<const PENDING: u32>() {
    converge();
    asm!("wgmma.wait_group.sync.aligned {};", const PENDING);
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

/// As [`store_matrix`], with rows and columns swapped.
///
/// # Safety
/// As for that, but each lane's bytes are those for row `lane % 8 + 8·(lane / 16)`, from column `lane & 8`.
pub unsafe fn store_transposed_matrix(to: u32, pairs: [u32; 4]) {
    converge();
    asm!(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [{}], {{{}, {}, {}, {}}};",
        in(reg32) to, in(reg32) pairs[0], in(reg32) pairs[1], in(reg32) pairs[2], in(reg32) pairs[3],
    );
}
