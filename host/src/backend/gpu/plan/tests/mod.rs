mod emulation;
mod gpus;
mod recent;
mod routing;
mod scaled;
mod weights;

use std::collections::HashSet;

use oxgemm_core::ElementType::{self, *};
use oxgemm_core::Types;
use oxgemm_core::problem::{Axis, Batch, Blocks, InputRounding, List, Operand, Operation, Scales};

use super::*;
use crate::Shape;
use crate::lower::normalise::normalise;

const GIB: u64 = 1 << 30;
const H100: DeviceProps = DeviceProps::H100;

fn row_major(element: ElementType, rows: u64, cols: u64) -> Operand<'static> {
    let (rows, cols) = (Axis { len: rows, stride: cols as i64 }, Axis { len: cols, stride: 1 });
    Operand { address: 1 << 40, element, rows, cols, batch: Batch::SINGLE, conjugate: false }
}

/// A, B and C for `C = A·B`, dense and row-major.
fn dense(element: ElementType, [m, n, k]: [u64; 3]) -> [Operand<'static>; 3] {
    [row_major(element, m, k), row_major(element, k, n), row_major(element, m, n)]
}

/// The same, with A and B stored `transposed` if asked.
fn laid_out(element: ElementType, shape: [u64; 3], transposed: [bool; 2]) -> [Operand<'static>; 3] {
    let mut operands = dense(element, shape);
    for (operand, _) in operands.iter_mut().zip(transposed).filter(|(_, is_transposed)| *is_transposed) {
        *operand = row_major(element, operand.cols.len, operand.rows.len).transposed();
    }
    operands
}

fn permitting([a, b, c]: [Operand<'_>; 3], permits_tf32: bool) -> Problem<'_> {
    let permits = if permits_tf32 { InputRounding::Tf32 } else { InputRounding::None };
    Problem { operation: Operation::Gemm { permits }, ..Problem::gemm(a, b, c) }
}

fn product(operands: [Operand<'_>; 3]) -> Problem<'_> {
    permitting(operands, false)
}

/// The problem that quantises `x` in blocks of that shape.
fn quantizing(x: Operand<'_>, [rows, cols]: [u64; 2]) -> Problem<'_> {
    let [m, n] = x.shape();
    let scales =
        Scales { operand: row_major(F32, m.div_ceil(rows), n.div_ceil(cols)), blocks: [rows, cols].map(Blocks::of) };
    Problem {
        operation: Operation::Quantize,
        scales: [Some(scales), None],
        ..Problem::copy(x, row_major(F8E4M3, m, n))
    }
}

fn planner(props: &DeviceProps, scratch_limit: u64) -> Planner {
    Planner::new(*props, scratch_limit)
}

fn steps<'a>(plan: &KernelPlan<'a>) -> Vec<Step<'a>> {
    plan.steps(1 << 50).unwrap()
}

fn steps_of<'a>(problem: Problem<'a>, planner: &Planner) -> Vec<Step<'a>> {
    steps(&planner.plan(&normalise(problem).unwrap()).unwrap())
}

/// The one step of a plan with no scratch.
fn planned<'a>(problem: Problem<'a>, props: &DeviceProps) -> Step<'a> {
    let [step] = steps_of(problem, &planner(props, 0)).try_into().expect("several steps need scratch");
    step
}

