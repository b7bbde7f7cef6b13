//! Weights in host memory, as a checkpoint stores them.

use oxgemm_core::problem::Blocks;
use oxgemm_core::weights::{Format, GgufType};
use oxgemm_core::{OutputOf, Quantized, Storable, f16};

use super::erased::View;
use super::mat::MatRef;
use super::scaled::Scaled;
use crate::error::{Error, error, require};

/// A layer's n×k weights, borrowed from host memory as a checkpoint stores them: n outputs, and k inputs.
///
/// `Cpu::pack` and `Gpu::pack` copy them into [`Weights`](crate::Weights). Opening the file is left to the crate of
/// your choice. Lengths that do not fit the shape are an error. The bytes themselves may be anything.
///
/// ```
/// use oxgemm::{Cpu, GgufType, WeightsRef};
///
/// // 64 rows, each one block of 18 bytes.
/// let bytes = vec![0; 64 * 18];
/// let experts = Cpu::new().pack(WeightsRef::gguf(GgufType::Q4_0, &bytes, 64, 32)?.batch(4)?)?;
/// assert_eq!([experts.entries(), experts.rows(), experts.cols()], [4, 16, 32]);
/// # Ok::<(), oxgemm::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct WeightsRef<'a> {
    pub(crate) geometry: Geometry,
    pub(crate) parts: Parts<'a>,
    /// The matrices of the batch that each part's rows are split into.
    pub(crate) splits: u64,
}

/// What the parts of a [`WeightsRef`] have in common. A *part* is one matrix as it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub format: Format,
    pub rows: u64,
    pub cols: u64,
    /// The rows and columns that share a scale, where the format leaves that open.
    pub block: [u64; 2],
}

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a box would keep views from being `Copy`")]
pub enum Parts<'a> {
    /// One, with the arrays of a [`Source`](oxgemm_core::weights::Source). Those that it lacks are empty.
    Arrays([&'a [u8]; 4]),
    /// The entries of a view, and of that of its scales.
    Views(View<'a>, Option<View<'a>>),
    Stack(&'a [WeightsRef<'a>]),
}

