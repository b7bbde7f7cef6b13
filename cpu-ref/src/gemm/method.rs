//! The choice of an algorithm for one product, and of where it accumulates: in C, or in a buffer.

use std::fmt;

use super::blocking::Blocking;
use super::claims::Claims;
use super::loops::Loops;
use super::stealing::WorkStealing;
use super::{dot, small};
use crate::epilogue::axpby;
use crate::kernels::{AxpbyArgs, Library};
use crate::matrix::Matrix;
use crate::product::Product;
use crate::runtime::workspace::{OutOfMemory, Reservation, Workspace, padded};

/// How a product is computed. It follows from the shape and the strides alone.
#[derive(Clone, Copy, Debug)]
pub enum Method {
    /// One call of the macrokernel, with no cache blocking.
    Small,
    /// The loops of cache blocking, around the macrokernel.
    Blocked(Blocking),
    /// The dot kernel, on `kc` values of k at a time.
    Dot { kc: usize },
}

/// Up to this many rows, the dot kernel is quicker than the microkernel.
const MAX_DOT_ROWS: usize = 12;

fn suits_dot(&Product { a, b, lens: [m, n, k], .. }: &Product) -> bool {
    // Otherwise A is transposed first, which takes many columns to repay.
    let is_cheap = a.has_contiguous_rows() || n >= 4 * m;
    b.has_contiguous_cols() && is_cheap && m <= n.min(MAX_DOT_ROWS) && k >= 32.max(16 * m)
}

impl Method {
    /// Whether `product` is better computed as its transpose.
    fn transposes(library: Library, product: &Product) -> bool {
        let (&Product { a, b, lens: [m, n, k], .. }, kernels) = (product, library.of(product.a.element));
        if suits_dot(product) || suits_dot(&product.transposed()) {
            return !suits_dot(product);
        }
        // C is then transposed on its way out, in place of a much larger input on its way in.
        let spares_b = !b.has_contiguous_rows() && b.has_contiguous_cols() && m >= kernels.lanes && m <= 128;
        let spares_a = !a.has_contiguous_rows() && a.has_contiguous_cols() && n <= 2 * kernels.tile()[0];
        (spares_b && n.min(k) >= 4 * m) || (spares_a && m.min(k) >= 4 * n)
    }

    /// Whether no other method could beat [`Method::Small`] for a small `product`.
    #[inline(always)]
    fn is_trivially_small(product: &Product) -> bool {
        product.c.has_accumulator_rows()
            && (product.b.has_contiguous_rows() && product.lens[1] > 1 || product.lens[2] < 32)
    }

    /// The method for `product`, and whether it applies to the transpose.
    pub fn choose(library: Library, product: &Product) -> (Self, bool) {
        let is_small = Product::is_small(product.lens.map(|len| len as u64));
        if is_small && Self::is_trivially_small(product) {
            return (Self::Small, false);
        }
        let transposes = Self::transposes(library, product);
        let product = &if transposes { product.transposed() } else { *product };
        let method = match (suits_dot(product), is_small) {
            (true, true) => Self::Dot { kc: product.lens[2] },
            (true, false) => Self::Dot { kc: dot::depth(product) },
            (false, true) => Self::Small,
            (false, false) => Self::Blocked(Blocking::new(library, product)),
        };
        (method, transposes)
    }

    /// Whether `product` accumulates in a buffer. It must if C would round, or its rows are not contiguous.
    pub fn needs_buffer(&self, product: &Product) -> bool {
        matches!(self, Self::Dot { .. }) || !product.c.has_accumulator_rows()
    }

    /// Whether `product` might need more than the stack holds. One that `is_fused` always accumulates in a buffer.
    pub fn needs_heap(&self, product: &Product, is_fused: bool) -> bool {
        let pack_bytes = match *self {
            Self::Small => small::pack_layouts(product).iter().map(|(_, bytes)| bytes).sum(),
            Self::Dot { kc } => dot::pack_layout(product, kc).1,
            Self::Blocked(_) => return true,
        };
        let ([m, n, _], scalar) = (product.lens, product.c.element.scalar());
        pack_bytes > Workspace::STACK_BYTES
            || ((is_fused || self.needs_buffer(product)) && axpby::needs_heap([m, n], scalar))
    }

