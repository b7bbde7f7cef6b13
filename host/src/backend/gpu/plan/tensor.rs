//! The layouts that TMA can read and write.

use oxgemm_core::kernel::{EntryAxes, Sm90};
use oxgemm_core::problem::{Offsets, Operand, Role};
use oxgemm_core::weights::{TILE_ROWS, Tiles};

/// An operand as TMA sees it: lines of contiguous elements, in planes, along the [`EntryAxes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// What the distances of entries count from.
    pub address: u64,
    /// The bytes in an element.
    pub size: u32,
    /// Whether the lines are the operand's columns.
    pub column_major: bool,
    /// The elements in a line, the lines in a plane, and the steps along each of the entry axes.
    pub lens: [u64; 4],
    /// The bytes in a step along each axis but the first.
    pub strides: [u64; 3],
}

impl Tensor {
    /// TMA wants addresses and strides that are multiples of this many bytes.
    pub const ALIGNMENT: u64 = 16;
    const STRIDE_LIMIT: u64 = 1 << 40;
    /// Coordinates are signed 32-bit, and a cluster's last tile may overhang.
    const LEN_LIMIT: u64 = (1 << 31) - 1024;

    pub fn new(operand: &Operand<'_>, column_major: bool) -> Option<Self> {
        let (line, lines) = if column_major { (operand.rows, operand.cols) } else { (operand.cols, operand.rows) };
        if !line.is_contiguous() || operand.entry_zeros() < Self::ALIGNMENT.ilog2() {
            return None;
        }
        let size = operand.element.size();
        let line_stride = if lines.len == 1 {
            line.len.checked_mul(size.into())?.checked_next_multiple_of(Self::ALIGNMENT)?
        } else {
            u64::try_from(lines.stride).ok()?.checked_mul(size.into())?
        };
        let (reach, [near, far]) = (operand.batch.reach(size), EntryAxes::STRIDES);
        let (address, distance) = match operand.batch.list.map(|list| list.offsets) {
            // Padding an edge touches the map's own address, so that must be mapped. Only the array is known to be, and
            // entries below it are reached by wrapping round.
            Some(Offsets::OnGpu { address, .. }) => (address - address % Self::ALIGNMENT, u64::MAX),
            _ => (operand.address.wrapping_add(reach.low as u64), u64::try_from(reach.high - reach.low).ok()?),
        };
        // The driver's manual wants each stride to span the axis before it, as these do for one matrix. Those of a
        // batch cannot, and nor can overlapping lines. Drivers take them, and a call that one refuses is planned
        // without TMA.
        let plane = line_stride.checked_mul(lines.len).filter(|&plane| distance == 0 && plane < Self::STRIDE_LIMIT);
        let tensor = Self {
            address,
            size,
            column_major,
            lens: [line.len, lines.len, distance.min(far - 1) / near + 1, distance / far + 1],
            strides: [line_stride, plane.unwrap_or(near), plane.unwrap_or(far)],
        };
        let valid = (1..Self::STRIDE_LIMIT).contains(&line_stride)
            && line_stride.is_multiple_of(Self::ALIGNMENT)
            && tensor.lens.iter().all(|&len| len <= Self::LEN_LIMIT);
        valid.then_some(tensor)
    }

    /// The bands of some `tiles` as lines, as far as an `operand` reaches whose rows have so many `cols`.
    pub fn of_tiles(tiles: &Tiles, operand: &Operand<'_>, cols: u64) -> Option<Self> {
        let bands =
            operand.address.checked_add_signed(operand.reach().high.try_into().ok()?)? / cols / u64::from(TILE_ROWS)
                + 1;
        let (size, all) = (Sm90::WEIGHT_WORD_BYTES, bands * tiles.band_bytes);
        let lens = [tiles.band_bytes / u64::from(size), bands, 1, 1];
        let valid = all < Self::STRIDE_LIMIT
            && cols.max(operand.shape()[0]).max(operand.shape()[1]).max(bands) <= Self::LEN_LIMIT / 2;
        valid.then_some(Self {
            address: tiles.address,
            size,
            column_major: false,
            lens,
            strides: [tiles.band_bytes, all, all],
        })
    }

    /// Whether a kernel can take the lines of the input in that `role` as its columns: the better answer, and another.
    ///
    /// Unless the lines must run `along_k` both can work, but only for a single row or column.
    pub fn orientations(operand: &Operand<'_>, role: Role, along_k: bool) -> [bool; 2] {
        if along_k { [role == Role::B; 2] } else { [operand.is_column_major(), !operand.is_column_major()] }
    }

    /// The input of a product in that `role`, in whichever orientation works.
    pub fn of_input(operand: &Operand<'_>, role: Role, along_k: bool) -> Option<Self> {
        Self::orientations(operand, role, along_k).into_iter().find_map(|column_major| Self::new(operand, column_major))
    }

    /// The same for the sm90 kernel. All but 16-bit inputs must lie along k, though a TF32 A only had better.
    pub fn of_sm90_input(operand: &Operand<'_>, role: Role) -> Option<Self> {
        let any =
            || Self::of_input(operand, role, false).filter(|_| role == Role::A && !operand.element.is_quantized());
        Self::of_input(operand, role, !operand.element.is_half()).or_else(any)
    }
}
