//! Words in plain Rust.

use super::{WordKernel, Words};
use crate::simd::methods;

type Lanes = [f32; 4];

#[inline(always)]
fn zip(one: Lanes, other: Lanes, combine: impl Fn(u32, u32) -> u32) -> Lanes {
    let lane = |i: usize| f32::from_bits(combine(one[i].to_bits(), other[i].to_bits()));
    [lane(0), lane(1), lane(2), lane(3)]
}

#[inline(always)]
fn map(lanes: Lanes, change: impl Fn(u32) -> u32) -> Lanes {
    zip(lanes, lanes, |word, _| change(word))
}

/// Calls `combine` with each byte of two words.
#[inline(always)]
fn zip_bytes<R>(one: u32, other: u32, combine: impl Fn(u8, u8) -> R) -> [R; 4] {
    let byte = |i: usize| combine(one.to_ne_bytes()[i], other.to_ne_bytes()[i]);
    [byte(0), byte(1), byte(2), byte(3)]
}

// SAFETY: the constants are true, and no method touches more than it names.
unsafe impl Words for Lanes {
    const ACROSS: usize = 1;

    #[inline(never)]
    unsafe fn run_on_words<K: WordKernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    methods! {
        fn splat(bits: u32) -> Self = [f32::from_bits(bits); 4];
        fn load_i8(at: *const u8) -> Self = at.cast::<[i8; 4]>().read().map(|byte| f32::from_bits(byte as u32));
        fn and(self, other: Self) -> Self = zip(self, other, |x, y| x & y);
        fn or(self, other: Self) -> Self = zip(self, other, |x, y| x | y);
        fn shift_left(self, bits: u32) -> Self = map(self, |x| x << bits);
        fn shift_right(self, bits: u32) -> Self = map(self, |x| x >> bits);
        fn shift_right_signed(self, bits: u32) -> Self = map(self, |x| (x as i32 >> bits) as u32);
        fn add_i32(self, other: Self) -> Self = zip(self, other, u32::wrapping_add);
        fn sub_i8(self, other: Self) -> Self = zip(self, other, |x, y| u32::from_ne_bytes(zip_bytes(x, y, u8::wrapping_sub)));
        fn min_i32(self, other: Self) -> Self = zip(self, other, |x, y| (x as i32).min(y as i32) as u32);
        fn i32_to_f32(self) -> Self = map(self, |x| (x as i32 as f32).to_bits());
        fn look_up(self, table: &[u8; 16]) -> Self =
            map(self, |x| u32::from_ne_bytes(zip_bytes(x, x, |code, _| table[usize::from(code % 16)])));
    }

    #[inline(always)]
    unsafe fn plus_byte_products<const HAS_DOT: bool>(self, a: Self, b: Self, _: bool) -> Self {
        let product = |x: u8, y: u8| i32::from(x as i8).wrapping_mul(y.into());
        self.add_i32(zip(a, b, |x, y| zip_bytes(x, y, product).into_iter().fold(0, i32::wrapping_add) as u32))
    }
}
