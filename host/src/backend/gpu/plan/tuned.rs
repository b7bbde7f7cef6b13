//! Plans that were timed, in place of the estimates. They only choose among those that the planner finds valid.

use std::collections::HashMap;
use std::num::NonZeroU32;

use oxgemm_core::kernel::VARIANTS;
use oxgemm_core::problem::{Operand, Problem, Role};
use oxgemm_core::{ElementType, Types};

use super::candidate::{Candidate, KernelConfig};
use super::steps::KernelPlan;
use super::tensor::Tensor;
use super::{Overrides, Planner};
use crate::tuning::{Entry, Model, Shape, Tuning};

impl KernelConfig {
    /// As a tuning file holds it for `shape`.
    pub fn entry(self, shape: Shape) -> Entry {
        let (Candidate { variant, cluster, split_k }, count) =
            (self.candidate, |it| NonZeroU32::new(it).unwrap_or(NonZeroU32::MIN));
        Entry {
            shape,
            kernel: variant.name.into(),
            cluster: cluster.map(count),
            parts: count(split_k),
            copies: self.repacks,
        }
    }
}

impl Planner {
    /// The plan with the choices of `config`, if that is valid for `problem`.
    pub fn follow<'a>(&self, config: KernelConfig, problem: &Problem<'a>) -> Option<KernelPlan<'a>> {
        let Candidate { variant, cluster, split_k } = config.candidate;
        let (variant, cluster, split_k, repacks) =
            (Some(variant), Some(cluster), NonZeroU32::new(split_k), Some(config.repacks));
        let planner = Self { overrides: Overrides { variant, cluster, split_k, repacks, ..self.overrides }, ..*self };
        planner.plan(problem).ok().filter(|plan| plan.config() == config)
    }
}

/// What the calls that share a tuned plan have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Kind {
    types: (Types, ElementType),
    permits_tf32: bool,
    extent: [u64; 3],
    depth: Option<u64>,
    /// Whether A, B and C lie column by column, and whether their lines are contiguous and aligned.
    layouts: [Option<[bool; 2]>; 3],
}

impl Kind {
    fn of(problem: &Problem<'_>) -> Self {
        let layout =
            |operand: &Operand<'_>| [operand.is_column_major(), Tensor::of_input(operand, Role::A, false).is_some()];
        Self {
            types: (problem.types(), problem.c.element),
            permits_tf32: problem.permits_tf32(),
            extent: problem.extent(),
            depth: problem.depth(),
            layouts: [Role::A, Role::B, Role::C].map(|role| problem.get(role).map(layout)),
        }
    }
}

/// One GPU's tuned plans.
#[derive(Debug, Default)]
pub struct Table(HashMap<Kind, KernelConfig>);

impl Table {
    /// Those that `tuning` has for `model`, and whose kernels exist.
    pub fn new(tuning: &Tuning, model: &Model) -> Self {
        let plan = |Entry { shape, kernel, cluster, parts, copies }: &Entry| {
            let Some(variant) = VARIANTS.iter().find(|variant| variant.name == kernel) else {
                log::info!("the tuned plan for {shape} is skipped: this release has no kernel {kernel}");
                return None;
            };
            let candidate = Candidate { variant, cluster: cluster.map(u32::from), split_k: parts.get() };
            Some((Kind::of(&shape.problem([0; 3])), KernelConfig { candidate, repacks: *copies }))
        };
        Self(tuning.entries(model).filter_map(plan).collect())
    }

    /// The tuned plan for `problem`, if there is a valid one and no choice is forced.
    pub fn plan<'a>(&self, planner: &Planner, problem: &Problem<'a>) -> Option<KernelPlan<'a>> {
        if self.0.is_empty() || planner.overrides != Overrides::default() {
            return None;
        }
        planner.follow(*self.0.get(&Kind::of(problem))?, problem)
    }
}
