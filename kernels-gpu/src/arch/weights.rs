//! The decoders of weights. Each format's is compiled once, and kernels call whichever their module is loaded for, as
//! they do the [`outlined`](super::outlined) arithmetic.

use core::arch::asm;

use oxgemm_core::weights::{Format, Fragment, GROUP_COLS, Instructions, Source, SourceRow, TileFormat};
use oxgemm_core::{ElementType, f16};

use super::arithmetic::{DeviceElement, Fma};
use super::memory::global;
use super::outlined::input_config;
use super::thread::{opaque, opaque_address};
use super::wgmma::round_pair;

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

    fn mask_and_set(word: u32, mask: u32, bits: u32) -> u32 {
        let result;
        // SAFETY: works on registers alone.
        unsafe {
            asm!("lop3.b32 {}, {}, {}, {}, 0xEA;", out(reg32) result, in(reg32) word, in(reg32) mask, in(reg32) bits, options(pure, nomem));
        }
        result
    }

    /// That type is the module's.
    fn round_pair(_: ElementType, [low, high]: [f32; 2]) -> u32 {
        round_pair(low, high)
    }

    fn fma_pairs(_: ElementType, a: u32, b: u32, c: u32) -> u32 {
        let result;
        // SAFETY: works on registers alone.
        unsafe {
            asm!("fma.rn.#halfx2 {}, {}, {}, {};", out(reg32) result, in(reg32) a, in(reg32) b, in(reg32) c, options(pure, nomem));
        }
        result
    }
}

/// Calls the decoder of that `$name` for a constant `$slice` of a `$fragment`, and sets the `$results` with those indices.
macro_rules! call_decoder {
    ($name:literal, $fragment:expr, $slice:expr, $results:ident[0 $($more:literal)*]) => {
        let Fragment([low, high, scales, [last, ..]]) = *$fragment;
        unroll!(SLICE in [0 1 2 3 4 5 6 7] {
            if $slice == SLICE as usize {
                // SAFETY: works on registers alone.
                unsafe {
                    asm!(
                        concat!("#call ({0}", $(", {", $more, "}",)* "), ", $name, "_{slice}, ({a}, {b}, {c}, {d}, {e}, {f}, {g}, {h}, {i}, {j});"),
                        out(reg32) $results[0], $(out(reg32) $results[$more],)* slice = const SLICE,
                        a = in(reg32) low[SLICE as usize / 2],
                        b = in(reg32) high[0], c = in(reg32) high[1], d = in(reg32) high[2], e = in(reg32) high[3],
                        f = in(reg32) scales[0], g = in(reg32) scales[1], h = in(reg32) scales[2], i = in(reg32) scales[3],
                        j = in(reg32) last,
                    );
                }
            }
        });
    };
}

/// [`Fragment::decode`], for the module's tiles and a constant `slice`.
pub fn decode_slice(fragment: &Fragment, slice: usize) -> [f32; 4] {
    let mut weights = [0.0; 4];
    call_decoder!("tile_#format", fragment, slice, weights[0 1 2 3]);
    weights
}

/// The same as the tensor cores take it: two pairs, rounded to the module's 16-bit type.
pub fn decode_pairs(fragment: &Fragment, slice: usize) -> [u32; 2] {
    let mut pairs = [0; 2];
    if input_config().decodes_pairs() {
        call_decoder!("pairs_#format_#half", fragment, slice, pairs[0 1]);
    } else {
        let weights = decode_slice(fragment, slice);
        pairs = [round_pair(weights[0], weights[1]), round_pair(weights[2], weights[3])];
    }
    pairs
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
struct Results<T>(T);

/// Defines the functions that those call: for formats that have tiles, for those that have none, and for those that
/// [have pairs](TileFormat::has_pairs) of some types.
macro_rules! decoders {
    ($($tiled:ident)*; $($dense:ident)*; $($paired:ident $half:ident),*) => {
        $(decoders!(source $tiled); decoders!(slices "tile_" $tiled, [f32; 4], decode(), "", 0 1 2 3 4 5 6 7);)*
        $(decoders!(source $dense);)*
        $(decoders!(slices "pairs_" $paired, [u32; 2], decode_pairs(ElementType::$half), concat!("_", stringify!($half)), 0 1 2 3 4 5 6 7);)*
    };
    (call $fragment:expr, $method:ident, $format:ident, $slice:literal, ($($more:expr)?)) => {
        $fragment.$method::<Fma>($format, $slice $(, $more)?)
    };
    (source $format:ident) => {
        const _: () = {
            /// # Safety
            /// As for [`source_weight`].
            #[unsafe(export_name = concat!("source_", stringify!($format)))]
            unsafe extern "C" fn decode(values: u64, scales: u64, zeros: u64, groups: u64, rows: u64, row: u64, col: u64, block: u64) -> f32 {
                let [row, col] = [row, col].map(opaque_address);
                let row = SourceRow { format: Format::$format, values, scales, zeros, groups, rows, row };
                row.weight::<Fma>(col, &row.scaling::<Fma>(col, block))
            }
        };
    };
    (slices $prefix:literal $format:ident, $results:ty, $method:ident $more:tt, $suffix:expr, $($slice:literal)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!($prefix, stringify!($format), $suffix, "_", $slice))]
            extern "C" fn decode(low: u32, h0: u32, h1: u32, h2: u32, h3: u32, s0: u32, s1: u32, s2: u32, s3: u32, last: u32) -> Results<$results> {
                let known = const { TileFormat::of(Format::$format, GROUP_COLS as u64).expect("it has tiles") };
                let format = TileFormat { shares_scale: input_config().shares_scale(), is_folded: input_config().is_folded(), ..known };
                // LLVM would load parts of an argument, or choose between two by their addresses.
                let vectors = [[low; 4], [h0, h1, h2, h3], [s0, s1, s2, s3], [last; 4]].map(|vector| vector.map(opaque));
                Results(decoders!(call Fragment(vectors), $method, format, $slice, $more))
            }
        };
    )*};
}
decoders!(
    Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q4K Q5K Q6K Awq Gptq Mxfp4 I8 E4M3 E5M2; F16 Bf16 F32;
    Q4_0 F16, Q4_0 Bf16, Q5_0 F16, Q5_0 Bf16, Awq F16, Awq Bf16, Gptq F16, Gptq Bf16, Mxfp4 Bf16
);
