//! A step that is moved to other memory must be the one that the planner would make there.

use std::sync::Arc;

use oxgemm_core::problem::ScalarArg;
use oxgemm_core::weights::{StoredWeights, Tiles};

use super::weights::with_linear;
use super::*;

/// All that a step is launched with.
fn arguments(step: &Step<'_>) -> String {
    format!(
        "{:?}",
        (step.variant.name, step.key, step.grid, &step.family_params, step.params, &step.weights, step.writes_c)
    )
}

/// Whether a `problem` is repeated elsewhere, and rightly so.
fn is_repeated(props: &DeviceProps, problem: Problem<'_>) -> bool {
    let (planner, tuned, mut problem) = (planner(props, GIB), Arc::default(), normalise(problem).unwrap());
    let tiles = problem.weights.and_then(StoredWeights::tiles).map(|it| Tiles { address: 1 << 41, ..*it });
    let [here, there] =
        [0, 7 << 20].map(|by| tiles.map(|it| StoredWeights::Tiles(Tiles { address: it.address + by, ..it })));
    problem.weights = here.as_ref();
    problem.operands_mut().filter(|(_, it)| it.element != Weight).for_each(|(_, it)| it.address += 1 << 40);
    let mut moved = Problem { weights: there.as_ref(), ..problem };
    for ((_, operand), place) in moved.operands_mut().zip(1..).filter(|((_, it), _)| it.element != Weight) {
        operand.address -= place * 256;
    }
    let (call, plan) =
        (|problem: &Problem<'_>| Repeatable::new(&planner, &tuned, problem), planner.plan(&problem).unwrap());
    let Some(first) = call(&problem) else { return false };
    first.remember(&plan, plan.steps(0).unwrap());

    let mut misaligned = moved;
    misaligned.c.address += 16;
    assert!(call(&misaligned).unwrap().repeat(|_| ()).is_none());
    assert!(
        Repeatable::new(&planner, &Arc::default(), &moved).unwrap().repeat(|_| ()).is_none(),
        "it has other tuned plans"
    );
    [moved, problem].iter().all(|problem| {
        let repeated = call(problem).unwrap().repeat(arguments);
        repeated
            .inspect(|it| assert_eq!(*it, arguments(&planner.plan(problem).unwrap().steps(0).unwrap()[0])))
            .is_some()
    })
}

#[test]
fn a_moved_step_is_the_planners() {
    let shapes = [[1, 4096, 4096], [24, 6144, 1024], [272, 4096, 1024], [2048, 2000, 512], [5, 3, 7], [1000, 8, 64]];
    let mut repeated = 0;
    for (props, shape) in [H100, DeviceProps::A100].iter().flat_map(|props| shapes.map(|shape| (props, shape))) {
        for (i, element) in [Bf16, F32, F16, C64].into_iter().enumerate() {
            let operands @ [.., c] = laid_out(element, shape, [i % 2 == 1, i < 2]);
            let bias = Some(Operand { rows: Axis { len: shape[0], stride: 0 }, ..c });
            let plain = permitting(operands, true);
            let all = [plain, Problem { bias, ..plain }, Problem { beta: ScalarArg::ONE, ..plain }, plain.transposed()];
            repeated += all.into_iter().filter(|&problem| is_repeated(props, problem)).count();
        }
    }
    assert!(repeated > 150, "{repeated}");
    for text in ["q4_k nt 1x4096x4096", "awq nt 272x4096x4096", "f32*q8_0 nt 1x4096x4096"] {
        assert!(
            [H100, DeviceProps::A100].iter().any(|props| with_linear(text, 0, |problem| is_repeated(props, problem))),
            "{text}"
        );
    }
}
