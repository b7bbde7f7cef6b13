//! The products that a batch is made of.

use oxgemm_core::c64;
use oxgemm_core::epilogue::Axpby;
use oxgemm_core::problem::{Operand, Problem, Trapezoid};

use crate::epilogue;
use crate::grid::Block;
use crate::kernels::{AxpbyArgs, Library};
use crate::matrix::{Matrix, scalar_of};
use crate::product::{Product, UNSCALED};

/// The entries of a batch of products.
#[derive(Clone, Copy)]
pub struct Batch<'p, 'a> {
    problem: &'p Problem<'a>,
    transposes: bool,
    /// A, B and C of the product, or of its transpose.
    operands: [&'p Operand<'a>; 3],
    pub first: Product,
    /// The bytes between neighbouring entries of each, if they are evenly spaced and share their scalars.
    pub strides: Option<[isize; 3]>,
    /// The part of C that counts, in the products' orientation.
    pub triangle: Option<Trapezoid>,
}

impl<'p, 'a> Batch<'p, 'a> {
    /// The entries of `problem` with these inputs, each as `Cᵀ = Bᵀ·Aᵀ` if it `transposes`.
    ///
    /// # Safety
    /// Any stored scalars must be readable.
    pub unsafe fn new(problem: &'p Problem<'a>, [a, b]: [&'p Operand<'a>; 2], transposes: bool) -> Self {
        let scalars = problem.epilogue_scalars().map(|arg| scalar_of(arg, a.element.scalar(), 0));
        let first = Product { scalars, ..shape_of(problem, [a, b]) };
        let (first, operands) =
            if transposes { (first.transposed(), [b, a, &problem.c]) } else { (first, [a, b, &problem.c]) };
        let size = |i: usize| operands[i].element.size() as isize;
        let stride = |i: usize| Some((operands[i].batch.stride()? as isize).wrapping_mul(size(i)));
        let strides = || Some([stride(0)?, stride(1)?, stride(2)?]).filter(|_| !problem.has_per_entry_scalars());
        let triangle = problem.triangle.map(|it| if transposes { it.transposed() } else { it });
        Self { problem, transposes, operands, first, strides: strides(), triangle }
    }

    /// Entry number `entry`, whose alpha may be zero.
    ///
    /// # Safety
    /// It must exist, and any stored scalars be readable.
    #[inline(always)]
    pub unsafe fn get(&self, entry: u64) -> Product {
        let mut product = self.first;
        for (i, matrix) in [&mut product.a, &mut product.b, &mut product.c].into_iter().enumerate() {
            matrix.ptr = match self.strides {
                Some(strides) => matrix.ptr.wrapping_offset(strides[i].wrapping_mul(entry as isize)),
                None => Matrix::entry(self.operands[i], entry).ptr,
            };
        }
        if self.strides.is_none() {
            let scalar = product.c.element.scalar();
            product.scalars = self.problem.epilogue_scalars().map(|arg| scalar_of(arg, scalar, entry));
        }
        product
    }

    /// Runs the epilogue for a `block` of C on its accumulators, which are not read if alpha is zero.
    ///
    /// # Safety
    /// The block must exist, and be this thread's alone. If the batch is transposed, so must it and `acc` be.
    pub unsafe fn epilogue(&self, library: Library, mut block: Block, scalars: Axpby<c64>, mut acc: Matrix) {
        if self.transposes {
            block.origin.reverse();
            block.shape.reverse();
            acc = acc.transposed();
        }
        let (problem, [row, col]) = (self.problem, block.origin);
        let [addend, c] =
            [problem.addend(), &problem.c].map(|operand| Matrix::entry(operand, block.entry).skip(row, col));
        epilogue::apply(library, problem, block, AxpbyArgs::new([acc, addend], scalars, c, block.shape));
    }
}

/// A product with the shapes and strides of `problem`'s entries.
pub fn shape_of(problem: &Problem<'_>, [a, b]: [&Operand<'_>; 2]) -> Product {
    let lens = [a.rows.len, b.cols.len, a.cols.len].map(|len| len as usize);
    Product { a: Matrix::new(a), b: Matrix::new(b), c: Matrix::new(&problem.c), lens, scalars: UNSCALED }
}
