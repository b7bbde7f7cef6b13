//! Conversions from and to the 8-bit types.

use core::arch::asm;

use oxgemm_core::types::Byte;
use oxgemm_core::{ElementType, Quantized, f16};

use super::arithmetic::DeviceElement;
use super::outlined::input_config;

impl DeviceElement for Byte {
    type EpilogueInput = f32;

    fn widen(self) -> f32 {
        self.0.into()
    }

    /// Only copies have this type, so the value is whole.
    fn round(value: f32) -> Self {
        Self(i8::round_saturating(value) as i8)
    }
}

/// Two neighbouring FP8 elements of `input`, 0 for A and 1 for B, as `f16`. That is exact.
pub fn widen_pair(input: usize, pair: u16) -> u32 {
    let halves;
    // SAFETY: works on registers alone. The host spells it out for GPUs before Hopper.
    unsafe {
        if input == 0 {
            asm!("cvt.rn.f16x2.#fp8ax2 {}, {};", out(reg32) halves, in(reg16) pair, options(pure, nomem));
        } else {
            asm!("cvt.rn.f16x2.#fp8bx2 {}, {};", out(reg32) halves, in(reg16) pair, options(pure, nomem));
        }
    }
    halves
}

/// The value of an element of that `input`.
pub fn decode(input: usize, byte: Byte) -> f32 {
    let as_fp8 = f16::from_bits(widen_pair(input, (byte.0 as u8).into()) as u16);
    if input_config().are_integers() { byte.widen() } else { as_fp8.widen() }
}

/// The nearest `f32` to the `i32` that the tensor cores have left in an accumulator.
pub fn from_integer(sum: f32) -> f32 {
    let converted;
    // SAFETY: works on registers alone. Were it `pure`, LLVM would convert FP8's sums too, and then select.
    unsafe { asm!("cvt.rn.f32.s32 {}, {};", out(reg32) converted, in(reg32) sum.to_bits(), options(nomem)) };
    converted
}

/// Whether the module was loaded for Hopper or later.
fn is_sm90() -> bool {
    let mut has = 0u32;
    // SAFETY: works on registers alone.
    unsafe { asm!("#sm90 mov.u32 {}, 1;", inout(reg32) has, options(pure, nomem)) };
    has == 1
}

/// Four `values` as [`Quantized::round_saturating`] gives them, in one word.
pub fn round_four<Q: Quantized>(values: [f32; 4]) -> u32 {
    if Q::ELEMENT_TYPE == ElementType::I8 {
        return round_four_integers(values);
    }
    if !is_sm90() {
        return u32::from_le_bytes(values.map(Q::round_saturating));
    }
    let word;
    macro_rules! convert {
        ($name:literal) => {
            asm!(
                concat!(
                    "#sm90 {{.reg .b16 low, high; cvt.rn.satfinite.", $name, "x2.f32 low, {2}, {1}; ",
                    "cvt.rn.satfinite.", $name, "x2.f32 high, {4}, {3}; mov.b32 {0}, {{low, high}};}}",
                ),
                out(reg32) word, in(reg32) values[0], in(reg32) values[1], in(reg32) values[2], in(reg32) values[3],
            )
        };
    }
    // SAFETY: works on registers alone.
    unsafe { if Q::ELEMENT_TYPE == ElementType::F8E4M3 { convert!("e4m3") } else { convert!("e5m2") } };
    word
}

fn round_four_integers(values: [f32; 4]) -> u32 {
    let word;
    // SAFETY: works on registers alone.
    unsafe {
        asm!(
            "{{.reg .b32 w, x, y, z; cvt.rni.s32.f32 w, {1}; cvt.rni.s32.f32 x, {2}; cvt.rni.s32.f32 y, {3};",
            "cvt.rni.s32.f32 z, {4}; cvt.pack.sat.s8.s32.b32 y, z, y, 0; cvt.pack.sat.s8.s32.b32 {0}, x, w, y;}}",
            out(reg32) word, in(reg32) values[0], in(reg32) values[1], in(reg32) values[2], in(reg32) values[3],
        );
    }
    word
}

/// The larger of each of the two 16-bit halves of `one` and `other`.
pub fn larger_halves(one: u32, other: u32) -> u32 {
    let mut word = one.max(other) & 0xFFFF_0000 | (one & 0xFFFF).max(other & 0xFFFF);
    // SAFETY: works on registers alone. Where this instruction exists, `ptxas` drops those above.
    unsafe {
        asm!("#sm90 max.u16x2 {}, {}, {};", inout(reg32) word, in(reg32) one, in(reg32) other, options(pure, nomem))
    };
    word
}
