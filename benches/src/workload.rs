//! A shape with data: how to run it, and how to check the result.

use std::mem::transmute;

use anyhow::{Result, ensure};
use oxgemm::{
    Activation, Device, Element, Geam, Gemm, Layout, MatMut, MatRef, OutputOf, Precision, Storage, StorageMut,
    Triangle, Trsm, c64,
};
use oxgemm_core::Scalar;
use oxgemm_cpu::reference::Expected;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Gamma, StandardNormal};

use crate::shapes::{BenchShape, Operation, Routine, Routing};

/// Normally distributed elements. A GPU draws less power on zeros or small integers, and so runs faster on them.
pub fn random<T: Element>(len: usize, seed: u64) -> Vec<T> {
    // Repeating after a large prime is much quicker than drawing every element, and lines up with no shape.
    const PERIOD: usize = 262_139;
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut draw =
        || T::round_from_scalar(Scalar::from_c64(c64::new(rng.sample(StandardNormal), rng.sample(StandardNormal))));
    let period: Vec<T> = (0..len.min(PERIOD)).map(|_| draw()).collect();
    let mut values = period.repeat(len.div_ceil(PERIOD));
    values.truncate(len);
    values
}

/// A square matrix with which a solution stays finite, however often it is solved for again.
fn near_identity<T: Element>(side: usize) -> Vec<T> {
    let mut values = random::<T>(side * side, 1);
    for (index, value) in values.iter_mut().enumerate() {
        let near = exact(*value) * 1e-3 / (side as f64).sqrt() + f64::from(index % (side + 1) == 0);
        *value = T::round_from_scalar(Scalar::from_c64(near));
    }
    values
}

/// Where each expert's rows end, in the routing of a grouped `shape` that a `seed` gives.
pub fn group_ends(shape: &BenchShape, seed: u64) -> Vec<u32> {
    let (mut rng, mut ends) = (SmallRng::seed_from_u64(seed), vec![0; shape.batch()]);
    let (gamma, favourite) = (Gamma::new(4.0, 1.0).expect("both are positive"), rng.random_range(0..ends.len()));
    let odds = WeightedIndex::<f64>::new(Vec::from_iter(ends.iter().map(|_| rng.sample(gamma)))).expect("so are these");
    for _ in 0..shape.m() {
        let expert = if shape.routing == Some(Routing::Skewed) { favourite } else { rng.sample(&odds) };
        ends[expert..].iter_mut().for_each(|end| *end += 1);
    }
    ends
}

/// The number of groups that have rows.
pub fn filled_groups(ends: &[u32]) -> usize {
    ends.chunk_by(|one, next| one == next).filter(|run| run[0] > 0).count()
}

/// The element's exact value.
pub fn exact<T: Element>(element: T) -> c64 {
    element.widen_to_scalar().to_c64()
}

/// When a library rounds to C's type.
#[derive(Clone, Copy, Debug)]
pub enum Rounds {
    /// At the very end.
    Once,
    /// Also before it adds the old C or a bias.
    BeforeBeta,
    /// Also after each block of k.
    AlongK,
}

/// A shape, with random data in host memory.
pub struct Workload<'a, T, O> {
    /// What is computed.
    pub shape: &'a BenchShape,
    /// The scalar of C's old value in a product.
    pub beta: f64,
    /// A and B.
    pub inputs: [Vec<T>; 2],
    /// C's old value.
    pub old: Vec<O>,
    /// A bias for each column. Where there is one, `GeluTanh` follows it.
    pub bias: Option<Vec<O>>,
}

impl<'a, T: Element, O: OutputOf<T>> Workload<'a, T, O> {
    /// Draws the data.
    pub fn new(shape: &'a BenchShape, beta: f64) -> Self {
        let [a, b, c] = shape.lens();
        let beta = match shape.op() {
            Operation::Gemm if shape.is_update() && beta == 0.0 => 1.0,
            Operation::Gemm => beta,
            Operation::Geam | Operation::Copy => 0.0,
        };
        let mut inputs = match shape.routine {
            None => [random(a, 1), random(b, 2)],
            Some(Routine::Syrk) => [random(a, 1), random(a, 1)],
            Some(Routine::Trsm) => [near_identity(shape.m()), Vec::new()],
        };
        if shape.class == "emulated-fallback" {
            inputs[0][0] = T::round_from_scalar(T::scalar(1e20));
        }
        Self { shape, beta, inputs, old: random(c, 3), bias: None }
    }

    /// The same with a bias and an activation, if it is a product.
    #[must_use]
    pub fn fused(self) -> Self {
        Self { bias: (self.shape.op() == Operation::Gemm).then(|| random(self.shape.n(), 5)), ..self }
    }

    /// The floating-point operations in one call.
    pub fn operations(&self) -> f64 {
        let each =
            if T::ELEMENT_TYPE.is_complex() { 8.0 } else { 2.0 } * if self.shape.routine.is_some() { 0.5 } else { 1.0 };
        if self.shape.op() == Operation::Gemm { each * self.old.len() as f64 * self.shape.k() as f64 } else { 0.0 }
    }

    /// The bytes that one call must read and write.
    pub fn bytes(&self) -> usize {
        let inputs: usize = self.inputs.iter().map(|input| size_of_val(&input[..])).sum();
        inputs + size_of_val(&self.old[..]) * if self.beta == 0.0 { 1 } else { 2 }
    }

