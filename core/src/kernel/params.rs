//! What the host passes to a kernel. Every kernel takes the same [`Params`], so a new setting is a new field.

use super::emulation::Guard;
use super::routing::RoutingParams;
use super::scheduler::Scheduler;
use super::smem::SmemLayout;
use super::triangle::TriangleScheduler;
use crate::c64;
use crate::epilogue::{Axpby, RngCounter};
use crate::problem::{BATCH_AXES, Batch, ScalarArg};
use crate::types::Divisor;

/// How a kernel moves an operand's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Access {
    /// One element at a time, which suits any address and strides.
    Scalar,
    /// Contiguous lines of 16-bit inputs, in pairs of elements that are aligned to 4 bytes.
    Pairs,
    /// Vectors of [`crate::kernel::vector_len`] contiguous elements, each aligned to its size.
    Vector,
    /// Contiguous lines of 16-bit inputs at any address, read as aligned 16 bytes and shifted into place.
    Realigned,
    /// Contiguous rows of 16-bit results at any address, written as aligned 16 bytes with the ends peeled off.
    Peeled,
    /// Aligned rows of 16-bit results, written 16 bytes at a time wherever each row goes.
    Chunks,
    /// Whole tiles, by TMA.
    Tma,
}

/// A [`Batch`] in the form that a kernel reads.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Entries {
    lens: [Divisor<u64>; BATCH_AXES],
    strides: [i64; BATCH_AXES],
    list: u64,
    /// The bytes from one listed offset to the next, or zero if the only one serves the whole batch.
    list_stride: u32,
}

impl Entries {
    /// Describes `batch`, of elements of `size` bytes. The GPU holds its list at address `list`, as `u64` bytes. That
    /// is zero if it has none.
    pub fn new(batch: &Batch<'_>, size: u32, list: u64) -> Self {
        let strides = batch.axes.map(|axis| axis.stride.wrapping_mul(size.into()));
        let list_stride = if batch.list.is_some_and(|list| list.count() > 1) { 8 } else { 0 };
        Self { lens: batch.axes.map(|axis| axis.len.into()), strides, list, list_stride }
    }

    /// The offset of an entry, in bytes. `load` reads a listed offset from an address.
    #[inline]
    pub fn offset(&self, entry: u64, load: impl FnOnce(u64) -> u64) -> i64 {
        let (mut outer, mut offset) = (entry, 0);
        if entry | self.list == 0 {
            return 0;
        }
        for axis in 0..BATCH_AXES {
            if outer != 0 {
                let index;
                (outer, index) = self.lens[axis].divide(outer);
                offset += index as i64 * self.strides[axis];
            }
        }
        if self.list != 0 {
            offset.wrapping_add(load(self.list + u64::from(self.list_stride) * outer) as i64)
        } else {
            offset
        }
    }
}

/// The last two axes of an operand's tensor map, which pick an entry by its distance from the map's address.
///
/// One steps by 16 bytes and the other by 2³⁴. So they reach the entries of every kind of batch: several axes, negative
/// or zero strides, listed offsets, and pointers that the host never sees.
pub struct EntryAxes;

impl EntryAxes {
    /// The bytes in a step of each.
    pub const STRIDES: [u64; 2] = [16, 1 << 34];

    /// The coordinates of the entry that is `bytes` from the map's address.
    #[inline]
    pub fn coordinates(bytes: u64) -> [u32; 2] {
        [(bytes % Self::STRIDES[1] / Self::STRIDES[0]) as u32, (bytes / Self::STRIDES[1]) as u32]
    }
}

/// A [`ScalarArg`] in the form that a kernel reads.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ScalarParam {
    /// The value, if it is not stored.
    pub value: c64,
    /// Where the first entry's is stored, or zero.
    pub address: u64,
    /// Whether the other entries' follow it.
    pub per_entry: bool,
}

impl From<ScalarArg> for ScalarParam {
    fn from(scalar: ScalarArg) -> Self {
        match scalar {
            ScalarArg::Fixed(value) => Self { value, address: 0, per_entry: false },
            ScalarArg::Stored { address, per_entry } => Self { value: c64::ZERO, address, per_entry },
        }
    }
}

