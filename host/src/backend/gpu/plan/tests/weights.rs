//! Plans for products with weights.

use super::*;

/// Calls `visit` on the problem of the shape `text`, whose X starts so many bytes past an aligned address.
pub fn with_linear<R>(text: &str, offset: u64, visit: impl FnOnce(Problem<'_>) -> R) -> R {
    let shape: Shape = format!("{text} linear").parse().unwrap();
    visit(shape.problem_with([(1 << 40) + offset, 0, 1 << 41], shape.weights(1 << 42).as_ref()))
}

#[test]
fn few_rows_decode_as_they_multiply_on_every_gpu() {
    for (name, props) in DeviceProps::NAMED {
        for text in
            ["awq nt 1x28672x4096", "q4_k nt 16x4096x14336", "f16*q8_0 nt 32x14336x4096", "f32*q6_k nt 2x4096x4096"]
        {
            let variant = with_linear(text, 0, |problem| steps_of(problem, &planner(&props, GIB))[0].variant);
            let has_tensor_cores = props.capability >= 80 && variant.types.a.is_half();
            assert!(variant.has_weights() || props.capability < 80, "{text} on {name}: {}", variant.name);
            assert!(variant.family != Family::Gemv || !has_tensor_cores || text.contains(" 1x"), "{text} on {name}");
        }
    }
}

#[test]
fn many_rows_of_f32_take_decoded_panels_within_the_cap() {
    with_linear("f32*q4_k nt 2048x14336x4096", 0, |problem| {
        assert_families(problem, GIB, &[Family::Unpack, Family::Dmma]);
        let plan = planner(&H100, 64 << 20).plan(&problem).unwrap();
        assert!(plan.panels() > 1 && plan.scratch_bytes() <= 64 << 20);
        assert_families(problem, 0, &[Family::Gemv]);
    });
}

#[test]
fn a_misaligned_x_is_copied_and_the_weights_are_not() {
    with_linear("awq nt 64x28672x4096", 2, |problem| assert_families(problem, GIB, &[Family::Stream, Family::Sm90]));
}

#[test]
fn every_sm90_plan_has_two_stages_that_hold_its_boxes() {
    for (format, tokens) in
        ["awq", "q6_k", "e4m3", "q8_0"].into_iter().flat_map(|it| [1, 33, 200, 4096].map(|m| (it, m)))
    {
        with_linear(&format!("{format} nt 3 of {tokens}x1000x8192"), 0, |problem| {
            let planner = planner(&H100, GIB);
            let plans =
                planner.options(&problem).into_iter().map(|(config, _)| planner.follow(config, &problem).unwrap());
            for step in plans.flat_map(|plan| steps(&plan)).filter(|step| step.variant.has_weights()) {
                let FamilyParams::Sm90(_, [Some((weights, of_weights)), Some((_, of_x)), ..]) = step.family_params
                else {
                    continue;
                };
                let (smem, geometry) = (step.params.smem, Sm90::new(step.variant.types.a, step.variant.tile));
                let lines = [smem.a_rows, smem.stage_bytes / Sm90::LINE_BYTES - smem.a_rows];
                assert!(smem.stages >= 2 && smem.shared_bytes <= geometry.shared_bytes, "{step}");
                assert!(
                    geometry.k_groups * of_weights[0] * of_weights[1] * weights.size <= lines[0] * Sm90::LINE_BYTES,
                    "{step}"
                );
                assert!(
                    2 * geometry.k_groups * of_x[1] * step.params.cluster[0] <= lines[1] && weights.lens[1] == 3 * 125,
                    "{step}"
                );
            }
        });
    }
}

#[test]
fn after_another_grid_a_small_one_gets_a_multiprocessor_for_each_block() {
    let props = &DeviceProps::H200;
    let blocks = |text: &str| with_linear(text, 0, |problem| planned(problem, props).product_blocks());
    let bytes = |text: &str, previous: u32| {
        with_linear(text, 0, |problem| planned(problem, props).shared_bytes_after(previous, props))
    };
    let fit_together = |a: u32, b: u32| a + b + 2 * 1024 <= 228 * 1024;

    let (up, down) = ("q4_k nt 1x14336x4096", "q4_k nt 1x4096x14336");
    let (of_up, usual, after_up) = (bytes(up, 0), bytes(down, 0), bytes(down, blocks(up)));
    assert!(fit_together(usual, usual) && !fit_together(after_up, after_up) && fit_together(after_up, of_up));
    assert_eq!((bytes(down, blocks(down)), bytes(up, blocks(down))), (usual, of_up));

    // Dense weights take the multistage kernel on the way up.
    let [dense_up, dense_down] = [[16, 14336, 4096], [16, 4096, 14336]]
        .map(|shape| planned(product(laid_out(Bf16, shape, [false, true])), props));
    assert!(dense_up.variant.multistage().is_some());
    assert_eq!(dense_down.shared_bytes_after(dense_up.product_blocks(), props), after_up);

    // Clusters of four cannot use enough multiprocessors for 128 blocks.
    let small = "q4_k nt 4x2048x2048";
    assert!(bytes(small, blocks(up)) == bytes(small, 0) && fit_together(bytes(small, 0), bytes(small, 0)));
}

#[test]
fn the_dot_kernel_leaves_room_for_an_even_share_of_its_blocks() {
    for n in [1024, 4096, 6144] {
        with_linear(&format!("f32*q4_k nt 1x{n}x4096"), 0, |problem| {
            let step = planned(problem, &DeviceProps::H200);
            let fitting = 228 * 1024 / (step.params.smem.shared_bytes.next_multiple_of(128) + 1024);
            assert_eq!(step.variant.family, Family::Gemv);
            assert_eq!(fitting.min(step.variant.resident_blocks), step.grid[0].div_ceil(132), "{step}");
            assert_eq!(planned(problem, &DeviceProps::A100).params.smem.shared_bytes, step.variant.shared_bytes);
        });
    }
}
