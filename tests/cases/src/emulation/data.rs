//! Inputs that are easy and hard to emulate, and their exact product.

use oxgemm::c64;
use oxgemm_core::ElementType;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// What the inputs hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Normal,
    Positive,
    Integers,
    Laplace,
    /// Each line has a scale of its own.
    ScaledLines,
    /// Every sum is nearly zero.
    Cancelling,
    ZeroLines,
    WideLines,
    /// `A·D` and `D⁻¹·B`.
    OpposedScales,
    Sparse,
    Triangular,
    Subnormal,
    Huge,
    Infinite,
    Nan,
}

impl Kind {
    /// Those that the guard must let through.
    pub const ORDINARY: [Self; 7] = [
        Self::Normal,
        Self::Positive,
        Self::Integers,
        Self::Laplace,
        Self::ScaledLines,
        Self::Cancelling,
        Self::ZeroLines,
    ];
    /// The last four have numbers that no unit suits.
    pub const HARD: [Self; 8] = [
        Self::WideLines,
        Self::OpposedScales,
        Self::Sparse,
        Self::Triangular,
        Self::Subnormal,
        Self::Huge,
        Self::Infinite,
        Self::Nan,
    ];
}

/// The rows of A, and the columns of B.
#[allow(missing_docs)]
pub struct Factors {
    pub element: ElementType,
    pub lines: [Vec<Vec<c64>>; 2],
}

impl Factors {
    /// Seeded ones of that `kind`, which the `element` holds exactly.
    pub fn new(element: ElementType, kind: Kind, [m, n, k]: [usize; 3], seed: u64) -> Self {
        let (mut rng, is_single) = (SmallRng::seed_from_u64(seed), element.part() == ElementType::F32);
        let powers = Vec::from_iter((0..k.max(m).max(n)).map(|_| rng.random_range(-60..=60)));
        let mut part = |input: usize, line: usize, l: usize| {
            let (uniform, angle) = (1.0 - rng.random::<f64>(), rng.random::<f64>() * std::f64::consts::TAU);
            let normal = (-2.0 * uniform.ln()).sqrt() * angle.cos();
            let value = match kind {
                Kind::Positive => 0.5 + uniform,
                Kind::Integers => rng.random_range(-3..=3).into(),
                Kind::Laplace => uniform.ln().copysign(normal),
                Kind::ScaledLines => normal * 2f64.powi(powers[line] * 2 / 3),
                Kind::ZeroLines if line.is_multiple_of(2) => 0.0,
                // The largest products are few.
                Kind::WideLines => normal * 2f64.powi(rng.random_range(-60..=45)),
                Kind::OpposedScales => normal * 2f64.powi(powers[l] * [1, -1][input] * 2 / 3),
                Kind::Sparse if rng.random_range(0..30) > 0 => 0.0,
                Kind::Triangular if l > line + [k / 8, 2][input] => 0.0,
                Kind::Subnormal if input == 0 => normal * if is_single { 1e-41 } else { 1e-315 },
                Kind::Subnormal | Kind::Huge if input == 1 => normal * if is_single { 1e30 } else { 1e290 },
                Kind::Infinite if (line, l) == (1, 5) => f64::INFINITY,
                Kind::Nan if (input, line, l) == (1, 2, k - 1) => f64::NAN,
                _ => normal,
            };
            if is_single { f64::from(value as f32) } else { value }
        };
        let mut lines = [0, 1].map(|input| {
            let mut element_at =
                |line, l| c64::new(part(input, line, l), if element.is_complex() { part(input, line, l) } else { 0.0 });
            Vec::from_iter((0..[m, n][input]).map(|line| Vec::from_iter((0..k).map(|l| element_at(line, l)))))
        });
        for (input, all) in lines.iter_mut().enumerate().filter(|_| kind == Kind::Cancelling) {
            all.iter_mut().for_each(|line| (0..k / 2).for_each(|l| line[k / 2 + l] = line[l] * [1.0, -1.0][input]));
        }
        Self { element, lines }
    }

    /// The exact error of a value `found` in C, over the bound of `4·√k·eps·(|A|·|B|)`.
    pub fn error(&self, [row, col]: [usize; 2], found: c64) -> f64 {
        let (a, b) = (&self.lines[0][row], &self.lines[1][col]);
        let pairs = || a.iter().zip(b);
        let re = exact_sum(pairs().flat_map(|(a, b)| [[a.re, b.re], [-a.im, b.im]]), -found.re);
        let im = exact_sum(pairs().flat_map(|(a, b)| [[a.re, b.im], [a.im, b.re]]), -found.im);
        let epsilon = if self.element.part() == ElementType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let bound = 4.0 * (a.len() as f64).sqrt() * epsilon * pairs().map(|(a, b)| a.norm() * b.norm()).sum::<f64>();
        if re == 0.0 && im == 0.0 { 0.0 } else { re.hypot(im) / bound }
    }
}

/// The `first` term plus some `products`, as Shewchuk adds: what each addition drops is kept, so only the last few round.
fn exact_sum(products: impl Iterator<Item = [f64; 2]>, first: f64) -> f64 {
    let mut partials = vec![first];
    for mut term in products.flat_map(|[x, y]| [x * y, x.mul_add(y, -(x * y))]).filter(|&term| term != 0.0) {
        partials.retain_mut(|partial| {
            let [large, small] = if term.abs() > partial.abs() { [term, *partial] } else { [*partial, term] };
            (term, *partial) = (large + small, small - ((large + small) - large));
            partial.abs() > 0.0
        });
        partials.push(term);
    }
    partials.iter().sum()
}