#[track_caller]
fn assert_plan(problem: Problem<'_>, props: &DeviceProps, words: &[&str]) {
    let text = planned(problem, props).to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

#[track_caller]
fn assert_families(problem: Problem<'_>, scratch_limit: u64, expected: &[Family]) {
    let steps = steps_of(problem, &planner(&H100, scratch_limit));
    assert!(
        steps.iter().map(|step| &step.variant.family).eq(expected),
        "{:#?}",
        Vec::from_iter(steps.iter().map(Step::to_string))
    );
}

#[test]
fn misaligned_inputs_are_copied_where_that_pays() {
    use Family::*;
    let half = |shape| product(dense(F16, shape));
    assert_families(half([4095, 4095, 4095]), GIB, &[Realign, Sm90]);
    assert_families(half([4096, 4095, 4096]), GIB, &[Realign, Sm90]);
    // A copy would take longer than the product.
    assert_families(half([35, 8457, 2560]), GIB, &[Unaligned]);
    assert_families(half([255, 255, 63]), GIB, &[Unaligned]);
    assert_families(half([1, 501, 301]), GIB, &[Gemv]);
    // There is no room for even one panel.
    assert_families(half([4095, 4095, 4095]), 1 << 20, &[Unaligned]);

    let [mut a, b, c] = dense(F16, [4096; 3]);
    a.cols.stride = 0;
    assert_families(product([a, b, c]), GIB, &[Stream, Sm90]);
    (a.rows.stride, a.cols.stride) = (8192, 2);
    assert_families(product([a, b, c]), GIB, &[Stream, Sm90]);
    assert_families(product([a, b, c]), 0, &[Unaligned]);
}

#[test]
fn a_memoised_choice_serves_the_same_layout_alone() {
    let [a, b, c] = dense(F16, [4096; 3]);
    let moved = |bytes| product([Operand { address: a.address + bytes, ..a }, b, c]);
    for _ in 0..2 {
        assert_families(moved(0), GIB, &[Family::Sm90]);
        // A dense matrix is copied as one line, which suits the flat tile.
        assert_families(moved(2), GIB, &[Family::Stream, Family::Sm90]);
        assert_families(moved(2), 0, &[Family::Unaligned]);
        let FamilyParams::Sm90(_, maps) = planned(moved(1 << 30), &H100).family_params else { panic!("A is aligned") };
        assert!(maps[..2].iter().flatten().any(|(tensor, _)| tensor.address == a.address + (1 << 30)));
    }
}

#[test]
fn k_is_split_to_fill_idle_multiprocessors() {
    use Family::*;
    assert_families(product(dense(Bf16, [64, 64, 1 << 18])), GIB, &[Sm90, Reduce]);
    assert_plan(product(dense(Bf16, [64, 64, 1 << 18])), &H100, &["clusters of 8 that share k"]);
    assert_plan(product(dense(Bf16, [16, 4096, 4096])), &H100, &["hopper_half_64x", "clusters of 2 that share k"]);
    for element in [F32, F64, C32, C64] {
        assert_families(product(dense(element, [16, 16, 1 << 20])), GIB, &[Dmma, Reduce]);
        assert_families(product(dense(element, [4096, 4096, 1 << 14])), GIB, &[Dmma]);
    }
}

#[test]
fn large_clusters_that_would_keep_the_next_kernel_waiting_are_not_used() {
    // On an H100, 64 or more blocks in clusters of 4 or 8 take 1.3 to 1.5 times as long on each of these.
    for shape in [[8, 2048, 4096], [64, 2048, 2048], [384, 768, 1024], [32, 1024, 12288]] {
        let step = planned(product(dense(Bf16, shape)), &H100);
        assert!(step.params.cluster[2] <= 2 || step.grid[0] / step.variant.resident_blocks < 64, "{step}");
    }
}

#[test]
fn a_short_k_goes_to_sm90_once_odd_rows_of_c_outgrow_the_cache() {
    assert_families(product(dense(Bf16, [2594, 13469, 1])), GIB, &[Family::Sm90]);
    assert_families(product(dense(Bf16, [3245, 1677, 1])), GIB, &[Family::Unaligned]);
}

#[test]
fn panels_cover_c_once_within_the_cap() {
    let batched = |operand: Operand<'static>| Operand {
        batch: Batch::strided(Axis { len: 5, stride: operand.elements() as i64 }),
        ..operand
    };
    let single = dense(F16, [8191, 4097, 4095]);
    for (operands, limit) in
        [(single, 64 << 20), (single, 24 << 20), (single.map(batched), 256 << 20), (single.map(batched), 48 << 20)]
    {
        let plan = planner(&H100, limit).plan(&product(operands)).unwrap();
        assert!(plan.panels() > 1 && plan.scratch_bytes() <= limit);
        let (products, copies): (Vec<_>, Vec<_>) =
            steps(&plan).into_iter().map(|step| step.problem).partition(|step| step.depth().is_some());
        let corners: HashSet<u64> = products.iter().map(|step| step.c.address).collect();
        assert_eq!(corners.len(), products.len());
        assert_eq!(products.iter().map(|step| step.c.elements()).sum::<u64>(), operands[2].elements());
        assert!(
            copies.iter().all(|copy| copy.c.address_at(copy.c.reach().high as i64) < (1 << 50) + plan.scratch_bytes())
        );
    }
}

#[test]
fn the_tile_is_as_wide_as_pays() {
    let table = [
        ([4096, 4096, 4096], 160..=256),
        ([8192, 8192, 512], 160..=256),
        // A wider tile would multiply padding.
        ([65536, 192, 2048], 96..=192),
        ([65536, 64, 1024], 64..=64),
        ([65536, 24, 512], 32..=32),
        // A wider tile would leave multiprocessors idle.
        ([1024, 1024, 1024], 64..=128),
        ([512, 512, 512], 32..=64),
        ([128, 128, 128], 32..=32),
    ];
    for (shape, widths) in table {
        let overrides = Overrides { swaps: Some(false), ..Overrides::default() };
        let step = steps_of(product(dense(Bf16, shape)), &Planner { overrides, ..planner(&H100, 0) }).remove(0);
        assert!(widths.contains(&step.variant.tile[1]), "{shape:?}: {step}");
    }
}

