//! The choice of a loop nest for one product, and the way from its sums to C.

use std::fmt;

use super::blocked::Blocked;
use super::relief::Board;
use super::{dots, small};
use crate::geam;
use crate::kernels::{Library, Mixture};
use crate::matrix::Matrix;
use crate::product::Product;
use crate::runtime::workspace::{OutOfMemory, Reservation, Workspace, padded};

/// How a product is computed. It follows from the shape and the strides alone.
#[derive(Clone, Copy, Debug)]
pub enum Method {
    /// One sweep of the microkernel.
    Small,
    /// Outer products, in blocks.
    Blocked(Blocked),
    /// Dot products, so many values of k at a time.
    Dots { depth: usize },
}

/// Up to this many rows, dot products are quicker than tiles.
const FEW: usize = 12;

fn suits_dots(&Product { a, b, lens: [m, n, k], .. }: &Product) -> bool {
    // Otherwise A is transposed first, which takes many columns to repay.
    let is_cheap = a.has_contiguous_rows() || n >= 4 * m;
    b.has_contiguous_cols() && is_cheap && m <= n.min(FEW) && k >= 32.max(16 * m)
}

impl Method {
    /// Whether `product` is better computed as its transpose.
    fn transposes(library: Library, product: &Product) -> bool {
        let (&Product { a, b, lens: [m, n, k], .. }, kernels) = (product, library.of(product.a.element));
        if suits_dots(product) || suits_dots(&product.transposed()) {
            return !suits_dots(product);
        }
        // C is then transposed on its way out, in place of a much larger input on its way in.
        let spares_b = !b.has_contiguous_rows() && b.has_contiguous_cols() && m >= kernels.lanes && m <= 128;
        let spares_a = !a.has_contiguous_rows() && a.has_contiguous_cols() && n <= 2 * kernels.tile()[0];
        (spares_b && n.min(k) >= 4 * m) || (spares_a && m.min(k) >= 4 * n)
    }

    /// Whether `product` is small, and no other method could beat the plainest.
    #[inline(always)]
    fn is_plainly_small(product: &Product) -> bool {
        product.c.is_rows_of_sums() && (product.b.has_contiguous_rows() && product.lens[1] > 1 || product.lens[2] < 32)
    }

    /// The method for `product`, and whether it applies to the transpose.
    pub fn choose(library: Library, product: &Product) -> (Self, bool) {
        let is_small = Product::is_small(product.lens.map(|len| len as u64));
        if is_small && Self::is_plainly_small(product) {
            return (Self::Small, false);
        }
        let transposes = Self::transposes(library, product);
        let product = &if transposes { product.transposed() } else { *product };
        let method = match (suits_dots(product), is_small) {
            (true, true) => Self::Dots { depth: product.lens[2] },
            (true, false) => Self::Dots { depth: dots::depth(product) },
            (false, true) => Self::Small,
            (false, false) => Self::Blocked(Blocked::new(library, product)),
        };
        (method, transposes)
    }

    /// Whether the sums of `product` need memory of their own. They do if C would round them, or is not rows of vectors.
    pub fn needs_sums(&self, product: &Product) -> bool {
        matches!(self, Self::Dots { .. }) || !product.c.is_rows_of_sums()
    }

    /// Whether `product` might need more memory than the stack holds. One that `is_fused` never adds up in C.
    pub fn needs_heap(&self, product: &Product, is_fused: bool) -> bool {
        let copy_bytes = match *self {
            Self::Small => small::copy_layouts(product).iter().map(|(_, bytes)| bytes).sum(),
            Self::Dots { depth } => dots::copy_layout(product, depth).1,
            Self::Blocked(_) => return true,
        };
        let ([m, n, _], scalar) = (product.lens, product.c.element.scalar());
        copy_bytes > Workspace::STACK_BYTES
            || ((is_fused || self.needs_sums(product)) && geam::needs_heap([m, n], scalar))
    }

    /// Computes `product`, a part of the one that the method was chosen for. Threads that look at the `board` may help.
    ///
    /// # Safety
    /// Its elements must be valid to use, and any sums fit in their [`Workspace`].
    #[inline(always)]
    pub unsafe fn run(&self, library: Library, product: &Product, board: Option<&Board>) {
        match self {
            Self::Small if product.c.is_rows_of_sums() => small::run(library, product),
            Self::Blocked(blocked) if product.c.is_rows_of_sums() => blocked.run(library, product, board),
            Self::Dots { depth } if product.c.is_rows_of_sums() && product.is_unweighted() => {
                dots::run(library, product, *depth)
            }
            _ => self.run_through_sums(library, product, board),
        }
    }

    /// # Safety
    /// As for [`Method::run`].
    #[inline(never)]
    unsafe fn run_through_sums(&self, library: Library, product: &Product, board: Option<&Board>) {
        let Product { c, scalars, lens: [m, n, _], .. } = *product;
        self.with_sums(library, product, board, |sums| {
            geam::add(library, Mixture { terms: [sums, c], scalars, c, shape: [m, n], streams: false });
        });
    }

    /// Lends `finish` the sums `A·B`.
    ///
    /// # Safety
    /// As for [`Method::run`].
    #[inline(always)]
    pub unsafe fn with_sums(
        &self,
        library: Library,
        product: &Product,
        board: Option<&Board>,
        finish: impl Fn(Matrix),
    ) {
        let ([m, n, _], scalar) = (product.lens, product.c.element.scalar());
        let pitch = padded(n * scalar.size() as usize);
        Workspace::Sums.lend(m * pitch, |room| {
            let sums = Matrix::rows_at(room, scalar, pitch);
            self.sum(library, product, board, sums);
            finish(sums);
        });
    }

    /// Sets `sums` to `A·B`.
    ///
    /// # Safety
    /// The inputs must be valid to read, and `sums` contiguous rows of sums.
    pub unsafe fn sum(&self, library: Library, product: &Product, board: Option<&Board>, sums: Matrix) {
        match *self {
            Self::Dots { depth } => dots::run(library, &product.summed_in(sums), depth),
            _ => self.run(library, &product.summed_in(sums), board),
        }
    }
}

/// Computes a [small](Product::is_small) product with a row-major C, as a [`Plan`](crate::Plan) would, but without one.
///
/// # Safety
/// Its elements must be valid to use, and C's distinct.
pub unsafe fn multiply_small(library: Library, product: &Product) -> Result<(), OutOfMemory> {
    /// # Safety
    /// As for the caller.
    #[inline(never)]
    unsafe fn choose_and_run(library: Library, product: &Product) -> Result<(), OutOfMemory> {
        let (method, transposes) = Method::choose(library, product);
        let product = if transposes { &product.transposed() } else { product };
        let _reservation = Reservation::new_if(method.needs_heap(product, false))?;
        method.run(library, product, None);
        Ok(())
    }
    if Method::is_plainly_small(product) && small::copies(product) == [false; 2] {
        small::run(library, product);
        return Ok(());
    }
    choose_and_run(library, product)
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Small => f.write_str("tiles"),
            Self::Blocked(Blocked { depth, packs, .. }) => {
                let packed = [["nothing", "B"], ["A", "A and B"]][usize::from(packs[0])][usize::from(packs[1])];
                write!(f, "tiles {depth} deep with {packed} packed")
            }
            Self::Dots { depth } => write!(f, "dot products {depth} deep"),
        }
    }
}
