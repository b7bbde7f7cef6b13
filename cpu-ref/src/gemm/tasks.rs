//! How a product is cut into tasks.

use super::blocked;
use super::method::Method;
use crate::grid::Grid;
use crate::kernels::Library;
use crate::matrix::even_piece;
use crate::product::Product;
use crate::runtime::workspace::{Workspace, padded};

/// With more tasks than this for each thread, one that is late hardly matters.
pub const MOST_WAVES: u64 = 8;

/// Whether `workers` that share so many `clocks` should help each other at the end. That pays where tasks pack B, and last
/// longer than a thread takes to wake.
pub fn welcomes_help(method: Method, clocks: f64, workers: usize) -> bool {
    matches!(method, Method::Blocked(blocked) if blocked.packs[1]) && workers > 1 && clocks > 100_000.0 * workers as f64
}

/// The bytes that the sums of `rows` by `cols` take in a workspace.
pub fn sums_bytes(product: &Product, [rows, cols]: [usize; 2]) -> usize {
    rows.saturating_mul(padded(cols.min(1 << 24) * product.c.element.scalar().size() as usize))
}

/// The parts to split k into, so that a small C gives work to many threads. Their number plays no part in it.
pub fn parts(method: Method, product: &Product, entries: u64) -> usize {
    const MOST_TASKS: usize = 64;
    let ([m, n, k], entries) = (product.lens, entries.min(MOST_TASKS as u64) as usize);
    // Adding up the parts must stay a trifle beside each one's product.
    let least_depth = 256.max((1 << 18) / m.saturating_mul(n)).max(m.min(n).saturating_mul(16));
    let room = Workspace::Parts.most_bytes() / entries / sums_bytes(product, [m, n]);
    // Memory is only fast in long runs, which blocks of C would cut in one method, and parts of k in the other.
    let blocks = match method {
        Method::Dots { .. } => n / 16,
        _ => (m / 128).max(1) * (n / if m < 128 { 4096 } else { 128 }).max(1),
    };
    1 << (k / least_depth).min(MOST_TASKS / entries / blocks.max(1)).min(room).max(1).ilog2()
}

/// The block of C that gets `planes` of them done soonest by `workers`. A product that `is_fused` never adds up in C.
pub fn block(
    library: Library,
    method: Method,
    product: &Product,
    is_fused: bool,
    is_helped: bool,
    planes: u64,
    workers: usize,
) -> [usize; 2] {
    let ([m, n, _], [height, width]) = (product.lens, library.of(product.a.element).tile());
    // What a task spends on each of its rows and on each of its columns, in elements of C.
    let packing = 16 * library.of(product.a.element).vectors;
    let (units, overheads, most_cols) = match method {
        Method::Small => return [m, n],
        Method::Dots { .. } => ([m, 24], [8, 0], 1008),
        Method::Blocked(blocked) if blocked.packs[0] => ([height, width], [packing, packing], blocked::MOST_COLS),
        Method::Blocked(blocked) if blocked.packs[1] => {
            ([height, width], [packing / 4, packing], blocked.most_cols(product))
        }
        Method::Blocked(_) => ([height, width], [8 * width, packing], blocked::MOST_COLS),
    };
    let least_across = n.div_ceil(most_cols.max(units[1]) / units[1] * units[1]);
    let workers = workers as u64;
    let most_cuts = if workers == 1 { 1 } else { (MOST_WAVES * workers).div_ceil(planes) as usize };
    // The share of a task by which the slowest thread is late. Without help, smaller tasks even that out.
    let straggling = 0.03 + if is_helped { 0.0 } else { 0.25 * f64::from(workers.ilog2().saturating_sub(1)) };
    let mut best = (f64::MAX, [m, n]);
    for across in least_across..(least_across + most_cuts).min(n.div_ceil(units[1]) + 1) {
        let cols = n.div_ceil(across).next_multiple_of(units[1]).min(n);
        let most_rows = if is_fused || method.needs_sums(product) {
            Workspace::Sums.most_bytes() / sums_bytes(product, [1, cols])
        } else {
            m
        };
        let least_down = if most_rows >= m { 1 } else { m.div_ceil(even_piece(m, most_rows, units[0])) };
        for down in
            least_down..(least_down + most_cuts.div_ceil(across - least_across + 1)).min(m.div_ceil(units[0]) + 1)
        {
            let rows = m.div_ceil(down).next_multiple_of(units[0]).min(m);
            let waves = (planes * Grid { shape: [m, n], block: [rows, cols] }.len()).div_ceil(workers) as f64;
            let time = (waves + straggling) * (rows + overheads[1]) as f64 * (cols + overheads[0]) as f64;
            if time < best.0 {
                best = (time, [rows, cols]);
            }
        }
    }
    best.1
}