    /// Makes the call on copies of A, B and C that start at `offsets` in their buffers, and on a copy of any bias.
    pub fn run<S>(
        &self,
        [a, b]: [&impl Storage<T, S>; 2],
        c: &mut impl StorageMut<O, S>,
        offsets: [usize; 3],
        bias: Option<MatRef<'_, O, S>>,
        device: &dyn Device<S>,
    ) -> Result<()> {
        let [a_at, b_at, c_at] = [0, 1, 2].map(|operand| {
            let [rows, cols] = self.shape.dimensions()[operand];
            let matrix = if self.shape.is_transposed(operand) { Layout::col_major } else { Layout::row_major };
            matrix(rows, cols).batch(self.shape.batch(), (rows * cols) as isize).with_offset(offsets[operand])
        });
        if let Some(routine) = self.shape.routine {
            let (a, c) = (MatRef::new(a, a_at)?, MatMut::new(c, c_at)?);
            return Ok(match routine {
                Routine::Syrk => {
                    Gemm::new(a, a.t(), c).triangle(Triangle::Lower).beta(T::scalar(self.beta)).run(device)
                }
                Routine::Trsm => {
                    ensure!(T::ELEMENT_TYPE == O::ELEMENT_TYPE, "a solution has the type of A");
                    // SAFETY: those are one type.
                    Trsm::new(a, Triangle::Lower, unsafe { transmute::<MatMut<'_, O, S>, MatMut<'_, T, S>>(c) })
                        .run(device)
                }
            }?);
        }
        let (a, b, c) = (MatRef::new(a, a_at)?, MatRef::new(b, b_at)?, MatMut::new(c, c_at)?);
        Ok(match self.shape.op() {
            Operation::Gemm => {
                let plain = Gemm::new(a, b, c).beta(T::scalar(self.beta)).precision(self.shape.precision());
                match bias {
                    None => plain.run(device),
                    Some(bias) => plain.bias(bias).activation(Activation::GeluTanh).run(device),
                }
            }
            Operation::Geam => Geam::new(a, b, c).run(device),
            Operation::Copy => Geam::copy(a, c).run(device),
        }?)
    }

    /// The entry, row and column of C's element number `index`.
    fn place(&self, index: usize) -> [usize; 3] {
        let (m, n) = (self.shape.m(), self.shape.n());
        [index / (m * n), index / n % m, index % n]
    }

    fn input(&self, operand: usize, [entry, row, col]: [usize; 3]) -> c64 {
        let [rows, cols] = self.shape.dimensions()[operand];
        let within = if self.shape.is_transposed(operand) { col * rows + row } else { row * cols + col };
        exact(self.inputs[operand][entry * rows * cols + within])
    }

    /// The pairs whose products make up C's element number `index`.
    pub fn pairs(&self, index: usize) -> impl Iterator<Item = (c64, c64)> {
        let [entry, i, j] = self.place(index);
        (0..self.shape.k()).map(move |l| (self.input(0, [entry, i, l]), self.input(1, [entry, l, j])))
    }

    /// Compares the ends of `result`, and a sample between them, with the naive reference.
    ///
    /// TF32 is allowed where the shape says so.
    pub fn verify(&self, result: &[O], rounds: Rounds) -> Result<()> {
        let k = self.shape.k();
        let mut rng = SmallRng::seed_from_u64(4);
        let samples = (0..(4_000_000 / k.max(1)).min(200)).map(|_| rng.random_range(0..result.len()));
        for index in samples.chain([0, result.len() - 1]) {
            let [entry, i, j] = self.place(index);
            if self.shape.routine == Some(Routine::Trsm) {
                let sum =
                    Expected::dot((0..=i).map(|l| (self.input(0, [0, i, l]), exact(result[l * self.shape.n() + j]))));
                ensure!(sum.admits(exact(self.old[index]), O::ELEMENT_TYPE, k), "A·X is {} at ({i}, {j})", sum.value);
                continue;
            }
            if self.shape.routine == Some(Routine::Syrk) && j > i {
                continue;
            }
            let input = |operand: usize| self.input(operand, [entry, i, j]);
            let (first, second) = match self.shape.op() {
                Operation::Gemm => (Expected::dot(self.pairs(index)), (self.beta, exact(self.old[index]))),
                Operation::Geam => (Expected::element(input(0)), (1.0, input(1))),
                Operation::Copy => (Expected::element(input(0)), (0.0, c64::ZERO)),
            };
            let expected = Expected::weighted([(c64::ONE, first), (second.0.into(), Expected::element(second.1))]);
            let expected = self.bias.as_ref().map_or(expected, |bias| {
                let terms = [expected, Expected::element(exact(bias[j]))].map(|term| (c64::ONE, term));
                Expected::weighted(terms).activated(Activation::GeluTanh)
            });
            let shortcut = match (self.shape.precision(), rounds) {
                (Precision::Tf32, _) => 1e-3 * expected.magnitude,
                (_, Rounds::AlongK) if O::ELEMENT_TYPE.is_half() => 1e-2 * expected.magnitude,
                (_, Rounds::BeforeBeta) if self.beta != 0.0 || self.bias.is_some() => {
                    1e-2 * (first.value.norm() + expected.value.norm())
                }
                _ => 0.0,
            };
            let rounded = (exact(result[index]) - expected.value).norm() < shortcut;
            ensure!(
                rounded || expected.admits(exact(result[index]), O::ELEMENT_TYPE, k),
                "entry {entry} has {:?} at ({i}, {j}), not {}",
                result[index],
                expected.value
            );
        }
        Ok(())
    }
}
