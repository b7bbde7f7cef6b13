//! How a product is cut into tasks.

use super::blocking;
use super::method::Method;
use crate::grid::Grid;
use crate::kernels::Library;
use crate::matrix::even_chunk;
use crate::product::Product;
use crate::runtime::workspace::{Workspace, padded};

/// With more tasks than this for each thread, one that is late hardly matters.
pub const MAX_WAVES: u64 = 8;

/// Whether `workers` that share so many `cycles` should steal work. That pays where tasks pack B, and last longer than
/// a thread takes to wake.
pub fn stealing_pays(method: Method, cycles: f64, workers: usize) -> bool {
    matches!(method, Method::Blocked(blocking) if blocking.packs[1])
        && workers > 1
        && cycles > 100_000.0 * workers as f64
}

/// The bytes that `rows` by `cols` accumulators take in a workspace.
pub fn accumulator_bytes(product: &Product, [rows, cols]: [usize; 2]) -> usize {
    rows.saturating_mul(padded(cols.min(1 << 24) * product.c.element.scalar().size() as usize))
}

/// The slices to split k into, so that a small C gives work to many threads. It does not depend on their number.
pub fn split_k(method: Method, product: &Product, entries: u64) -> usize {
    const MAX_TASKS: usize = 64;
    let ([m, n, k], entries) = (product.lens, entries.min(MAX_TASKS as u64) as usize);
    // The reduction must stay cheap beside each slice's product.
    let min_depth = 256.max((1 << 18) / m.saturating_mul(n)).max(m.min(n).saturating_mul(16));
    let fitting = Workspace::SplitK.max_bytes() / entries / accumulator_bytes(product, [m, n]);
    // Memory is only fast in long runs, which blocks of C would cut in one method, and slices of k in the other.
    let blocks = match method {
        Method::Dot { .. } => n / 16,
        _ => (m / 128).max(1) * (n / if m < 128 { 4096 } else { 128 }).max(1),
    };
    1 << (k / min_depth).min(MAX_TASKS / entries / blocks.max(1)).min(fitting).max(1).ilog2()
}

/// The block of C with which `workers` finish `outputs` matrices soonest. If `is_fused`, it must fit in a buffer.
pub fn block(
    library: Library,
    method: Method,
    product: &Product,
    is_fused: bool,
    steals: bool,
    outputs: u64,
    workers: usize,
) -> [usize; 2] {
    let ([m, n, _], [mr, nr]) = (product.lens, library.of(product.a.element).tile());
    // What a task spends on each of its rows and on each of its columns, in elements of C.
    let packing = 16 * library.of(product.a.element).vectors;
    let (units, overheads, max_cols) = match method {
        Method::Small => return [m, n],
        Method::Dot { .. } => ([m, 24], [8, 0], 1008),
        Method::Blocked(blocking) if blocking.packs[0] => ([mr, nr], [packing, packing], blocking::MAX_NC),
        Method::Blocked(blocking) if blocking.packs[1] => ([mr, nr], [packing / 4, packing], blocking.max_nc(product)),
        Method::Blocked(_) => ([mr, nr], [8 * nr, packing], blocking::MAX_NC),
    };
    let min_across = n.div_ceil(max_cols.max(units[1]) / units[1] * units[1]);
    let workers = workers as u64;
    let max_cuts = if workers == 1 { 1 } else { (MAX_WAVES * workers).div_ceil(outputs) as usize };
    // The share of a task by which the slowest thread is late. Without stealing, smaller tasks even that out.
    let straggling = 0.03 + if steals { 0.0 } else { 0.25 * f64::from(workers.ilog2().saturating_sub(1)) };
    let mut best = (f64::MAX, [m, n]);
    for across in min_across..(min_across + max_cuts).min(n.div_ceil(units[1]) + 1) {
        let cols = n.div_ceil(across).next_multiple_of(units[1]).min(n);
        let max_rows = if is_fused || method.needs_buffer(product) {
            Workspace::Accumulators.max_bytes() / accumulator_bytes(product, [1, cols])
        } else {
            m
        };
        let min_down = if max_rows >= m { 1 } else { m.div_ceil(even_chunk(m, max_rows, units[0])) };
        let end_down = (min_down + max_cuts.div_ceil(across - min_across + 1)).min(m.div_ceil(units[0]) + 1);
        for down in min_down..end_down {
            let rows = m.div_ceil(down).next_multiple_of(units[0]).min(m);
            let waves = (outputs * Grid { shape: [m, n], block: [rows, cols] }.len()).div_ceil(workers) as f64;
            let time = (waves + straggling) * (rows + overheads[1]) as f64 * (cols + overheads[0]) as f64;
            if time < best.0 {
                best = (time, [rows, cols]);
            }
        }
    }
    best.1
}
