//! Weights as a checkpoint stores them. Everything is little-endian.

#![allow(unsafe_op_in_unsafe_fn, reason = "nearly every line reads, under the conditions on its function")]

use super::Instructions;
use super::format::{Format, Scaling, power_of_two};
use crate::types::Divisor;

/// The arrays of one matrix, or of several *parts* that are alike and evenly spaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Source {
    /// The addresses of the first part's values, scales, zeros and `g_idx`, or zero for those that it lacks.
    pub arrays: [u64; 4],
    /// The bytes from each of those to the next part's.
    pub part_bytes: u64,
    /// The rows of a part.
    pub rows: Divisor<u64>,
    /// Its columns.
    pub cols: u64,
    /// The bytes from one row's values to the next's, unless they are AWQ's or GPTQ's.
    pub pitch: u64,
    /// The rows and columns that share a scale, where the format leaves that open, and such blocks in a row.
    pub block: [Divisor<u64>; 2],
    #[allow(missing_docs)]
    pub blocks_across: u64,
    /// The format.
    pub format: Format,
}

/// One row of a [`Source`].
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct SourceRow {
    pub format: Format,
    /// The addresses of its own values and scales or, for AWQ and GPTQ, of its part's arrays.
    pub values: u64,
    pub scales: u64,
    pub zeros: u64,
    pub groups: u64,
    /// The rows of that part, and its number among them.
    pub rows: u64,
    pub row: u64,
}

impl Source {
    /// Row number `row` of all the parts. The `format` is its own, which a caller can so make a constant.
    #[inline(always)]
    pub fn row(&self, format: Format, row: u64) -> SourceRow {
        let ((part, row), rows) = (self.rows.divide(row), self.rows.value());
        let [values, scales, zeros, groups] = self.arrays.map(|array| array + part * self.part_bytes);
        let [values, scales] = match format {
            Format::Awq | Format::Gptq => [values, scales],
            Format::Mxfp4 => [values + row * self.pitch, scales + row * (self.cols / 32)],
            _ => [values + row * self.pitch, scales + 4 * self.block[0].divide(row).0 * self.blocks_across],
        };
        SourceRow { format, values, scales, zeros, groups: if self.has_group_list() { groups } else { 0 }, rows, row }
    }

    /// The block of scales that a `col` is in, where the format leaves those open and no list says otherwise.
    #[inline(always)]
    pub fn block_of(&self, col: u64) -> u64 {
        self.block[1].divide(col).0
    }

    /// Whether GPTQ's `g_idx` gives each column's group.
    #[inline]
    pub fn has_group_list(&self) -> bool {
        self.arrays[3] != 0
    }

    /// A power of two, up to `most`, such that no scaling changes within that many columns from a multiple of it.
    pub fn run_len(&self, most: u64) -> u64 {
        let len = match self.format {
            Format::Q6K => 16,
            Format::Mxfp4 => 32,
            format if format.gguf_block().is_some() => 32,
            _ if self.has_group_list() => 1,
            _ if self.blocks_across <= 1 => most,
            _ => self.block[1].value(),
        };
        1 << (len | most).trailing_zeros()
    }
}

impl SourceRow {
    /// The address of the block that `col` is in, or of the row's values if they have no blocks, and its place there.
    #[inline(always)]
    fn block(&self, col: u64) -> (u64, u64) {
        self.format.gguf_block().map_or((self.values, col), |[len, bytes]| (self.values + col / len * bytes, col % len))
    }

    /// The word with this row in one `line` of an `array` of AWQ's or GPTQ's, whose words each hold eight rows.
    ///
    /// # Safety
    /// It must be readable.
    #[inline(always)]
    pub unsafe fn word_across<I: Instructions>(&self, array: u64, line: u64) -> u32 {
        I::read(array + 4 * (line * (self.rows / 8) + self.row / 8))
    }

