//! NEON's words.

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute as cast;

use super::{WordKernel, Words};
use crate::simd::methods;

// SAFETY: the constants are true, and no method touches more than it names.
#[expect(clippy::missing_transmute_annotations, reason = "the intrinsics name the types")]
unsafe impl Words for float32x4_t {
    const ACROSS: usize = 4;
    const BYTES_ARE_SIGNED: bool = true;

    #[inline(never)]
    #[target_feature(enable = "neon")]
    unsafe fn run_on_words<K: WordKernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    methods! {
        fn splat(bits: u32) -> Self = cast(vdupq_n_u32(bits));
        fn load_i8(at: *const u8) -> Self =
            cast(vmovl_s16(vget_low_s16(vmovl_s8(cast(vdup_n_u32(at.cast::<u32>().read_unaligned()))))));
        fn and(self, other: Self) -> Self = cast(vandq_u32(cast(self), cast(other)));
        fn or(self, other: Self) -> Self = cast(vorrq_u32(cast(self), cast(other)));
        fn shift_left(self, bits: u32) -> Self = cast(vshlq_u32(cast(self), vdupq_n_s32(bits as i32)));
        fn shift_right(self, bits: u32) -> Self = cast(vshlq_u32(cast(self), vdupq_n_s32(-(bits as i32))));
        fn shift_right_signed(self, bits: u32) -> Self = cast(vshlq_s32(cast(self), vdupq_n_s32(-(bits as i32))));
        fn add_i32(self, other: Self) -> Self = cast(vaddq_s32(cast(self), cast(other)));
        fn sub_i8(self, other: Self) -> Self = cast(vsubq_s8(cast(self), cast(other)));
        fn min_i32(self, other: Self) -> Self = cast(vminq_s32(cast(self), cast(other)));
        fn i32_to_f32(self) -> Self = vcvtq_f32_s32(cast(self));
        fn look_up(self, table: &[u8; 16]) -> Self = cast(vqtbl1q_u8(cast(*table), cast(self)));
    }

    #[inline(always)]
    unsafe fn plus_byte_products<const HAS_DOT: bool>(mut self, a: Self, b: Self, _: bool) -> Self {
        if HAS_DOT {
            // Its intrinsic would need a much newer Rust than the rest.
            asm!(
                ".arch_extension dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) self, in(vreg) a, in(vreg) b, options(pure, nomem, nostack, preserves_flags)
            );
            return self;
        }
        let (a, b) = (cast(a), cast(b));
        let (low, high) = (vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
        self.add_i32(cast(vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high))))
    }
}
