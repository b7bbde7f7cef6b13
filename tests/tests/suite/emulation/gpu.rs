//! The same on a GPU, in each kernel that takes pieces.

use oxgemm::oxgemm_internal::{DeviceProps, Overrides, force, impersonate};
use oxgemm::{Element, Gemm, Gpu, Layout, MatMut, MatRef, OutputOf, c64};
use oxgemm_cases::strategies::on_triangles;
use oxgemm_cases::{Case, Data, check, from_c64, gpu, to_c64};
use oxgemm_core::kernel::{Family, VARIANTS, Variant};
use oxgemm_core::with_types;

use super::*;

/// A GPU that emulates wherever it can, with any `variant` for the pieces.
fn emulating(variant: Option<&'static Variant>) -> Gpu {
    let is_portable = variant.is_some_and(|it| it.family == Family::Imma);
    let gpu = if is_portable { impersonate(&gpu(), DeviceProps::A100) } else { gpu() };
    force(&gpu, Overrides { variant, emulates: Some(true), ..Overrides::default() })
}

/// C, row by row, and the plan.
fn multiply<T: Element, O: OutputOf<T>>(factors: &Factors, precision: Precision, gpu: &Gpu) -> (Vec<c64>, String) {
    let ([m, n], k) = (factors.lines.each_ref().map(Vec::len), factors.lines[0][0].len());
    let [a, b] =
        factors.lines.each_ref().map(|lines| Vec::from_iter(lines.iter().flatten().map(|&it| from_c64::<T>(it))));
    let (a, b) = (MatRef::new(&a, Layout::row_major(m, k)).unwrap(), MatRef::new(&b, Layout::col_major(k, n)).unwrap());
    let mut c = vec![O::default(); m * n];
    let product = Gemm::new(a, b, MatMut::new(&mut c, Layout::row_major(m, n)).unwrap()).precision(precision);
    let plan = product.plan(gpu).unwrap().to_string();
    product.run(gpu).unwrap();
    (c.into_iter().map(to_c64).collect(), plan)
}

/// Checks some elements of a product against the bound, and says whether it was planned as an emulated one.
fn keeps_the_bound(element: ElementType, kind: Kind, shape @ [m, n, _]: [usize; 3], gpu: &Gpu) -> bool {
    let factors = Factors::new(element, kind, shape, 3);
    let [(emulated, plan), (native, _)] =
        [(Precision::Emulated, gpu.clone()), (Precision::Full, gpu.clone().with_scratch_limit(0))]
            .map(|(precision, gpu)| with_types!(element, element, multiply(&factors, precision, &gpu)));
    let (model, is_emulated) = (Model::new(&factors), plan.contains("emulate it"));
    let bits = |all: &[c64]| Vec::from_iter(all.iter().map(|it| [it.re, it.im].map(f64::to_bits)));
    if is_emulated && !model.guard_holds {
        assert!(bits(&emulated) == bits(&native), "{element} {kind:?} did not fall back:\n{plan}");
        return true;
    }
    for i in (0..m * n).step_by((m * n / 100) | 1).chain([m * n - 1]) {
        let (place, found) = ([i / n, i % n], emulated[i]);
        let error = factors.error(place, found);
        assert!(error <= factors.error(place, native[i]).max(1.0), "{element} {kind:?} {place:?}: {error}\n{plan}");
        // Residues are exact, so every GPU has the model's bits.
        assert!(!is_emulated || element.part() == F32 || found == model.product(place), "{element} {kind:?} {place:?}");
    }
    assert!(!is_emulated || kind != Kind::Normal || emulated != native, "{element} fell back");
    is_emulated
}

fn takes_any_data(variant: &'static Variant) {
    let gpu = emulating(Some(variant));
    for (element, kind) in
        TYPES.into_iter().flat_map(|it| Kind::ORDINARY.into_iter().chain(Kind::HARD).map(move |kind| (it, kind)))
    {
        assert!(keeps_the_bound(element, kind, [300, 270, 1030], &gpu), "{element} was not emulated");
    }
}

sharded!(all any_data, "needs a Hopper GPU", |it| it.takes_pieces(), takes_any_data);

fn space() -> Space {
    let inputs = TYPES.to_vec();
    Space {
        inputs,
        precision: Precision::Emulated,
        most: [400, 400, 300],
        least_depth: 600,
        degenerate: false,
        ..Space::gemm()
    }
}

fn assert_mostly_emulated(plans: &[String]) {
    let is_short_run = std::env::var_os("PROPTEST_CASES").is_some();
    assert!(is_short_run || 3 * plans.iter().filter(|plan| plan.contains("emulate it")).count() > plans.len());
}

fn takes_any_call(variant: &'static Variant) {
    let target = Target::Resident(emulating(Some(variant)));
    assert_mostly_emulated(&check_all(space().cases(), 40, &target));
    assert_mostly_emulated(&check_all(on_triangles(space().fused_cases()), 16, &target));
}

sharded!(all any_strides_batches_and_settings, "needs a Hopper GPU", |it| it.takes_pieces(), takes_any_call);

#[test]
#[ignore = "needs a GPU"]
fn long_sums_keep_the_bound() {
    for element in TYPES {
        let planned = [16_000, 1 << 20].map(|k| {
            let side = if k < 1 << 16 { 200 } else { 3 };
            keeps_the_bound(element, Kind::Positive, [side, side, k], &emulating(None))
        });
        assert_eq!(planned, [true, false]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn little_scratch_means_panels() {
    for (element, batch) in TYPES.into_iter().flat_map(|element| [1, 3].map(|entries| (element, [entries, 1, 1]))) {
        let limit = if element.part() == F32 { 3 << 20 } else { 7 << 20 } * element.parts().pow(2) as usize;
        let case =
            Case { precision: Precision::Emulated, data: Data::Random, batch, ..Case::gemm(element, [1100, 900, 640]) };
        let plan = check(&case, &Target::Resident(emulating(None).with_scratch_limit(limit)));
        assert!(plan.contains("emulate it") && !plan.contains("in 1 panels"), "{plan}");
    }
}
