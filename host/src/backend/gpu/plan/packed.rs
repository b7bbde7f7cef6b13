//! Sizes the slabs and tiles of the packed kernels, and works out how each operand passes through shared memory.

use oxgemm_core::kernel::{
    BLOCK_THREADS, CHUNK, IndexMap, PACKED_BYTES, PackedOperand, PackedTile, SYSTEM_BYTES, Variant, vector_len,
};
use oxgemm_core::problem::{Operand, Problem, Role, dim};

use super::Planner;
use super::candidate::MOST_BLOCKS;

/// Those that pass through shared memory, in the order of [`PackedTile::operands`].
const ROLES: [Role; 3] = [Role::A, Role::B, Role::C];
/// The most bytes in a GEAM's tile. Larger ones leave too few blocks to wait for memory in turn.
const GEAM_BYTES: u32 = 32 * 1024;
/// A side up to this long is never cut.
const SHORT_SIDE: u64 = 32;
/// A long one is cut at multiples of this, which keeps its pieces as aligned as it is.
const CUT: u64 = 16;

/// A plan for one of the packed kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Packed {
    pub packing: PackedTile,
    pub shared_bytes: u32,
}

impl Packed {
    /// The plan for `problem` on `variant`, unless no slab of it fits in shared memory.
    pub fn new(problem: &Problem<'_>, variant: &Variant, planner: &Planner) -> Option<Self> {
        let Planner { props, overrides, .. } = planner;
        let room = ((props.shared_bytes + SYSTEM_BYTES) / variant.resident_blocks - SYSTEM_BYTES).min(PACKED_BYTES);
        let (slab @ [entries, rows, cols], axis) = slab(problem, room)?;
        let (mut operands, slab_bytes) = lay_out(problem, slab, axis);
        let extent = problem.extent();
        let is_listed = ROLES.map(|role| problem.get(role).is_some_and(|it| it.batch.stride().is_none()));
        let table_bytes = 8 * entries * is_listed.iter().filter(|&&is_listed| is_listed).count() as u32;

        let in_line = extent[axis].div_ceil(slab[axis].into());
        let in_all = if axis == 0 { in_line } else { in_line.saturating_mul(extent[0]) };
        // Every multiprocessor should get some tiles.
        let blocks = overrides.most_clusters.map_or(2 * props.multiprocessors, u32::from);
        let most = in_all / u64::from(blocks);
        let room = if problem.depth().is_some() { room } else { room.min(GEAM_BYTES) };
        let most = most.min((room / (slab_bytes + table_bytes)).into()).max(1);
        // Threads take slabs four at a time.
        let most = if most > 4 { most - most % 4 } else { most };
        let slabs = in_line.div_ceil(in_line.div_ceil(most)) as u32;

        // A slab takes some bytes, so no table has offset zero.
        let mut shared_bytes = slabs * slab_bytes;
        for (operand, _) in operands.iter_mut().zip(is_listed).filter(|(_, is_listed)| *is_listed) {
            (operand.table, shared_bytes) = (shared_bytes, shared_bytes + 8 * entries * slabs);
        }
        let packing = PackedTile {
            entries: extent[0],
            slab,
            axis: axis as u32,
            slab_len: slab[axis].into(),
            slabs,
            slab_bytes,
            has_per_slab_scalars: axis == 0 && problem.has_per_entry_scalars(),
            threads: [cols.div_ceil(variant.tile[1]), rows.div_ceil(variant.tile[0]), entries].map(Into::into),
            operands,
        };
        let packed = Self { packing, shared_bytes };
        (shared_bytes <= PACKED_BYTES && packed.tiles(extent) <= MOST_BLOCKS.into()).then_some(packed)
    }

    /// The tiles in a C of that `extent`.
    pub fn tiles(&self, extent: [u64; 3]) -> u64 {
        (0..3).map(|axis| extent[axis].div_ceil(self.packing.tile()[axis].into())).fold(1, u64::saturating_mul)
    }

