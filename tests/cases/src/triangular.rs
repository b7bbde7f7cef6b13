//! A call of `Trsm` or `Trmm`, and the check of its result.

use oxgemm::{Element, Error, Plan, Triangle, Trmm, Trsm, c32, c64};
use oxgemm_core::problem::Triangular;
use oxgemm_core::{ElementType, Scalar};
use proptest::strategy::Strategy;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::placement::Placed;
use crate::target::with_holder;
use crate::verify::{GUARD, POISON, fill, run_cases};
use crate::views::{Held, Holder};
use crate::{Batching, Data, Placement, Target, from_c64, to_c64};

/// A call and its data.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct TriangularCase {
    pub kind: Triangular,
    pub element: ElementType,
    /// That of B.
    pub shape: [usize; 2],
    pub batch: [usize; 3],
    /// How A and B lie in memory.
    pub placements: [Placement; 2],
    pub alpha: c64,
    pub data: Data,
    pub seed: u64,
}

/// As [`check_all`](crate::check_all), for such calls.
pub fn check_triangular(strategy: impl Strategy<Value = TriangularCase>, cases: u32, target: &Target) -> Vec<String> {
    let verify = |case: &TriangularCase| match case.element {
        ElementType::F32 => case.verify::<f32>(target, f32::EPSILON.into()),
        ElementType::C32 => case.verify::<c32>(target, f32::EPSILON.into()),
        ElementType::F64 => case.verify::<f64>(target, f64::EPSILON),
        _ => case.verify::<c64>(target, f64::EPSILON),
    };
    run_cases(strategy, cases, verify).into_iter().map(|(_, plan)| plan).collect()
}

impl TriangularCase {
    fn run<T: Element, H: Holder>(
        &self,
        holder: &H,
        placed: &[Placed; 2],
        a: &[T],
        b: &mut [T],
    ) -> Result<Plan, Error> {
        let (a, mut held) = (Held::new(holder, &placed[0], a)?, Held::new(holder, &placed[1], b)?);
        let (mut of_a, mut of_b) = (Vec::new(), Vec::new());
        macro_rules! run {
            ($builder:ident) => {{
                let call = $builder::new(a.view(&mut of_a)?, self.kind.triangle, held.view_mut(&mut of_b)?);
                let call = if self.kind.has_unit_diagonal { call.unit_diagonal() } else { call }
                    .alpha(Scalar::from_c64(self.alpha));
                let plan = call.plan(holder.device())?;
                call.run(holder.device()).map(|()| plan)?
            }};
        }
        let plan = if self.kind.solves { run!(Trsm) } else { run!(Trmm) };
        held.read(b).map(|()| plan)
    }

    /// Each element of `A·X` and of `|A|·|X|`. It reads only what counts of A.
    fn product(&self, a: &[c64], x: &[c64]) -> Vec<(c64, f64)> {
        let [m, n] = self.shape;
        let element = |index: usize| {
            let (entry, row, col) = (index / (m * n), index / n % m, index % n);
            let line = &a[(entry * m + row) * m % a.len()..][..m];
            let terms = (if self.kind.triangle == Triangle::Lower { 0..row + 1 } else { row..m }).map(|l| {
                (if l == row && self.kind.has_unit_diagonal { c64::ONE } else { line[l] })
                    * x[(entry * m + l) * n + col]
            });
            terms.fold((c64::ZERO, 0.0), |(sum, size), term| (sum + term, size + term.l1_norm()))
        };
        (0..x.len()).map(element).collect()
    }

    fn verify<T: Element>(&self, target: &Target, epsilon: f64) -> Result<String, String> {
        let (&Self { kind, shape: [m, n], .. }, entries) = (self, self.batch.iter().product::<usize>());
        let placed = [self.placements[0].resolve([m, m], self.batch), self.placements[1].resolve([m, n], self.batch)];
        let (alpha, is_exact) = (to_c64(from_c64::<T>(self.alpha)), self.data == Data::Integers);
        let mut rng = SmallRng::seed_from_u64(self.seed);
        let mut number = || {
            let mut part = || if is_exact { f64::from(rng.random_range(-3..=3)) } else { rng.random_range(-1.0..1.0) };
            to_c64(from_c64::<T>(c64::new(part(), part())))
        };
        let mut places = (0..).map(|index: usize| [index / m % m, index % m].map(|it| it as u64));
        let of_a = if self.placements[0].batching == Batching::Shared { 1 } else { entries };
        let (a, a_values) =
            fill::<T>(&placed[0], of_a, POISON, &mut |_| match places.next().expect("they never end") {
                place if !kind.stored().contains(place) || alpha == c64::ZERO => POISON,
                // Neither 7 nor 49 has an exact reciprocal.
                [row, col] if row == col => number() + if is_exact { [-7.0, 49.0, 4.0][row as usize % 3] } else { 2.0 },
                // The solution is then large, and yet finite.
                _ => number() / if is_exact { 1.0 } else { (m as f64).sqrt().max(4.0) / 4.0 },
            });
        let x = Vec::from_iter((0..entries * m * n).map(|_| number()));
        let given = match kind.solves && is_exact {
            _ if alpha == c64::ZERO => vec![POISON; x.len()],
            true => self.product(&a_values, &x).into_iter().map(|(value, _)| value).collect(),
            false => x.clone(),
        };
        let mut values = given.iter().copied();
        let (mut b, _) = fill::<T>(&placed[1], entries, GUARD, &mut |_| values.next().expect("there is one for each"));

        let plan =
            with_holder!(target, |holder| self.run(holder, &placed, &a, &mut b)).map_err(|why| why.to_string())?;
        let guard = from_c64::<T>(GUARD);
        let found =
            Vec::from_iter(placed[1].indices(entries).map(|index| to_c64(std::mem::replace(&mut b[index], guard))));
        // Rounding in the check itself counts too, and complex products round twice.
        let bound = |size: f64| if is_exact { 0.0 } else { (m + 4) as f64 * epsilon * size };
        let errors: Vec<(c64, f64)> = match kind.solves {
            _ if alpha == c64::ZERO => found.iter().map(|&value| (value, 0.0)).collect(),
            true if is_exact => found.iter().zip(&x).map(|(found, x)| (found - alpha * x, 0.0)).collect(),
            true => self
                .product(&a_values, &found)
                .into_iter()
                .zip(&x)
                .map(|((sum, size), x)| (sum - alpha * x, bound(size)))
                .collect(),
            false => (self.product(&a_values, &x).into_iter().zip(&found))
                .map(|((sum, size), found)| (found - alpha * sum, bound(alpha.norm() * size)))
                .collect(),
        };
        match errors.iter().position(|(error, bound)| error.is_nan() || error.norm() > *bound) {
            Some(index) => {
                Err(format!("element {index} is {}, off by {:?}, after: {plan}", found[index], errors[index]))
            }
            None if b.iter().any(|element| *element != guard) => Err(format!("it wrote outside B, after: {plan}")),
            None => Ok(plan.to_string()),
        }
    }
}
