//! Copies a checkpoint's weights into memory of their own.
//!
//! The CPU interleaves them, and a GPU makes [tiles](oxgemm_core::weights::Tiles). Where they cannot, they keep them as they are.

pub mod destination;
mod entries;
mod interleaved;
#[cfg(feature = "gpu")]
pub mod tiles;

use oxgemm_core::problem::{Axis, Batch, Operand, Problem};
use oxgemm_core::weights::{Format, Source, StoredWeights};

use self::destination::{AlignedBytes, Destination, PIECE_BYTES};
use super::cpu::Cpu;
use crate::error::{Error, require};
use crate::lower::normalise::normalise;
use crate::view::erased::View;
use crate::view::members;
use crate::view::storage::Region;
use crate::view::weights::Weights;
use crate::view::weights_ref::{Geometry, Parts, WeightsRef};

/// The most bytes, and the most weights with any that pad them. Their offsets must not overflow.
const MOST: u128 = 1 << 56;

/// One matrix as it was given: its arrays, or the entry of its view and of that of its scales.
#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "there is one for each matrix of weights")]
pub enum Part<'a> {
    Arrays([&'a [u8]; 4]),
    Views([Option<Operand<'static>>; 2]),
}

/// The parts of some weights, and how they lie once they are copied as they are.
pub struct Checkpoint<'a> {
    weights: WeightsRef<'a>,
    pub geometry: Geometry,
    pub parts: u64,
    /// The bytes of each of a part's arrays, and from one row of its values to the next.
    lens: [u64; 4],
    pitch: u64,
}

/// The entries of a view of values with those of its `scales`. Either may have one for all.
fn entries_of(values: &View<'_>, scales: Option<&View<'_>>) -> Result<u64, Error> {
    let count = |view: &View<'_>| view.operand.batch.entries() * view.members.map_or(1, |it| it.len() as u64);
    let (own, of_scales) = (count(values), scales.map_or(1, count));
    require!(
        own == of_scales || own == 1 || of_scales == 1,
        Mismatch,
        "the weights have {own} batch entries but their scales have {of_scales}; give both as many, or one just one"
    );
    Ok(if own == 1 { of_scales } else { own })
}

/// The number of parts, and whether any has a `g_idx`.
fn survey(weights: &WeightsRef<'_>) -> Result<(u64, bool), Error> {
    match &weights.parts {
        Parts::Arrays([.., list]) => Ok((1, !list.is_empty())),
        Parts::Views(values, scales) => Ok((entries_of(values, scales.as_ref())?, false)),
        Parts::Stack(sources) => sources.iter().try_fold((0u64, false), |(count, any), source| {
            survey(source).map(|(more, has_list)| (count.saturating_add(more), any || has_list))
        }),
    }
}

fn visit_parts<'a>(
    weights: &WeightsRef<'a>,
    visit: &mut dyn FnMut(Part<'a>) -> Result<(), Error>,
) -> Result<(), Error> {
    let (values, scales) = match &weights.parts {
        Parts::Arrays(arrays) => return visit(Part::Arrays(*arrays)),
        Parts::Stack(sources) => return sources.iter().try_for_each(|source| visit_parts(source, visit)),
        Parts::Views(values, scales) => (values, scales.as_ref()),
    };
    let addresses = |view: Option<&View<'_>>| members::addresses(view.and_then(|it| it.members).unwrap_or_default());
    let lists = [addresses(Some(values))?, addresses(scales)?];
    let operands = [Some(members::operand(values, &lists[0])), scales.map(|it| members::operand(it, &lists[1]))];
    (0..entries_of(values, scales)?).try_for_each(|entry| {
        let single = |all @ Operand { element, rows, cols, .. }: Operand<'_>| {
            let address = all.entry_address(entry % all.batch.entries());
            Operand { address, element, rows, cols, batch: Batch::SINGLE, conjugate: false }
        };
        visit(Part::Views(operands.map(|operand| operand.map(single))))
    })
}

impl<'a> Checkpoint<'a> {
    pub fn new(weights: WeightsRef<'a>) -> Result<Self, Error> {
        let (geometry @ Geometry { format, rows, cols, block }, (parts, has_list)) =
            (weights.geometry, survey(&weights)?);
        let [n, k, groups] = [rows, cols, weights.groups()].map(u128::from);
        let pitch = match (format.gguf_block(), format.element()) {
            (Some([len, bytes]), _) => k / u128::from(len) * u128::from(bytes),
            // The fastest kernels want rows that start on 16 bytes, which must not add more than a quarter.
            (_, Some(element)) if !element.is_quantized() && k >= 32 => {
                (k * u128::from(element.size())).next_multiple_of(16)
            }
            (_, Some(element)) => k * u128::from(element.size()),
            _ => k / 2,
        };
        let all = u128::from(parts).saturating_mul(u128::from(weights.splits));
        require!(
            all <= MOST
                && [n + 8, k + 128].into_iter().fold(all, u128::saturating_mul) <= MOST * u128::from(weights.splits),
            TooLarge,
            "{parts} of {weights:?} are more weights than any memory holds; check the sizes"
        );
        let lens = match format {
            _ if n * k == 0 => [0; 4],
            Format::Awq | Format::Gptq => [n * k / 2, 2 * groups * n, groups * n / 2, if has_list { 4 * k } else { 0 }],
            Format::Mxfp4 => [n * pitch, n * k / 32, 0, 0],
            Format::I8 | Format::E4M3 | Format::E5M2 => [n * pitch, 4 * n.div_ceil(block[0].into()) * groups, 0, 0],
            _ => [n * pitch, 0, 0, 0],
        };
        Ok(Self { weights, geometry, parts, lens: lens.map(|len| len as u64), pitch: pitch as u64 })
    }

    /// The entries, rows and columns of the batch.
    pub fn extent(&self) -> [u64; 3] {
        [self.parts * self.weights.splits, self.geometry.rows / self.weights.splits, self.geometry.cols]
    }

    /// The offsets of a part's arrays, and of the next part. Only 8-bit values can end off the words that follow them.
    fn offsets(&self) -> [u64; 5] {
        let [values, scales, zeros, list] = self.lens;
        let first =
            if self.geometry.format.element().is_some() && scales > 0 { values.next_multiple_of(4) } else { values };
        [0, first, first + scales, first + scales + zeros, first + scales + zeros + list]
    }

    /// The bytes of a part.
    pub fn part_bytes(&self) -> u64 {
        self.offsets()[4]
    }

    /// Calls `visit` on each part in turn, unless they are empty.
    pub fn for_each_part(&self, mut visit: impl FnMut(u64, Part<'a>) -> Result<(), Error>) -> Result<(), Error> {
        let mut numbers = 0..;
        let mut numbered = |part| visit(numbers.next().unwrap_or_default(), part);
        if self.part_bytes() == 0 { Ok(()) } else { visit_parts(&self.weights, &mut numbered) }
    }

    /// The parts, once they are copied to `address`.
    pub fn source_at(&self, address: u64) -> Source {
        let (Geometry { format, rows, cols, block }, offsets) = (self.geometry, self.offsets());
        Source {
            arrays: [0, 1, 2, 3].map(|i| if i == 0 || self.lens[i] > 0 { address + offsets[i] } else { 0 }),
            part_bytes: self.part_bytes(),
            rows: rows.max(1).into(),
            cols,
            pitch: self.pitch,
            block: block.map(Into::into),
            blocks_across: self.weights.groups(),
            format,
        }
    }

    /// The bytes of all the parts.
    pub fn bytes(&self) -> u64 {
        self.parts.saturating_mul(self.part_bytes())
    }

    /// Every part as it is, in host memory of its own.
    pub fn copied(&self, cpu: &Cpu) -> Result<(AlignedBytes, Source), Error> {
        let mut memory = AlignedBytes::zeroed(self.bytes())?;
        self.copy(&mut memory, cpu)?;
        let source = self.source_at(memory.address());
        Ok((memory, source))
    }

    /// Copies every part as it is.
    pub fn copy(&self, to: &mut impl Destination, cpu: &Cpu) -> Result<(), Error> {
        self.for_each_part(|number, part| {
            let offsets = self.offsets().map(|offset| number * self.part_bytes() + offset);
            match part {
                Part::Views([values, scales]) => {
                    values.iter().try_for_each(|values| copy_view(values, self.pitch, offsets[0], to, cpu))?;
                    scales.iter().try_for_each(|scales| copy_view(scales, 4 * scales.cols.len, offsets[1], to, cpu))
                }
                Part::Arrays(arrays) => {
                    (0..4).try_for_each(|i| to.copy(offsets[i], arrays[i]))?;
                    // In a stack, a part with no `g_idx` gets the one that it stands for.
                    let missing = 0..(self.lens[3] - arrays[3].len() as u64) / 4;
                    let groups = missing.flat_map(|col| ((col / self.geometry.block[1]) as u32).to_le_bytes());
                    to.copy(offsets[3], &Vec::from_iter(groups))
                }
            }
        })
    }
}

/// Copies a `view` of host memory to rows that start at `offset`, which is aligned for its type, `pitch` bytes apart.
fn copy_view(view: &Operand<'_>, pitch: u64, offset: u64, to: &mut impl Destination, cpu: &Cpu) -> Result<(), Error> {
    let ([rows, cols], size) = (view.shape(), u64::from(view.element.size()));
    let [most_rows, most_cols] = [(PIECE_BYTES / pitch).max(1), PIECE_BYTES / size];
    for row in (0..rows).step_by(most_rows as usize) {
        for col in (0..cols).step_by(most_cols as usize) {
            let (rows, cols) = (
                Axis { len: most_rows.min(rows - row), ..view.rows },
                Axis { len: most_cols.min(cols - col), ..view.cols },
            );
            let from = Operand {
                address: view.address_at(row as i64 * rows.stride + col as i64 * cols.stride),
                rows,
                cols,
                ..*view
            };
            to.write(offset + row * pitch + col * size, (rows.len - 1) * pitch + cols.len * size, |piece| {
                let (rows, cols) = (Axis { stride: (pitch / size) as i64, ..rows }, Axis { stride: 1, ..cols });
                let copy = Operand { address: piece.as_mut_ptr().expose_provenance() as u64, rows, cols, ..from };
                // SAFETY: the view is borrowed from host memory, and the piece has room for this part of it.
                normalise(Problem::copy(from, copy)).map_or(Ok(()), |copy| unsafe { cpu.run(&copy) })
            })?;
        }
    }
    Ok(())
}

impl Cpu {
    /// Copies a checkpoint's weights for [`Gemm::linear`](crate::Gemm::linear), on any `Cpu` or `Auto`.
    ///
    /// Too little memory is an error.
    pub fn pack(&self, weights: WeightsRef<'_>) -> Result<Weights, Error> {
        let checkpoint = Checkpoint::new(weights)?;
        let (memory, stored) = match interleaved::pack(&checkpoint, self)? {
            Some((memory, weights)) => (memory, StoredWeights::Interleaved(weights)),
            None => checkpoint.copied(self).map(|(memory, source)| (memory, StoredWeights::Source(source)))?,
        };
        let region = Region { address: memory.address(), len: memory.bytes().len(), stream: None };
        Ok(Weights::new(memory, region, stored, checkpoint.extent()))
    }
}
