//! What a case's result should be.

use std::collections::BTreeSet;

use oxgemm::{Cpu, Element, Gemm, Layout, MatMut, MatRef, c64};
use oxgemm_cpu::reference::Expected;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::{Bias, Case, Operation};

/// Above this many multiply-adds in one entry, the naive loop gives only a sample of the elements. The rayon
/// implementation gives the others.
const MOST_NAIVE_WORK: usize = 1 << 22;

/// Real `values`, each rounded to the nearest TF32.
pub fn in_tf32(values: &[c64]) -> Vec<c64> {
    const DROPPED: u32 = 13;
    let round = |bits: u32| (bits + (1 << (DROPPED - 1))) >> DROPPED << DROPPED;
    values.iter().map(|value| f64::from(f32::from_bits(round((value.re as f32).to_bits()))).into()).collect()
}

/// Every element of C, from the elements of A, B, the old C, the addend and the bias. All go entry by entry and row by row.
pub fn expected(case: &Case, [a, b, old, addend, bias]: &[Vec<c64>; 5]) -> Vec<Expected> {
    let scalar = |operand: usize, i: usize| case.operand_scalars(i / (case.m * case.n))[operand];
    let old_term = |i: usize| (scalar(2, i), Expected::element(old[i]));
    if case.operation != Operation::Gemm {
        let terms =
            |i: usize| [(scalar(0, i), Expected::element(a[i])), (scalar(1, i), Expected::element(b[i])), old_term(i)];
        return (0..old.len()).map(|i| Expected::weighted(terms(i))).collect();
    }
    let Case { m, n, k, .. } = *case;
    let dot = |i: usize| Expected::dot((0..k).map(|l| (a[i / n * k + l], b[(i / (m * n) * k + l) * n + i % n])));
    let products: Vec<Expected> = if m * n * k <= MOST_NAIVE_WORK {
        (0..old.len()).map(dot).collect()
    } else {
        let sizes = |values: &[c64]| values.iter().map(|value| value.norm()).collect::<Vec<f64>>();
        let (values, magnitudes) = (multiply(case, a, b), multiply(case, &sizes(a), &sizes(b)));
        let mut products: Vec<Expected> =
            values.into_iter().zip(magnitudes).map(|(value, magnitude)| Expected { value, magnitude }).collect();
        sample(case).into_iter().for_each(|i| products[i] = dot(i));
        products
    };
    let epilogue = |(i, product): (usize, Expected)| {
        let addend = case.fused.addend.map(|_| (scalar(3, i), Expected::element(addend[i])));
        let bias =
            case.fused.bias.map(|(shape, _)| bias[if shape == Bias::Row { i / (m * n) * n + i % n } else { i / n }]);
        let terms = [(scalar(0, i), product), old_term(i)].into_iter().chain(addend);
        let sum = Expected::weighted(terms.chain(bias.map(|bias| (c64::ONE, Expected::element(bias)))));
        case.fused.activation.map_or(sum, |activation| sum.activated(activation))
    };
    products.into_iter().enumerate().map(epilogue).collect()
}

/// Positions in C: each entry's corners, and random ones on each of its edges and anywhere in it.
fn sample(case: &Case) -> BTreeSet<usize> {
    let (m, n, mut rng) = (case.m, case.n, SmallRng::seed_from_u64(case.seed));
    let mut positions = BTreeSet::new();
    for entry in 0..case.batch.iter().product() {
        for draw in 0..1024 {
            let (row, col) = (rng.random_range(0..m), rng.random_range(0..n));
            let (rows, cols): (&[_], &[_]) =
                if draw < 64 { (&[row, 0, m - 1], &[col, 0, n - 1]) } else { (&[row], &[col]) };
            positions.extend(rows.iter().flat_map(|row| cols.iter().map(move |col| (entry * m + row) * n + col)));
        }
    }
    positions
}

fn multiply<T: Element>(case: &Case, a: &[T], b: &[T]) -> Vec<T> {
    let entries = case.batch.iter().product();
    let [a_at, b_at, c_at] =
        case.shapes().map(|[rows, cols]| Layout::row_major(rows, cols).batch(entries, (rows * cols) as isize));
    let mut c = vec![T::default(); entries * case.m * case.n];
    let (a, b) = (MatRef::new(a, a_at).unwrap(), MatRef::new(b, b_at).unwrap());
    Gemm::new(a, b, MatMut::new(&mut c, c_at).unwrap()).run(&Cpu::new()).unwrap();
    c
}