    /// Computes `product`, a block of the one that the method was chosen for. With `stealing`, other threads may join.
    ///
    /// # Safety
    /// Its elements must be valid to use, and any buffer must fit in its [`Workspace`].
    #[inline(always)]
    pub unsafe fn run(&self, library: Library, product: &Product, stealing: Option<&WorkStealing>) {
        let in_c = product.c.has_accumulator_rows();
        match self {
            Self::Small if in_c => small::run(library, product),
            Self::Blocked(blocking) if in_c => run_blocked(library, blocking, product, stealing),
            Self::Dot { kc } if in_c && product.is_unscaled() => dot::run(library, product, *kc),
            _ => self.run_buffered(library, product, stealing),
        }
    }

    /// # Safety
    /// As for [`Method::run`].
    #[inline(never)]
    unsafe fn run_buffered(&self, library: Library, product: &Product, stealing: Option<&WorkStealing>) {
        let Product { c, scalars, lens: [m, n, _], .. } = *product;
        let epilogue = |acc| axpby::run(library, AxpbyArgs::new([acc, c], scalars, c, [m, n]));
        self.with_accumulators(library, product, stealing, epilogue);
    }

    /// Computes `A·B` in a buffer, and passes that to `epilogue`.
    ///
    /// # Safety
    /// As for [`Method::run`].
    #[inline(always)]
    pub unsafe fn with_accumulators(
        &self,
        library: Library,
        product: &Product,
        stealing: Option<&WorkStealing>,
        epilogue: impl Fn(Matrix),
    ) {
        let ([m, n, _], scalar) = (product.lens, product.c.element.scalar());
        let pitch = padded(n * scalar.size() as usize);
        Workspace::Accumulators.with_buffer(m * pitch, |buffer| {
            let acc = Matrix::rows_at(buffer, scalar, pitch);
            self.accumulate(library, product, stealing, acc);
            epilogue(acc);
        });
    }

    /// Sets `acc` to `A·B`.
    ///
    /// # Safety
    /// The inputs must be valid to read, and `acc` have contiguous rows of the accumulator type.
    pub unsafe fn accumulate(&self, library: Library, product: &Product, stealing: Option<&WorkStealing>, acc: Matrix) {
        match *self {
            Self::Dot { kc } => dot::run(library, &product.accumulated_in(acc), kc),
            _ => self.run(library, &product.accumulated_in(acc), stealing),
        }
    }
}

/// # Safety
/// As for [`Loops::run`], on any thread, until this returns.
unsafe fn run_blocked(library: Library, blocking: &Blocking, product: &Product, stealing: Option<&WorkStealing>) {
    let loops = Loops::new(library, blocking, product, stealing.is_some());
    match stealing {
        Some(stealing) => stealing.run(loops),
        None => loops.run(Claims::new(None)),
    }
}

/// Computes a [small](Product::is_small) product with a row-major C as a [`Plan`](crate::Plan) would, but without one.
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
        let _reservation = Reservation::new_if(method.needs_heap(product, false) && !Reservation::is_held())?;
        method.run(library, product, None);
        Ok(())
    }
    if Method::is_trivially_small(product) && (small::packs(product) == [false; 2] || small::packs_just_tiny_b(product))
    {
        small::run(library, product);
        return Ok(());
    }
    choose_and_run(library, product)
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Small => f.write_str("tiles"),
            Self::Blocked(Blocking { kc, packs, .. }) => {
                let packed = [["nothing", "B"], ["A", "A and B"]][usize::from(packs[0])][usize::from(packs[1])];
                write!(f, "tiles {kc} deep with {packed} packed")
            }
            Self::Dot { kc } => write!(f, "dot products {kc} deep"),
        }
    }
}
