//! Triangles of C in every kernel for plain products, and every kernel for a triangular A.

use oxgemm_cases::check_triangular;
use oxgemm_cases::strategies::{on_triangles, triangular_cases};

use super::*;

fn keeps_to_triangles(variant: &'static Variant) {
    let (space, [m, n, k]) = (space(variant), variant.tile.map(|len| len as usize));
    let input = space.inputs[variant.index() % space.inputs.len()];
    let is_split = variant.index().is_multiple_of(3) && variant.family != Family::Tiny;
    let space = match variant.multistage() {
        Some(_) => Space { most: [1, 5 * m.max(n), 3 * k], least_depth: 2 * k, ..space },
        None => space,
    };
    // Each orientation is a kernel of its own on Hopper.
    let cases = space.cases_like([input; 2], Fused::default()).prop_map(|case| fused::oriented(variant, case));
    let overrides = Overrides { variant: Some(variant), ..schedule([1; 3], if is_split { 2 } else { 1 }, 0) };
    let plans = check_all(on_triangles(cases), 16, &Target::Resident(force(&gpu(), overrides)));
    assert!(
        is_short_run() || plans.iter().any(|plan| runs(variant, plan) && plan.contains("triangle")),
        "{}",
        variant.name
    );
}

fn is_plain_product(variant: &Variant) -> bool {
    let families = [Family::Sm90, Family::Unaligned, Family::Gemv, Family::Tiny];
    (variant.multistage().is_some() || families.contains(&variant.family))
        && !variant.has_weights()
        && !variant.types.a.is_quantized()
}

sharded!(all in_every_kernel, "needs a Hopper GPU", |it| is_plain_product(it), keeps_to_triangles);

#[test]
#[ignore = "needs a GPU"]
fn every_triangular_kernel() {
    let plans = check_triangular(triangular_cases([128, 70]), 120, &Target::Resident(gpu()));
    for variant in VARIANTS.iter().filter(|variant| variant.family == Family::Triangular && !is_short_run()) {
        assert!(plans.iter().any(|plan| runs(variant, plan)), "{} never ran", variant.name);
    }
}
