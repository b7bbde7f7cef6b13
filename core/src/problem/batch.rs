//! Where the entries of a batch lie.

use super::axis::{Axis, Reach};

/// The most strided batch axes that an operand has.
pub const BATCH_AXES: usize = 3;

/// Where the entries of a batch lie, relative to the operand's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch<'a> {
    /// The strided axes, innermost first. Unused ones are [`Axis::UNIT`].
    pub axes: [Axis; BATCH_AXES],
    /// A further, outermost axis with an offset for each position.
    pub list: Option<List<'a>>,
}

/// Where a [`List`] is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offsets<'a> {
    /// In host memory, in units of this many bytes.
    OnHost(&'a [usize], u32),
    /// As `len` addresses of 64 bits in a GPU's memory, which the host never reads.
    #[allow(missing_docs)]
    OnGpu { address: u64, len: u64 },
}

/// An offset for each position of an axis, with what planning asks of them worked out once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct List<'a> {
    /// The offsets.
    pub offsets: Offsets<'a>,
    /// No offset is below the first of these or above the second, in the offsets' own units.
    pub bounds: [u64; 2],
    /// 2 to this power divides the bytes from the lower bound to any offset.
    distance_zeros: u32,
}

impl<'a> List<'a> {
    /// `offsets`, in units of `unit` bytes, a power of two.
    pub fn on_host(offsets: &'a [usize], unit: u32) -> Self {
        let first = offsets.first().copied().unwrap_or(0);
        let (low, high, distances) = offsets.iter().fold((first, first, 0), |(low, high, distances), &offset| {
            (low.min(offset), high.max(offset), distances | offset.wrapping_sub(first))
        });
        let distance_zeros = (distances as u64).trailing_zeros() + unit.ilog2();
        Self { offsets: Offsets::OnHost(offsets, unit), bounds: [low as u64, high as u64], distance_zeros }
    }

    /// The `len` pointers at `address` on a GPU, each a multiple of `alignment`, a power of two.
    pub fn on_gpu(address: u64, len: u64, alignment: u64) -> Self {
        // No memory is mapped at the lowest addresses, and no GPU has more bits in one.
        const BOUNDS: [u64; 2] = [1 << 16, 1 << 57];
        let distance_zeros = (alignment | BOUNDS[0]).trailing_zeros();
        Self { offsets: Offsets::OnGpu { address, len }, bounds: BOUNDS, distance_zeros }
    }

    /// The number of offsets.
    pub fn count(&self) -> u64 {
        match self.offsets {
            Offsets::OnHost(offsets, _) => offsets.len() as u64,
            Offsets::OnGpu { len, .. } => len,
        }
    }

    fn unit(&self) -> u32 {
        match self.offsets {
            Offsets::OnHost(_, unit) => unit,
            Offsets::OnGpu { .. } => 1,
        }
    }
}

impl Batch<'_> {
    /// One matrix, which serves every entry of the other operands.
    pub const SINGLE: Self = Self { axes: [Axis::UNIT; BATCH_AXES], list: None };

    /// A batch along one axis.
    pub fn strided(axis: Axis) -> Self {
        Self { axes: [axis, Axis::UNIT, Axis::UNIT], list: None }
    }

    /// The distance between neighbouring entries, in elements, if it is always the same.
    pub fn stride(&self) -> Option<i64> {
        (*self == Self::strided(self.axes[0])).then_some(self.axes[0].stride)
    }

    /// The number of entries. Saturates.
    pub fn entries(&self) -> u64 {
        let listed = self.list.map_or(1, |list| list.count());
        self.axes.iter().fold(listed, |entries, axis| entries.saturating_mul(axis.len))
    }

    /// The offset of an entry in bytes, for elements of `size` bytes. Any list must be on the host.
    #[inline]
    pub fn offset(&self, entry: u64, size: u32) -> i64 {
        let (mut outer, mut offset) = (entry, 0);
        for axis in self.axes.iter().filter(|axis| axis.len > 1) {
            // The last axis needs no division, which would cost as much as a tiny entry.
            let (within, beyond) = if outer < axis.len { (outer, 0) } else { (outer % axis.len, outer / axis.len) };
            (offset, outer) = (offset + within as i64 * axis.stride * i64::from(size), beyond);
        }
        match self.list.map(|list| list.offsets) {
            Some(Offsets::OnHost(offsets, unit)) => {
                offset.wrapping_add((offsets[outer as usize] as i64).wrapping_mul(unit.into()))
            }
            _ => offset,
        }
    }

    /// Bounds on the entries' offsets in bytes, for elements of `size` bytes. The batch must not be empty.
    pub fn reach(&self, size: u32) -> Reach {
        let [low, high] =
            self.list.map_or([0; 2], |list| list.bounds.map(|at| i128::from(at) * i128::from(list.unit())));
        let in_bytes = |axis: Axis| Axis { stride: axis.stride.wrapping_mul(size.into()), ..axis };
        self.axes.into_iter().map(in_bytes).fold(Reach { low, high }, Reach::along)
    }

    /// An `n` such that 2ⁿ divides the bytes from the low end of the [reach](Batch::reach) to any entry. It is 64 or
    /// more if all are in one place.
    pub fn distance_zeros(&self, size: u32) -> u32 {
        let strides = self.axes.iter().filter(|axis| axis.len > 1).fold(0, |bits, axis| bits | axis.stride);
        (strides.trailing_zeros() + size.ilog2()).min(self.list.map_or(u32::MAX, |list| list.distance_zeros))
    }
}
