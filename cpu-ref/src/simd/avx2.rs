//! Sixteen registers of 256 bits.

use std::arch::x86_64::*;

use oxgemm_core::{Element, ElementType};

use super::{Kernel, Strided, Vector, is_widened, load_through_memory, methods, store_lines};

pub fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

/// All ones in the first `words` of 32 bits.
#[inline(always)]
unsafe fn mask(words: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(words as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

/// Rounds to nearest, ties to even, and keeps a NaN a NaN.
#[inline(always)]
unsafe fn to_bf16(values: __m256) -> __m128i {
    let (bits, is_nan) = (_mm256_castps_si256(values), _mm256_cmp_ps::<_CMP_UNORD_Q>(values, values));
    let is_odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
    let rounded = _mm256_add_epi32(bits, _mm256_add_epi32(is_odd, _mm256_set1_epi32(0x7fff)));
    let quiet = _mm256_or_si256(bits, _mm256_set1_epi32(0x40_0000));
    let words = _mm256_srli_epi32::<16>(_mm256_blendv_epi8(rounded, quiet, _mm256_castps_si256(is_nan)));
    _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words))
}

// SAFETY: the constants are true, and no method touches more than it names.
unsafe impl Vector for __m256 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const TRANSPOSE_DIM: usize = 8;

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn run<K: Kernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    methods! {
        fn splat_pair(even: f64, odd: f64) -> Self =
            _mm256_blend_ps::<0xaa>(_mm256_set1_ps(even as f32), _mm256_set1_ps(odd as f32));
        fn broadcast(at: *const u8) -> Self = _mm256_set1_ps(*at.cast());
        fn stream(self, at: *mut u8) = _mm256_stream_ps(at.cast(), self);
        fn add(self, other: Self) -> Self = _mm256_add_ps(self, other);
        fn mul(self, other: Self) -> Self = _mm256_mul_ps(self, other);
        fn plus_product(self, a: Self, b: Self) -> Self = _mm256_fmadd_ps(a, b, self);
        fn swap_pairs(self) -> Self = _mm256_permute_ps::<0b10_11_00_01>(self);
    }

    #[inline(always)]
    unsafe fn load<T: Element>(at: *const u8) -> Self {
        match T::ELEMENT_TYPE {
            ElementType::F16 => _mm256_cvtph_ps(_mm_loadu_si128(at.cast())),
            ElementType::Bf16 => {
                _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(at.cast()))))
            }
            _ => _mm256_loadu_ps(at.cast()),
        }
    }

    #[inline(always)]
    unsafe fn store<T: Element>(self, at: *mut u8) {
        match T::ELEMENT_TYPE {
            ElementType::F16 => _mm_storeu_si128(at.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self)),
            ElementType::Bf16 => _mm_storeu_si128(at.cast(), to_bf16(self)),
            _ => _mm256_storeu_ps(at.cast(), self),
        }
    }

    // A masked store is slower on AMD than the pieces that `store_partial` writes.
    #[inline(always)]
    unsafe fn load_partial<T: Element>(at: *const u8, lanes: usize) -> Self {
        match is_widened::<T>() {
            true => load_through_memory::<Self, T>(at, lanes),
            false => _mm256_maskload_ps(at.cast(), mask(lanes)),
        }
    }

    #[inline(always)]
    unsafe fn reduce_four([a, b, c, d]: [Self; 4], at: *mut u8) {
        let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
        _mm_storeu_ps(at.cast(), _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves)));
    }

    #[inline(always)]
    unsafe fn transpose(from: Strided, to: Strided, [inputs, outputs]: [usize; 2]) {
        // Loading halves from lines four apart leaves only shuffles within a half.
        for half in 0..outputs.div_ceil(4) {
            let at = |line: usize| from.nth(line.min(inputs - 1)).add(16 * half).cast();
            let mut lines = [_mm256_setzero_ps(); 4];
            for (i, line) in lines.iter_mut().enumerate() {
                *line = _mm256_loadu2_m128(at(i + 4), at(i));
            }
            let [a, b, c, d] = lines;
            let low = [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)];
            let high = [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)];
            let transposed = [
                _mm256_shuffle_ps::<0x44>(low[0], low[1]),
                _mm256_shuffle_ps::<0xee>(low[0], low[1]),
                _mm256_shuffle_ps::<0x44>(high[0], high[1]),
                _mm256_shuffle_ps::<0xee>(high[0], high[1]),
            ];
            store_lines::<Self, f32>(&transposed, to, 4 * half, outputs);
        }
    }
}

// SAFETY: as above.
unsafe impl Vector for __m256d {
    const LANES: usize = 4;
    const REGISTERS: usize = 16;
    const TRANSPOSE_DIM: usize = 4;

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn run<K: Kernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    methods! {
        fn splat_pair(even: f64, odd: f64) -> Self = _mm256_setr_pd(even, odd, even, odd);
        fn broadcast(at: *const u8) -> Self = _mm256_set1_pd(*at.cast());
        fn stream(self, at: *mut u8) = _mm256_stream_pd(at.cast(), self);
        fn add(self, other: Self) -> Self = _mm256_add_pd(self, other);
        fn mul(self, other: Self) -> Self = _mm256_mul_pd(self, other);
        fn plus_product(self, a: Self, b: Self) -> Self = _mm256_fmadd_pd(a, b, self);
        fn swap_pairs(self) -> Self = _mm256_permute_pd::<0b0101>(self);
        fn load<T>(at: *const u8) -> Self = _mm256_loadu_pd(at.cast());
        fn store<T>(self, at: *mut u8) = _mm256_storeu_pd(at.cast(), self);
        fn load_partial<T>(at: *const u8, lanes: usize) -> Self = _mm256_maskload_pd(at.cast(), mask(2 * lanes));
    }

    #[inline(always)]
    unsafe fn reduce_four([a, b, c, d]: [Self; 4], at: *mut u8) {
        let (first, second) = (_mm256_hadd_pd(a, b), _mm256_hadd_pd(c, d));
        let sums =
            _mm256_add_pd(_mm256_blend_pd::<0b1100>(first, second), _mm256_permute2f128_pd::<0x21>(first, second));
        _mm256_storeu_pd(at.cast(), sums);
    }

    #[inline(always)]
    unsafe fn transpose(from: Strided, to: Strided, [inputs, outputs]: [usize; 2]) {
        for half in 0..outputs.div_ceil(2) {
            let at = |line: usize| from.nth(line.min(inputs - 1)).add(16 * half).cast();
            let (a, b) = (_mm256_loadu2_m128d(at(2), at(0)), _mm256_loadu2_m128d(at(3), at(1)));
            store_lines::<Self, f64>(&[_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b)], to, 2 * half, outputs);
        }
    }
}
