//! The tuner, and a `Gpu` that follows its file.

use std::fs;
use std::num::NonZeroU32;

use oxgemm::oxgemm_internal::{Overrides, force};
use oxgemm::{Gemm, Gpu, Layout, MatMut, MatRef, Shape, Tuning};
use oxgemm_cases::{Case, Target, check, gpu};
use oxgemm_core::ElementType::{C32, F16, F32};
use oxgemm_core::kernel::VARIANTS;

/// The text of the file that `tuning` saves, and what that loads as once `edit` has changed it.
fn saved_and_loaded(tuning: &Tuning, edit: impl Fn(&str) -> String) -> (String, Tuning) {
    let file = tempfile::NamedTempFile::new().unwrap();
    tuning.save(&file).unwrap();
    let text = fs::read_to_string(&file).unwrap();
    fs::write(&file, edit(&text)).unwrap();
    (text, Tuning::load(&file).unwrap())
}

#[test]
#[ignore = "needs a GPU"]
fn tuned_plans_are_saved_and_followed() {
    let (gpu, mut tuning) = (gpu(), Tuning::new());
    let cases = [
        ("f16 nn 70x90x3001", Case::gemm(F16, [70, 90, 3001])),
        ("c32 nn 50 of 9x9x9", Case { batch: [50, 1, 1], ..Case::gemm(C32, [9; 3]) }),
        ("f16 nn 70x90 sum", Case::geam(F16, [70, 90])),
    ];
    for shape in cases.iter().map(|(shape, _)| *shape).chain(["f32->bf16 t 3x1001 copy"]) {
        let report = tuning.tune(&gpu, &shape.parse::<Shape>().unwrap()).unwrap();
        // The untuned plan is always timed beside the winner, so this holds whatever the times are.
        assert!(report.plans > 1 && report.tuned <= report.untuned && !report.tuned.is_zero(), "{report:?}");
    }
    let (text, loaded) = saved_and_loaded(&tuning, str::to_owned);
    assert_eq!(loaded, tuning);

    let targets = [Target::Resident(gpu.clone().with_tuning(&loaded)), Target::Resident(gpu)];
    for (shape, case) in cases {
        let (_, rest) = text.split_once(&format!("\"{shape}\", kernel = \"")).unwrap();
        let kernel = format!("kernel {},", rest.split('"').next().unwrap());
        let [tuned, untuned] = targets.each_ref().map(|target| check(&case, target));
        assert!(tuned.contains("tuned") && tuned.contains(&kernel) && !untuned.contains("tuned"), "{tuned}\n{text}");
    }
    assert!(!check(&Case::gemm(F16, [70, 90, 3000]), &targets[0]).contains("tuned"));
}

const SIZES: [usize; 3] = [72, 96, 3000];

/// An `f32` product of full mantissas, whose last bits depend on the order of its additions.
fn product(gpu: &Gpu) -> Vec<f32> {
    let [m, n, k] = SIZES;
    let inputs = gpu.upload(&Vec::from_iter((0..n * k).map(|i| (i as f32).sin()))).unwrap();
    let [a, b] = [[m, k], [k, n]].map(|[rows, cols]| MatRef::new(&inputs, Layout::row_major(rows, cols)).unwrap());
    let mut c = gpu.zeros::<f32>(m * n).unwrap();
    Gemm::new(a, b, MatMut::new(&mut c, Layout::row_major(m, n)).unwrap()).run(gpu).unwrap();
    c.to_vec().unwrap()
}

/// The tuner often agrees with the estimates, so this puts a poor plan in its file.
#[test]
#[ignore = "needs a GPU"]
fn a_call_runs_the_files_plan_and_not_the_estimates() {
    const PLAN: &str =
        "{ shape = 'f32 nn 72x96x3000', kernel = 'fma_f32_128x128', cluster = [1, 1, 1], parts = 7, copies = false }";
    // The tuner writes this GPU's heading.
    let (gpu, mut tuning) = (gpu(), Tuning::new());
    tuning.tune(&gpu, &"f64 nn 1x1x1".parse().unwrap()).unwrap();
    let (_, edited) = saved_and_loaded(&tuning, |text| text.replace("plans = [", &format!("plans = [{PLAN},")));
    let tuned = gpu.clone().with_tuning(&edited);

    let variant = VARIANTS.iter().find(|variant| variant.name == "fma_f32_128x128");
    let overridden = force(&gpu, Overrides { variant, split_k: NonZeroU32::new(7), ..Overrides::default() });
    let [from_file, from_overrides, from_estimates] = [&tuned, &overridden, &gpu].map(product);
    assert!(from_overrides != from_estimates, "the bits do not tell the two plans apart");
    assert!(from_file == from_overrides, "the call did not run the file's plan");

    let plan = check(&Case::gemm(F32, SIZES), &Target::Resident(tuned));
    assert!(plan.contains("kernel fma_f32_128x128,") && plan.contains("k in 7 parts"), "{plan}");
}
