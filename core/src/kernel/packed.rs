//! How the packed kernels move a tile, whose size the host picks, between global and shared memory.
//!
//! A tile is a row of *slabs*, all laid out alike and evenly spaced. A slab is some whole entries, or a piece of a thin
//! one, with about a vector of C for each thread. Finding a place in a slab takes several divisions, which would bound
//! the speed. So a thread finds its place once, and then takes that place in every slab.

use crate::types::Divisor;

/// One operand's part of a slab, as a box of units with three axes, innermost first. Threads take units in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct IndexMap {
    /// The units in a whole slab, or zero if the operand has no such map.
    pub units: u32,
    /// The lengths of the first two axes.
    pub lens: [Divisor<u32>; 2],
    /// The bytes in a step along each axis, in shared memory.
    pub shared: [u32; 3],
    /// The same in global memory. A batch that is not evenly spaced has a table in place of the last.
    pub global: [i64; 3],
}

impl IndexMap {
    /// Where unit number `unit` lies along each axis.
    #[inline]
    pub fn place(&self, unit: u32) -> [u32; 3] {
        let (line, first) = self.lens[0].divide(unit);
        let (third, second) = self.lens[1].divide(line);
        [first, second, third]
    }
}

/// Where one operand's part of a slab lies, in global and in shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct PackedOperand {
    /// For whole slabs. Its units are an input's chunks or C's vectors, and axes that follow on are merged.
    pub wide: IndexMap,
    /// For any slab: elements, lines and entries. The lines are as the operand's `column_major` says.
    pub narrow: IndexMap,
    /// The bytes from one slab to the next in global memory, beyond what a table gives.
    pub step: i64,
    /// The offset of its part of a slab in shared memory. For C that holds a product's accumulators.
    pub offset: u32,
    /// The bytes there from one row to the next, from one column to the next, and from one entry to the next.
    pub strides: [u32; 3],
    /// The offset of the table of the tile's entries' addresses, or zero if they are evenly spaced.
    pub table: u32,
}

impl PackedOperand {
    /// The offset of an element in the operand's part of a slab.
    #[inline]
    pub fn within(&self, [row, col, entry]: [u32; 3]) -> u32 {
        row * self.strides[0] + col * self.strides[1] + entry * self.strides[2]
    }
}

/// The first parameter of a packed kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct PackedTile {
    /// The entries of C in all.
    pub entries: u64,
    /// A slab's entries, rows and columns.
    pub slab: [u32; 3],
    /// The one of those axes along which slabs follow one another.
    pub axis: u32,
    /// A slab's length on that axis.
    pub slab_len: Divisor<u32>,
    /// The slabs in a tile.
    pub slabs: u32,
    /// The bytes from one to the next in shared memory.
    pub slab_bytes: u32,
    /// Whether each slab has scalars of its own.
    pub has_per_slab_scalars: bool,
    /// For a product: the threads across an entry, those down it, and a slab's entries.
    pub threads: [Divisor<u32>; 3],
    /// A, B and C.
    pub operands: [PackedOperand; 3],
}

impl PackedTile {
    /// A slab's entries, rows and columns, with `len` in place of its own along the axis.
    #[inline]
    pub fn with_len(&self, len: u32) -> [u32; 3] {
        let on = |axis: usize| if axis as u32 == self.axis { len } else { self.slab[axis] };
        [on(0), on(1), on(2)]
    }

    /// A tile's entries, rows and columns.
    #[inline]
    pub fn tile(&self) -> [u32; 3] {
        self.with_len(self.slabs * self.slab_len.value())
    }

    /// The entries from one slab to the next.
    #[inline]
    pub fn entry_step(&self) -> u32 {
        if self.axis == 0 { self.slab[0] } else { 0 }
    }
}
