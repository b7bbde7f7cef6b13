//! The words of AVX2 and of AVX-512.
//!
//! The dot products are written in assembly, so that one build of a kernel serves with and without their extensions.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute as cast;

use super::{WordKernel, Words};
use crate::simd::{Strided, methods};

/// Defines the methods that differ between the widths only in their intrinsics.
macro_rules! integer_methods {
    ($int:ty: $set:ident $and:ident $or:ident $left:ident $right:ident $signed:ident $add:ident $sub:ident $min:ident
     $convert:ident $multiply_bytes:ident $multiply_halves:ident $right_halves:ident $signed_halves:ident $left_halves:ident,
     $dot:ident) => {
        methods! {
            fn splat(bits: u32) -> Self = cast($set(bits as i32));
            fn and(self, other: Self) -> Self = cast($and(cast(self), cast(other)));
            fn or(self, other: Self) -> Self = cast($or(cast(self), cast(other)));
            fn shift_left(self, bits: u32) -> Self = cast($left(cast(self), $set(bits as i32)));
            fn shift_right(self, bits: u32) -> Self = cast($right(cast(self), $set(bits as i32)));
            fn shift_right_signed(self, bits: u32) -> Self = cast($signed(cast(self), $set(bits as i32)));
            fn add_i32(self, other: Self) -> Self = cast($add(cast(self), cast(other)));
            fn sub_i8(self, other: Self) -> Self = cast($sub(cast(self), cast(other)));
            fn min_i32(self, other: Self) -> Self = cast($min(cast(self), cast(other)));
            fn i32_to_f32(self) -> Self = $convert(cast(self));
        }

        #[inline(always)]
        unsafe fn plus_byte_products<const HAS_DOT: bool>(self, a: Self, b: Self, is_narrow: bool) -> Self {
            if HAS_DOT {
                return $dot(self, a, b);
            }
            let (a, b): ($int, $int) = (cast(a), cast(b));
            if is_narrow {
                return self.add_i32(cast($multiply_halves($multiply_bytes(b, a), $set(0x1_0001))));
            }
            // The sum of two products of whole bytes would saturate.
            let even = $multiply_halves($signed_halves::<8>($left_halves::<8>(a)), $and(b, $set(0xff_00ff)));
            self.add_i32(cast($add(even, $multiply_halves($signed_halves::<8>(a), $right_halves::<8>(b)))))
        }
    };
}

/// Defines a function for an `instruction` that adds products to its first operand.
macro_rules! dot_product {
    ($name:ident: $vector:ty, $feature:literal, $class:ident, $instruction:literal) => {
        #[inline]
        #[target_feature(enable = $feature)]
        unsafe fn $name(mut sums: $vector, a: $vector, b: $vector) -> $vector {
            asm!($instruction, inout($class) sums, in($class) b, in($class) a, options(pure, nomem, nostack, preserves_flags));
            sums
        }
    };
}
dot_product!(dot_bytes_256: __m256, "avx2,fma,f16c", ymm_reg, "{{vex}} vpdpbusd {}, {}, {}");
dot_product!(dot_bytes_512: __m512, "avx2,fma,f16c,avx512f,avx512bw,avx512vl", zmm_reg, "vpdpbusd {}, {}, {}");
dot_product!(dot_pairs_512: __m512, "avx2,fma,f16c,avx512f,avx512bw,avx512vl", zmm_reg, "vdpbf16ps {}, {}, {}");

// SAFETY: the constants are true, and no method touches more than it names.
#[expect(clippy::missing_transmute_annotations, reason = "the intrinsics name the types")]
unsafe impl Words for __m256 {
    const ACROSS: usize = 2;

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn run_on_words<K: WordKernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    integer_methods!(
        __m256i: _mm256_set1_epi32 _mm256_and_si256 _mm256_or_si256 _mm256_sllv_epi32 _mm256_srlv_epi32 _mm256_srav_epi32
        _mm256_add_epi32 _mm256_sub_epi8 _mm256_min_epi32 _mm256_cvtepi32_ps _mm256_maddubs_epi16 _mm256_madd_epi16
        _mm256_srli_epi16 _mm256_srai_epi16 _mm256_slli_epi16, dot_bytes_256
    );

    methods! {
        fn load_i8(at: *const u8) -> Self = cast(_mm256_cvtepi8_epi32(_mm_loadl_epi64(at.cast())));
        fn look_up(self, table: &[u8; 16]) -> Self = cast(_mm256_shuffle_epi8(cast([*table; 2]), cast(self)));
    }
}

// SAFETY: as above.
#[expect(clippy::missing_transmute_annotations, reason = "the intrinsics name the types")]
unsafe impl Words for __m512 {
    const ACROSS: usize = 4;
    const MULTIPLIES_PAIRS: bool = true;

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl")]
    unsafe fn run_on_words<K: WordKernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    integer_methods!(
        __m512i: _mm512_set1_epi32 _mm512_and_si512 _mm512_or_si512 _mm512_sllv_epi32 _mm512_srlv_epi32 _mm512_srav_epi32
        _mm512_add_epi32 _mm512_sub_epi8 _mm512_min_epi32 _mm512_cvtepi32_ps _mm512_maddubs_epi16 _mm512_madd_epi16
        _mm512_srli_epi16 _mm512_srai_epi16 _mm512_slli_epi16, dot_bytes_512
    );

    methods! {
        fn load_i8(at: *const u8) -> Self = cast(_mm512_cvtepi8_epi32(_mm_loadu_si128(at.cast())));
        fn look_up(self, table: &[u8; 16]) -> Self = cast(_mm512_shuffle_epi8(cast([*table; 4]), cast(self)));
        fn plus_pair_products(self, a: Self, b: Self) -> Self = dot_pairs_512(self, a, b);
    }

    /// It takes whole cache lines at once, so it matters little if they all share a set.
    #[inline(always)]
    unsafe fn transpose_words(from: Strided, to: Strided, count: usize) {
        let at = |line: usize, half: usize| from.nth(line.min(count - 1)).add(32 * half).cast();
        // Loading halves from lines eight apart leaves only shuffles within a half.
        let mut halves = [[_mm512_setzero_ps(); 8]; 2];
        for (line, half) in (0..16).map(|it| (it / 2, it % 2)) {
            let low = _mm512_castsi256_si512(_mm256_loadu_si256(at(line, half)));
            halves[half][line] = cast(_mm512_inserti64x4::<1>(low, _mm256_loadu_si256(at(line + 8, half))));
        }
        for (half, lines) in halves.into_iter().enumerate() {
            let mut quads = [[lines[0]; 4]; 2];
            for (quad, &[a, b, c, d]) in quads.iter_mut().zip(lines.as_chunks().0) {
                let (low, high) = (
                    [_mm512_unpacklo_ps(a, b), _mm512_unpacklo_ps(c, d)],
                    [_mm512_unpackhi_ps(a, b), _mm512_unpackhi_ps(c, d)],
                );
                *quad = [
                    _mm512_shuffle_ps::<0x44>(low[0], low[1]),
                    _mm512_shuffle_ps::<0xee>(low[0], low[1]),
                    _mm512_shuffle_ps::<0x44>(high[0], high[1]),
                    _mm512_shuffle_ps::<0xee>(high[0], high[1]),
                ];
            }
            let picks = [_mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13), _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15)];
            for line in 0..8 {
                let words =
                    _mm512_permutex2var_epi64(cast(quads[0][line % 4]), picks[line / 4], cast(quads[1][line % 4]));
                _mm512_storeu_si512(to.nth(8 * half + line).cast(), words);
            }
        }
    }
}