#[test]
fn a_tile_fits_the_tokens_and_its_waves_are_full() {
    for (tokens, n) in [(272, 4096), (400, 4096), (800, 4096), (600, 6144), (1100, 5120), (2200, 4096)] {
        let step = planned(product(laid_out(Bf16, [tokens, n, 4096], [false, true])), &H100);
        let FamilyParams::Sm90(tiles, _) = step.family_params else { panic!("{step}") };
        let blocks = step.params.scheduler.tiles() * u64::from(step.params.cluster.iter().product::<u32>());
        let capacity = blocks.next_multiple_of(132) * u64::from(step.variant.tile[0] * tiles.cols);
        assert!(100 * tokens * n >= 85 * capacity, "{tokens}×{n}: {step}");
    }
}

#[test]
fn a_last_tile_loads_only_what_it_has() {
    let variant = VARIANTS.iter().find(|variant| variant.name == "hopper_half_128x96");
    let overrides = Overrides { variant, cluster: Some([1; 3]), swaps: Some(false), ..Overrides::default() };
    let problem = product(laid_out(Bf16, [270, 1000, 64], [false, false]));
    let step = steps_of(problem, &Planner { overrides, ..planner(&H100, 0) }).remove(0);
    let FamilyParams::Sm90(tiles, maps) = step.family_params else { panic!("{step}") };
    assert_eq!(tiles.loads.map(|load| [load.len, load.edge_start, load.edge_len]), [[128, 256, 16], [96, 960, 64]]);
    let boxes = [Some([64, 128]), Some([32, 64]), Some([32, 16]), Some([64, 16]), None];
    assert_eq!(maps.map(|map| map.map(|(_, lens)| lens)), boxes);
}

#[test]
fn wgmma_and_the_staging_areas_stay_within_shared_memory() {
    let (planner, mut overlaid) = (planner(&H100, GIB), 0);
    for name in [
        "bf16 nt 1x2048x26496",
        "f16 tn 64x8832x2432",
        "f16 nn 145x8x520",
        "tf32 tn 1675x671x1649 update",
        "tf32 nn 12288x32x20480",
        "e4m3 nt 72x1024x9216 scaled-block",
    ] {
        let problem = name.parse::<Shape>().unwrap().problem([1 << 40; 3]);
        let plans = planner.options(&problem).into_iter().map(|(config, _)| planner.follow(config, &problem).unwrap());
        for step in plans.flat_map(|plan| steps(&plan)).filter(|step| step.variant.family == Family::Sm90) {
            let (smem, geometry) = (step.params.smem, Sm90::new(step.variant.types.a, step.variant.tile));
            assert!(
                smem.stages_end - smem.stage_bytes + geometry.reach(smem.a_rows) <= smem.shared_bytes,
                "{name}: {step}"
            );
            assert!(smem.staging + geometry.consumer_warps * smem.staging_bytes <= smem.controls, "{name}: {step}");
            assert!(smem.controls % 16 == 0 && smem.shared_bytes <= geometry.shared_bytes, "{name}: {step}");
            overlaid += u32::from(smem.stages_double_as_staging());
        }
    }
    assert!(overlaid > 20);
}

#[test]
fn the_tile_follows_the_number_of_multiprocessors() {
    let problem = product(dense(F16, [1024, 1024, 4096]));
    let wide = planned(problem, &H100);
    assert!(wide.grid[0] > 120 && wide.variant.tile[1] < 256, "{wide}");
    assert_plan(problem, &DeviceProps { multiprocessors: 8, ..H100 }, &["128x256", "8 blocks"]);
}

#[test]
fn multistage_tiles_follow_the_shape() {
    let tile = |element, shape| planned(product(dense(element, shape)), &H100).variant.tile;
    for element in [F32, F64, C32, C64] {
        let [large, small] = [4096, 128].map(|side| tile(element, [side; 3]));
        assert!(small[0] * small[1] <= 512 && large[0] * large[1] >= 1024, "{element}: {large:?} {small:?}");
        // Memory bounds these two, so a little padding costs nothing.
        let [thin, flat] = [[1 << 16, 8, 4096], [16, 4096, 4096]].map(|shape| tile(element, shape));
        assert!(thin[1] <= 16 && flat[0] <= 32, "{element}: {thin:?} {flat:?}");
    }
}

