//! One operand's part of a group, between global and shared memory.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::kernel::{BLOCK_THREADS, CHUNK, EpilogueParams, Matrix, PackedOperand, Walk};

use super::Group;
use crate::device::arithmetic::DeviceElement;
use crate::device::memory::{global, shared, shared_base};
use crate::device::outlined::recipe;
use crate::device::thread::{opaque, opaque_each_time, sync_threads, thread_idx_x};
use crate::epilogue::Ending;
use crate::fusion::Places;
use crate::tile::{IN_FLIGHT, Runs, entry_address};

/// One operand's part of a group.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    group: Group<'a>,
    passage: PackedOperand,
    /// The address of the first element, or with a table its distance from an entry's address.
    corner: u64,
    /// The elements of a line, the lines and the entries that exist of the slab after the whole ones.
    rest: [u32; 3],
}

/// The same unit of every slab.
#[derive(Clone, Copy)]
struct Strand {
    /// The slabs that have it.
    slabs: u32,
    /// In the first of them: its entry, its offset in the operand's part, and its address as [`Port::corner`] counts.
    entry: u32,
    within: u32,
    address: u64,
}

impl<'a> Port<'a> {
    /// The group's entries of `matrix` from row and column `first` on, with elements of `size`. The slab after the
    /// whole ones has `rows` and `cols` of it.
    ///
    /// # Safety
    /// The whole block must call this together. The passage must be the matrix's.
    pub unsafe fn open(
        &passage: &PackedOperand,
        matrix: &Matrix,
        size: u32,
        group: Group<'a>,
        first: [u64; 2],
        [rows, cols]: [u32; 2],
    ) -> Self {
        let within = (first[0] as i64 * matrix.row_stride + first[1] as i64 * matrix.col_stride) * i64::from(size);
        let mut corner = within as u64;
        if passage.table == 0 {
            corner = matrix.address.wrapping_add_signed(within + group.corner.entry as i64 * passage.narrow.global[2]);
        } else {
            let mut entry = thread_idx_x();
            while entry < group.entries() {
                let address = entry_address(matrix, group.corner.entry + u64::from(entry));
                shared::store(shared_base() + passage.table + 8 * entry, address);
                entry += BLOCK_THREADS;
            }
            sync_threads();
        }
        let [len, lines] = if matrix.column_major { [rows, cols] } else { [cols, rows] };
        Self { group, passage, corner, rest: [len, lines, group.rest[0]] }
    }

    fn strand<const WIDE: bool>(&self, unit: u32) -> Strand {
        let walk @ Walk { shared, global, .. } = if WIDE { self.passage.wide } else { self.passage.narrow };
        let [x, y, entry] = walk.place(unit);
        let is_in_rest = !WIDE & (x < self.rest[0]) & (y < self.rest[1]) & (entry < self.rest[2]);
        let bytes = i64::from(x) * global[0] + i64::from(y) * global[1] + i64::from(entry) * global[2];
        Strand {
            slabs: self.group.whole + u32::from(is_in_rest),
            entry,
            within: x * shared[0] + y * shared[1] + entry * shared[2],
            address: self.corner.wrapping_add_signed(bytes),
        }
    }

    /// The global addresses of each strand's unit in a slab, and whether it exists.
    fn locate<const COUNT: usize>(&self, unit: impl Fn(usize) -> (Strand, u32)) -> Runs<COUNT> {
        // SAFETY: zero is valid for every field.
        let mut runs: Runs<COUNT> = unsafe { zeroed() };
        for i in 0..COUNT {
            let (strand, slab) = unit(i);
            runs.inside[i] = slab < strand.slabs;
            runs.addresses[i] = strand.address.wrapping_add_signed(i64::from(slab) * self.passage.step);
        }
        if self.passage.table != 0 {
            for i in 0..COUNT {
                let entry = unit(i).0.entry + unit(i).1 * self.group.packing.entry_step();
                // SAFETY: the table has every entry that exists.
                let listed = unsafe { shared::load_if(runs.inside[i], shared_base() + self.passage.table + 8 * entry) };
                runs.addresses[i] = runs.addresses[i].wrapping_add(listed);
            }
        }
        runs
    }