    /// This row's nibble of that.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    unsafe fn nibble_across<I: Instructions>(&self, array: u64, line: u64) -> u32 {
        let word = self.word_across::<I>(array, line);
        let within = self.row as u32 % 8;
        word >> (4 * if self.format == Format::Awq { within / 2 + within % 2 * 4 } else { within }) & 15
    }

    /// The code of a column. That of a signed integer is 128 more than it.
    ///
    /// # Safety
    /// The row and the column must exist, and the arrays be readable.
    #[inline(always)]
    pub unsafe fn code<I: Instructions>(&self, col: u64) -> u32 {
        self.code_in_run::<I>(col, 0)
    }

    /// That of the column so far `within` a run from `start`. A loop over a run becomes vector code.
    ///
    /// # Safety
    /// As for [`SourceRow::code`]. The run must not cross a multiple of 16.
    #[inline(always)]
    pub unsafe fn code_in_run<I: Instructions>(&self, start: u64, within: u64) -> u32 {
        let ((block, i), col) = (self.block(start), start + within);
        let bits = |at: u64, first: u64, len: u32| u32::from(I::read::<u8>(block + at) >> first & u8::MAX >> (8 - len));
        // The low nibbles of a run of bytes come before their high ones.
        let nibble = |at: u64, run: u64| bits(at + i / (2 * run) * run + i % run + within, i / run % 2 * 4, 4);
        let fifth_bit = |at: u64| bits(at + (i + within) / 8, (i + within) % 8, 1) << 4;
        match self.format {
            Format::Q4_0 => nibble(2, 16),
            Format::Q4_1 => nibble(4, 16),
            Format::Q5_0 => nibble(6, 16) | fifth_bit(2),
            Format::Q5_1 => nibble(8, 16) | fifth_bit(4),
            Format::Q8_0 => bits(2 + i + within, 0, 8) ^ 128,
            Format::Q4K => nibble(16, 32),
            Format::Q5K => nibble(48, 32) | bits(16 + i % 32 + within, i / 32, 1) << 4,
            Format::Q6K => nibble(0, 64) | bits(128 + i / 128 * 32 + i % 32 + within, i / 32 % 4 * 2, 2) << 4,
            Format::Awq => self.nibble_across::<I>(self.values, col),
            Format::Gptq => I::read::<u32>(self.values + 4 * (col / 8 * self.rows + self.row)) >> (col % 8 * 4) & 15,
            Format::Mxfp4 => bits(col / 2, col % 2 * 4, 4),
            Format::I8 => bits(col, 0, 8) ^ 128,
            Format::E4M3 | Format::E5M2 => bits(col, 0, 8),
            Format::F16 | Format::Bf16 => I::read::<u16>(block + 2 * col).into(),
            Format::F32 => I::read(block + 4 * col),
        }
    }

    /// The scaling of a column, which is in that [block](Source::block_of) of scales.
    ///
    /// # Safety
    /// As for [`SourceRow::code`]. Any `g_idx` must name groups that exist.
    #[inline(always)]
    pub unsafe fn scaling<I: Instructions>(&self, col: u64, scale_block: u64) -> Scaling {
        let (block, i) = self.block(col);
        let (byte, half) = (|at: u64| u32::from(I::read::<u8>(at)), |at: u64| I::widen_half(I::read(at)));
        match self.format {
            Format::Q4_0 => Scaling::new(8, half(block)),
            Format::Q5_0 => Scaling::new(16, half(block)),
            Format::Q8_0 => Scaling::new(128, half(block)),
            Format::Q4_1 | Format::Q5_1 => Scaling { offset: half(block + 2), ..Scaling::new(0, half(block)) },
            Format::Q4K | Format::Q5K => {
                // Twelve bytes hold eight pairs of 6 bits: the first four whole, and the others in the bits left over.
                let [scale, offset, nibbles] = [4, 8, 12].map(|at| byte(block + at + i / 32 % 4));
                let [sub_scale, sub_offset] = match i < 128 {
                    true => [scale & 63, offset & 63],
                    false => [scale >> 6 << 4 | nibbles & 15, offset >> 6 << 4 | nibbles >> 4],
                };
                Scaling {
                    zero: 0,
                    scale: half(block),
                    sub_scale: sub_scale as i32,
                    offset: -half(block + 2),
                    sub_offset,
                }
            }
            Format::Q6K => {
                Scaling { sub_scale: (byte(block + 192 + i / 16) as i8).into(), ..Scaling::new(32, half(block + 208)) }
            }
            Format::Awq | Format::Gptq => {
                let is_listed = self.format == Format::Gptq && self.groups != 0;
                let group = if is_listed { I::read::<u32>(self.groups + 4 * col).into() } else { scale_block };
                let zero = self.nibble_across::<I>(self.zeros, group) + u32::from(self.format == Format::Gptq);
                Scaling::new(zero, half(self.scales + 2 * (group * self.rows + self.row)))
            }
            Format::Mxfp4 => Scaling::new(0, power_of_two(byte(self.scales + col / 32))),
            Format::I8 | Format::E4M3 | Format::E5M2 => {
                let zero = if self.format == Format::I8 { 128 } else { 0 };
                Scaling::new(zero, f32::from_bits(I::read(self.scales + 4 * scale_block)))
            }
            Format::F16 | Format::Bf16 | Format::F32 => Scaling::new(0, 1.0),
        }
    }

    /// The weight in a column that has this `scaling`.
    ///
    /// # Safety
    /// As for [`SourceRow::code`].
    #[inline(always)]
    pub unsafe fn weight<I: Instructions>(&self, col: u64, scaling: &Scaling) -> f32 {
        scaling.apply(self.format.number::<I>(self.code::<I>(col)))
    }
}

/// Evaluates `$body` with `$constant` as the constant that the [`Format`](crate::weights::Format) `$format` is.
#[macro_export]
macro_rules! with_format {
    ($format:expr, $constant:ident => $body:expr) => {
        $crate::with_format!(
            $format, $constant, $body;
            Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q4K Q5K Q6K Awq Gptq Mxfp4 I8 E4M3 E5M2 F16 Bf16 F32
        )
    };
    ($format:expr, $constant:ident, $body:expr; $($name:ident)*) => {
        match $format {
            $($crate::weights::Format::$name => {
                const $constant: $crate::weights::Format = $crate::weights::Format::$name;
                $body
            })*
        }
    };
}
