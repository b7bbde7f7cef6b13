//! The tiles of the kernels for tiny and thin matrices.
//!
//! A block takes many entries, or a long piece of a thin one, as the host's [`PackedTile`] says. It copies the inputs
//! to shared memory in their own order, as flat 16-byte chunks where it can. So the shape affects only the arithmetic
//! on shared addresses, and never how well global accesses coalesce.

use core::mem::zeroed;

use oxgemm_core::kernel::{BLOCK_THREADS, CHUNK, Coord, IndexMap, Matrix, PackedOperand, PackedTile, Params};

use super::vectors::{IN_FLIGHT, Positions, Vectors};
use super::window::entry_address;
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{block_idx_x, opaque, opaque_each_time, sync_threads, thread_idx_x};

/// A block's tile, which spans one or more entries.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub tile: &'a PackedTile,
    pub corner: Coord,
    /// The slabs that are wholly inside C.
    pub whole: u32,
    /// The entries, rows and columns that exist of the slab after those. It has no entries if there is none.
    pub rest: [u32; 3],
}

impl<'a> Group<'a> {
    /// This block's tile, once the previous kernel has ended.
    pub fn own(tile: &'a PackedTile, params: &Params) -> Self {
        let first = params.scheduler.corner(block_idx_x().into());
        let corner = Coord { entry: first.entry * u64::from(tile.tile()[0]), ..first };
        let left = match tile.axis {
            0 => tile.entries - corner.entry,
            1 => params.m - corner.row,
            _ => params.n - corner.col,
        };
        let (whole, len) = tile.slab_len.divide(left.min((tile.slabs * tile.slab_len.value()).into()) as u32);
        let [entries, rows, cols] = tile.with_len(len);
        wait_for_previous_kernel();
        launch_dependents();
        Self { tile, corner, whole, rest: [if len == 0 { 0 } else { entries }, rows, cols] }
    }

    pub fn has_rest(self) -> bool {
        self.rest[0] != 0
    }

    /// The entries that exist.
    fn entries(self) -> u32 {
        if self.tile.axis == 0 { self.whole * self.tile.slab[0] + self.rest[0] } else { 1 }
    }

    /// The shared address of slab number `slab`.
    pub fn slab_address(self, slab: u32) -> u32 {
        shared_base() + slab * self.tile.slab_bytes
    }
}

/// One operand's part of a group.
#[derive(Clone, Copy)]
pub struct OperandIterator<'a> {
    pub group: Group<'a>,
    pub layout: PackedOperand,
    /// The address of the first element, or with a table its distance from an entry's address.
    corner: u64,
    /// The elements of a line, the lines and the entries that exist of the slab after the whole ones.
    rest: [u32; 3],
}

/// The same unit of every slab.
#[derive(Clone, Copy)]
pub struct UnitPlace {
    /// The slabs that have it.
    pub slabs: u32,
    /// In the first of them: its entry, its offset in the operand's part, and its address as
    /// [`OperandIterator::corner`] counts.
    pub entry: u32,
    pub within: u32,
    pub address: u64,
}

impl<'a> OperandIterator<'a> {
    /// The group's entries of `matrix` from row and column `first` on, with elements of `size`. The slab after the
    /// whole ones has `rows` and `cols` of it.
    ///
    /// # Safety
    /// The whole block must call this together. The layout must be the matrix's.
    pub unsafe fn new(
        &layout: &PackedOperand,
        matrix: &Matrix,
        size: u32,
        group: Group<'a>,
        first: [u64; 2],
        [rows, cols]: [u32; 2],
    ) -> Self {
        let within = (first[0] as i64 * matrix.row_stride + first[1] as i64 * matrix.col_stride) * i64::from(size);
        let mut corner = within as u64;
        if layout.table == 0 {
            corner = matrix.address.wrapping_add_signed(within + group.corner.entry as i64 * layout.narrow.global[2]);
        } else {
            let mut entry = thread_idx_x();
            while entry < group.entries() {
                let address = entry_address(matrix, group.corner.entry + u64::from(entry));
                shared::store(shared_base() + layout.table + 8 * entry, address);
                entry += BLOCK_THREADS;
            }
            sync_threads();
        }
        let [len, lines] = if matrix.column_major { [rows, cols] } else { [cols, rows] };
        Self { group, layout, corner, rest: [len, lines, group.rest[0]] }
    }

