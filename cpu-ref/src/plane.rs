//! Typed access to one entry of an operand, a line at a time.

use oxgemm_core::epilogue::Weights;
use oxgemm_core::problem::{Operand, Weight};
use oxgemm_core::schedule::Tile;
use oxgemm_core::{Element, Scalar};

/// What lies below and to the right of one element of a matrix.
///
/// It never makes a reference or a slice: the gaps may be another thread's, and C may be uninitialised.
#[derive(Clone, Copy)]
pub struct Plane<T> {
    corner: *mut T,
    row_stride: isize,
    col_stride: isize,
    conjugate: bool,
}

impl<T: Element> Plane<T> {
    /// The plane of `operand`, which holds `T`, that starts at `corner`.
    pub fn new(operand: &Operand<'_>, Tile { entry, row, col }: Tile) -> Self {
        let (row_stride, col_stride) = (operand.rows.stride, operand.cols.stride);
        let within = (row as i64 * row_stride + col as i64 * col_stride) * size_of::<T>() as i64;
        Self {
            corner: std::ptr::with_exposed_provenance_mut(
                operand.entry_address(entry).wrapping_add_signed(within) as usize
            ),
            row_stride: row_stride as isize,
            col_stride: col_stride as isize,
            conjugate: operand.conjugate,
        }
    }

    /// Calls `visit` with each of `values` and the matching element of a row from column `col` on.
    ///
    /// Contiguous rows have a loop of their own, which the compiler vectorises.
    #[inline(always)]
    fn walk<V>(&self, row: usize, col: usize, values: impl Iterator<Item = V>, mut visit: impl FnMut(V, *mut T)) {
        let first = self.corner.wrapping_offset(row as isize * self.row_stride + col as isize * self.col_stride);
        if self.col_stride == 1 {
            values.enumerate().for_each(|(j, value)| visit(value, first.wrapping_add(j)));
        } else {
            values.enumerate().for_each(|(j, value)| visit(value, first.wrapping_offset(j as isize * self.col_stride)));
        }
    }

    /// Fills `line` from a row, starting at column `col`.
    ///
    /// # Safety
    /// Those elements must be readable.
    #[inline(always)]
    pub unsafe fn read(&self, row: usize, col: usize, line: &mut [T::Scalar]) {
        self.walk(row, col, line.iter_mut(), |value, element| {
            // SAFETY: the caller's.
            *value = unsafe { element.read() }.widen_to_scalar().conjugate_if(self.conjugate);
        });
    }

    /// The epilogue: sets the start of a row to `alpha·sums + beta·itself`.
    ///
    /// # Safety
    /// Those elements must be writable, and initialised unless beta is zero.
    pub unsafe fn write(&self, row: usize, sums: &[T::Scalar], weights: Weights<T::Scalar>) {
        self.walk(row, 0, sums.iter(), |&sum, element| {
            // SAFETY: the caller's.
            unsafe {
                let old = if weights.uses_second() { element.read() } else { T::default() };
                element.write(T::round_from_scalar(weights.combine(sum, old.widen_to_scalar())));
            }
        });
    }
}

/// The values that `weights` have for an entry.
///
/// # Safety
/// Those that are stored must be readable, hold `S`, and have exposed provenance.
pub unsafe fn weights_of<S: Scalar>(weights: Weights<Weight>, entry: u64) -> Weights<S> {
    weights.map(|weight| match weight {
        Weight::Fixed(value) => S::from_coefficient(value),
        Weight::Stored { address, per_entry } => {
            let first = std::ptr::with_exposed_provenance::<S>(address as usize);
            // SAFETY: the caller's.
            unsafe { first.add(if per_entry { entry as usize } else { 0 }).read() }
        }
    })
}

/// The rows and columns of `c` that a tile of size `size` covers.
pub fn extent(c: &Operand<'_>, tile: Tile, size: [u32; 2]) -> [usize; 2] {
    [(c.rows.len - tile.row).min(size[0].into()) as usize, (c.cols.len - tile.col).min(size[1].into()) as usize]
}
