//! Plans that were timed, in place of the estimates. They only choose among those that the planner finds valid.

use std::collections::HashMap;
use std::num::NonZeroU32;

use oxgemm_core::kernel::VARIANTS;
use oxgemm_core::problem::{Operand, Problem, Role, ScalarArg};
use oxgemm_core::weights::{Format, StoredWeights};
use oxgemm_core::{ElementType, Types};

use super::candidate::{Candidate, KernelConfig};
use super::scaling::Scaling;
use super::steps::KernelPlan;
use super::tensor::Tensor;
use super::{Overrides, Planner};
use crate::tuning::{Entry, Model, Shape, Tuning};

impl KernelConfig {
    /// As a tuning file holds it for `shape`.
    pub fn entry(self, shape: Shape) -> Entry {
        let Self { candidate: Candidate { variant, cluster, split_k, is_swapped, .. }, repacks } = self;
        let count = |it| NonZeroU32::new(it).unwrap_or(NonZeroU32::MIN);
        let (kernel, cluster, split_k) = (variant.name.into(), cluster.map(count), count(split_k));
        Entry { shape, kernel, cluster, split_k, is_swapped, repacks }
    }
}

impl Planner {
    /// The plan with the choices of `config`, if that is valid for `problem`.
    pub fn follow<'a>(&self, config: KernelConfig, problem: &Problem<'a>) -> Option<KernelPlan<'a>> {
        let Candidate { variant, cluster, split_k, is_swapped, .. } = config.candidate;
        let (variant, cluster, split_k) = (Some(variant), Some(cluster), NonZeroU32::new(split_k));
        let (swaps, repacks) = (Some(is_swapped), Some(config.repacks));
        let overrides = Overrides { variant, cluster, split_k, swaps, repacks, ..self.overrides };
        let planner = Self { overrides, ..*self };
        planner.plan(problem).ok().filter(|plan| plan.config() == config)
    }
}

/// What the calls that share a tuned plan have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Kind {
    types: (Types, ElementType),
    permits_tf32: bool,
    /// Whether it is a product with a beta.
    is_update: bool,
    scaling: Option<Scaling>,
    weights: Option<Format>,
    extent: [u64; 3],
    depth: Option<u64>,
    /// Whether A, B and C lie column by column, and whether their lines are contiguous and aligned.
    layouts: [Option<[bool; 2]>; 3],
}

impl Kind {
    fn of(problem: &Problem<'_>) -> Self {
        let layout = |operand: &Operand<'_>| match operand.element {
            ElementType::Weight => [true; 2],
            _ => [operand.is_column_major(), Tensor::of_input(operand, Role::A, false).is_some()],
        };
        Self {
            types: (problem.types(), problem.c.element),
            permits_tf32: problem.permits_tf32(),
            is_update: problem.depth().is_some() && problem.beta != ScalarArg::ZERO,
            scaling: Scaling::of(problem),
            weights: problem.weights.map(StoredWeights::format),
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
        let plan = |Entry { shape, kernel, cluster, split_k, is_swapped, repacks }: &Entry| {
            let Some(variant) = VARIANTS.iter().find(|variant| variant.name == kernel) else {
                log::info!("the tuned plan for {shape} is skipped: this release has no kernel {kernel}");
                return None;
            };
            let (cluster, split_k, is_swapped) = (cluster.map(u32::from), split_k.get(), *is_swapped);
            let candidate = Candidate { cluster, split_k, is_swapped, ..Candidate::plain(variant) };
            Some((
                Kind::of(&shape.problem_with([0; 3], shape.weights(0).as_ref())),
                KernelConfig { candidate, repacks: *repacks },
            ))
        };
        Self(tuning.entries(model).filter_map(plan).collect())
    }

