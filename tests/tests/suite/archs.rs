//! Runs the kernels as older GPUs load them, and as they would plan, on a GPU that can do all that those can.

use oxgemm::Precision;
use oxgemm::oxgemm_internal::{DeviceProps, Overrides, force, impersonate};
use oxgemm_cases::strategies::{Space, quantize_cases};
use oxgemm_cases::{Target, check_all, check_quantizing, gpu};
use oxgemm_core::kernel::{Family, VARIANTS, Variant};

use crate::variants::{assert_ran, space};

/// Forces a multistage kernel, since an `Arch` rewrites its copies or products.
fn force_as(props: DeviceProps, variant: &'static Variant) {
    let gpu = force(&impersonate(&gpu(), props), Overrides { variant: Some(variant), ..Overrides::default() });
    assert_ran(variant, &check_all(space(variant).cases(), 30, &Target::Resident(gpu)));
}

fn force_as_a_t4(variant: &'static Variant) {
    force_as(DeviceProps::T4, variant);
}

fn force_as_an_a100(variant: &'static Variant) {
    // The largest tile needs more shared memory than it has.
    if DeviceProps::A100.supports(variant) {
        force_as(DeviceProps::A100, variant);
    }
}

sharded!(forced_as_a_t4, "needs a GPU", Family::Fma | Family::Decode, force_as_a_t4);
sharded!(
    forced_as_an_a100,
    "needs a GPU with the shared memory of an A100",
    Family::Hmma | Family::Imma | Family::Decode | Family::Tmma | Family::Dmma | Family::Fma,
    force_as_an_a100
);

fn plan_as(props: DeviceProps) {
    let products = Space { precision: Precision::Tf32, ..Space::gemm() };
    for space in [products, Space::gemm().tiny(), Space::geam(), Space::geam().tiny()] {
        check_all(space.cases(), 100, &Target::Resident(impersonate(&gpu(), props)));
    }
    let target = Target::Resident(impersonate(&gpu(), props));
    check_all(Space::gemm().routed_cases(), 30, &target);
    check_quantizing(quantize_cases([200, 300]), 100, &target);
    crate::scaled::check_every_byte(&target);
}

#[test]
#[ignore = "needs a GPU"]
fn planned_as_a_t4() {
    plan_as(DeviceProps::T4);
}

#[test]
#[ignore = "needs a GPU with the shared memory of an A100"]
fn planned_as_an_a100() {
    plan_as(DeviceProps::A100);
}
