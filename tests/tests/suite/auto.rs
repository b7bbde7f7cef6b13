//! `Auto` and the one-liners. Each setting of the environment gets a process of its own.

use std::process::Command;

use oxgemm::{Auto, Geam, Gemm, Layout, MatMut, MatRef};

/// Not a test by itself: `outcomes` runs it with an environment, and reads what it prints.
#[test]
#[ignore = "run by the other tests, in a process of its own"]
fn child() {
    for side in [2, 2048] {
        let (a, mut c) = (vec![1.0f32; side * side], vec![0.0; side * side]);
        let square = Layout::row_major(side, side);
        let a = MatRef::new(&a, square).unwrap();
        let call = Gemm::new(a, a, MatMut::new(&mut c, square).unwrap());
        let plan = call.plan(&Auto::new()).map(|plan| plan.to_string().replace('\n', "; "));
        let ran = call.run(&Auto::new());
        assert!(c.iter().all(|&value| value == if ran.is_ok() { side as f32 } else { 0.0 }));
        println!("\noutcome: {}", ran.and(plan).unwrap_or_else(|error| format!("{:?}: {error}", error.kind())));
    }
}

/// What becomes of a small product and of a large one.
fn outcomes(setting: &str, hide_gpus: bool) -> [String; 2] {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["auto::child", "--exact", "--ignored", "--nocapture"]).env("OXGEMM_DEVICE", setting);
    command.env("RAYON_NUM_THREADS", "2").envs(hide_gpus.then_some(("CUDA_VISIBLE_DEVICES", "")));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<String> = text.lines().filter_map(|line| line.strip_prefix("outcome: ")).map(String::from).collect();
    lines.try_into().unwrap()
}

#[test]
fn with_no_gpu_the_cpu_does_the_work() {
    assert!(outcomes("", true).iter().all(|plan| plan.contains("CPU")));
}

#[test]
fn the_environment_can_ask_for_the_cpu() {
    assert!(outcomes(" CPU", false).iter().all(|plan| plan.contains("CPU")));
}

#[test]
fn asking_for_a_missing_gpu_or_an_unknown_device_is_an_error() {
    assert!(outcomes("gpu", true).iter().all(|error| error.starts_with("NoGpu: OXGEMM_DEVICE=gpu, but")));
    assert!(outcomes("tpu", true).iter().all(|error| error.starts_with("InvalidArgument: OXGEMM_DEVICE is \"tpu\"")));
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn only_large_products_go_to_the_gpu_unless_asked() {
    let [small, large] = outcomes("", false);
    assert!(small.contains("CPU") && large.contains("GPU kernel"), "{small}\n{large}");
    assert!(outcomes("gpu", false).iter().all(|plan| plan.contains("GPU kernel")));
}

#[test]
fn one_liners_and_defaults() {
    let square = Layout::row_major(2, 2);
    let (a, mut c) = ([1.0f32, 2.0, 3.0, 4.0], vec![1.0; 4]);
    let a = MatRef::new(&a, square).unwrap();
    let mut after = |call: &dyn Fn(MatMut<'_, f32>) -> Result<(), oxgemm::Error>| {
        call(MatMut::new(&mut c, square).unwrap()).unwrap();
        c.clone()
    };
    let auto = Auto::new();
    assert_eq!(after(&|c| oxgemm::gemm(2.0, a, a.t(), -1.0, c)), [9.0, 21.0, 21.0, 49.0]);
    assert_eq!(after(&|c| oxgemm::geam(2.0, a, -1.0, a.t(), c)), [1.0, 1.0, 4.0, 4.0]);
    assert_eq!(after(&|c| Gemm::new(a, a, c).run(&auto)), [7.0, 10.0, 15.0, 22.0]);
    assert_eq!(after(&|c| Geam::new(a, a.t(), c).run(&auto)), [2.0, 5.0, 5.0, 8.0]);
    assert_eq!(after(&|c| Geam::update(a, c).run(&auto)), [3.0, 7.0, 8.0, 12.0]);
    assert_eq!(after(&|c| Geam::scale(c).run(&auto)), [3.0, 7.0, 8.0, 12.0]);
    assert_eq!(after(&|c| Geam::copy(a.t(), c).run(&auto)), [1.0, 3.0, 2.0, 4.0]);
}
