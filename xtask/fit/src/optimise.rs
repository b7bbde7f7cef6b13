//! Minimises a smooth measure of regret and error over the logarithms of the constants, which so stay positive.
//!
//! The model has kinks and no derivatives. So each round linearises the logarithms of its estimates by finite
//! differences, minimises the loss of that by L-BFGS, and goes as far towards the result as lowers the true loss.

use anyhow::{Context, Result};
use argmin::core::{CostFunction, Executor, Gradient};
use argmin::solver::{linesearch::MoreThuenteLineSearch, quasinewton::LBFGS};
use oxgemm::oxgemm_internal::cost::Constants;
use oxgemm_core::kernel::VARIANTS;
use rayon::prelude::*;

use crate::cases::{Case, Plan, Set};

/// A plan whose estimate's logarithm is higher by this much counts as e times less likely to be picked.
const TEMPERATURE: f64 = 0.05;
/// The weight of a shape's mean squared error, beside the logarithm of its expected regret.
const ERROR_WEIGHT: f64 = 1.0;
/// That of a constant's squared distance from its start, beside a shape's loss. It holds those that few timings bear
/// on.
const PRIOR_WEIGHT: f64 = 1.0;
const FINITE_STEP: f64 = 0.02;
const ITERATIONS: u64 = 60;

/// A constant that is free to move.
#[derive(Clone, Copy)]
pub enum Parameter {
    /// By its place among the shared ones.
    Shared(usize),
    /// By its kernel's row in the variant table, and its place among that kernel's.
    Kernel { row: usize, slot: usize },
}

impl Parameter {
    /// The name of its group, or of its kernel.
    pub fn owner(self) -> &'static str {
        match self {
            Self::Shared(index) => Constants::FITTED.clone().parts().0[index].0[0],
            Self::Kernel { row, .. } => VARIANTS[row].name,
        }
    }
}

/// `constants` with each of some parameters multiplied by the exponential of its shift.
pub fn shifted(constants: &Constants, shifts: impl IntoIterator<Item = (Parameter, f64)>) -> Constants {
    let mut constants = constants.clone();
    let (mut shared, kernels) = constants.parts();
    for (parameter, shift) in shifts {
        match parameter {
            Parameter::Shared(index) => *shared[index].1 *= shift.exp(),
            Parameter::Kernel { row, slot } => kernels[row][slot] *= shift.exp(),
        }
    }
    constants
}

/// The cases that are fitted. Vectors of logarithms have an element for each of their timed plans.
struct Objective<'a> {
    /// The logarithm of each one's best time, and its plans.
    cases: Vec<(f64, std::ops::Range<usize>)>,
    plans: Vec<&'a Plan>,
    log_times: Vec<f64>,
}

impl<'a> Objective<'a> {
    fn new(all: &'a [Case]) -> Self {
        let (mut cases, mut plans, mut log_times) = (Vec::new(), Vec::new(), Vec::new());
        for case in all.iter().filter(|case| case.set != Set::HeldOut) {
            let first = plans.len();
            plans.extend(case.timed().map(|(plan, _)| plan));
            log_times.extend(case.timed().map(|(_, clocks)| clocks.ln()));
            cases.push((case.best().ln(), first..plans.len()));
        }
        Self { cases, plans, log_times }
    }

    fn log_estimates(&self, constants: &Constants) -> Vec<f64> {
        self.plans.iter().map(|plan| plan.estimator.clocks(constants).ln()).collect()
    }

    /// The derivatives by `parameter` that are not zero, where `constants` give these `log_estimates`.
    fn derivatives(&self, constants: &Constants, log_estimates: &[f64], parameter: Parameter) -> Vec<(u32, f32)> {
        let moved = shifted(constants, [(parameter, FINITE_STEP)]);
        let may_depend =
            |plan: &Plan| !matches!(parameter, Parameter::Kernel { row, .. } if row != plan.variant.index());
        let plans = self.plans.iter().enumerate().filter(|(_, plan)| may_depend(plan));
        let slopes = plans.map(|(i, plan)| (i, (plan.estimator.clocks(&moved).ln() - log_estimates[i]) / FINITE_STEP));
        slopes.filter(|(_, slope)| *slope != 0.0).map(|(i, slope)| (i as u32, slope as f32)).collect()
    }

