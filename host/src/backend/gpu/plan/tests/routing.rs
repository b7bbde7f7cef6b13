//! Plans for products with lists of rows or a gate.

use oxgemm_core::epilogue::Gate;
use oxgemm_core::kernel::GroupTile;
use oxgemm_core::problem::{Role, Routing, RowList};

use super::*;

pub fn list(len: u64) -> Option<RowList> {
    Some(RowList { address: 1 << 43, axis: Axis { len, stride: 1 } })
}

/// Calls `visit` on the problem of the shape `text`, with its batch as groups.
fn with_groups<R>(text: &str, visit: impl FnOnce(Problem<'_>) -> R) -> R {
    let shape: Shape = text.parse().unwrap();
    let weights = shape.weights(1 << 42);
    let mut problem = shape.problem_with([1 << 40, 1 << 41, 1 << 44], weights.as_ref());
    problem.routing.ends = list(problem.c.batch.entries());
    for (_, operand) in problem.operands_mut().filter(|(role, _)| matches!(role, Role::A | Role::AScales | Role::C)) {
        operand.batch = Batch::SINGLE;
    }
    visit(problem)
}

/// The same `problem` with every list, and a gate.
fn with_all(mut problem: Problem<'_>) -> Problem<'_> {
    let rows = list(problem.c.rows.len);
    problem.routing = Routing { gather: rows, scatter: rows, ..problem.routing };
    (problem.c.cols.len, problem.post_ops.gate) = (problem.c.cols.len / 2, Some(Gate::Halves));
    problem
}

const LAYERS: [&str; 6] = [
    "bf16 nt 128 of 32768x1536x2048",
    "bf16 nt 256 of 8x4096x7168",
    "e4m3 nt 32 of 16384x4096x7168 scaled-block",
    "mxfp4 nt 32 of 4x5760x2880 linear",
    "q4_k nt 8 of 8192x28672x4096 linear",
    "f64 nn 3 of 1000x62x77",
];

#[test]
fn a_layer_is_one_launch_on_every_gpu() {
    for ((name, props), text) in DeviceProps::NAMED.into_iter().flat_map(|gpu| LAYERS.map(|text| (gpu, text))) {
        with_groups(text, |problem| {
            for step in [problem, with_all(problem)].map(|problem| planned(problem, &props)) {
                let needs_sm90 = props.runs(&Target::HOPPER) && problem.c.rows.len > 1000;
                assert!(step.variant.family == Family::Sm90 || !needs_sm90, "{text} on {name}: {step}");
            }
        });
    }
}

#[test]
fn tiles_suit_the_rows_that_a_group_is_likely_to_have() {
    let rows_in_tile =
        |text| with_groups(text, |it| planner(&H100, GIB).plan(&it).unwrap().candidate.footprint_in_c()[0]);
    assert!(rows_in_tile("bf16 nt 8 of 8192x14336x4096") >= 128);
    // One group may get them all, and rows that it lacks cost little while memory is the limit.
    assert!(rows_in_tile("bf16 nt 128 of 512x1536x2048") >= 64);
    assert!(rows_in_tile("q4_k nt 256 of 512x4096x2048 linear") <= 16);
}

#[test]
fn rows_are_gathered_to_scratch_only_if_each_is_multiplied_many_times() {
    let families = |text| {
        with_groups(text, |it| {
            let plan = planner(&H100, GIB).plan(&with_all(it)).unwrap();
            Vec::from_iter(steps(&plan).iter().map(|step| (step.variant.family, step.key.routing.gathers())))
        })
    };
    for text in ["bf16 nt 8 of 8192x14336x4096", "e4m3 nt 32 of 16384x4096x7168 scaled-block"] {
        assert_eq!(families(text), [(Family::Gather, false), (Family::Sm90, false)], "{text}");
    }
    for text in ["bf16 nt 128 of 32768x1536x2048", "bf16 nt 256 of 8x4096x7168", "q4_k nt 128 of 8x1536x2048 linear"] {
        assert_eq!(families(text).len(), 1, "{text}");
    }
}

#[test]
fn every_sm90_plan_has_room_for_its_list_of_tiles() {
    for text in LAYERS.into_iter().chain(["f16 nt 4000 of 1000000x8192x64"]) {
        with_groups(text, |problem| {
            let (planner, problem) = (planner(&H100, GIB), with_all(problem));
            let plans = planner.options(&problem).into_iter().map(|(it, _)| planner.follow(it, &problem).unwrap());
            for step in plans.flat_map(|plan| steps(&plan)) {
                let (FamilyParams::Sm90(tiles, _), smem) = (&step.family_params, step.params.smem) else { continue };
                let clusters = step.grid[0] / step.params.cluster.iter().product::<u32>();
                assert!(u64::from(tiles.turns * clusters) >= step.params.scheduler.tiles(), "{step}");
                assert!(tiles.turns <= Sm90::MOST_TURNS && tiles.group_tiles > smem.reduce_barriers, "{step}");
                assert_eq!(tiles.group_tiles + (tiles.turns + 1) * size_of::<GroupTile>() as u32, smem.shared_bytes);
                assert!(smem.stages >= 2 && smem.shared_bytes <= H100.shared_bytes, "{step}");
            }
        });
    }
}

#[test]
fn experts_behind_pointers_are_never_copied() {
    with_groups("bf16 nt 8 of 8192x4096x4095", |mut problem| {
        let copies_b = |problem: &Problem<'_>| planner(&H100, GIB).plan(problem).unwrap().repack.copy_bytes[1] > 0;
        assert!(copies_b(&problem));
        problem.b.as_mut().unwrap().batch = Batch { list: Some(List::on_gpu(1 << 45, 8, 256)), ..Batch::SINGLE };
        assert!(!copies_b(&problem));
    });
}