#[test]
fn tf32_reaches_wgmma_in_every_layout() {
    use Family::*;
    let tf32 = |transposed| permitting(laid_out(F32, [4096; 3], transposed), true);
    assert_families(tf32([false, true]), GIB, &[Sm90]);
    assert_plan(tf32([false, false]), &H100, &["hopper_f32", "swapped"]);
    assert_plan(tf32([true, true]), &H100, &["hopper_f32"]);
    assert_families(tf32([true, false]), GIB, &[Transpose, Sm90]);
    assert_families(tf32([true, false]), 0, &[Tmma]);
    // The choice just memoised is not for a call that does not ask.
    assert_families(product(laid_out(F32, [4096; 3], [true, false])), 0, &[Dmma]);
}

#[test]
fn a_copy_leaves_conjugating_to_the_product() {
    let [a, b, c] = dense(C32, [4095; 3]);
    let overrides = Overrides { repacks: Some(true), ..Overrides::default() };
    let plan = Planner { overrides, ..planner(&H100, GIB) }.plan(&product([Operand { conjugate: true, ..a }, b, c]));
    let conjugates = |step: &Step<'_>| step.problem.operands().filter(|(_, operand)| operand.conjugate).count();
    assert_eq!(steps(&plan.unwrap()).iter().map(conjugates).collect::<Vec<_>>(), [0, 0, 1]);
}

#[test]
fn more_tiles_than_a_grid_is_wide_go_in_layers() {
    let [a, b, c] = dense(F64, [2, 2, 1 << 14]);
    let many = |operand, stride| Operand { batch: Batch::strided(Axis { len: 5 << 30, stride }), ..operand };
    let step = planned(product([many(a, 1), many(b, 1), many(c, 4)]), &DeviceProps::T4);
    assert!(step.grid[1] == 3 && u64::from(step.grid[0]) * 3 >= 5 << 30, "{step:?}");
}

#[test]
fn all_four_layouts_go_by_tma() {
    let [a, b, c] = dense(F16, [4096; 3]);
    for (a, b) in [(a, b), (a, b.transposed()), (a.transposed(), b), (a.transposed(), b.transposed())] {
        for c in [c, c.transposed()] {
            assert_plan(product([a, b, c]), &H100, &["hopper_half", "A by TMA, B by TMA, C by TMA"]);
        }
    }
}

