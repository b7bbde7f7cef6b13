//! Rough cycles of each way to compute a product with a short side. They are fitted to a core with two vector units.

use crate::kernels::Library;
use crate::product::Product;

/// For an instruction that multiplies vectors in a tile, and for one that multiplies or loads them in a dot product.
const TILE_PRODUCT: f32 = 0.45;
const DOT_PRODUCT: f32 = 0.7;
/// For a value of k in a tile, whatever its size, and for a vector that the tile stores.
const TILE_STEP: f32 = 1.6;
const TILE_STORE: f32 = 4.2;
/// For adding up the lanes of a dot product.
const REDUCTION: f32 = 3.0;
/// For transposing four bytes in a square of vectors, and for an element or a short line that is moved alone.
const IN_SQUARE: f32 = 0.55;
const ALONE: f32 = 2.1;
/// For four bytes of an A that is widened first, or is larger than this and so comes from memory.
const FETCH: f32 = 0.3;
const CACHED_WORDS: f32 = (1 << 18) as f32;
/// For a call of a kernel, with the choices around it.
const CALL: f32 = 80.0;

/// The estimates for products on some kernels.
#[derive(Clone, Copy)]
pub struct Cost {
    pub library: Library,
    /// Whether many entries are packed at a time.
    pub is_batch: bool,
}

impl Cost {
    /// On the microkernel.
    #[inline(always)]
    pub fn of_tiles(self, product @ &Product { a, b, lens: [m, n, k], .. }: &Product) -> f32 {
        let (kernels, parts) = (self.library.of(b.element), parts(product));
        let whole = n >> kernels.lanes.ilog2();
        let partial = usize::from(n & (kernels.lanes - 1) > 0);
        let panels = ((whole + kernels.vectors - 1) >> kernels.vectors.ilog2()) + partial;
        let (vectors, tiles) = ((m * (whole + partial)) as f32, ((m * parts).div_ceil(6) * panels) as f32);
        let packing = if b.has_contiguous_rows() { 0.0 } else { self.of_transposing(product, [k, n]) };
        let steps = (parts as f32 * vectors * TILE_PRODUCT + tiles * TILE_STEP) * k as f32;
        let of_a = m as f32 * k as f32 * words(product);
        let fetching = if a.has_accumulator_type() && of_a < CACHED_WORDS { 0.0 } else { of_a * FETCH };
        steps + vectors * TILE_STORE + packing + fetching + self.of_output(product)
    }

    /// On the dot kernel.
    #[inline(always)]
    pub fn of_dots(self, product @ &Product { a, lens: [m, n, k], .. }: &Product) -> f32 {
        let (lanes, rows) = (self.library.of(a.element).lanes, m * parts(product));
        let cols = if m * n == 1 { 1 } else { n.next_multiple_of(4) };
        let (sums, vectors) = (rows as f32 * cols as f32, ((k + lanes - 1) >> lanes.ilog2()) as f32);
        let loads = rows.div_ceil(6) as f32 * cols as f32;
        let packing = if a.has_contiguous_rows() { 0.0 } else { self.of_transposing(product, [m, k]) };
        (sums + loads) * DOT_PRODUCT * vectors + sums * REDUCTION + packing + self.of_output(product)
    }

    /// With an entry in each lane, for which every element is transposed.
    pub fn of_lanes(product @ &Product { a, lens: [m, n, k], .. }: &Product) -> f32 {
        let each = if a.has_accumulator_type() { 1.5 * IN_SQUARE * words(product) } else { 0.75 * ALONE };
        (m * k + k * n + m * n) as f32 * each - CALL / 4.0
    }

    #[inline(always)]
    fn of_output(self, product @ &Product { c, lens: [m, n, _], .. }: &Product) -> f32 {
        if c.is_column_major() && m > 1 { self.of_transposing(product, [m, n]) } else { 0.0 }
    }

    /// Of turning columns with that shape into rows, or back.
    #[inline(always)]
    fn of_transposing(self, product: &Product, [rows, cols]: [usize; 2]) -> f32 {
        let (words, elements) = (words(product), rows as f32 * cols as f32);
        let short = if self.is_batch { rows } else { rows.min(cols) };
        let is_thin = short == rows && (self.is_batch || cols >= 24) && product.a.has_accumulator_type();
        let moves = match short as f32 * words >= 8.0 {
            _ if words > 2.0 => elements * ALONE,
            true => elements * words * IN_SQUARE,
            false if is_thin => cols as f32 * ALONE,
            false => elements * ALONE,
        };
        if self.is_batch { moves } else { moves + CALL }
    }
}

/// The real numbers in an element.
#[inline(always)]
fn parts(product: &Product) -> usize {
    1 + usize::from(product.a.element.is_complex())
}

/// The size of an accumulator, in units of four bytes.
#[inline(always)]
fn words(product: &Product) -> f32 {
    (product.a.element.scalar().size() / 4) as f32
}
