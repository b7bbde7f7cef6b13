//! Joins the shapes, their timings and the library's estimates.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use oxgemm::Shape;
use oxgemm::oxgemm_internal::DeviceProps;
use oxgemm::oxgemm_internal::cost::{Constants, Estimator};
use oxgemm_core::kernel::{Family, VARIANTS, Variant};
use serde::Deserialize;

use crate::SHAPES;
use crate::timings::{self, Timings};

/// One in so many of the shapes is held out.
const HOLD_OUT_EVERY: usize = 7;

/// What a case is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Set {
    /// Timed and fitted.
    Fitted,
    /// Timed, and only used to judge the fit.
    HeldOut,
    /// On a GPU with no timings. The present estimates stand in for them, so that the fit keeps that GPU's plans.
    Prior,
}

/// One way to run a shape.
pub struct Plan {
    pub variant: &'static Variant,
    pub estimator: Estimator,
    /// Its time, unless the tuner left it out.
    pub clocks: Option<f64>,
}

/// A shape on a GPU.
pub struct Case {
    pub gpu: &'static str,
    pub class: String,
    pub set: Set,
    /// In the planner's order, which settles ties.
    pub plans: Vec<Plan>,
}

impl Case {
    /// The plans that have a time, with that.
    pub fn timed(&self) -> impl Iterator<Item = (&Plan, f64)> {
        self.plans.iter().filter_map(|plan| Some((plan, plan.clocks?)))
    }

    /// The time of the fastest plan.
    pub fn best(&self) -> f64 {
        self.timed().map(|(_, clocks)| clocks).fold(f64::INFINITY, f64::min)
    }
}

/// The column of `shapes.csv` that the library's reader passes over.
#[derive(Deserialize)]
struct Row {
    class: String,
}

/// Every timed shape on every GPU with timings, and a share of the shapes on each of the other named GPUs.
pub fn load() -> Result<Vec<Case>> {
    let path = crate::in_repository(SHAPES);
    let (shapes, rows) = (Shape::load_list(&path)?, csv::Reader::from_path(&path)?.into_deserialize());
    let rows = rows.collect::<Result<Vec<Row>, _>>().with_context(|| format!("cannot read {SHAPES}"))?;
    ensure!(rows.len() == shapes.len(), "{SHAPES} has a row that is no shape");
    let mut cases = Vec::new();
    for (place, (gpu, props)) in DeviceProps::NAMED.into_iter().enumerate() {
        let (timings, first) = (timings::read(gpu)?, cases.len());
        for (index, (row, shape)) in rows.iter().zip(&shapes).enumerate() {
            let set = match timings {
                None if index % DeviceProps::NAMED.len() == place => Set::Prior,
                None => continue,
                Some(_) if index % HOLD_OUT_EVERY == 0 => Set::HeldOut,
                Some(_) => Set::Fitted,
            };
            let class = if set == Set::Prior { "all".into() } else { row.class.clone() };
            let case = Case { gpu, class, set, plans: plans(shape, props, timings.as_ref()) };
            // The portable kernels for weights hardly ever win on a Hopper, but other GPUs choose among them alone.
            let portable = (set != Set::Prior && case.plans.iter().any(|plan| plan.variant.has_weights())).then(|| {
                let mut plans = plans(shape, props, timings.as_ref());
                plans.retain(|plan| plan.variant.has_weights() && plan.variant.family != Family::Sm90);
                Case { gpu, class: "w-portable".into(), set, plans }
            });
            cases.extend([case].into_iter().chain(portable).filter(|case| case.best().is_finite()));
        }
        scale_to_clocks(&mut cases[first..]);
    }
    ensure!(cases.iter().any(|case| case.set != Set::Prior), "no shape has timings; see docs/tuning.md");
    Ok(cases)
}

/// The plans for a shape, with their microseconds or, if the GPU has no `timings`, their present estimates.
fn plans(shape: &Shape, props: DeviceProps, timings: Option<&Timings>) -> Vec<Plan> {
    let times = timings.map(|timings| timings.get(&shape.to_string()));
    let plans = Estimator::all(shape, props).into_iter().map(|estimator| {
        let (config, estimate) = (estimator.config, || Some(estimator.clocks(Constants::FITTED)));
        let clocks = times.map_or_else(estimate, |times| times?.get(&config.to_string()).copied());
        Plan { variant: config.candidate.variant, estimator, clocks }
    });
    plans.collect()
}

/// Converts one GPU's times to clocks, at the rate that suits the present estimates: its real clock varies with load.
fn scale_to_clocks(cases: &mut [Case]) {
    let timed = cases.iter().flat_map(Case::timed);
    let rate =
        crate::quality::geometric_mean(timed.map(|(plan, time)| plan.estimator.clocks(Constants::FITTED) / time));
    cases.iter_mut().flat_map(|case| &mut case.plans).flat_map(|plan| &mut plan.clocks).for_each(|time| *time *= rate);
}

/// The rows of the variant table that were timed.
pub fn timed_kernels(cases: &[Case]) -> BTreeSet<usize> {
    let timed = cases.iter().filter(|case| case.set != Set::Prior).flat_map(Case::timed);
    timed.map(|(plan, _)| plan.variant.index()).collect()
}

/// The kernels of every family that the model has estimates for.
pub fn modelled_kernels(cases: &[Case]) -> Vec<&'static Variant> {
    let planned = || cases.iter().flat_map(|case| &case.plans);
    VARIANTS.iter().filter(|variant| planned().any(|plan| plan.variant.family == variant.family)).collect()
}

/// The names of those that were never timed.
pub fn untimed_kernels(cases: &[Case]) -> Vec<&'static str> {
    let timed = timed_kernels(cases);
    modelled_kernels(cases).iter().filter(|variant| !timed.contains(&variant.index())).map(|it| it.name).collect()
}