/// An operand, and the way in which the plan has the kernel reach it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Matrix {
    /// The address that offsets count from.
    pub address: u64,
    /// Elements from one row to the next.
    pub row_stride: i64,
    /// Elements from one column to the next.
    pub col_stride: i64,
    /// The bytes from an entry's address to the end of its highest element, for kernels that load around elements.
    pub extent: u64,
    /// Where the batch's entries lie.
    pub entries: Entries,
    /// The address of its tensor map's first element. Used with [`Access::Tma`].
    pub mapped: u64,
    /// How elements are moved.
    pub access: Access,
    /// Whether vectors and tensor maps go down the columns.
    pub column_major: bool,
    /// Whether elements are conjugated when read.
    pub conjugate: bool,
}

impl Matrix {
    /// The same elements with rows and columns swapped.
    #[inline]
    pub fn transposed(&self) -> Self {
        Self { row_stride: self.col_stride, col_stride: self.row_stride, column_major: !self.column_major, ..*self }
    }
}

/// What happens to the finished accumulators: `C = alpha·accumulators + beta·C`, and the steps of the module's
/// [`EpilogueConfig`](super::EpilogueConfig).
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct EpilogueParams {
    /// Alpha and beta.
    pub scalars: Axpby<ScalarParam>,
    /// C. Its vectors always go along the rows.
    pub c: Matrix,
    /// What beta multiplies in a fused epilogue, which may be C.
    pub addend: Matrix,
    /// The bias, if there is one.
    pub bias: Matrix,
    /// The counters, if rounding is stochastic.
    pub rng: RngCounter,
    /// The part of C that counts, if it has a triangle.
    pub triangle: TriangleScheduler,
}

/// A kernel's parameters.
///
/// Where the inputs are [swapped](super::InputConfig::is_swapped), all but the `epilogue` and the `routing` describe the product `Cᵀ`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Params {
    /// The rows of the problem's [extent](crate::problem::Problem::extent).
    pub m: u64,
    /// Its columns.
    pub n: u64,
    /// The depth of a product.
    pub k: u64,
    /// The work tiles. Each is shared by a cluster.
    pub scheduler: Scheduler,
    /// A cluster's blocks down, across and along k: all but one of them 1, and the first two at most 2.
    pub cluster: [u32; 3],
    /// The shared memory.
    pub smem: SmemLayout,
    /// The first input.
    pub a: Matrix,
    /// The second input.
    pub b: Matrix,
    /// The scalars of A and B in a GEAM. An input whose scalar is zero is not read.
    pub input_scalars: Axpby<ScalarParam>,
    /// The epilogue's.
    pub epilogue: EpilogueParams,
    /// The lists of rows.
    pub routing: RoutingParams,
    /// The condition on which it runs.
    pub guard: Guard,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::{Axis, List};

    #[test]
    fn kernels_find_the_entries_that_the_host_does() {
        let list = [700, 0, 90];
        let axes = [Axis { len: 2, stride: -8 }, Axis { len: 3, stride: 0 }, Axis { len: 5, stride: 40 }];
        let listed = Batch { axes, list: Some(List::on_host(&list, 4)) };
        for (batch, address) in [(listed, 800), (Batch { axes, list: None }, 0)] {
            let entries = Entries::new(&batch, 4, address);
            for entry in 0..batch.entries() {
                assert_eq!(
                    entries.offset(entry, |at| 4 * list[(at as usize - 800) / 8] as u64),
                    batch.offset(entry, 4)
                );
            }
        }
        assert_eq!(listed.offset(1 + 2 * (2 + 3 * (4 + 5 * 2)), 4), 4 * (-8 + 160 + 90));
        assert_eq!(Entries::new(&Batch::SINGLE, 4, 0).offset(77, |_| unreachable!()), 0);
    }

    #[test]
    fn entry_axes_reach_any_aligned_distance() {
        for bytes in [0, 16, (1 << 34) - 16, 1 << 34, 0x7F12_3456_7890, 48u64.wrapping_neg()] {
            let [near, far] = EntryAxes::coordinates(bytes).map(u64::from);
            assert_eq!(near * EntryAxes::STRIDES[0] + far * EntryAxes::STRIDES[1], bytes);
        }
    }
}
