//! The decoders of weights. Each format's is compiled once, and kernels call whichever their module is loaded for, as
//! they do the [`outlined`](super::outlined) arithmetic.

use core::arch::asm;

use oxgemm_core::f16;
use oxgemm_core::weights::{Format, Fragment, GROUP_COLS, Instructions, Source, SourceRow, TileFormat};

use super::arithmetic::{DeviceElement, Fma};
use super::memory::global;
use super::outlined::input_config;
use super::thread::{opaque, opaque_address};

impl Instructions for Fma {
    unsafe fn read<T: Copy>(address: u64) -> T {
        global::load_if(true, address)
    }

    fn widen_half(bits: u16) -> f32 {
        f16::from_bits(bits).widen()
    }

    fn widen_e4m3(pair: u16) -> u32 {
        let halves;
        // SAFETY: works on registers alone. The host spells it out for GPUs before Hopper.
        unsafe { asm!("cvt.rn.f16x2.e4m3x2 {}, {};", out(reg32) halves, in(reg16) pair, options(pure, nomem)) };
        halves
    }

    fn permute_bytes([low, high]: [u32; 2], selector: u32) -> u32 {
        let word;
        // SAFETY: works on registers alone.
        unsafe {
            asm!("prmt.b32 {}, {}, {}, {};", out(reg32) word, in(reg32) low, in(reg32) high, in(reg32) selector, options(pure, nomem));
        }
        word
    }
}

/// [`Fragment::decode`], for the module's tiles and a constant `slice`.
pub fn decode_slice(&Fragment([low, high, scales, [last, ..]]): &Fragment, slice: usize) -> [f32; 4] {
    let mut weights = [0.0; 4];
    unroll!(SLICE in [0 1 2 3 4 5 6 7] {
        if slice == SLICE as usize {
            // SAFETY: works on registers alone.
            unsafe {
                asm!(
                    "#call ({}, {}, {}, {}), tile_#format_{}, ({}, {}, {}, {}, {}, {}, {}, {}, {}, {});",
                    out(reg32) weights[0], out(reg32) weights[1], out(reg32) weights[2], out(reg32) weights[3], const SLICE,
                    in(reg32) low[SLICE as usize / 2], in(reg32) high[0], in(reg32) high[1], in(reg32) high[2],
                    in(reg32) high[3], in(reg32) scales[0], in(reg32) scales[1], in(reg32) scales[2], in(reg32) scales[3],
                    in(reg32) last,
                );
            }
        }
    });
    weights
}

/// The weight at a `row` and `col` of a `source` in the module's format.
///
/// # Safety
/// It must exist.
pub unsafe fn source_weight(source: &Source, row: u64, col: u64) -> f32 {
    let SourceRow { values, scales, zeros, groups, rows, row, .. } = source.row(input_config().weight_format(), row);
    let (mut weight, block) = (0.0f32, source.block_of(col));
    asm!(
        "#call ({}), source_#format, ({}, {}, {}, {}, {}, {}, {}, {});",
        inout(reg32) weight, in(reg64) values, in(reg64) scales, in(reg64) zeros, in(reg64) groups, in(reg64) rows,
        in(reg64) row, in(reg64) col, in(reg64) block,
    );
    weight
}

#[repr(C)]
struct Slice([f32; 4]);

/// Defines the functions that those two call, for formats that have tiles and for those that have none.
macro_rules! decoders {
    ($($tiled:ident)*; $($dense:ident)*) => {
        $(decoders!(source $tiled); decoders!(tile $tiled 0 1 2 3 4 5 6 7);)*
        $(decoders!(source $dense);)*
    };
    (source $format:ident) => {
        const _: () = {
            #[unsafe(export_name = concat!("source_", stringify!($format)))]
            unsafe extern "C" fn decode(values: u64, scales: u64, zeros: u64, groups: u64, rows: u64, row: u64, col: u64, block: u64) -> f32 {
                let [row, col] = [row, col].map(opaque_address);
                let row = SourceRow { format: Format::$format, values, scales, zeros, groups, rows, row };
                row.weight::<Fma>(col, &row.scaling::<Fma>(col, block))
            }
        };
    };
    (tile $format:ident $($slice:literal)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("tile_", stringify!($format), "_", $slice))]
            extern "C" fn decode(low: u32, h0: u32, h1: u32, h2: u32, h3: u32, s0: u32, s1: u32, s2: u32, s3: u32, last: u32) -> Slice {
                let known = const { TileFormat::of(Format::$format, GROUP_COLS as u64).expect("it has tiles") };
                let format = TileFormat { shares_scale: input_config().shares_scale(), is_folded: input_config().is_folded(), ..known };
                // LLVM would load parts of an argument, or choose between two by their addresses.
                let vectors = [[low; 4], [h0, h1, h2, h3], [s0, s1, s2, s3], [last; 4]].map(|vector| vector.map(opaque));
                Slice(Fragment(vectors).decode::<Fma>(format, $slice))
            }
        };
    )*};
}
decoders!(Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q4K Q5K Q6K Awq Gptq Mxfp4 I8 E4M3 E5M2; F16 Bf16 F32);
