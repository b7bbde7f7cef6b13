//! How well a model estimates times and picks plans.

use std::collections::{BTreeMap, BTreeSet};

use oxgemm::oxgemm_internal::cost::{self, Constants, Network};

use crate::cases::{Case, Plan, Set};

/// The formulas' constants, and any network that corrects them.
#[derive(Clone, Copy)]
pub struct Model<'a>(pub &'a Constants, pub Option<&'a Network>);

impl Model<'_> {
    fn factor(self, plan: &Plan) -> f64 {
        self.1.map_or(1.0, |network| plan.estimator.correction(self.0, network))
    }

    /// The one of `plans` that the planner takes.
    fn pick<'a>(self, plans: impl IntoIterator<Item = &'a Plan>) -> &'a Plan {
        let estimated = plans.into_iter().map(|plan| (plan, plan.estimator.clocks(self.0))).collect();
        cost::pick(estimated, |plan, _| self.factor(plan)).expect("a case has a timed plan")
    }
}

/// The quality of a model on some cases. Regret is the time of the picked plan over that of the fastest.
#[derive(Debug)]
pub struct Quality {
    pub mean_regret: f64,
    pub worst_regret: f64,
    /// The cases whose pick has no time. Their regret is that of the best estimate that has one.
    pub untimed_picks: usize,
}

/// That of positive `values`.
pub fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value.ln(), count + 1.0));
    (sum / count).exp()
}

impl Quality {
    /// That of `model` on `cases`.
    pub fn of(cases: &[&Case], model: Model<'_>) -> Self {
        let regret = |case: &&Case| Some(model.pick(case.timed().map(|(plan, _)| plan)).clocks? / case.best());
        let regrets: Vec<f64> = cases.iter().filter_map(regret).collect();
        Self {
            mean_regret: geometric_mean(regrets.iter().copied()),
            worst_regret: regrets.into_iter().fold(1.0, f64::max),
            untimed_picks: cases.iter().filter(|case| model.pick(&case.plans).clocks.is_none()).count(),
        }
    }
}

/// The cases by set, GPU and class, and as class `all`.
pub fn groups(cases: &[Case]) -> BTreeMap<(Set, &str, &str), Vec<&Case>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for case in cases {
        for class in BTreeSet::from([&case.class[..], "all"]) {
            groups.entry((case.set, case.gpu, class)).or_default().push(case);
        }
    }
    groups
}

/// Prints the mean and the worst regret of each group of cases, for the `old` model, the `new` one's formulas, and all
/// of it.
pub fn print(cases: &[Case], old: Model<'_>, new: Model<'_>) {
    println!("set      GPU      class       shapes       present  new formulas  with network  untimed picks");
    for ((set, gpu, class), cases) in groups(cases) {
        let qualities = [old, Model(new.0, None), new].map(|model| Quality::of(&cases, model));
        let regrets =
            qualities.each_ref().map(|it| format!("    {:.3}/{:.2}", it.mean_regret, it.worst_regret)).concat();
        let (set, untimed) = (format!("{set:?}"), qualities[2].untimed_picks);
        println!("{set:8} {gpu:8} {class:11} {:6}{regrets} {untimed:14}", cases.len());
    }
}