    /// The tuned plan for `problem`, if there is a valid one and there are no overrides. Routing, triangles and emulation have none.
    pub fn plan<'a>(&self, planner: &Planner, problem: &Problem<'a>) -> Option<KernelPlan<'a>> {
        let is_plain = !problem.is_routed() && problem.triangle.is_none() && problem.triangular().is_none();
        if self.0.is_empty()
            || planner.overrides != Overrides::default()
            || !is_plain
            || planner.emulated(problem).is_some()
        {
            return None;
        }
        // A plan for the plain product serves updates that have none of their own.
        let kind = Kind::of(problem);
        planner.follow(*self.0.get(&kind).or_else(|| self.0.get(&Kind { is_update: false, ..kind }))?, problem)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use oxgemm_core::kernel::Family;

    use super::*;
    use crate::backend::gpu::props::DeviceProps;

    const SAMPLE: &str = include_str!("../../../tuning/version-1.toml");

    fn h100() -> Planner {
        Planner::new(DeviceProps::H100, 1 << 30)
    }

    fn h200() -> Model {
        Model { name: "NVIDIA H200".into(), capability: 90, multiprocessors: 132 }
    }

    fn shape(text: &str) -> Shape {
        text.parse().unwrap()
    }

    /// The tuned plan for a shape whose operands are at `address`.
    fn tuned(text: &str, model: &Model, planner: &Planner, name: &str, address: u64) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let table = Table::new(&Tuning::load(&file).unwrap(), model);
        table.plan(planner, &shape(name).problem([address; 3])).map(|plan| plan.config().to_string())
    }

    #[test]
    fn version_1_selects_its_plans() {
        let plan = |name| tuned(SAMPLE, &h200(), &h100(), name, 1 << 40);
        assert_eq!(plan("bf16 nt 848x704x4032").unwrap(), "hopper_half_64x64:1x1x2:3");
        assert_eq!(plan("f16->f32 tn 4 of 255x255x63").unwrap(), "hopper_half_128x128:2x1x1:1 on copies");
        assert_eq!(plan("tf32 nn 512x512x512").unwrap(), "tmma_f32_128x128:1x1x1:1");
        assert_eq!(plan("f64 tn 300x200 sum").unwrap(), "stream_f64_1x2048:1x1x1:1");
        for untuned in ["f32 t 300x200 copy", "f32 nn 512x512x512", "bf16 nn 848x704x4032", "bf16 nt 848x704x4033"] {
            assert_eq!(plan(untuned), None, "{untuned}");
        }
    }

    #[test]
    fn a_plan_serves_its_own_gpu_and_alignment_alone() {
        let name = "bf16 nt 848x704x4032";
        assert_eq!(tuned(SAMPLE, &Model { multiprocessors: 60, ..h200() }, &h100(), name, 0), None);
        assert_eq!(tuned(SAMPLE, &h200(), &h100(), name, 2), None);
        let t4 = Model { name: "Tesla T4".into(), capability: 75, multiprocessors: 40 };
        let planner = Planner { props: DeviceProps::T4, ..h100() };
        assert_eq!(tuned(SAMPLE, &t4, &planner, name, 0).unwrap(), "fma_half_32x32:1x1x1:1");
    }

    #[test]
    fn no_entry_forces_an_invalid_plan() {
        let (name, plan) =
            ("bf16 nt 848x704x4032", r#""hopper_half_64x64", cluster = [1, 1, 2], parts = 3, copies = false"#);
        for (old, new) in [
            ("hopper_half_64x64", "hopper_f32_64x64"),
            ("hopper_half_64x64", "stream_half_1x4096"),
            ("hopper_half_64x64", "dot_half_1x8"),
            ("[1, 1, 2]", "[1, 1, 5]"),
            ("[1, 1, 2]", "[4294967295, 4294967295, 1]"),
            ("parts = 3", "parts = 4294967295"),
            ("false", "true"),
        ] {
            assert_eq!(tuned(&SAMPLE.replace(plan, &plan.replace(old, new)), &h200(), &h100(), name, 0), None, "{new}");
        }
        assert_eq!(tuned(SAMPLE, &h200(), &Planner { scratch_limit: 0, ..h100() }, name, 0), None);
        let old_driver = Planner { props: DeviceProps { driver: 11040, ..DeviceProps::H100 }, ..h100() };
        assert_eq!(tuned(SAMPLE, &h200(), &old_driver, name, 0), None);
        let unasked = SAMPLE.replace("tf32 nn", "f32 nn");
        assert_eq!(tuned(&unasked, &h200(), &h100(), "f32 nn 512x512x512", 0), None);
    }

    #[test]
    fn every_option_can_be_saved_and_followed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tuning.toml");
        for name in [
            "f16 nt 64x64x9000",
            "bf16 tn 1001x301x77",
            "tf32 nn 300x300x300",
            "c32 nn 900 of 8x8x8",
            "f32 t 3x999 copy",
        ] {
            let (problem, mut tuning) = (shape(name).problem([0; 3]), Tuning::new());
            let options = h100().options(&problem);
            assert!(
                options.len() > 2
                    && options.iter().all(|(config, _)| config.candidate.variant.family != Family::Reduce)
            );
            for (config, _) in options {
                tuning.insert(h200(), config.entry(shape(name)));
                tuning.save(&path).unwrap();
                assert_eq!(
                    tuned(&fs::read_to_string(&path).unwrap(), &h200(), &h100(), name, 0),
                    Some(config.to_string())
                );
            }
            assert_eq!(tuning.entries(&h200()).count(), 1);
        }
    }
}
