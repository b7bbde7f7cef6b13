//! `C = x·A + y·B + beta·C`, in tiles small enough that a transposed input stays in cache.

use oxgemm_core::problem::Problem;
use oxgemm_core::{Element, OutputOf};

use crate::Plan;
use crate::plane::{Plane, extent, weights_of};

/// A square where an input is transposed, and otherwise long rows.
pub fn tile(problem: &Problem<'_>) -> [u32; 2] {
    let transposes = problem.operands().any(|operand| operand.is_column_major());
    let cols = problem.c.cols.len.min(if transposes { 64 } else { 2048 }) as u32;
    [4096 / cols, cols]
}

/// # Safety
/// As for [`crate::run`], and the inputs must hold `T` and C must hold `O`.
pub unsafe fn run<T: Element, O: OutputOf<T>>(problem: &Problem<'_>, plan: &Plan) {
    plan.for_each_tile(problem, |lines: &mut [Vec<T::Scalar>; 2], tile| {
        let both = [problem.term_weights(), problem.epilogue_weights()];
        // SAFETY: the caller's.
        let [terms, weights] = both.map(|weights| unsafe { weights_of::<T::Scalar>(weights, tile.entry) });
        let [rows, cols] = extent(&problem.c, tile, plan.tile);
        let inputs = problem.inputs().map(|input| input.map(|input| Plane::<T>::new(input, tile)));
        let c = Plane::<O>::new(&problem.c, tile);
        lines.iter_mut().for_each(|line| line.resize(cols, T::Scalar::default()));
        for row in 0..rows {
            for (line, input) in lines.iter_mut().zip(&inputs) {
                if let Some(input) = input {
                    // SAFETY: the line is inside the input, which has C's shape.
                    unsafe { input.read(row, 0, line) };
                }
            }
            let [sums, second] = lines;
            sums.iter_mut().zip(&*second).for_each(|(x, &y)| *x = terms.combine(*x, y));
            // SAFETY: the line is inside C, and in no other tile.
            unsafe { c.write(row, sums, weights) };
        }
    });
}
