//! Thirty-two registers of 512 bits.
//!
//! Transposes are AVX2's: sixteen lines a power of two apart would not fit in one set of L1.

use std::arch::x86_64::*;
use std::mem::transmute;

use oxgemm_core::{Element, ElementType};

use super::{Kernel, Strided, Vector, avx2, methods};

pub fn is_available() -> bool {
    avx2::is_available()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vl")
}

/// Whether AMD made the processor, which if it has this set is a Zen 4 or later.
pub fn is_amd() -> bool {
    raw_cpuid::CpuId::new().get_vendor_info().is_some_and(|vendor| vendor.as_str() == "AuthenticAMD")
}

#[inline(always)]
fn mask(lanes: usize) -> u16 {
    ((1u32 << lanes) - 1) as u16
}

#[inline(always)]
unsafe fn widen<T: Element>(bits: __m256i) -> __m512 {
    match T::ELEMENT_TYPE {
        ElementType::F16 => _mm512_cvtph_ps(bits),
        _ => _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits))),
    }
}

/// Rounds to nearest, ties to even, and keeps a NaN a NaN.
#[inline(always)]
unsafe fn round<T: Element>(values: __m512) -> __m256i {
    if T::ELEMENT_TYPE == ElementType::F16 {
        return _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values);
    }
    let (bits, is_nan) = (_mm512_castps_si512(values), _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(values, values));
    let is_odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(1 << 16));
    let down = _mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff));
    let rounded = _mm512_mask_add_epi32(down, is_odd, bits, _mm512_set1_epi32(0x8000));
    let words = _mm512_mask_or_epi32(rounded, is_nan, bits, _mm512_set1_epi32(0x40_0000));
    let upper_halves = _mm256_setr_epi16(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
    _mm512_castsi512_si256(_mm512_permutexvar_epi16(_mm512_zextsi256_si512(upper_halves), words))
}

// SAFETY: the constants are true, and no method touches more than it names.
unsafe impl Vector for __m512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const TRANSPOSE_DIM: usize = __m256::TRANSPOSE_DIM;

    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl")]
    unsafe fn run<K: Kernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    methods! {
        fn splat_pair(even: f64, odd: f64) -> Self =
            _mm512_mask_blend_ps(0xaaaa, _mm512_set1_ps(even as f32), _mm512_set1_ps(odd as f32));
        fn broadcast(at: *const u8) -> Self = _mm512_set1_ps(*at.cast());
        fn stream(self, at: *mut u8) = _mm512_stream_ps(at.cast(), self);
        fn add(self, other: Self) -> Self = _mm512_add_ps(self, other);
        fn mul(self, other: Self) -> Self = _mm512_mul_ps(self, other);
        fn plus_product(self, a: Self, b: Self) -> Self = _mm512_fmadd_ps(a, b, self);
        fn swap_pairs(self) -> Self = _mm512_permute_ps::<0b10_11_00_01>(self);
        fn transpose(from: Strided, to: Strided, counts: [usize; 2]) = __m256::transpose(from, to, counts);
    }

    #[inline(always)]
    unsafe fn reduce_four([a, b, c, d]: [Self; 4], at: *mut u8) {
        let ab = _mm512_unpacklo_ps(a, b).add(_mm512_unpackhi_ps(a, b));
        let cd = _mm512_unpacklo_ps(c, d).add(_mm512_unpackhi_ps(c, d));
        let [low, high]: [__m256; 2] =
            transmute(_mm512_shuffle_ps::<0x44>(ab, cd).add(_mm512_shuffle_ps::<0xee>(ab, cd)));
        let [low, high]: [__m128; 2] = transmute(low.add(high));
        _mm_storeu_ps(at.cast(), _mm_add_ps(low, high));
    }

    #[inline(always)]
    unsafe fn load<T: Element>(at: *const u8) -> Self {
        match T::ELEMENT_TYPE.is_half() {
            true => widen::<T>(_mm256_loadu_si256(at.cast())),
            false => _mm512_loadu_ps(at.cast()),
        }
    }

    #[inline(always)]
    unsafe fn store<T: Element>(self, at: *mut u8) {
        match T::ELEMENT_TYPE.is_half() {
            true => _mm256_storeu_si256(at.cast(), round::<T>(self)),
            false => _mm512_storeu_ps(at.cast(), self),
        }
    }

    #[inline(always)]
    unsafe fn load_partial<T: Element>(at: *const u8, lanes: usize) -> Self {
        match T::ELEMENT_TYPE.is_half() {
            true => widen::<T>(_mm256_maskz_loadu_epi16(mask(lanes), at.cast())),
            false => _mm512_maskz_loadu_ps(mask(lanes), at.cast()),
        }
    }

    #[inline(always)]
    unsafe fn store_partial<T: Element>(self, at: *mut u8, lanes: usize) {
        match T::ELEMENT_TYPE.is_half() {
            true => _mm256_mask_storeu_epi16(at.cast(), mask(lanes), round::<T>(self)),
            false => _mm512_mask_storeu_ps(at.cast(), mask(lanes), self),
        }
    }
}

// SAFETY: as above.
unsafe impl Vector for __m512d {
    const LANES: usize = 8;
    const REGISTERS: usize = 32;
    const TRANSPOSE_DIM: usize = __m256d::TRANSPOSE_DIM;

    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl")]
    unsafe fn run<K: Kernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    methods! {
        fn splat_pair(even: f64, odd: f64) -> Self =
            _mm512_mask_blend_pd(0xaa, _mm512_set1_pd(even), _mm512_set1_pd(odd));
        fn broadcast(at: *const u8) -> Self = _mm512_set1_pd(*at.cast());
        fn stream(self, at: *mut u8) = _mm512_stream_pd(at.cast(), self);
        fn add(self, other: Self) -> Self = _mm512_add_pd(self, other);
        fn mul(self, other: Self) -> Self = _mm512_mul_pd(self, other);
        fn plus_product(self, a: Self, b: Self) -> Self = _mm512_fmadd_pd(a, b, self);
        fn swap_pairs(self) -> Self = _mm512_permute_pd::<0x55>(self);
        fn transpose(from: Strided, to: Strided, counts: [usize; 2]) = __m256d::transpose(from, to, counts);
        fn load<T>(at: *const u8) -> Self = _mm512_loadu_pd(at.cast());
        fn store<T>(self, at: *mut u8) = _mm512_storeu_pd(at.cast(), self);
        fn load_partial<T>(at: *const u8, lanes: usize) -> Self = _mm512_maskz_loadu_pd(mask(lanes) as u8, at.cast());
        fn store_partial<T>(self, at: *mut u8, lanes: usize) =
            _mm512_mask_storeu_pd(at.cast(), mask(lanes) as u8, self);
    }

    #[inline(always)]
    unsafe fn reduce_four([a, b, c, d]: [Self; 4], at: *mut u8) {
        let ab = _mm512_unpacklo_pd(a, b).add(_mm512_unpackhi_pd(a, b));
        let cd = _mm512_unpacklo_pd(c, d).add(_mm512_unpackhi_pd(c, d));
        let halves = _mm512_mask_blend_pd(0xcc, ab, cd).add(_mm512_permutex2var_pd(
            ab,
            _mm512_setr_epi64(2, 3, 8, 9, 6, 7, 12, 13),
            cd,
        ));
        let [low, high]: [__m256d; 2] = transmute(halves);
        low.add(high).store::<f64>(at);
    }
}
