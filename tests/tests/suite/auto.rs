//! `Auto` and the one-liners. Each setting of the environment gets a process of its own.

use std::process::Command;

use oxgemm::{Auto, Cpu, Device, Geam, Gemm, Layout, MatMut, MatRef};

/// The log says where a call should run, and these say where it did. The CPU's bits are always the same, and on a large
/// product the GPU's differ, since it adds in another order.
const CPU_BITS: &str = "the CPU's bits";
const OTHER_BITS: &str = "other bits";

struct Printer;

impl log::Log for Printer {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target() == "oxgemm::auto"
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            print!("{}: {}; ", record.level(), record.args());
        }
    }

    fn flush(&self) {}
}

/// Not a test by itself: `outcomes` runs it with an environment, and reads what it prints.
#[test]
#[ignore = "run by the other tests, in a process of its own"]
fn child() {
    log::set_logger(&Printer).map(|()| log::set_max_level(log::LevelFilter::Debug)).unwrap();
    let sides = std::env::var("SIDES").unwrap_or("2".into());
    for side in sides.split(' ').map(|side| side.parse::<usize>().unwrap()) {
        let (a, square) = (Vec::from_iter((0..side * side).map(|i| (i as f32).sin())), Layout::row_major(side, side));
        let run = |device: &dyn Device| {
            let (a, mut c) = (MatRef::new(&a, square).unwrap(), vec![0.0; side * side]);
            (Gemm::new(a, a, MatMut::new(&mut c, square).unwrap()).run(device), c)
        };
        print!("\noutcome: ");
        match run(&Auto::new()) {
            (Ok(()), found) => {
                let (_, on_cpu) = run(&Cpu::new());
                assert!(found.iter().zip(&on_cpu).all(|(found, on_cpu)| (found - on_cpu).abs() < 0.1));
                println!("done, with {}", if found == on_cpu { CPU_BITS } else { OTHER_BITS });
            }
            (Err(error), c) => {
                assert!(c.iter().all(|&value| value == 0.0));
                println!("{:?}: {error}", error.kind());
            }
        }
    }
}

/// The log and the end of square products of these `sides`, on one thread.
fn outcomes(sides: &str, environment: &[(&str, &str)]) -> Vec<String> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["auto::child", "--exact", "--ignored", "--nocapture"]).env_remove("OXGEMM_DEVICE");
    let output = command.env("SIDES", sides).env("RAYON_NUM_THREADS", "1").envs(environment.to_vec()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().filter_map(|line| line.strip_prefix("outcome: ")).map(String::from).collect()
}

#[track_caller]
fn assert_outcomes(sides: &str, environment: &[(&str, &str)], words: &[&str]) {
    let found = outcomes(sides, environment);
    assert!(
        found.len() == words.len() && found.iter().zip(words).all(|(text, words)| text.contains(words)),
        "{found:#?}"
    );
}

/// Each product's device must be as `on_gpu` says, in the log and by its result.
#[cfg(feature = "gpu")]
#[track_caller]
fn assert_devices(sides: &str, environment: &[(&str, &str)], on_gpu: &[bool]) {
    let found = outcomes(sides, environment);
    let agrees = |(text, &on_gpu): (&String, &bool)| {
        let (logged, bits) = if on_gpu { ("on the GPU", OTHER_BITS) } else { ("on the CPU", CPU_BITS) };
        text.contains(logged) && text.ends_with(bits)
    };
    assert!(found.len() == on_gpu.len() && found.iter().zip(on_gpu).all(agrees), "{found:#?}");
}

const NO_GPU: (&str, &str) = ("CUDA_VISIBLE_DEVICES", "");

#[test]
fn with_no_gpu_the_cpu_does_the_work() {
    let small = "DEBUG: multiply 2×2×2, f32 → f32: on the CPU, since";
    let large = if cfg!(feature = "gpu") { "no GPU can be used" } else { "feature `gpu` is off" };
    assert_outcomes("2 3500", &[NO_GPU], &[small, large]);
}

#[test]
fn the_environment_can_ask_for_the_cpu() {
    assert_outcomes("2 1000", &[("OXGEMM_DEVICE", " CPU")], &["on the CPU, since OXGEMM_DEVICE says so; done"; 2]);
}

#[test]
fn asking_for_a_missing_gpu_or_an_unknown_device_is_an_error() {
    assert_outcomes("2 0", &[("OXGEMM_DEVICE", "gpu"), NO_GPU], &["NoGpu: OXGEMM_DEVICE=gpu, but"; 2]);
    assert_outcomes("2 0", &[("OXGEMM_DEVICE", "tpu")], &["InvalidArgument: OXGEMM_DEVICE is \"tpu\""; 2]);
}

#[cfg(feature = "gpu")]
#[test]
fn the_driver_starts_only_once_it_would_have_paid() {
    let found = outcomes(&["1500"; 12].join(" "), &[NO_GPU]);
    assert!(found[0].contains("less than its start takes") && found[11].contains("no GPU can be used"), "{found:#?}");
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn only_large_products_go_to_the_gpu_unless_asked() {
    // The first would not repay the driver's start. The third is the same, but the driver runs by then.
    assert_devices("1000 3500 1000 64", &[], &[false, true, true, false]);
    assert_devices("1000", &[("OXGEMM_DEVICE", "gpu")], &[true]);
    assert_devices("3500", &[("OXGEMM_DEVICE", "cpu")], &[false]);
    assert_outcomes("2", &[("OXGEMM_DEVICE", "gpu")], &["on the GPU"]);
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn if_the_gpu_fails_first_the_cpu_takes_over() {
    let no_kernels = [("CUDA_DISABLE_PTX_JIT", "1"), ("CUDA_CACHE_DISABLE", "1"), ("OXGEMM_DEVICE", "gpu")];
    let [found] = &outcomes("3500", &no_kernels[..2])[..] else { panic!("there is one call") };
    assert!(found.contains("WARN: the CPU takes over") && found.ends_with(CPU_BITS), "{found}");
    assert_outcomes("2", &no_kernels, &["compiling a kernel failed"]);
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn a_tuning_file_that_cannot_be_used_is_an_error() {
    assert_outcomes(
        "2 3500",
        &[("OXGEMM_TUNING", "/dev/null")],
        &["done", "File: OXGEMM_TUNING: tuning file /dev/null, line 1"],
    );
}

#[cfg(feature = "gpu")]
#[test]
fn sums_stay_on_the_cpu() {
    let (side, one) = (4096, [1.0f32]);
    let (a, mut c) = (MatRef::new(&one, Layout::strided(side, side, 0, 0)).unwrap(), vec![0.0; side * side]);
    let plan = Geam::copy(a, MatMut::new(&mut c, Layout::row_major(side, side)).unwrap()).plan(&Auto::new());
    assert!(plan.unwrap().to_string().contains("CPU"));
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
