//! Thirty-two registers of 128 bits.

use std::arch::aarch64::*;
use std::arch::asm;

use oxgemm_core::{Element, ElementType};

use super::{Kernel, Strided, Vector, methods, store_lines};

/// Rounds to nearest, ties to even, and keeps a NaN a NaN.
#[inline(always)]
unsafe fn to_bf16(values: float32x4_t) -> uint16x4_t {
    let bits = vreinterpretq_u32_f32(values);
    let is_odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
    let rounded = vaddq_u32(bits, vaddq_u32(is_odd, vdupq_n_u32(0x7fff)));
    vshrn_n_u32::<16>(vbslq_u32(vceqq_f32(values, values), rounded, vorrq_u32(bits, vdupq_n_u32(0x40_0000))))
}

// SAFETY: the constants are true, and no method touches more than it names.
unsafe impl Vector for float32x4_t {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    const TRANSPOSE_DIM: usize = 4;

    #[target_feature(enable = "neon")]
    unsafe fn run<K: Kernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    methods! {
        fn splat_pair(even: f64, odd: f64) -> Self = vzip1q_f32(vdupq_n_f32(even as f32), vdupq_n_f32(odd as f32));
        fn broadcast(at: *const u8) -> Self = vld1q_dup_f32(at.cast());
        fn add(self, other: Self) -> Self = vaddq_f32(self, other);
        fn mul(self, other: Self) -> Self = vmulq_f32(self, other);
        fn plus_product(self, a: Self, b: Self) -> Self = vfmaq_f32(self, a, b);
        fn swap_pairs(self) -> Self = vrev64q_f32(self);
        fn reduce_four(it: [Self; 4], at: *mut u8) =
            vst1q_f32(at.cast(), vpaddq_f32(vpaddq_f32(it[0], it[1]), vpaddq_f32(it[2], it[3])));
    }

    // The intrinsics for `f16` would need a much newer Rust than the rest.
    #[inline(always)]
    unsafe fn load<T: Element>(at: *const u8) -> Self {
        match T::ELEMENT_TYPE {
            ElementType::F16 => {
                let narrow = vld1_u16(at.cast());
                let wide;
                asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) wide, in(vreg) narrow, options(pure, nomem, nostack));
                wide
            }
            ElementType::Bf16 => vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(at.cast()))),
            _ => vld1q_f32(at.cast()),
        }
    }

    #[inline(always)]
    unsafe fn store<T: Element>(self, at: *mut u8) {
        match T::ELEMENT_TYPE {
            ElementType::F16 => {
                let narrow: uint16x4_t;
                asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) narrow, in(vreg) self, options(pure, nomem, nostack));
                vst1_u16(at.cast(), narrow);
            }
            ElementType::Bf16 => vst1_u16(at.cast(), to_bf16(self)),
            _ => vst1q_f32(at.cast(), self),
        }
    }

    #[inline(always)]
    unsafe fn transpose(from: Strided, to: Strided, [inputs, outputs]: [usize; 2]) {
        let load = |line: usize| Self::load::<f32>(from.nth(line.min(inputs - 1)));
        let (a, b, c, d) = (load(0), load(1), load(2), load(3));
        let (low, high) = ([vzip1q_f32(a, c), vzip1q_f32(b, d)], [vzip2q_f32(a, c), vzip2q_f32(b, d)]);
        let transposed = [
            vzip1q_f32(low[0], low[1]),
            vzip2q_f32(low[0], low[1]),
            vzip1q_f32(high[0], high[1]),
            vzip2q_f32(high[0], high[1]),
        ];
        store_lines::<Self, f32>(&transposed, to, 0, outputs);
    }
}

// SAFETY: as above.
unsafe impl Vector for float64x2_t {
    const LANES: usize = 2;
    const REGISTERS: usize = 32;
    const TRANSPOSE_DIM: usize = 2;

    #[target_feature(enable = "neon")]
    unsafe fn run<K: Kernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    methods! {
        fn splat_pair(even: f64, odd: f64) -> Self = vzip1q_f64(vdupq_n_f64(even), vdupq_n_f64(odd));
        fn broadcast(at: *const u8) -> Self = vld1q_dup_f64(at.cast());
        fn add(self, other: Self) -> Self = vaddq_f64(self, other);
        fn mul(self, other: Self) -> Self = vmulq_f64(self, other);
        fn plus_product(self, a: Self, b: Self) -> Self = vfmaq_f64(self, a, b);
        fn swap_pairs(self) -> Self = vextq_f64::<1>(self, self);
        fn reduce_four(it: [Self; 4], at: *mut u8) =
            at.cast::<[Self; 2]>().write_unaligned([vpaddq_f64(it[0], it[1]), vpaddq_f64(it[2], it[3])]);
        fn load<T>(at: *const u8) -> Self = vreinterpretq_f64_u8(vld1q_u8(at));
        fn store<T>(self, at: *mut u8) = vst1q_u8(at, vreinterpretq_u8_f64(self));
    }

    #[inline(always)]
    unsafe fn transpose(from: Strided, to: Strided, [inputs, outputs]: [usize; 2]) {
        let (a, b) = (Self::load::<f64>(from.nth(0)), Self::load::<f64>(from.nth(inputs - 1)));
        store_lines::<Self, f64>(&[vzip1q_f64(a, b), vzip2q_f64(a, b)], to, 0, outputs);
    }
}
