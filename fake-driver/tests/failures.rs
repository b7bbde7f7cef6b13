//! Each way for a driver to be missing or to fail, in a process of its own, and what runs where if it works.
#![cfg(target_os = "linux")]

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use rayon::prelude::*;

/// What the client printed.
#[derive(Debug)]
struct Report {
    rounds: Vec<String>,
    heap_bytes: usize,
    calls: Vec<String>,
    live: Vec<String>,
    devices: Vec<String>,
    plans: Vec<String>,
    notes: Vec<String>,
    launches: Vec<String>,
}

fn count(words: &[String], word: &str) -> usize {
    words.iter().filter(|other| *other == word).count()
}

fn run_with(driver: &Path, scenario: &str, environment: &[(&str, &str)]) -> Report {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(driver, folder.path().join("libcuda.so.1")).unwrap();
    let mut client = Command::new(env!("CARGO_BIN_EXE_client"));
    client.arg(scenario).env_clear().env("LD_LIBRARY_PATH", folder.path()).env("RAYON_NUM_THREADS", "1");
    let output = client.envs(environment.to_vec()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{scenario} with {environment:?}: {output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = |start: &'static str| text.lines().filter_map(move |line| line.strip_prefix(start));
    let words = |start| lines(start).flat_map(str::split_whitespace).map(String::from).collect();
    Report {
        rounds: lines("round: ").map(String::from).collect(),
        heap_bytes: lines("heap: ").next().unwrap().parse().unwrap(),
        calls: words("calls: "),
        live: words("live: "),
        devices: words("devices: "),
        plans: lines("plan: ").map(String::from).collect(),
        notes: words("notes: "),
        launches: words("launches: "),
    }
}

fn run(scenario: &str, environment: &[(&str, &str)]) -> Report {
    run_with(&std::env::current_exe().unwrap().with_file_name("liboxgemm_fake_driver.so"), scenario, environment)
}

#[track_caller]
fn assert_rounds(report: &Report, words: &[&str]) {
    let say = |round: &String| words.iter().all(|word| round.contains(word));
    assert!(report.rounds.len() == 2 && report.rounds.iter().all(say), "{:?}", report.rounds);
}

/// A `Gpu` says what to do, and so does an `Auto` that was told to use one. Any other `Auto` carries on.
#[track_caller]
fn assert_survived(
    run: impl Fn(&str, &[(&str, &str)]) -> Report,
    scenario: &str,
    fault: &[(&str, &str)],
    words: &[&str],
) {
    assert_rounds(&run(scenario, fault), words);
    assert_rounds(&run("auto", &[fault, &[("OXGEMM_DEVICE", "gpu")]].concat()), words);
    assert_rounds(&run("auto", fault), &["done"]);
}

#[test]
fn no_driver() {
    // A file that is no library hides any real driver.
    let run = |scenario: &str, environment: &[(&str, &str)]| run_with(Path::new("/dev/null"), scenario, environment);
    assert_survived(run, "open:0", &[], &["NoGpu", "install NVIDIA's driver"]);
}

#[test]
fn the_toolkits_stub() {
    assert_survived(run, "open:0", &[("FAKE_FAIL", "0.."), ("FAKE_CODE", "34")], &["NoGpu", "off LD_LIBRARY_PATH"]);
}

#[test]
fn no_visible_device() {
    assert_survived(
        run,
        "open:0",
        &[("FAKE_FAIL", "cuInit"), ("FAKE_CODE", "100")],
        &["NoGpu", "CUDA_VISIBLE_DEVICES"],
    );
}

#[test]
fn a_bad_ordinal() {
    for ordinal in [1, 1 << 32, usize::MAX] {
        assert_rounds(&run(&format!("open:{ordinal}"), &[]), &["NoGpu", &format!("no GPU {ordinal}: 1 can be seen")]);
    }
}

#[test]
fn an_old_gpu() {
    assert_survived(run, "open:0", &[("FAKE_CAPABILITY", "70")], &["NoGpu", "needs 7.5"]);
}

#[test]
fn an_old_driver() {
    assert_survived(run, "open:0", &[("FAKE_VERSION", "11020")], &["NoGpu", "CUDA 11.2", "update it"]);
    let refusal = [("FAKE_FAIL", "cuModuleLoadData"), ("FAKE_CODE", "222")];
    assert_survived(run, "everything", &refusal, &["NoGpu", "update or reinstall the driver"]);
}

#[test]
fn a_driver_too_old_for_hoppers_ptx_gets_portable_kernels() {
    for version in ["11080", "12020"] {
        let report = run("everything", &[("FAKE_VERSION", version)]);
        assert_rounds(&report, &["done"]);
        assert!(!report.calls.iter().any(|call| ["cuTensorMapEncodeTiled", "cuLaunchKernelEx"].contains(&&call[..])));
    }
}

#[test]
fn each_code_gets_its_own_advice_though_cust_may_not_know_it() {
    for (function, code, remedy) in [
        ("cuDevicePrimaryCtxRetain", "46", "another process"),
        ("cuStreamCreate", "916", "nvidia-smi"),
        ("cuModuleLoadData", "36", "too old for this call: update it"),
        // The driver has no 35, which is the runtime's.
        ("cuInit", "35", "nvidia-smi"),
        ("cuLaunchKernelEx", "701", "which can still be used"),
        ("cuLaunchKernelEx", "700", "restart the process"),
        ("cuMemAllocFromPoolAsync", "4000000000", "nvidia-smi"),
    ] {
        let fault = [("FAKE_FAIL", function), ("FAKE_CODE", code)];
        assert_survived(run, "everything", &fault, &[&format!("CUDA error {code} "), remedy]);
    }
}

/// Fails each call of the first round in turn, alone and with all that follow. `ends` says how that round may end.
///
/// A call that repeats an earlier one, and the `history` of calls before it too, is passed over.
fn fail_each_call(scenario: &str, version: &str, history: usize, ends: fn(&str) -> bool) -> Vec<String> {
    let run = |fault: &[(&str, &str)]| run(scenario, &[fault, &[("FAKE_VERSION", version)]].concat());
    let clean = run(&[]);
    assert_rounds(&clean, &["done"]);
    assert!(!clean.live.iter().any(|kind| ["memory", "graph", "object", "executable"].contains(&&kind[..])));
    // A call that runs out of memory is planned again. It may load other kernels, and send its lists once more.
    let more = |kind: &str| match kind {
        "module" => 4,
        "pinned" | "event" => 1,
        _ => 0,
    };
    let most = |kind: &String| count(&clean.live, kind) + more(kind);
    // The second round makes fewer calls than the first, which starts the driver.
    let (mut numbers, mut seen) = (Vec::from_iter(0..clean.calls.len() / 2 + 40), HashSet::new());
    numbers.retain(|&number| seen.insert(&clean.calls[number.saturating_sub(history)..=number]));
    numbers.into_par_iter().for_each(|number| {
        let code = ["2", "999", "912"][number % 3];
        let report = run(&[("FAKE_FAIL", &number.to_string()), ("FAKE_CODE", code)]);
        let place = format!("call {number}, {}: {:?}, {:?}", clean.calls[number], report.rounds, report.live);
        let failed: Vec<&String> = report.rounds.iter().filter(|round| *round != "done").collect();
        assert!(failed.len() <= 1 && failed.iter().all(|round| round.contains(code) && ends(round)), "{place}");
        assert!(report.live.iter().all(|kind| count(&report.live, kind) <= most(kind)), "{place}");
        assert!(report.heap_bytes < clean.heap_bytes + 50_000, "{place}");
        assert!(run(&[("FAKE_FAIL", &format!("{number}.."))]).rounds.iter().all(|it| it == "done" || ends(it)));
    });
    clean.calls
}

#[test]
fn a_failure_at_any_call_leaks_nothing_and_the_next_call_works() {
    let mut calls = fail_each_call("everything", "13000", 4, |_| true);
    calls.extend(fail_each_call("everything", "11080", 2, |_| true));
    // This shape's one element is zero, so the fake's result passes the tuner's check.
    calls.extend(fail_each_call("tune:f64 nn 1x1x1", "13000", 1, |_| true));
    let table = include_str!("../../host/src/backend/gpu/driver/functions.rs");
    let functions = table.lines().filter_map(|line| Some(line.strip_prefix("    cu")?.split_once('(')?.0));
    let unmet: Vec<&str> = functions.filter(|name| !calls.contains(&format!("cu{name}"))).collect();
    assert_eq!(unmet, ["GetErrorName", "ModuleUnload", "UserObjectRelease"], "those only follow a failure");
}

#[test]
fn the_same_holds_for_8_bit_calls() {
    let calls = fail_each_call("eight-bits", "13000", 2, |_| true);
    assert!(count(&calls, "cuLaunchKernelEx") >= 2 * 5 && count(&calls, "cuTensorMapEncodeTiled") > 0, "{calls:?}");
}

#[test]
fn the_same_holds_for_experts() {
    let calls = fail_each_call("experts", "13000", 2, |_| true);
    assert!(count(&calls, "cuLaunchKernelEx") >= 2 * 2, "{calls:?}");
}

#[test]
fn the_same_holds_for_weights() {
    let calls = fail_each_call("weights", "13000", 2, |_| true);
    assert!(count(&calls, "cuLaunchKernelEx") >= 2 * 2, "{calls:?}");
}

#[test]
fn the_same_holds_for_triangles_and_emulation() {
    for (scenario, launches) in [("triangles", 3), ("emulated", 7)] {
        let calls = fail_each_call(scenario, "13000", 2, |_| true);
        assert!(count(&calls, "cuLaunchKernelEx") >= 2 * launches, "{calls:?}");
    }
}

#[test]
fn memory_that_runs_out_anywhere_leaves_c_as_it_was() {
    for scenario in ["panels:gpu", "panels:host"] {
        let clean = run(scenario, &[]);
        assert!(count(&clean.calls, "cuLaunchKernelEx") > 8, "{:?}", clean.plans);
        let allocations =
            clean.calls.iter().enumerate().filter(|(_, call)| call.contains("Alloc") || call.contains("ModuleLoad"));
        for (number, call) in allocations {
            // The client checks C against the message.
            let report = run(scenario, &[("FAKE_FAIL", &format!("{number}..")), ("FAKE_CODE", "2")]);
            let is_clean = |round: &String| {
                round == "done" || round.starts_with("OutOfMemory") && !round.contains("already written")
            };
            assert!(report.rounds.iter().all(is_clean), "{scenario}, call {number}, {call}: {:?}", report.rounds);
        }
    }
}

#[test]
fn a_free_that_fails_is_reported() {
    let fault = [("FAKE_FAIL", "cuMemFreeAsync"), ("FAKE_CODE", "2")];
    assert_rounds(&run("everything", &fault), &["Driver: cuMemFreeAsync failed", "already written"]);
    assert_rounds(&run("dropped", &fault), &["Driver: memory that was dropped earlier could not be freed"]);
}

#[test]
fn a_gpu_may_be_made_used_and_dropped_during_a_capture() {
    assert_rounds(&run("late", &[]), &["done"]);
}

#[test]
fn the_tuner_captures_on_a_stream_that_nothing_waits_for() {
    let report = run("tune:f64 nn 1x1x1", &[]);
    assert!(count(&report.calls, "cuStreamBeginCapture_v2") > 0 && count(&report.notes, "blocking-capture") == 0);
}

#[test]
fn lists_go_through_pinned_memory_that_is_reused_and_bounded() {
    let [idle, busy] = ["0", "1"].map(|busy| run("lists", &[("FAKE_BUSY", busy)]));
    let tally = |report: &Report| {
        [
            count(&report.notes, "pageable-copy"),
            count(&report.live, "pinned"),
            count(&report.calls, "cuEventSynchronize"),
        ]
    };
    assert_eq!(tally(&idle), [0, 1, 0]);
    // Each round's stream may have eight queued. The second may get the first one's handle, and so its buffers.
    assert!([[0, 16, 4], [0, 8, 12]].contains(&tally(&busy)), "{:?}", tally(&busy));
    assert_eq!(count(&idle.calls, "cuStreamSynchronize"), 0);
}

#[test]
fn preparing_loads_every_kernel_and_launches_none() {
    let [prepared, used] = ["prepared:0", "prepared:1"].map(|scenario| run(scenario, &[]));
    assert_rounds(&prepared, &["done"]);
    assert!(prepared.launches.is_empty() && used.launches.len() >= 2 * 3, "{:?}", used.launches);
    assert_eq!(count(&prepared.calls, "cuModuleLoadData"), count(&used.calls, "cuModuleLoadData"));
}

#[test]
fn later_calls_keep_the_scratch_of_the_first() {
    let [once, often] = ["prepared:1", "prepared:9"].map(|scenario| run(scenario, &[]));
    assert_eq!(often.live, once.live);
    assert_eq!(count(&often.calls, "cuMemAllocFromPoolAsync"), count(&once.calls, "cuMemAllocFromPoolAsync"));
}

#[test]
fn threads_with_streams_of_their_own_share_no_scratch() {
    let [alone, with_others] = ["per-thread:0", "per-thread:3"].map(|scenario| run(scenario, &[]));
    assert_rounds(&with_others, &["done"]);
    assert_eq!([alone, with_others].map(|report| count(&report.calls, "cuMemAllocFromPoolAsync")), [2, 2 * 4]);
}

#[test]
fn clusters_are_no_larger_than_the_driver_says() {
    for (most, words) in [("8", "clusters of 8"), ("7", "clusters of 4"), ("2", "clusters of 2"), ("1", " blocks")] {
        let report = run("deep", &[("FAKE_CLUSTER", most)]);
        assert_rounds(&report, &["done"]);
        let plan = &report.plans[0];
        assert!(plan.contains(words) && (most != "1" || !plan.contains("that share")), "{plan}");
    }
}

#[test]
fn a_refused_tensor_map_is_done_without() {
    let [single, batch] = ["batch:1", "batch:3"].map(|scenario| run(scenario, &[("FAKE_STRICT", "1")]));
    for (report, refusals) in [(single, 0), (batch, 2)] {
        assert_rounds(&report, &["done"]);
        assert!(report.plans[0].contains("A by TMA"), "{:?}", report.plans);
        assert_eq!([count(&report.notes, "refused-map"), count(&report.calls, "cuLaunchKernelEx")], [refusals, 2]);
    }
    assert_rounds(&run("everything", &[("FAKE_FAIL", "cuTensorMapEncodeTiled")]), &["done"]);
}

#[test]
fn a_child_of_a_fork_never_calls_its_parents_driver() {
    for scenario in ["fork:late", "fork:early"] {
        assert_rounds(&run(scenario, &[]), &["done"]);
    }
}

#[test]
fn auto_carries_on_after_a_failure_at_any_call() {
    let calls = fail_each_call("auto", "13000", 4, |error| error.contains("already written"));
    assert!(calls.contains(&"cuLaunchKernelEx".into()));
}

#[test]
fn auto_times_each_device_on_close_calls_and_then_keeps_to_one() {
    let Report { devices, .. } = run("close", &[]);
    let (first, second) = devices.split_at(4);
    assert!(first.iter().any(|calls| calls.starts_with("CCCCGGGG") || calls.starts_with("GGGGCCCC")), "{devices:?}");
    assert!(first.iter().zip(second).all(|(first, second)| *second == first[9..].repeat(10)), "{devices:?}");
}

#[test]
fn auto_gives_the_gpu_only_large_products_unless_it_is_told_otherwise() {
    for (setting, devices) in [("auto", "CGC"), ("cpu", "CCC"), ("gpu", "GGG")] {
        assert_eq!(run("clear", &[("OXGEMM_DEVICE", setting)]).devices, [devices; 2], "OXGEMM_DEVICE={setting}");
    }
}

#[test]
fn a_tuned_plan_is_launched_on_its_own_gpu_and_shape_alone() {
    let launches = |gpu: &str, shape: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let plan =
            format!("shape = '{shape}', kernel = 'fma_half_32x32', cluster = [1, 1, 1], parts = 3, copies = false");
        let section = format!("name = '{gpu}'\ncapability = 90\nmultiprocessors = 132\nplans = [{{ {plan} }}]");
        std::fs::write(&file, format!("version = 1\n[[gpu]]\n{section}")).unwrap();
        run("batch:1", &[("OXGEMM_TUNING", file.path().to_str().unwrap())]).launches
    };
    let (tuned, untuned) = (launches("Fake H100", "f16 nn 512x512x512"), run("batch:1", &[]).launches);
    assert!(tuned[0] == "fma_half_32x32" && tuned[1].starts_with("reduce_"), "{tuned:?}");
    assert!(untuned[0].starts_with("hopper_"), "{untuned:?}");
    assert_eq!(launches("Another GPU", "f16 nn 512x512x512"), untuned);
    assert_eq!(launches("Fake H100", "f16 nn 512x512x520"), untuned);
}