#[test]
fn access_follows_real_addresses_and_strides() {
    type Change = fn(&mut [Operand<'static>; 3]);
    let table: [(ElementType, Change, &str); 15] = [
        (F32, |_| (), "A vectorised, B vectorised, C vectorised"),
        (F32, |[a, ..]| a.address += 4, "A scalar, B vectorised, C vectorised"),
        (F32, |[_, b, _]| b.rows.stride += 2, "A vectorised, B scalar, C vectorised"),
        (F32, |[_, b, _]| b.rows.stride = -512, "A vectorised, B vectorised, C vectorised"),
        (F32, |[_, b, c]| (b.rows.stride, b.cols.len, c.cols.len) = (-512, 255, 255), "A vectorised, B scalar"),
        (F32, |[.., c]| (c.rows.stride, c.cols.stride) = (1024, 2), "A vectorised, B vectorised, C scalar"),
        (F64, |[_, b, _]| b.rows.stride += 4, "A vectorised, B vectorised, C vectorised"),
        (F64, |[_, b, _]| b.rows.stride += 2, "A vectorised, B scalar, C vectorised"),
        (C64, |[a, ..]| a.address += 8, "A scalar, B vectorised, C vectorised"),
        (F16, |[.., c]| c.address += 8, "A by TMA, B by TMA, C in peeled rows"),
        (F16, |[.., c]| (c.rows.stride, c.cols.stride) = (1024, 2), "A by TMA, B by TMA, C scalar"),
        (F16, |[.., c]| c.element = F32, "A by TMA, B by TMA, C by TMA"),
        (F16, |[.., c]| (c.element, c.address) = (F32, c.address + 8), "A by TMA, B by TMA, C scalar"),
        // TMA would write past the end of these rows.
        (F16, |[_, b, c]| (b.cols.len, c.cols.len) = (252, 252), "A by TMA, B by TMA, C in peeled rows"),
        (F16, |[a, ..]| a.address += 2, "A realigned, B vectorised, C vectorised"),
    ];
    for (element, change, accesses) in table {
        let mut operands = dense(element, [256; 3]);
        change(&mut operands);
        // A cluster reduction or a swap stores C another way, and `Fma` never copies vectors.
        let variant =
            VARIANTS.iter().find(|variant| variant.family == Family::Dmma && variant.serves(Types::of(element)));
        let no_cluster = Planner {
            overrides: Overrides { variant, cluster: Some([1; 3]), swaps: Some(false), ..Overrides::default() },
            ..planner(&H100, 0)
        };
        let plan = steps_of(product(operands), &no_cluster)[0].to_string();
        assert!(plan.contains(accesses), "{plan}");
    }
}

#[test]
fn batches_of_every_kind_go_by_tma_if_aligned() {
    let batch = |stride| Batch::strided(Axis { len: 3, stride });
    let listed = |list| Batch { list: Some(List::on_host(list, 2)), ..Batch::SINGLE };
    let table = [
        (batch(65536), true),
        (batch(-65536), true),
        (batch(8), true),
        (batch(1 << 42), true),
        (listed(&[24, 1 << 33, 0]), true),
        (batch(65537), false),
        (listed(&[24, 4, 0]), false),
        (listed(&[8, 1 << 35, 0]), true),
        (Batch { list: Some(List::on_gpu(4096, 3, 16)), ..Batch::SINGLE }, true),
        (Batch { list: Some(List::on_gpu(4096, 3, 8)), ..Batch::SINGLE }, false),
    ];
    for (entries, reachable) in table {
        let [a, mut b, mut c] = dense(Bf16, [256; 3]);
        (b.batch, c.batch) = (entries, batch(65536));
        assert_eq!(planned(product([a, b, c]), &H100).variant.family == Family::Sm90, reachable, "{entries:?}");
    }
}

#[test]
fn contiguous_axes_merge() {
    let [a, b, c] = dense(F16, [16, 64, 64]);
    let stacked = |operand| Operand { batch: Batch::strided(Axis { len: 100, stride: 16 * 64 }), ..operand };
    assert_eq!(normalise(product([stacked(a), b, stacked(c)])).unwrap().c.shape(), [1600, 64]);

    let (copy, square) = (Problem::copy, row_major(F32, 1000, 1000));
    assert_eq!(normalise(copy(square, square)).unwrap().c.shape(), [1, 1_000_000]);
    assert_plan(copy(square.transposed(), square.transposed()), &H100, &["stream_f32"]);
    assert_plan(copy(square.transposed(), square), &H100, &["transpose_f32"]);
}

#[test]
fn tiny_and_thin_matrices_are_packed_on_every_gpu() {
    let many = |operand: Operand<'static>| {
        let stride = (operand.rows.len * operand.cols.len) as i64;
        Operand { batch: Batch::strided(Axis { len: 100_000, stride }), ..operand }
    };
    let points = row_major(F32, 1 << 20, 3);
    let channels = Operand { rows: points.cols, cols: points.rows, ..points };
    for (_, props) in DeviceProps::NAMED {
        for element in ElementType::ALL {
            let cubes = product(dense(element, [3; 3]).map(many));
            assert_plan(cubes, &props, &["kernel tiny_", "A vectorised, B vectorised, C vectorised"]);
            assert!(planned(cubes, &props).params.smem.shared_bytes <= props.shared_bytes);
        }
        let thin = Problem::copy(channels, row_major(F32, 3, 1 << 20));
        assert_plan(thin, &props, &["kernel packed_", "A vectorised, C vectorised"]);
    }
}

#[test]
fn a_step_with_no_kernel_is_an_error() {
    let problem = product(dense(F16, [4095; 3]));
    let chosen = planner(&H100, GIB).plan(&problem).unwrap().config().candidate;
    let copies = Repack::to_tensors(&problem, [false; 2], GIB).unwrap();
    // No kernel runs on this GPU, so none makes the copies. Without them, the product's cannot read the inputs.
    for (capability, repack) in [(70, copies), (90, Repack::none(&problem))] {
        let plan = KernelPlan {
            emulation: None,
            planner: planner(&DeviceProps { capability, ..H100 }, GIB),
            problem,
            candidate: chosen,
            repack,
        };
        assert!(plan.steps(1 << 50).unwrap_err().to_string().starts_with("no kernel"));
    }
}

#[test]
fn two_realigning_copies_share_a_launch() {
    let joins = |shape| {
        let steps = steps_of(product(dense(F16, shape)), &planner(&H100, GIB));
        Vec::from_iter(steps.iter().map(|step| matches!(step.family_params, FamilyParams::SecondCopy(_))))
    };
    assert_eq!([joins([4095; 3]), joins([4096, 4095, 4096])], [[true, false], [false; 2]]);
}