    /// Starts to copy an input to its part of each slab, with each offset there passed through `arrange`. It is there
    /// after [`shared::wait_for_copies`].
    ///
    /// # Safety
    /// The input must hold `T`. `arrange` must keep each 16 bytes together.
    pub unsafe fn stage<T: Copy>(&self, arrange: impl Fn(u32) -> u32) {
        let slot =
            |strand: Strand, slab: u32| self.group.slab_address(slab) + self.passage.offset + arrange(strand.within);
        let mut unit = thread_idx_x();
        while unit < opaque(self.passage.wide.units) {
            let (strand, mut first) = (self.strand::<true>(unit), 0);
            while first < opaque(strand.slabs) {
                let chunks = self.locate::<IN_FLIGHT>(|i| (strand, first + i as u32));
                for i in 0..IN_FLIGHT {
                    if chunks.inside[i] {
                        shared::start_copy(
                            slot(strand, first + i as u32),
                            chunks.addresses[i],
                            CHUNK,
                            shared::Extent::All,
                        );
                    }
                }
                first += IN_FLIGHT as u32;
            }
            unit += BLOCK_THREADS;
        }

        // Elements pass through registers, and there may be just one slab. So several strands go together.
        const TOGETHER: usize = 3;
        let slabs = self.group.whole + u32::from(self.group.has_rest());
        let staged = if self.passage.wide.units > 0 { self.group.whole } else { 0 };
        let (mut first, units) = (thread_idx_x(), opaque(if staged < slabs { self.passage.narrow.units } else { 0 }));
        while first < units {
            let mut strands: [Strand; TOGETHER] = zeroed();
            for i in 0..TOGETHER {
                let unit = first + i as u32 * BLOCK_THREADS;
                strands[i] = self.strand::<false>(unit);
                strands[i].slabs *= u32::from(unit < units);
            }
            let mut slab = staged;
            while slab < opaque(slabs) {
                let from = self.locate::<TOGETHER>(|i| (strands[i], opaque_each_time(slab)));
                let mut elements: [T; TOGETHER] = zeroed();
                for i in 0..TOGETHER {
                    elements[i] = global::load_element_if(from.inside[i], from.addresses[i]);
                }
                for i in 0..TOGETHER {
                    if from.inside[i] {
                        shared::store(slot(strands[i], slab), elements[i]);
                    }
                }
                slab += 1;
            }
            first += TOGETHER as u32 * BLOCK_THREADS;
        }
    }

    /// Where element number `unit` of a slab of C lies in its entry.
    fn places(&self, unit: u32, slab: u32) -> Places {
        let (Group { packing, corner, .. }, [col, row, _]) = (self.group, self.passage.narrow.place(unit));
        let skipped = |axis: u32| if packing.axis == axis { slab * packing.slab_len.value() } else { 0 };
        Places {
            first: [corner.row + u64::from(row + skipped(1)), corner.col + u64::from(col + skipped(2))],
            step: [0; 2],
        }
    }

    /// Finishes C from `sums`, for inputs of type `T` with runs of `RUN`, in rounds of `COUNT` slabs.
    ///
    /// # Safety
    /// This must be the group's port on `epilogue.c`, and the sums ready. With a fused recipe it must have no wide walk.
    pub unsafe fn drain<T: DeviceElement, const RUN: usize, const COUNT: usize>(
        &self,
        epilogue: &EpilogueParams,
        sums: impl SlabSums<T::Scalar>,
    ) {
        if self.passage.wide.units > 0 && !self.group.has_rest() {
            self.drain_units::<T, RUN, COUNT, true>(epilogue, sums);
        } else {
            self.drain_units::<T, 1, COUNT, false>(epilogue, sums);
        }
    }

    /// # Safety
    /// As for [`Port::drain`], and the walk's unit must be `LEN` elements.
    unsafe fn drain_units<T: DeviceElement, const LEN: usize, const COUNT: usize, const WIDE: bool>(
        &self,
        epilogue: &EpilogueParams,
        sums: impl SlabSums<T::Scalar>,
    ) {
        let Group { packing, corner, .. } = self.group;
        // The runs of a round share the branches on their weights, so they must share the weights. A fused
        // recipe takes one element at a time.
        let count = if packing.has_per_slab_scalars || recipe().is_fused() { 1 } else { COUNT as u32 };
        let mut unit = thread_idx_x();
        while unit < opaque(if WIDE { self.passage.wide.units } else { self.passage.narrow.units }) {
            let (strand, mut first) = (self.strand::<WIDE>(unit), 0);
            let offsets = sums.find::<LEN>(unit * LEN as u32, strand.within);
            while first < opaque(strand.slabs) {
                let round = Strand { slabs: strand.slabs.min(first + count), ..strand };
                let c = self.locate::<COUNT>(|i| (round, first + i as u32));
                let slab = |i: usize| self.group.slab_address((first + i as u32).min(packing.slabs - 1));
                // A walk merges entries only if they are weighted alike.
                let entry = || corner.entry + u64::from(strand.entry + first * packing.entry_step());
                let read = || sums.read(&offsets, from_fn(slab), entry);
                let ending = Ending::<T>::new(epilogue, entry);
                let ending = if WIDE { ending.without_fusion() } else { ending };
                ending.write::<LEN, COUNT>(read, &c, self.places(unit, first), WIDE);
                first += count;
            }
            unit += BLOCK_THREADS;
        }
    }
}

/// A group's finished sums.
pub trait SlabSums<S>: Copy {
    /// The offsets in a slab from which a run of sums is read: for each element, one for each term. The run starts at
    /// that `number` in C's order, and that far `within` C's own part.
    fn find<const LEN: usize>(self, number: u32, within: u32) -> [[u32; LEN]; 2];

    /// Reads that run of each of `slabs`, weighted as `entry` is.
    ///
    /// # Safety
    /// The slabs must be shared addresses of the group's.
    unsafe fn read<const LEN: usize, const COUNT: usize>(
        self,
        offsets: &[[u32; LEN]; 2],
        slabs: [u32; COUNT],
        entry: impl Fn() -> u64,
    ) -> [[S; LEN]; COUNT];
}