    pub fn unit_place<const WIDE: bool>(&self, unit: u32) -> UnitPlace {
        let map @ IndexMap { shared, global, .. } = if WIDE { self.layout.wide } else { self.layout.narrow };
        let [x, y, entry] = map.place(unit);
        let is_in_rest = !WIDE & (x < self.rest[0]) & (y < self.rest[1]) & (entry < self.rest[2]);
        let bytes = i64::from(x) * global[0] + i64::from(y) * global[1] + i64::from(entry) * global[2];
        let (slabs, within) =
            (self.group.whole + u32::from(is_in_rest), x * shared[0] + y * shared[1] + entry * shared[2]);
        UnitPlace { slabs, entry, within, address: self.corner.wrapping_add_signed(bytes) }
    }

    /// The global addresses of some units, each in its own slab, and whether they exist.
    pub fn locate<const COUNT: usize>(&self, unit: impl Fn(usize) -> (UnitPlace, u32)) -> Vectors<COUNT> {
        // SAFETY: zero is valid for every field.
        let mut vectors: Vectors<COUNT> = unsafe { zeroed() };
        for i in 0..COUNT {
            let (place, slab) = unit(i);
            vectors.inside[i] = slab < place.slabs;
            vectors.addresses[i] = place.address.wrapping_add_signed(i64::from(slab) * self.layout.step);
        }
        if self.layout.table != 0 {
            for i in 0..COUNT {
                let entry = unit(i).0.entry + unit(i).1 * self.group.tile.entry_step();
                // SAFETY: the table has every entry that exists.
                let listed =
                    unsafe { shared::load_if(vectors.inside[i], shared_base() + self.layout.table + 8 * entry) };
                vectors.addresses[i] = vectors.addresses[i].wrapping_add(listed);
            }
        }
        vectors
    }

    /// Starts to copy an input to its part of each slab, with each offset there passed through `arrange`. It is there
    /// after [`shared::wait_for_copies`].
    ///
    /// # Safety
    /// The input must hold `T`. `arrange` must keep each 16 bytes together.
    pub unsafe fn load<T: Copy>(&self, arrange: impl Fn(u32) -> u32) {
        let slot =
            |place: UnitPlace, slab: u32| self.group.slab_address(slab) + self.layout.offset + arrange(place.within);
        let mut unit = thread_idx_x();
        while unit < opaque(self.layout.wide.units) {
            let (place, mut first) = (self.unit_place::<true>(unit), 0);
            while first < opaque(place.slabs) {
                let chunks = self.locate::<IN_FLIGHT>(|i| (place, first + i as u32));
                for i in 0..IN_FLIGHT {
                    if chunks.inside[i] {
                        let to = slot(place, first + i as u32);
                        shared::start_copy(to, chunks.addresses[i], CHUNK, shared::Extent::All);
                    }
                }
                first += IN_FLIGHT as u32;
            }
            unit += BLOCK_THREADS;
        }

        // Elements pass through registers, and there may be just one slab. So several units go together.
        const TOGETHER: usize = 3;
        let slabs = self.group.whole + u32::from(self.group.has_rest());
        let staged = if self.layout.wide.units > 0 { self.group.whole } else { 0 };
        let (mut first, units) = (thread_idx_x(), opaque(if staged < slabs { self.layout.narrow.units } else { 0 }));
        while first < units {
            let mut places: [UnitPlace; TOGETHER] = zeroed();
            for i in 0..TOGETHER {
                let unit = first + i as u32 * BLOCK_THREADS;
                places[i] = self.unit_place::<false>(unit);
                places[i].slabs *= u32::from(unit < units);
            }
            let mut slab = staged;
            while slab < opaque(slabs) {
                let from = self.locate::<TOGETHER>(|i| (places[i], opaque_each_time(slab)));
                let mut elements: [T; TOGETHER] = zeroed();
                for i in 0..TOGETHER {
                    elements[i] = global::load_element_if(from.inside[i], from.addresses[i]);
                }
                for i in 0..TOGETHER {
                    if from.inside[i] {
                        shared::store(slot(places[i], slab), elements[i]);
                    }
                }
                slab += 1;
            }
            first += TOGETHER as u32 * BLOCK_THREADS;
        }
    }

    /// Where element number `unit` of a slab of C lies in its entry.
    pub fn positions(&self, unit: u32, slab: u32) -> Positions {
        let (Group { tile, corner, .. }, [col, row, _]) = (self.group, self.layout.narrow.place(unit));
        let skipped = |axis: u32| if tile.axis == axis { slab * tile.slab_len.value() } else { 0 };
        let first = [corner.row + u64::from(row + skipped(1)), corner.col + u64::from(col + skipped(2))];
        Positions { first, step: [0; 2] }
    }
}
