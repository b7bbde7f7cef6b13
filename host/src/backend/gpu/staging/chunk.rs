//! The pieces in which a slice passes through pinned memory, and the CPU's copies between that and the user's.
//!
//! The CPU's GEAM touches the elements alone, so any strides work, and C's gaps may be another thread's.

use oxgemm_core::problem::{Axis, Batch, List, Operand, Problem, Trapezoid, dim};

use super::operand::HostSlice;
use crate::backend::cpu::Cpu;
use crate::backend::gpu::tiling::{Order, Panel, Tiling};
use crate::error::Error;
use crate::lower::normalise::normalise;

/// The most entries in a chunk, which bounds the list of their addresses.
pub const MOST_ENTRIES: u64 = 1 << 16;

/// A piece of a slice that is one range of bytes on the GPU.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    /// The slice, with lines as its rows.
    slice: HostSlice<'a>,
    /// Its layout within the range.
    packed: Operand<'a>,
    /// The range, within the slice's.
    pub offset: u64,
    pub bytes: usize,
}

fn with_k([entries, rows, cols]: [u64; 3]) -> [u64; 4] {
    [entries, rows, cols, 1]
}

/// The chunks of `slice`, in order, each of at most `most_bytes`.
pub fn chunks(mut slice: HostSlice<'_>, most_bytes: u64) -> impl Iterator<Item = Chunk<'_>> {
    let (mut whole, _) = slice.layout().expect("the slice has a slot");
    if slice.host.is_column_major() {
        (slice.host, whole) = (slice.host.transposed(), whole.transposed());
        slice.start.swap(1, 2);
        slice.len.swap(1, 2);
        slice.trapezoid = slice.trapezoid.map(Trapezoid::transposed);
    }
    let size = u64::from(whole.element.size());
    let strides = [whole.batch.axes[0], whole.rows, whole.cols].map(|axis| axis.stride as u64 * size);
    let mut most = [0, 1, 2].map(|axis| (most_bytes / strides[axis].max(1)).clamp(1, slice.len[axis]));
    if slice.host.batch.stride().is_none() {
        most[0] = most[0].min(MOST_ENTRIES);
    }
    let all = Tiling { extent: with_k(slice.len), panel_len: with_k(most), order: Order::RowMajor }.panels().map(
        move |piece| {
            let (first, len) = (piece.start, [0, 1, 2].map(|axis| piece.len[axis]));
            let mut packed = whole;
            [packed.batch.axes[0].len, packed.rows.len, packed.cols.len] = len;
            Chunk {
                slice: HostSlice { start: [0, 1, 2].map(|axis| slice.start[axis] + first[axis]), len, ..slice },
                packed,
                offset: (0..3).map(|axis| first[axis] * strides[axis]).sum(),
                bytes: ((0..3).map(|axis| (len[axis] - 1) * strides[axis]).sum::<u64>() + size) as usize,
            }
        },
    );
    all.filter(|chunk| !chunk.trapezoid().is_some_and(|it| it.misses(chunk.packed.shape())))
}

impl Chunk<'_> {
    fn trapezoid(&self) -> Option<Trapezoid> {
        self.slice.trapezoid.map(|it| it.skip([self.slice.start[1], self.slice.start[2]]))
    }

    /// Gathers the elements at address `to`. `addresses` needs room for each entry, unless they are evenly spaced.
    ///
    /// # Safety
    /// They must be readable, and the chunk's bytes there writable.
    pub unsafe fn pack(&self, to: u64, addresses: &mut [usize]) -> Result<(), Error> {
        // SAFETY: the caller's.
        unsafe { copy(self.elements(addresses), Operand { address: to, ..self.packed }, self.trapezoid()) }
    }

    /// The reverse of [`Chunk::pack`].
    ///
    /// # Safety
    /// The elements must be C's, and the chunk's bytes at `from` readable.
    pub unsafe fn unpack(&self, from: u64, addresses: &mut [usize]) -> Result<(), Error> {
        // SAFETY: the caller's.
        unsafe { copy(Operand { address: from, ..self.packed }, self.elements(addresses), self.trapezoid()) }
    }

    fn elements<'s>(&'s self, addresses: &'s mut [usize]) -> Operand<'s> {
        let HostSlice { mut host, start, len, .. } = self.slice;
        if host.batch.stride().is_none() && len[0] < host.batch.entries() {
            let addresses = &mut addresses[..len[0] as usize];
            for (entry, address) in (start[0]..).zip(&mut *addresses) {
                *address = host.entry_address(entry) as usize;
            }
            (host.address, host.batch) = (0, Batch { axes: [Axis::UNIT; 3], list: Some(List::on_host(addresses, 1)) });
        }
        Panel { place: [0; 4], start: with_k(start), len: with_k(len) }.narrow(host, [dim::M, dim::N])
    }
}

/// # Safety
/// The operands must have the same shape and entries, and be valid in host memory. `to` must not overlap anything.
unsafe fn copy(from: Operand<'_>, to: Operand<'_>, triangle: Option<Trapezoid>) -> Result<(), Error> {
    // SAFETY: the caller's.
    normalise(Problem { triangle, ..Problem::copy(from, to) })
        .map_or(Ok(()), |problem| unsafe { Cpu::new().run(&problem) })
}
