//! Runs the kernels as older GPUs load them, and as they would plan, on a GPU that can do all that those can.

use oxgemm::Precision;
use oxgemm::oxgemm_internal::{DeviceProps, Overrides, force, impersonate};
use oxgemm_core::kernel::VARIANTS;
use oxgemm_tests::strategies::Space;
use oxgemm_tests::{Target, check_all, gpu};

use crate::variants::{assert_ran, space};

/// Forces each multistage kernel, since an `Arch` rewrites its copies or products, and lets the planner pick others.
fn run_as(props: DeviceProps) {
    let gpu = &impersonate(&gpu(), props);
    std::thread::scope(|scope| {
        for variant in VARIANTS.iter().filter(|variant| variant.multistage().is_some() && props.supports(variant)) {
            let target = Target::Resident(force(gpu, Overrides { variant: Some(variant), ..Overrides::default() }));
            scope.spawn(move || assert_ran(variant, &check_all(space(variant).cases(), 30, &target)));
        }
        let products = Space { precision: Precision::Tf32, ..Space::gemm() };
        for space in [products, Space::gemm().tiny(), Space::geam(), Space::geam().tiny()] {
            scope.spawn(move || check_all(space.cases(), 100, &Target::Resident(gpu.clone())));
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn as_a_t4() {
    run_as(DeviceProps::T4);
}

#[test]
#[ignore = "needs a GPU with the shared memory of an A100"]
fn as_an_a100() {
    run_as(DeviceProps::A100);
}