fn bytes_of<T: Storable>(values: &[T]) -> &[u8] {
    // SAFETY: no such type has padding.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

impl Geometry {
    fn new(format: Format, n: usize, k: usize) -> Self {
        Self { format, rows: n as u64, cols: k as u64, block: [1, (k as u64).max(1)] }
    }

    /// Refuses a side of that `name` and `len` that is no multiple of `unit`.
    fn check_multiple(&self, name: &str, len: u64, unit: u64) -> Result<(), Error> {
        require!(
            len.is_multiple_of(unit),
            Mismatch,
            "{name} is {len}, but {} weights need a multiple of {unit}; are n and k swapped?",
            self.format
        );
        Ok(())
    }

    /// Refuses an `array` of that `name` unless it has the `wanted` rows and columns.
    fn check_len<T>(&self, name: &str, array: &[T], [down, across]: [u64; 2]) -> Result<(), Error> {
        let (Self { format, rows, cols, .. }, wanted) = (self, u128::from(down) * u128::from(across));
        require!(
            array.len() as u128 == wanted,
            Mismatch,
            "`{name}` has a length of {}, but {rows}×{cols} {format} weights need {down}×{across} = {wanted}; \
             check the format, and n and k",
            array.len()
        );
        Ok(())
    }

    /// The same with the group size that AWQ's or GPTQ's `scales` give, if the `zeros` agree.
    fn with_groups(self, zeros: &[i32], scales: &[f16], is_listed: bool) -> Result<Self, Error> {
        let Self { format, rows, cols, .. } = self;
        self.check_multiple("n", rows, 8)?;
        if rows == 0 || cols == 0 {
            return Ok(self);
        }
        let groups = scales.len() as u64 / rows;
        require!(
            groups > 0 && (scales.len() as u64).is_multiple_of(rows),
            Mismatch,
            "`scales` has a length of {}, but {rows}×{cols} {format} weights need {rows} for each group; \
             are n and k swapped?",
            scales.len()
        );
        require!(
            is_listed || cols.is_multiple_of(groups),
            Mismatch,
            "`scales` has {groups} groups, which do not divide a k of {cols}; {}",
            if format == Format::Gptq { "give `g_idx` if they differ in size" } else { "check n and k" }
        );
        self.check_len("qzeros", zeros, [groups, rows / 8])?;
        Ok(Self { block: [1, cols.div_ceil(groups)], ..self })
    }
}

impl<'a> WeightsRef<'a> {
    fn of_arrays(geometry: Geometry, arrays: [&'a [u8]; 4]) -> Self {
        Self { geometry, parts: Parts::Arrays(arrays), splits: 1 }
    }

    /// A tensor of a GGUF file, at any alignment. Each row is whole blocks, so k is a multiple of 32, or of 256 for the
    /// `K` types. The file lists k before n.
    pub fn gguf(block_type: GgufType, bytes: &'a [u8], n: usize, k: usize) -> Result<Self, Error> {
        let geometry = Geometry::new(block_type.into(), n, k);
        let [len, block_bytes] = geometry.format.gguf_block().expect("it is one of GGUF's");
        geometry.check_multiple("k", geometry.cols, len)?;
        geometry.check_len("bytes", bytes, [geometry.rows, (geometry.cols / len).saturating_mul(block_bytes)])?;
        Ok(Self::of_arrays(geometry, [bytes, &[], &[], &[]]))
    }

    /// AWQ's 4 bits, in its usual "GEMM" layout: `qweight` is k×(n/8), `qzeros` groups×(n/8) and `scales` groups×n.
    ///
    /// The lengths give the size of a group, which divides k.
    pub fn awq(qweight: &'a [i32], qzeros: &'a [i32], scales: &'a [f16], n: usize, k: usize) -> Result<Self, Error> {
        let geometry = Geometry::new(Format::Awq, n, k).with_groups(qzeros, scales, false)?;
        geometry.check_len("qweight", qweight, [geometry.cols, geometry.rows / 8])?;
        Ok(Self::of_arrays(geometry, [bytes_of(qweight), bytes_of(scales), bytes_of(qzeros), &[]]))
    }

    /// GPTQ's 4 bits: `qweight` is (k/8)×n, `qzeros` groups×(n/8) and `scales` groups×n.
    ///
    /// `qzeros` holds each zero less one, as in checkpoints of format `gptq`, not `gptq_v2`. `g_idx` gives the group of
    /// each of the k columns, in any order. One that names no group is an error. Without it, groups are in order.
    pub fn gptq(
        qweight: &'a [i32],
        qzeros: &'a [i32],
        scales: &'a [f16],
        g_idx: Option<&'a [i32]>,
        n: usize,
        k: usize,
    ) -> Result<Self, Error> {
        let geometry = Geometry::new(Format::Gptq, n, k).with_groups(qzeros, scales, g_idx.is_some())?;
        geometry.check_multiple("k", geometry.cols, 8)?;
        geometry.check_len("qweight", qweight, [geometry.cols / 8, geometry.rows])?;
        g_idx.iter().try_for_each(|list| geometry.check_len("g_idx", list, [1, geometry.cols]))?;
        let (list, groups) = (g_idx.filter(|_| n > 0).unwrap_or_default(), scales.len() / n.max(1));
        if let Some((col, group)) = list.iter().enumerate().find(|&(_, &it)| it < 0 || it as usize >= groups) {
            return Err(error!(
                OutOfBounds,
                "`g_idx[{col}]` is {group}, but `scales` has {groups} groups; keep it in 0..{groups}"
            ));
        }
        Ok(Self::of_arrays(geometry, [bytes_of(qweight), bytes_of(scales), bytes_of(qzeros), bytes_of(list)]))
    }

    /// MXFP4, as gpt-oss's safetensors have it: `blocks` is n×(k/32)×16, with the low nibble first, and `scales` n×(k/32).
    pub fn mxfp4(blocks: &'a [u8], scales: &'a [u8], n: usize, k: usize) -> Result<Self, Error> {
        let geometry = Geometry::new(Format::Mxfp4, n, k);
        geometry.check_multiple("k", geometry.cols, 32)?;
        geometry.check_len("blocks", blocks, [geometry.rows, geometry.cols / 2])?;
        geometry.check_len("scales", scales, [geometry.rows, geometry.cols / 32])?;
        Ok(Self::of_arrays(geometry, [blocks, scales, &[], &[]]))
    }

    /// An n×k matrix of `f16`, `bf16` or `f32`, or a batch of them, with any strides.
    pub fn dense<T: OutputOf<f32>>(weights: MatRef<'a, T>) -> Self {
        let format = Format::of_element(T::ELEMENT_TYPE).expect("each such type is a format");
        let geometry = Geometry::new(format, weights.rows(), weights.cols());
        Self { geometry, parts: Parts::Views(weights.view, None), splits: 1 }
    }

    /// An n×k matrix of FP8 or `i8` with its scales, or a batch of them, with any blocks and strides.
    pub fn scaled<Q: Quantized>(weights: Scaled<'a, Q>) -> Self {
        let format = Format::of_element(Q::ELEMENT_TYPE).expect("each such type is a format");
        let Geometry { rows, cols, .. } = Geometry::new(format, weights.rows(), weights.cols());
        let [height, width] = weights.scales.block.map(|len| Blocks::WHOLE.len.min(len as u64));
        let geometry = Geometry { format, rows, cols, block: [height.min(rows.max(1)), width.min(cols.max(1))] };
        Self { geometry, parts: Parts::Views(weights.values, Some(weights.scales.view)), splits: 1 }
    }

    /// Splits the rows into so many matrices, as a checkpoint holds a layer's experts. They must divide the rows.
    pub fn batch(self, experts: usize) -> Result<Self, Error> {
        let (rows, splits) = (self.rows(), self.splits.checked_mul(experts as u64));
        require!(
            experts > 0 && rows.is_multiple_of(experts),
            Mismatch,
            "{rows} rows do not split into {experts} matrices; give the number of rows of all of them as n"
        );
        let splits = splits.ok_or_else(|| error!(TooLarge, "that is more than 2⁶⁴ matrices; check the count"))?;
        Ok(Self { splits, ..self })
    }

    /// The batch of separate `sources`, in order. They must be alike in format and shape, and there must be one.
    pub fn stack(sources: &'a [WeightsRef<'a>]) -> Result<Self, Error> {
        let &first = sources.first().ok_or_else(|| error!(InvalidArgument, "there are no weights to stack"))?;
        for (entry, source) in sources.iter().enumerate() {
            require!(
                (source.geometry, source.splits, source.groups()) == (first.geometry, first.splits, first.groups()),
                Mismatch,
                "entry {entry} of the stack is {source:?}, but entry 0 is {first:?}; pack each kind apart"
            );
        }
        Ok(Self { parts: Parts::Stack(sources), ..first })
    }

    /// n, the number of rows of each entry.
    pub fn rows(&self) -> usize {
        (self.geometry.rows / self.splits) as usize
    }

    /// k, the number of columns.
    pub fn cols(&self) -> usize {
        self.geometry.cols as usize
    }

    /// The blocks of scales across a row, where the format leaves that open. A `g_idx` need not use them all.
    pub(crate) fn groups(&self) -> u64 {
        let Geometry { format, rows, cols, block: [_, width] } = self.geometry;
        match self.parts {
            Parts::Stack(sources) => sources[0].groups(),
            Parts::Arrays([_, scales, ..]) if format == Format::Gptq && rows * cols > 0 => {
                scales.len() as u64 / 2 / rows
            }
            _ => cols.div_ceil(width),
        }
    }
}

impl std::fmt::Debug for WeightsRef<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Geometry { format, rows, cols, block: [height, width] } = self.geometry;
        write!(f, "{rows}×{cols} {format}")?;
        if matches!(format, Format::Awq | Format::Gptq) {
            write!(f, " in {} groups", self.groups())?;
        } else if format.element().is_some_and(|element| element.is_quantized()) {
            write!(f, " in blocks of {height}×{width}")?;
        }
        if self.splits > 1 { write!(f, " split in {}", self.splits) } else { Ok(()) }
    }
}
