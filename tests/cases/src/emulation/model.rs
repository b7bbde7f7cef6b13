//! The kernels' arithmetic on the CPU, so that the guard's argument is tested without a GPU.

use oxgemm::{c32, c64, f16};
use oxgemm_core::ElementType;
use oxgemm_core::emulation::{
    Emulated, LineBounds, MODULI, Modulus, Moments, Scheme, biased_residue, from_residues, guard_holds,
};
use oxgemm_core::{Scalar, Storable};

use super::data::Factors;

/// The values of k in each of Hopper's sums of halves.
const RUN: usize = 64;

/// An emulated product.
pub struct Model<'f> {
    factors: &'f Factors,
    units: [Vec<f64>; 2],
    /// Whether a GPU would keep it.
    pub guard_holds: bool,
}

fn measure<T: Emulated>(line: &[c64]) -> (f64, LineBounds) {
    let sqrt = |part: T::Part| T::Part::from_c64(part.to_c64().re.sqrt().into());
    let moments = line.iter().fold(Moments::none(), |sum, &value| sum.joined(Moments::of(T::from_c64(value), sqrt)));
    let (unit, bounds) = moments.of_line::<T>(line.len() as u32, sqrt);
    (unit.to_c64().re, bounds)
}

impl<'f> Model<'f> {
    /// Measures the `factors`.
    pub fn new(factors: &'f Factors) -> Self {
        let measure = match factors.element {
            f32::ELEMENT_TYPE => measure::<f32>,
            f64::ELEMENT_TYPE => measure::<f64>,
            c32::ELEMENT_TYPE => measure::<c32>,
            _ => measure::<c64>,
        };
        let mut bounds = [LineBounds::default(); 2];
        let units = [0, 1].map(|input| {
            let (units, all): (Vec<f64>, Vec<LineBounds>) =
                factors.lines[input].iter().map(|line| measure(line)).unzip();
            bounds[input].rounding = all.iter().map(|line| line.rounding).fold(0.0, f32::max);
            bounds[input].spread = all.iter().map(|line| line.spread).fold(0.0, f32::max);
            units
        });
        let (element, k) = (factors.element, factors.lines[0][0].len() as u64);
        let budget = Scheme::of(element).and_then(|scheme| scheme.budget(k, element.parts().into(), RUN as u64));
        Self { factors, units, guard_holds: budget.is_some_and(|budget| guard_holds(bounds, budget)) }
    }

    /// An element of C, whether or not the guard holds.
    pub fn product(&self, [row, col]: [usize; 2]) -> c64 {
        let ([of_row, of_col], element) = ([self.units[0][row], self.units[1][col]], self.factors.element);
        let reals = |line: &[c64], unit: f64, parts: fn(c64) -> [f64; 2]| {
            Vec::from_iter(line.iter().flat_map(|&it| parts(it / unit).into_iter().take(element.parts() as usize)))
        };
        let a = reals(&self.factors.lines[0][row], of_row, |it| [it.re, it.im]);
        let part = |parts| match (element.part(), reals(&self.factors.lines[1][col], of_col, parts)) {
            (ElementType::F32, b) => f64::from(with_halves(&a, &b) * (of_row as f32 * of_col as f32)),
            (_, b) => with_residues(&a, &b) * of_row * of_col,
        };
        c64::new(part(|it| [it.re, -it.im]), if element.is_complex() { part(|it| [it.im, it.re]) } else { 0.0 })
    }
}

/// Tensor cores cut each term to 25 bits of the largest, and their sum to 24, towards zero.
fn add_as_tensor_cores(sum: f64, products: &[f64]) -> f64 {
    let cut = |value: f64, like: f64, bits: i32| {
        let place = f64::from_bits(like.to_bits() & f64::INFINITY.to_bits()) * 2f64.powi(1 - bits);
        if like == 0.0 { 0.0 } else { (value / place).trunc() * place }
    };
    let terms = || products.iter().copied().chain([sum]);
    let largest = terms().map(f64::abs).fold(0.0, f64::max);
    let total: f64 = terms().map(|term| cut(term, largest, 25)).sum();
    cut(total, total, 24)
}

fn with_halves(a: &[f64], b: &[f64]) -> f32 {
    let halves = |value: f64| {
        let high = f16::from_f32(value as f32).to_f64();
        [high, f16::from_f32((value - high) as f32).to_f64()]
    };
    let mut total = 0.0;
    for [of_a, of_b] in [[1, 0], [0, 1], [0, 0]] {
        let products = Vec::from_iter(a.iter().zip(b).map(|(&a, &b)| halves(a)[of_a] * halves(b)[of_b]));
        products.chunks(RUN).for_each(|run| total += run.chunks(8).fold(0.0, add_as_tensor_cores) as f32);
    }
    total
}

fn with_residues(a: &[f64], b: &[f64]) -> f64 {
    let add_dot = |one: u32, other: u32, sum: u32| {
        sum + (0..4).map(|i| u32::from(one.to_le_bytes()[i]) * u32::from(other.to_le_bytes()[i])).sum::<u32>()
    };
    let sums: [u32; MODULI.len()] = std::array::from_fn(|index| {
        let byte = |value: f64| biased_residue(value.round_ties_even() as i64, index, add_dot) as i32 - 128;
        Modulus::nth(index as u32).reduce(a.iter().zip(b).map(|(&a, &b)| byte(a) * byte(b)).sum())
    });
    from_residues(|index| sums[index])
}
