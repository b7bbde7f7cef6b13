mod gpus;

use std::collections::HashSet;

use oxgemm_core::ElementType::{self, *};
use oxgemm_core::batch::List;
use oxgemm_core::problem::{Axis, Batch, Operand, Source, Weight};

use super::*;
use crate::normalise::normalise;

const GIB: u64 = 1 << 30;
const H100: Facts = Facts::H100;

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
    Problem::plain(Source::Product { alpha: Weight::ONE, a, b, permits_tf32 }, Weight::ZERO, c)
}

fn product(operands: [Operand<'_>; 3]) -> Problem<'_> {
    permitting(operands, false)
}

fn planner(facts: &Facts, scratch_limit: u64) -> Planner {
    Planner::new(*facts, scratch_limit)
}

fn steps<'a>(strategy: &Strategy<'a>) -> Vec<(Problem<'a>, Launch)> {
    (0..strategy.panels()).flat_map(|panel| strategy.steps(panel, 1 << 50).unwrap()).collect()
}

fn launches(problem: Problem<'_>, planner: &Planner) -> Vec<Launch> {
    steps(&planner.plan(&normalise(problem).unwrap()).unwrap()).into_iter().map(|(_, launch)| launch).collect()
}

/// The one launch of a plan with no scratch.
fn planned(problem: Problem<'_>, facts: &Facts) -> Launch {
    let [launch] = launches(problem, &planner(facts, 0))[..] else { panic!("several launches need scratch") };
    launch
}

#[track_caller]
fn assert_plan(problem: Problem<'_>, facts: &Facts, words: &[&str]) {
    let text = planned(problem, facts).to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

#[track_caller]
fn assert_families(problem: Problem<'_>, scratch_limit: u64, expected: &[Family]) {
    let launches = launches(problem, &planner(&H100, scratch_limit));
    assert!(launches.iter().map(|launch| &launch.variant.family).eq(expected), "{launches:#?}");
}

#[test]
fn misaligned_inputs_are_copied_where_that_pays() {
    use Family::*;
    let half = |shape| product(dense(F16, shape));
    assert_families(half([4095, 4095, 4095]), GIB, &[Realign, Realign, Hopper]);
    assert_families(half([4096, 4095, 4096]), GIB, &[Realign, Hopper]);
    // A copy would take longer than the product.
    assert_families(half([35, 8457, 2560]), GIB, &[Mma]);
    assert_families(half([255, 255, 63]), GIB, &[Mma]);
    assert_families(half([1, 501, 301]), GIB, &[Dot]);
    // There is no room for even one panel.
    assert_families(half([4095, 4095, 4095]), 1 << 20, &[Mma]);

    let [mut a, b, c] = dense(F16, [4096; 3]);
    a.cols.stride = 0;
    assert_families(product([a, b, c]), GIB, &[Stream, Hopper]);
    (a.rows.stride, a.cols.stride) = (8192, 2);
    assert_families(product([a, b, c]), GIB, &[Stream, Hopper]);
    assert_families(product([a, b, c]), 0, &[Mma]);
}

#[test]
fn a_remembered_choice_serves_the_same_layout_alone() {
    let [a, b, c] = dense(F16, [4096; 3]);
    let moved = |bytes| product([Operand { address: a.address + bytes, ..a }, b, c]);
    for _ in 0..2 {
        assert_families(moved(0), GIB, &[Family::Hopper]);
        // A dense matrix is copied as one line, which suits the flat tile.
        assert_families(moved(2), GIB, &[Family::Stream, Family::Hopper]);
        assert_families(moved(2), 0, &[Family::Mma]);
        let Route::Tma(tensor) = planned(moved(1 << 30), &H100).routes[0] else { panic!("A is aligned") };
        assert_eq!(tensor.address, a.address + (1 << 30));
    }
}

#[test]
fn k_is_split_to_fill_idle_multiprocessors() {
    use Family::*;
    assert_families(product(dense(Bf16, [64, 64, 1 << 18])), GIB, &[Hopper, Reduce]);
    assert_plan(product(dense(Bf16, [64, 64, 1 << 18])), &H100, &["clusters of 8 that share k"]);
    assert_plan(product(dense(Bf16, [16, 4096, 4096])), &H100, &["hopper_half_64x128", "clusters of 2 that share k"]);
    for element in [F32, F64, C32, C64] {
        assert_families(product(dense(element, [16, 16, 1 << 20])), GIB, &[Dmma, Reduce]);
        assert_families(product(dense(element, [4096, 4096, 1 << 14])), GIB, &[Dmma]);
    }
}

#[test]
fn large_clusters_that_would_keep_the_next_kernel_waiting_are_not_used() {
    // On an H100, 64 or more blocks in clusters of 4 or 8 take 1.3 to 1.5 times as long on each of these.
    for shape in [[8, 2048, 4096], [64, 2048, 2048], [384, 768, 1024], [32, 1024, 12288]] {
        let launch = planned(product(dense(Bf16, shape)), &H100);
        assert!(launch.cluster[2] <= 2 || launch.blocks / launch.variant.resident_blocks < 64, "{launch}");
    }
}

#[test]
fn a_pair_is_not_used_where_its_second_tile_is_half_padding() {
    // On an H100 it takes a third longer.
    let launch = planned(product(laid_out(Bf16, [192, 2048, 1792], [false, true])), &H100);
    assert!(launch.variant.tile[0] * launch.cluster[0] <= 192, "{launch}");
}

#[test]
fn a_short_k_goes_to_hopper_once_odd_rows_of_c_outgrow_the_cache() {
    assert_families(product(dense(Bf16, [2594, 13469, 1])), GIB, &[Family::Hopper]);
    assert_families(product(dense(Bf16, [3245, 1677, 1])), GIB, &[Family::Mma]);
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
        let strategy = planner(&H100, limit).plan(&product(operands)).unwrap();
        assert!(strategy.panels() > 1 && strategy.scratch_bytes() <= limit);
        let (products, copies): (Vec<_>, Vec<_>) =
            steps(&strategy).into_iter().map(|step| step.0).partition(|step| step.depth().is_some());
        let corners: HashSet<u64> = products.iter().map(|step| step.c.address).collect();
        assert_eq!(corners.len(), products.len());
        assert_eq!(products.iter().map(|step| step.c.elements()).sum::<u64>(), operands[2].elements());
        assert!(
            copies
                .iter()
                .all(|copy| copy.c.address_at(copy.c.reach().high as i64) < (1 << 50) + strategy.scratch_bytes())
        );
    }
}

#[test]
fn the_tile_is_as_wide_as_pays() {
    let table = [
        ([4096, 4096, 4096], 256),
        ([8192, 8192, 512], 256),
        // A wider tile would multiply padding.
        ([65536, 192, 2048], 192),
        ([65536, 128, 1024], 128),
        ([65536, 64, 1024], 64),
        ([65536, 24, 512], 32),
        // A wider tile would leave multiprocessors idle.
        ([1024, 2048, 2048], 128),
        ([1024, 1024, 1024], 128),
        ([512, 512, 512], 64),
        ([128, 128, 128], 32),
    ];
    for (shape, width) in table {
        assert_eq!(planned(product(dense(Bf16, shape)), &H100).variant.tile[1], width, "{shape:?}");
    }
}

#[test]
fn the_tile_follows_the_number_of_multiprocessors() {
    let problem = product(dense(F16, [1024, 1024, 4096]));
    let wide = planned(problem, &H100);
    assert!(wide.blocks > 120 && wide.variant.tile[1] < 256, "{wide}");
    assert_plan(problem, &Facts { multiprocessors: 8, ..H100 }, &["128x256", "8 blocks"]);
}

#[test]
fn pipelined_tiles_follow_the_shape() {
    let tile = |element, shape| planned(product(dense(element, shape)), &H100).variant.tile;
    for element in [F32, F64, C32, C64] {
        let [large, small] = [4096, 128].map(|side| tile(element, [side; 3]));
        assert!(large[0] * large[1] >= 1024 && small[0] * small[1] <= 512, "{element}: {large:?} {small:?}");
        assert_eq!(tile(element, [1 << 16, 8, 4096])[1], 8, "{element}");
        assert_eq!(tile(element, [16, 4096, 4096])[0], 16, "{element}");
    }
}

#[test]
fn tf32_reaches_wgmma_in_every_layout() {
    use Family::*;
    let tf32 = |transposed| permitting(laid_out(F32, [4096; 3], transposed), true);
    assert_families(tf32([false, true]), GIB, &[Hopper]);
    assert_families(tf32([false, false]), GIB, &[Transpose, Hopper]);
    assert_families(tf32([true, true]), GIB, &[Transpose, Hopper]);
    assert_families(tf32([true, false]), GIB, &[Transpose, Transpose, Hopper]);
    assert_families(tf32([true, false]), 0, &[Tmma]);
    // The choice just remembered is not for a call that does not ask.
    assert_families(product(laid_out(F32, [4096; 3], [true, false])), 0, &[Dmma]);
}

#[test]
fn a_copy_leaves_conjugating_to_the_product() {
    let [a, b, c] = dense(C32, [4095; 3]);
    let forced = Forced { copies: Some(true), ..Forced::default() };
    let strategy = Planner { forced, ..planner(&H100, GIB) }.plan(&product([Operand { conjugate: true, ..a }, b, c]));
    let conjugates = |(step, _): &(Problem<'_>, _)| step.operands().filter(|operand| operand.conjugate).count();
    assert_eq!(steps(&strategy.unwrap()).iter().map(conjugates).collect::<Vec<_>>(), [0, 0, 1]);
}

#[test]
fn more_tiles_than_a_grid_is_wide_go_in_layers() {
    let [a, b, c] = dense(F64, [2, 2, 1 << 14]);
    let many = |operand, stride| Operand { batch: Batch::strided(Axis { len: 5 << 30, stride }), ..operand };
    let launch = planned(product([many(a, 1), many(b, 1), many(c, 4)]), &Facts::T4);
    assert!(launch.layers == 3 && u64::from(launch.blocks) * 3 >= 5 << 30, "{launch:?}");
}

#[test]
fn all_four_layouts_go_to_the_copy_engine() {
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
    let table: [(ElementType, Change, &str); 13] = [
        (F32, |_| (), "A vectorised, B vectorised, C vectorised"),
        (F32, |[a, ..]| a.address += 4, "A scalar, B vectorised, C vectorised"),
        (F32, |[_, b, _]| b.rows.stride += 2, "A vectorised, B scalar, C vectorised"),
        (F32, |[_, b, _]| b.rows.stride = -512, "A vectorised, B vectorised, C vectorised"),
        (F32, |[_, b, c]| (b.rows.stride, b.cols.len, c.cols.len) = (-512, 255, 255), "A vectorised, B scalar"),
        (F32, |[.., c]| (c.rows.stride, c.cols.stride) = (1024, 2), "A vectorised, B vectorised, C scalar"),
        (F64, |[_, b, _]| b.rows.stride += 2, "A vectorised, B vectorised, C vectorised"),
        (C64, |[a, ..]| a.address += 8, "A scalar, B vectorised, C vectorised"),
        (F16, |[.., c]| c.address += 8, "A by TMA, B by TMA, C in peeled rows"),
        (F16, |[.., c]| (c.rows.stride, c.cols.stride) = (1024, 2), "A by TMA, B by TMA, C scalar"),
        (F16, |[.., c]| c.element = F32, "A by TMA, B by TMA, C vectorised"),
        // The copy engine would write past the end of these rows.
        (F16, |[_, b, c]| (b.cols.len, c.cols.len) = (252, 252), "A by TMA, B by TMA, C in peeled rows"),
        (F16, |[a, ..]| a.address += 8, "A realigned, B vectorised, C vectorised"),
    ];
    for (element, change, routes) in table {
        let mut operands = dense(element, [256; 3]);
        change(&mut operands);
        // Blocks that share k have another way to C, and `Fma` never copies chunks.
        let variant = VARIANTS.iter().find(|variant| variant.family == Family::Dmma && variant.serves(element));
        let alone =
            Planner { forced: Forced { variant, cluster: Some([1; 3]), ..Forced::default() }, ..planner(&H100, 0) };
        let plan = launches(product(operands), &alone)[0].to_string();
        assert!(plan.contains(routes), "{plan}");
    }
}

#[test]
fn batches_of_every_kind_reach_the_copy_engine_if_aligned() {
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
        assert_eq!(planned(product([a, b, c]), &H100).variant.family == Family::Hopper, reachable, "{entries:?}");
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
    for (_, facts) in Facts::NAMED {
        for element in ElementType::ALL {
            let cubes = product(dense(element, [3; 3]).map(many));
            assert_plan(cubes, &facts, &["kernel tiny_", "A vectorised, B vectorised, C vectorised"]);
            assert!(planned(cubes, &facts).ring.shared_bytes <= facts.shared_bytes);
        }
        let thin = Problem::copy(channels, row_major(F32, 3, 1 << 20));
        assert_plan(thin, &facts, &["kernel packed_", "A vectorised, C vectorised"]);
    }
}

#[test]
fn a_step_with_no_kernel_is_an_error() {
    let problem = product(dense(F16, [4095; 3]));
    let chosen = planner(&H100, GIB).plan(&problem).unwrap().pick().candidate;
    let copies = Indirect::to_tensors(&problem, false, GIB).unwrap();
    // No kernel runs on this GPU, so none makes the copies. Without them, the product's cannot read the inputs.
    for (capability, indirect) in [(70, copies), (90, Indirect::none(&problem))] {
        let strategy = Strategy::new(&planner(&Facts { capability, ..H100 }, GIB), &problem, chosen, indirect);
        assert!(strategy.steps(0, 1 << 50).unwrap_err().to_string().starts_with("no kernel"));
    }
}

#[test]
fn two_realigning_copies_share_a_launch() {
    let joins = |shape| {
        Vec::from_iter(launches(product(dense(F16, shape)), &planner(&H100, GIB)).iter().map(|it| it.joins_previous))
    };
    assert_eq!([joins([4095; 3]), joins([4096, 4095, 4096])], [vec![false, true, false], vec![false; 2]]);
}
