//! How well constants estimate times and pick plans.

use std::collections::{BTreeMap, BTreeSet};

use oxgemm::oxgemm_internal::Constants;

use crate::cases::{Case, Plan, Set};

/// A class loses if its mean regret grows by more than this factor.
const TOLERANCE: f64 = 1.002;

/// The quality of some constants on some cases. Regret is the time of the picked plan over that of the fastest.
#[derive(Debug)]
pub struct Quality {
    /// The root mean square of ln(estimate / time).
    pub error: f64,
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

/// The first of `plans` with the lowest estimate, as the planner takes it.
fn pick<'a>(plans: impl IntoIterator<Item = &'a Plan>, constants: &Constants) -> &'a Plan {
    let estimated = plans.into_iter().map(|plan| (plan, (plan.estimate)(constants)));
    estimated.min_by(|one, other| one.1.total_cmp(&other.1)).expect("a case has a timed plan").0
}

impl Quality {
    /// That of `constants` on `cases`.
    pub fn of(cases: &[&Case], constants: &Constants) -> Self {
        let regret = |case: &&Case| Some(pick(case.timed().map(|(plan, _)| plan), constants).clocks? / case.best());
        let regrets: Vec<f64> = cases.iter().filter_map(regret).collect();
        let timed = cases.iter().flat_map(|case| case.timed());
        let squares: Vec<f64> = timed.map(|(plan, time)| ((plan.estimate)(constants) / time).ln().powi(2)).collect();
        Self {
            error: (squares.iter().sum::<f64>() / squares.len() as f64).sqrt(),
            mean_regret: geometric_mean(regrets.iter().copied()),
            worst_regret: regrets.into_iter().fold(1.0, f64::max),
            untimed_picks: cases.iter().filter(|case| pick(&case.plans, constants).clocks.is_none()).count(),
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

/// Prints the quality of the `old` and `new` constants, and returns the groups that lose by the new.
pub fn compare(cases: &[Case], old: &Constants, new: &Constants) -> Vec<String> {
    println!("set      GPU      class       shapes   new picks   untimed   log error      mean regret    worst regret");
    let mut losers = Vec::new();
    for ((set, gpu, class), cases) in groups(cases) {
        let [before, after] = [old, new].map(|constants| Quality::of(&cases, constants));
        let changed = cases.iter().filter(|case| !std::ptr::eq(pick(&case.plans, old), pick(&case.plans, new))).count();
        let pair = |field: fn(&Quality) -> f64| format!("{:.3} → {:.3}", field(&before), field(&after));
        let (set, untimed) = (format!("{set:?}"), format!("{} → {}", before.untimed_picks, after.untimed_picks));
        let [error, mean, worst] = [pair(|it| it.error), pair(|it| it.mean_regret), pair(|it| it.worst_regret)];
        println!("{set:8} {gpu:8} {class:11} {:6} {changed:11} {untimed:>9}   {error}  {mean}  {worst}", cases.len());
        if after.mean_regret > TOLERANCE * before.mean_regret || after.untimed_picks > before.untimed_picks {
            losers.push(format!("{class} ({set}, {gpu})"));
        }
    }
    losers
}