    /// The units that threads move in a whole slab, for A, B and C, each with whether they are wide.
    pub fn units(&self) -> [(u32, bool); 3] {
        self.packing.operands.map(|it| if it.wide.units > 0 { (it.wide.units, true) } else { (it.narrow.units, false) })
    }
}

/// A slab's entries, rows and columns, and the axis that it is cut from: whole matrices if they are small, and
/// otherwise a piece along the longer side. It has about a vector of C for each thread, if that fits in `room` bytes.
fn slab(problem: &Problem<'_>, room: u32) -> Option<([u32; 3], usize)> {
    let (extent @ [_, m, n], input) = (problem.extent(), problem.types().a);
    let [size, accumulator] = [input, input.scalar()].map(|element| u64::from(element.size()));
    let bytes = |[entries, rows, cols]: [u64; 3]| {
        let plain = match problem.depth() {
            Some(k) => (rows + cols).saturating_mul(k).saturating_mul(size).saturating_add(rows * cols * accumulator),
            None => 2 * rows * cols * size,
        };
        // Each operand may be padded by a quarter and a chunk, and have a table.
        plain.saturating_add(plain / 4 + 3 * u64::from(CHUNK + 8)).saturating_mul(entries)
    };
    let elements = u64::from(BLOCK_THREADS * vector_len(input));
    let is_cut = m.max(n) > SHORT_SIDE && (m.saturating_mul(n) > 2 * elements || bytes([1, m, n]) > room.into());
    let (axis, multiple) = if is_cut {
        (if m > n { 1 } else { 2 }, CUT)
    } else {
        // So many entries that follow on are whole chunks, in every operand.
        let zeros =
            problem.operands().map(|(_, it)| (it.rows.len.wrapping_mul(it.cols.len * size)).trailing_zeros()).min()?;
        (0, u64::from(CHUNK >> zeros.min(CHUNK.ilog2())))
    };
    let with_len = |len: u64| {
        let mut slab = [1, m, n];
        slab[axis] = len;
        slab
    };
    if bytes(with_len(1)) > 2 * u64::from(PACKED_BYTES) {
        return None;
    }
    let fitting = u64::from(room).saturating_sub(bytes(with_len(0))) / (bytes(with_len(1)) - bytes(with_len(0)));
    let wanted = (elements / with_len(1).iter().product::<u64>() / multiple).max(1) * multiple;
    let len = if fitting >= multiple || is_cut { wanted.min((fitting / multiple).max(1) * multiple) } else { 1 };
    Some((with_len(len.min(extent[axis])).map(|len| len as u32), axis))
}

/// A, B and C for a `slab` cut from `axis`, but for their tables, and the shared memory that it takes.
fn lay_out(problem: &Problem<'_>, slab: [u32; 3], axis: usize) -> ([PackedOperand; 3], u32) {
    let (k, mut operands, mut free) = (problem.depth().map(|k| k as u32), [absent(); 3], 0);
    for (role, packed) in ROLES.into_iter().zip(&mut operands) {
        let Some(operand) = problem.get(role) else { continue };
        let (is_c, size) = (role == Role::C, operand.element.size());
        let format = SmemFormat {
            size: if is_c { operand.element.scalar().size() } else { size },
            unit: if is_c { vector_len(operand.element) } else { CHUNK / size },
            is_padded: k.is_some(),
            may_be_wide: !is_c || !problem.is_fused(),
            merges_entries: !(is_c && problem.has_per_entry_scalars()),
        };
        let ([rows, cols], lens) = (problem.dims(role), [slab[0], slab[1], slab[2], k.unwrap_or(1)]);
        // An operand that does not go along `axis` is the same in every slab.
        let mut strides = [0; 4];
        [strides[dim::BATCH], strides[rows], strides[cols]] =
            [operand.batch.stride().unwrap_or(0), operand.rows.stride, operand.cols.stride];
        let step = strides[axis].wrapping_mul((slab[axis] * size).into());
        *packed =
            PackedOperand { offset: free, step, ..packed_operand(operand, [slab[0], lens[rows], lens[cols]], format) };
        if k.is_some() || !is_c {
            free += (slab[0] * packed.strides[2]).next_multiple_of(128);
        }
    }
    (operands, free.max(128))
}

