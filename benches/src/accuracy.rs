//! Measures how far a product is from the truth.

use std::fmt::Write;

use oxgemm::{Element, OutputOf, c64};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::shapes::BenchShape;
use crate::workload::{Workload, exact};

/// The most elements of C that are judged, and the most multiply-adds spent on them.
const MOST: [usize; 2] = [2000, 1 << 25];

/// A sum of products in twice the precision of `f64`, so that it can measure errors in that type too.
#[derive(Clone, Copy, Default)]
struct Compensated {
    sum: f64,
    lost: f64,
}

impl Compensated {
    fn plus_product(self, a: f64, b: f64) -> Self {
        let (product, sum) = (a * b, self.sum + a * b);
        let taken = sum - self.sum;
        Self { sum, lost: self.lost + a.mul_add(b, -product) + ((self.sum - (sum - taken)) + (product - taken)) }
    }

    fn distance(self, found: f64) -> f64 {
        (found - self.sum) - self.lost
    }
}

/// For each of `results` of a plain product, the norm of its errors over that of the true values, on a sample of C.
pub fn errors<T: Element, O: OutputOf<T>, const N: usize>(
    workload: &Workload<'_, T, O>,
    results: &[Vec<O>; N],
) -> [f64; N] {
    let (mut rng, k) = (SmallRng::seed_from_u64(5), workload.shape.k());
    let (mut squares, mut true_squares) = ([0.0; N], 0.0);
    for _ in 0..(MOST[1] / k).clamp(1, MOST[0]) {
        let index = rng.random_range(0..workload.old.len());
        let [re, im] = workload.pairs(index).fold([Compensated::default(); 2], |[re, im], (a, b)| {
            [
                re.plus_product(a.re, b.re).plus_product(-a.im, b.im),
                im.plus_product(a.re, b.im).plus_product(a.im, b.re),
            ]
        });
        true_squares += c64::new(re.sum, im.sum).norm_sqr();
        for (total, found) in squares.iter_mut().zip(results.iter().map(|result| exact(result[index]))) {
            *total += c64::new(re.distance(found.re), im.distance(found.im)).norm_sqr();
        }
    }
    squares.map(|total| (total / true_squares).sqrt())
}

/// A Markdown table of each shape's errors: ours, and the peer's.
pub fn render(rows: &[(&BenchShape, [f64; 2])]) -> String {
    let mut text = "| shape | our error | the peer's | ours ÷ theirs |\n|---|--:|--:|--:|\n".to_owned();
    for (shape, [ours, theirs]) in rows {
        let _ = writeln!(text, "| {shape} | {ours:.2e} | {theirs:.2e} | {:.2} |", ours / theirs);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shapes::select;

    #[test]
    fn errors_below_the_precision_of_f64_are_seen() {
        let shape = select("class,op,type,layout,batch,m,n,k\nx,gemm,f64,nn,1,1,1,2", &[]).unwrap().remove(0);
        let tiny = 2f64.powi(-70);
        let workload = Workload {
            shape: &shape,
            beta: 0.0,
            inputs: [vec![1.0, tiny], vec![4.0, 4.0]],
            old: vec![0.0],
            bias: None,
        };
        assert_eq!(errors(&workload, &[vec![4.0], vec![5.0]]), [tiny, 0.25]);
    }
}
