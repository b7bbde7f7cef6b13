//! The choice of an algorithm for one product, and of where it accumulates: in C, or in a buffer.

use std::fmt;

use oxgemm_core::problem::Trapezoid;

use super::blocking::Blocking;
use super::claims::Claims;
use super::cost::Cost;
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

/// The dot kernel reads all of A for each few columns of B, so it takes no more rows than this.
const MAX_DOT_ROWS: usize = 16;

/// With both sides of C longer than this, nothing but the microkernel's speed counts.
const MAX_SHORT_SIDE: usize = 128;

impl Method {
    /// Whether a small `product` takes [`Method::Small`] with no estimate: it fills vectors as it is, or is over sooner than that.
    #[inline(always)]
    fn is_trivially_small(library: Library, &Product { b, c, lens: [m, n, k], .. }: &Product) -> bool {
        let fills_vectors = || 2 * n > library.of(b.element).lanes;
        let is_brief = k < 16 && m * k * if b.has_contiguous_rows() { 1 } else { n } <= 512;
        c.has_accumulator_rows() && (is_brief || (b.has_contiguous_rows() && n > 1 && fills_vectors()))
    }

    /// Whether it is just as plainly [`Method::Dot`]: a vector times long columns.
    #[inline(always)]
    fn is_trivially_dot(&Product { a, b, c, lens: [m, _, k], .. }: &Product) -> bool {
        m == 1 && k >= 16 && b.has_contiguous_cols() && a.has_accumulator_rows() && c.has_accumulator_rows()
    }

    /// The method for so many `entries` like a `product`, and whether it applies to the transpose.
    pub fn choose(library: Library, product: &Product, entries: u64) -> (Self, bool) {
        let is_small = Product::is_small(product.lens.map(|len| len as u64));
        if is_small && entries == 1 && Self::is_trivially_small(library, product) {
            return (Self::Small, false);
        }
        if is_small && Self::is_trivially_dot(product) {
            return (Self::Dot { kc: product.lens[2] }, false);
        }
        let (_, is_dot, transposes) = Self::cheapest(library, product, is_small && entries > 1);
        let product = &if transposes { product.transposed() } else { *product };
        let method = match (is_dot, is_small) {
            (true, true) => Self::Dot { kc: product.lens[2] },
            (true, false) => Self::Dot { kc: dot::depth(product) },
            (false, true) => Self::Small,
            (false, false) => Self::Blocked(Blocking::new(library, product)),
        };
        (method, transposes)
    }

    /// The least cycles that a `product` takes, and whether that is on the dot kernel, and as its transpose.
    #[inline(always)]
    pub fn cheapest(library: Library, product: &Product, is_batch: bool) -> (f32, bool, bool) {
        if product.lens[0].min(product.lens[1]) > MAX_SHORT_SIDE {
            return (f32::INFINITY, false, false);
        }
        let (cost, mut best) = (Cost { library, is_batch }, (f32::INFINITY, false, false));
        for (product, transposes) in [(product, false), (&product.transposed(), true)] {
            let takes_dots = product.b.has_contiguous_cols() && product.lens[0] <= MAX_DOT_ROWS;
            let dots = if takes_dots { cost.of_dots(product) } else { f32::INFINITY };
            for (cycles, is_dot) in [(cost.of_tiles(product), false), (dots, true)] {
                best = if cycles < best.0 { (cycles, is_dot, transposes) } else { best };
            }
        }
        best
    }

    /// The same for a task that needs only this part of its C. Only the loops make use of that.
    pub fn within(self, triangle: Option<Trapezoid>) -> Self {
        if let Self::Blocked(blocking) = self { Self::Blocked(Blocking { triangle, ..blocking }) } else { self }
    }

    /// Whether it writes a `product`'s C itself, and so would keep to a triangle.
    pub fn keeps_to_triangles(&self, product: &Product) -> bool {
        matches!(self, Self::Blocked(_)) && !self.needs_buffer(product)
    }

    /// Whether `product` accumulates in a buffer. It must if C would round, or its rows are not contiguous.
    pub fn needs_buffer(&self, product: &Product) -> bool {
        match self {
            Self::Dot { .. } => true,
            Self::Blocked(blocking) if blocking.is_shallow() => false,
            _ => !product.c.has_accumulator_rows(),
        }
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
            Self::Blocked(blocking) if in_c || blocking.is_shallow() => {
                run_blocked(library, blocking, product, stealing)
            }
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
        let (method, transposes) = Method::choose(library, product, 1);
        let product = if transposes { &product.transposed() } else { product };
        let _reservation = Reservation::new_if(method.needs_heap(product, false) && !Reservation::is_held())?;
        method.run(library, product, None);
        Ok(())
    }
    if Method::is_trivially_small(library, product)
        && (small::packs(product) == [false; 2] || small::packs_just_tiny_b(product))
    {
        small::run(library, product);
        return Ok(());
    }
    if Method::is_trivially_dot(product) && product.is_unscaled() {
        let &Product { a, b, c, lens, .. } = product;
        dot::in_place(library.of(b.element), [a, b, c], lens, 1, 0);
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