    /// The loss where these `shifts` give these `log_estimates`, and its derivative by each of the latter.
    fn loss(&self, shifts: &[f64], log_estimates: &[f64]) -> (f64, Vec<f64>) {
        let mut loss = PRIOR_WEIGHT * shifts.iter().map(|shift| shift * shift).sum::<f64>();
        let mut slopes = Vec::with_capacity(log_estimates.len());
        for (best, plans) in &self.cases {
            let (estimates, times) = (&log_estimates[plans.clone()], &self.log_times[plans.clone()]);
            let lowest = estimates.iter().copied().fold(f64::INFINITY, f64::min);
            let odds: Vec<f64> = estimates.iter().map(|estimate| ((lowest - estimate) / TEMPERATURE).exp()).collect();
            let (total, each) = (odds.iter().sum::<f64>(), ERROR_WEIGHT / times.len() as f64);
            let expected = odds.iter().zip(times).map(|(odds, time)| odds * time).sum::<f64>() / total;
            loss += expected - best;
            for ((estimate, time), odds) in estimates.iter().zip(times).zip(odds) {
                loss += each * (estimate - time).powi(2);
                slopes.push(2.0 * each * (estimate - time) - odds / total * (time - expected) / TEMPERATURE);
            }
        }
        (loss, slopes)
    }
}

/// The objective, with the logarithms of the estimates taken as linear about `origin`.
struct Linearised<'a> {
    objective: &'a Objective<'a>,
    origin: &'a [f64],
    log_estimates: &'a [f64],
    /// A sparse column for each parameter.
    jacobian: Vec<Vec<(u32, f32)>>,
}

impl Linearised<'_> {
    fn loss(&self, shifts: &[f64]) -> (f64, Vec<f64>) {
        let mut log_estimates = self.log_estimates.to_vec();
        for ((column, shift), origin) in self.jacobian.iter().zip(shifts).zip(self.origin) {
            column.iter().for_each(|&(i, slope)| log_estimates[i as usize] += f64::from(slope) * (shift - origin));
        }
        self.objective.loss(shifts, &log_estimates)
    }
}

impl CostFunction for Linearised<'_> {
    type Param = Vec<f64>;
    type Output = f64;

    fn cost(&self, shifts: &Vec<f64>) -> Result<f64> {
        Ok(self.loss(shifts).0)
    }
}

impl Gradient for Linearised<'_> {
    type Param = Vec<f64>;
    type Gradient = Vec<f64>;

    fn gradient(&self, shifts: &Vec<f64>) -> Result<Vec<f64>> {
        let (_, slopes) = self.loss(shifts);
        let chained =
            |column: &[(u32, f32)]| column.iter().map(|&(i, by)| slopes[i as usize] * f64::from(by)).sum::<f64>();
        Ok(self
            .jacobian
            .iter()
            .zip(shifts)
            .map(|(column, shift)| chained(column) + 2.0 * PRIOR_WEIGHT * shift)
            .collect())
    }
}

/// The shared constants.
pub fn shared() -> Vec<Parameter> {
    (0..Constants::FITTED.clone().parts().0.len()).map(Parameter::Shared).collect()
}

/// Those of the kernels in these `rows` of the variant table.
pub fn of_kernels(rows: impl IntoIterator<Item = usize>) -> Vec<Parameter> {
    let slots = Constants::FITTED.clone().parts().1[0].len();
    rows.into_iter().flat_map(|row| (0..slots).map(move |slot| Parameter::Kernel { row, slot })).collect()
}

/// The constants after moving some `parameters` from `start`, for up to so many `rounds`.
pub fn fit(cases: &[Case], start: &Constants, parameters: &[Parameter], rounds: u32) -> Result<Constants> {
    if parameters.is_empty() {
        return Ok(start.clone());
    }
    let objective = Objective::new(cases);
    let at = |shifts: &[f64]| shifted(start, parameters.iter().copied().zip(shifts.iter().copied()));
    let true_loss = |shifts: &[f64]| objective.loss(shifts, &objective.log_estimates(&at(shifts))).0;

    let mut shifts = vec![0.0; parameters.len()];
    for _ in 0..rounds {
        let (constants, loss) = (at(&shifts), true_loss(&shifts));
        let log_estimates = &objective.log_estimates(&constants);
        let jacobian = parameters.par_iter().map(|&it| objective.derivatives(&constants, log_estimates, it)).collect();
        let linearised = Linearised { objective: &objective, origin: &shifts, log_estimates, jacobian };
        let executor = Executor::new(linearised, LBFGS::new(MoreThuenteLineSearch::new(), 20));
        let solved = executor.configure(|state| state.param(shifts.clone()).max_iters(ITERATIONS)).run()?;
        let target = solved.state.best_param.context("the optimiser found nothing")?;
        let towards = |share: f64| shifts.iter().zip(&target).map(|(from, to)| from + share * (to - from)).collect();
        match [1.0, 0.5, 0.25].map(towards).into_iter().find(|next: &Vec<f64>| true_loss(next) < loss) {
            Some(next) => shifts = next,
            None => break,
        }
    }
    Ok(at(&shifts))
}
