//! What a case's result should be.

use std::collections::BTreeSet;
use std::iter::zip;

use oxgemm::{Cpu, Element, Gate, Gemm, Layout, MatMut, MatRef, c64};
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

/// Every element of C that is written, from the elements of A, B, the old C, the addend and the bias. All go entry by
/// entry and row by row.
pub fn expected(case: &Case, [a, b, old, addend, bias]: &[Vec<c64>; 5]) -> Vec<Option<Expected>> {
    let ([[a_rows, k], [_, n], [rows, cols]], lists) = (case.shapes(), case.lists());
    if case.operation != Operation::Gemm {
        let of_entry = |entry: usize| {
            let scalars = case.operand_scalars(entry);
            let terms = move |i: usize| scalars.into_iter().zip([a[i], b[i], old[i]].map(Expected::element));
            (entry * rows * cols..(entry + 1) * rows * cols).map(move |i| Some(Expected::weighted(terms(i))))
        };
        return (0..case.entries_of(2)).flat_map(of_entry).collect();
    }
    let mut c = vec![None; old.len()];
    for entry in 0..case.entries_of(1) {
        // With groups, A and C have one entry.
        let (own, [alpha, _, of_old, of_addend, _]) = (entry % case.entries_of(2), case.operand_scalars(entry));
        let routes = Vec::from_iter(lists.rows_in(entry, case.m).map(|row| lists.route(row)));
        let gathered = Vec::from_iter(routes.iter().flat_map(|[row, _]| &a[(own * a_rows + row) * k..][..k]).copied());
        let products = product(&gathered, &b[entry * k * n..][..k * n], [routes.len(), n, k], case.seed);
        for (line, &[_, row]) in routes.iter().enumerate() {
            let first = (own * rows + row) * cols;
            let sum = |col: usize| {
                let old = case.routing.gate.is_none().then(|| (of_old, Expected::element(old[first + col])));
                let addend = case.fused.addend.map(|_| (of_addend, Expected::element(addend[first + col])));
                let place = |shape| if shape == Bias::Row { entry * n + col } else { entry * rows + row };
                let bias = case.fused.bias.map(|(shape, _)| (c64::ONE, Expected::element(bias[place(shape)])));
                Expected::weighted([Some((alpha, products[line * n + col])), old, addend, bias].into_iter().flatten())
            };
            for col in (0..cols).filter(|&col| case.counts(row, col)) {
                c[first + col] = Some(match (case.routing.gate, case.fused.activation) {
                    (None, None) => sum(col),
                    (None, Some(activation)) => sum(col).activated(activation),
                    (Some(Gate::Halves), activation) => sum(col).gated(sum(cols + col), activation),
                    (Some(_), activation) => sum(2 * col).gated(sum(2 * col + 1), activation),
                });
            }
        }
    }
    c
}

/// `A·B` of one entry.
fn product(a: &[c64], b: &[c64], lens @ [m, n, k]: [usize; 3], seed: u64) -> Vec<Expected> {
    let columns = Vec::from_iter((0..n).flat_map(|col| (0..k).map(move |l| b[l * n + col])));
    let dot = |i: usize| Expected::dot(zip(&a[i / n * k..][..k], &columns[i % n * k..][..k]).map(|(a, b)| (*a, *b)));
    if m * n * k <= MOST_NAIVE_WORK {
        return (0..m * n).map(dot).collect();
    }
    let sizes = |values: &[c64]| values.iter().map(|value| Expected::element(*value).magnitude).collect::<Vec<f64>>();
    let (values, magnitudes) = (multiply(lens, a, b), multiply(lens, &sizes(a), &sizes(b)));
    let mut products: Vec<Expected> =
        values.into_iter().zip(magnitudes).map(|(value, magnitude)| Expected { value, magnitude }).collect();
    sample([m, n], seed).into_iter().for_each(|i| products[i] = dot(i));
    products
}

/// Positions in a matrix: its corners, and random ones on each of its edges and anywhere in it.
fn sample([m, n]: [usize; 2], seed: u64) -> BTreeSet<usize> {
    let (mut rng, mut positions) = (SmallRng::seed_from_u64(seed), BTreeSet::new());
    for draw in 0..1024 {
        let (row, col) = (rng.random_range(0..m), rng.random_range(0..n));
        let (rows, cols): (&[_], &[_]) =
            if draw < 64 { (&[row, 0, m - 1], &[col, 0, n - 1]) } else { (&[row], &[col]) };
        positions.extend(rows.iter().flat_map(|row| cols.iter().map(move |col| row * n + col)));
    }
    positions
}

fn multiply<T: Element>([m, n, k]: [usize; 3], a: &[T], b: &[T]) -> Vec<T> {
    let mut c = vec![T::default(); m * n];
    let (a, b) = (MatRef::new(a, Layout::row_major(m, k)).unwrap(), MatRef::new(b, Layout::row_major(k, n)).unwrap());
    Gemm::new(a, b, MatMut::new(&mut c, Layout::row_major(m, n)).unwrap()).run(&Cpu::new()).unwrap();
    c
}

/// Rounds a `block` of `f32` values to multiples of 1/127 of the largest.
pub fn round_to_int8(block: &mut [c64]) {
    let most = block.iter().map(|value| value.re.abs() as f32).fold(0.0, f32::max);
    for value in block.iter_mut().filter(|_| most > 0.0) {
        value.re = f64::from((value.re as f32 * (127.0 / most)).round_ties_even()) * f64::from(most / 127.0);
    }
}
