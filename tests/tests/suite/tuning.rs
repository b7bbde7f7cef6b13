//! The tuner, and a `Gpu` that follows its file.

use oxgemm::{Shape, Tuning};
use oxgemm_core::ElementType::{C32, F16};
use oxgemm_tests::{Case, Target, check, gpu};

#[test]
#[ignore = "needs a GPU"]
fn tuned_plans_are_saved_and_followed() {
    let (gpu, mut tuning) = (gpu(), Tuning::new());
    for shape in ["f16 nn 70x90x3001", "c32 nn 50 of 9x9x9", "f16 nn 70x90 sum", "f32->bf16 t 3x1001 copy"] {
        let report = tuning.tune(&gpu, &shape.parse::<Shape>().unwrap()).unwrap();
        assert!(report.plans > 1 && report.tuned <= report.untuned && !report.tuned.is_zero(), "{report:?}");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    tuning.save(&file).unwrap();
    assert_eq!(Tuning::load(&file).unwrap(), tuning);

    let targets = [Target::Resident(gpu.clone().with_tuning(&tuning)), Target::Resident(gpu)];
    let batch = Case { batch: [50, 1, 1], ..Case::gemm(C32, [9; 3]) };
    for case in [Case::gemm(F16, [70, 90, 3001]), batch, Case::geam(F16, [70, 90])] {
        assert_eq!(targets.each_ref().map(|target| check(&case, target).contains("tuned")), [true, false]);
    }
    assert!(!check(&Case::gemm(F16, [70, 90, 3000]), &targets[0]).contains("tuned"));
}