/// How an operand is held in shared memory.
#[derive(Clone, Copy)]
struct SmemFormat {
    /// The bytes in an element there.
    size: u32,
    /// The elements in a wide unit.
    unit: u32,
    /// Whether lines and entries that would start in the same banks are a chunk further apart.
    is_padded: bool,
    /// Whether it may move in wide units. Fused steps need the row and column of each element.
    may_be_wide: bool,
    /// Whether a unit may span entries.
    merges_entries: bool,
}

/// The index map over `axes`, each a length and its strides in global and in shared memory.
fn index_map(axes: [(u32, i64, u32); 3]) -> IndexMap {
    IndexMap {
        units: axes.iter().map(|axis| axis.0).product(),
        lens: [axes[0].0.max(1).into(), axes[1].0.max(1).into()],
        global: axes.map(|axis| axis.1),
        shared: axes.map(|axis| axis.2),
    }
}

/// An input that a GEAM lacks.
fn absent() -> PackedOperand {
    let nothing = index_map([(0, 0, 0); 3]);
    PackedOperand { wide: nothing, narrow: nothing, step: 0, offset: 0, strides: [0; 3], table: 0 }
}

/// The index maps over `rows` by `cols` of each of `entries` of `operand`, in wide units where the strides allow.
fn packed_operand(operand: &Operand<'_>, [entries, rows, cols]: [u32; 3], format: SmemFormat) -> PackedOperand {
    let (size, ordered) = (operand.element.size(), operand.in_memory_order());
    let [lines, len] = if operand.is_column_major() { [cols, rows] } else { [rows, cols] };
    let padded = |bytes: u32, count: u32, period: u32| {
        bytes + if format.is_padded && count > 1 && bytes.is_multiple_of(period) { CHUNK } else { 0 }
    };
    let pitch = padded(len * format.size, lines, 64);
    let plane = padded(lines * pitch, entries, 32);
    let [along, down, apart] = [ordered.cols.stride, ordered.rows.stride, operand.batch.stride().unwrap_or(0)]
        .map(|stride| stride * i64::from(size));
    let mut axes = [(len, along, format.size), (lines, down, pitch), (entries, apart, plane)];
    let narrow = index_map(axes);

    // Lines that follow on in both memories make one, and then so do entries.
    let mut merged = len;
    for (axis, (count, global, shared)) in axes.iter_mut().enumerate().skip(1) {
        let follows_on = *global == (merged * size).into() && *shared == merged * format.size;
        if *count > 1 && !(follows_on && (axis == 1 || format.merges_entries)) {
            break;
        }
        (merged, *count) = (merged * *count, 1);
    }
    let unit_bytes = format.unit * size;
    let divides = |bytes: i64| bytes % i64::from(unit_bytes) == 0;
    let slabs_are_aligned = if operand.batch.stride().is_none() || axes[2].0 > 1 {
        operand.entry_zeros() >= unit_bytes.ilog2()
    } else {
        divides(operand.address as i64) && divides(apart.wrapping_mul(entries.into()))
    };
    let lines_are_aligned = merged.is_multiple_of(format.unit) && (axes[1].0 == 1 || divides(down));
    let is_wide = format.may_be_wide && ordered.cols.is_contiguous() && lines_are_aligned && slabs_are_aligned;
    axes[0] = (if is_wide { merged / format.unit } else { 0 }, unit_bytes.into(), format.unit * format.size);

    let strides = if operand.is_column_major() { [format.size, pitch, plane] } else { [pitch, format.size, plane] };
    PackedOperand { wide: index_map(axes), narrow, strides, ..absent() }
}
