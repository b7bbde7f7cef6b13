use oxgemm_core::kernel::Family;

use super::*;
use crate::backend::gpu::plan::{Planner, Table};
use crate::backend::gpu::props::DeviceProps;
use crate::error::ErrorKind;

const SAMPLE: &str = include_str!("version-1.toml");

fn h100() -> Planner {
    Planner::new(DeviceProps::H100, 1 << 30)
}

fn h200() -> Model {
    Model { name: "NVIDIA H200".into(), capability: 90, multiprocessors: 132 }
}

fn shape(text: &str) -> Shape {
    text.parse().unwrap()
}

/// The tuned plan for a shape whose operands are at `address`.
fn tuned(text: &str, model: &Model, planner: &Planner, name: &str, address: u64) -> Option<String> {
    let table = Table::new(&Tuning { sections: format::parse(text).unwrap() }, model);
    table.plan(planner, &shape(name).problem([address; 3])).map(|plan| plan.config().to_string())
}

#[test]
fn version_1_opens_whole_and_is_written_as_it_was() {
    assert_eq!(format::print(&format::parse(SAMPLE).unwrap()), SAMPLE);
    let plan = |name| tuned(SAMPLE, &h200(), &h100(), name, 1 << 40);
    assert_eq!(plan("bf16 nt 848x704x4032").unwrap(), "hopper_half_64x64:1x1x2:3");
    assert_eq!(plan("f16->f32 tn 4 of 255x255x63").unwrap(), "hopper_half_128x128:2x1x1:1 on copies");
    assert_eq!(plan("tf32 nn 512x512x512").unwrap(), "tmma_f32_128x128:1x1x1:1");
    assert_eq!(plan("f64 tn 300x200 sum").unwrap(), "stream_f64_1x2048:1x1x1:1");
    for untuned in ["f32 t 300x200 copy", "f32 nn 512x512x512", "bf16 nn 848x704x4032", "bf16 nt 848x704x4033"] {
        assert_eq!(plan(untuned), None, "{untuned}");
    }
}

#[test]
fn a_plan_serves_its_own_gpu_and_alignment_alone() {
    let name = "bf16 nt 848x704x4032";
    assert_eq!(tuned(SAMPLE, &Model { multiprocessors: 60, ..h200() }, &h100(), name, 0), None);
    assert_eq!(tuned(SAMPLE, &h200(), &h100(), name, 2), None);
    let t4 = Model { name: "Tesla T4".into(), capability: 75, multiprocessors: 40 };
    let planner = Planner { props: DeviceProps::T4, ..h100() };
    assert_eq!(tuned(SAMPLE, &t4, &planner, name, 0).unwrap(), "fma_half_32x32:1x1x1:1");
}

#[test]
fn no_entry_forces_an_invalid_plan() {
    let (name, plan) =
        ("bf16 nt 848x704x4032", r#""hopper_half_64x64", cluster = [1, 1, 2], parts = 3, copies = false"#);
    for (old, new) in [
        ("hopper_half_64x64", "hopper_f32_64x64"),
        ("hopper_half_64x64", "stream_half_1x4096"),
        ("hopper_half_64x64", "dot_half_1x8"),
        ("[1, 1, 2]", "[1, 1, 3]"),
        ("[1, 1, 2]", "[4294967295, 4294967295, 1]"),
        ("parts = 3", "parts = 4294967295"),
        ("false", "true"),
    ] {
        assert_eq!(tuned(&SAMPLE.replace(plan, &plan.replace(old, new)), &h200(), &h100(), name, 0), None, "{new}");
    }
    assert_eq!(tuned(SAMPLE, &h200(), &Planner { scratch_limit: 0, ..h100() }, name, 0), None);
    let old_driver = Planner { props: DeviceProps { driver: 11040, ..DeviceProps::H100 }, ..h100() };
    assert_eq!(tuned(SAMPLE, &h200(), &old_driver, name, 0), None);
    let unasked = SAMPLE.replace("tf32 nn", "f32 nn");
    assert_eq!(tuned(&unasked, &h200(), &h100(), "f32 nn 512x512x512", 0), None);
}

#[test]
fn every_option_can_be_saved_and_followed() {
    for name in
        ["f16 nt 64x64x9000", "bf16 tn 1001x301x77", "tf32 nn 300x300x300", "c32 nn 900 of 8x8x8", "f32 t 3x999 copy"]
    {
        let (problem, mut tuning) = (shape(name).problem([0; 3]), Tuning::new());
        let options = h100().options(&problem);
        assert!(
            options.len() > 2 && options.iter().all(|(config, _)| config.candidate.variant.family != Family::Reduce)
        );
        for (config, _) in options {
            tuning.insert(h200(), config.entry(shape(name)));
            assert_eq!(tuned(&format::print(&tuning.sections), &h200(), &h100(), name, 0), Some(config.to_string()));
        }
        assert_eq!(tuning.sections[0].plans.len(), 1);
    }
}

#[test]
fn a_damaged_or_newer_file_is_refused_with_its_line() {
    for (old, new, line, words) in [
        ("version = 1\n", "version = 2\nnovelty = true\n", 2, "version 2, and this oxgemm reads 1"),
        ("version = 1\n", "", 1, "not a tuning file"),
        ("parts = 3", "parts = 0", 9, "nonzero"),
        ("parts = 3", "prats = 3", 9, "prats"),
        ("tf32 nn 512x512x512", "tf32 nn 512x512", 11, "is not a shape"),
        ("capability = 75", "capability = ", 18, "mend that line"),
    ] {
        let fault = format::parse(&SAMPLE.replace(old, new)).unwrap_err();
        assert!(fault.line == line && fault.message.contains(words), "{fault:?}");
    }
    let (first, last) = (SAMPLE.find("[[gpu]]").unwrap(), SAMPLE.find("]\n\n").unwrap());
    assert!((first + 1..=last).all(|cut| format::parse(&SAMPLE[..cut]).is_err()));
}

#[test]
fn saving_replaces_the_file_or_leaves_it() {
    let folder = tempfile::tempdir().unwrap();
    let (path, missing) = (folder.path().join("tuning.toml"), folder.path().join("missing/tuning.toml"));
    fs::write(&path, format!("\u{FEFF}{}", SAMPLE.replace('\n', "\r\n"))).unwrap();
    let tuning = Tuning::load(&path).unwrap();
    tuning.save(&path).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), SAMPLE);
    for failure in [tuning.save(&missing), tuning.save(folder.path()), Tuning::load(&missing).map(drop)] {
        assert_eq!(failure.unwrap_err().kind(), ErrorKind::File);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    fs::write(&path, b"version = 1\n\xFF").unwrap();
    assert!(Tuning::load(&path).unwrap_err().to_string().contains("tuning.toml, line 2: this is not UTF-8"));
}

#[test]
fn lists_are_read_as_people_save_them() {
    let expected = [shape("bf16 nt 8 of 1x2x3"), shape("f32->f16 t 4x5 copy")];
    for text in [
        "op,type,output,layout,batch,m,n,k\ngemm,bf16,,nt,8,1,2,3\ncopy,f32,f16,t,1,4,5,0",
        "My shapes\r\n\r\nK;N;M;Batch;Layout;Type;Output;Op;Note\r\n3;2;1;8;NT;BF16;;;\"a; b\"\r\n;;;;\r\n;5;4;;T;F32;F16;Copy\r\n",
        "sep=\t\rtype\tlayout\tbatch\tm\tn\tk\top\toutput\r# layer 1\r bf16 \tnt\t8\t1\t2\t3\rf32\tt\t\t4\t5\t\tcopy\tf16\r",
    ] {
        assert_eq!(list::parse(text).unwrap(), expected, "{text}");
    }
}

#[test]
fn sizes_may_be_written_as_floats() {
    for sizes in ["1.0;8.00;1024.0;100000.0", "1,0;8,00;1024,000;100000,", "1e0;8.0E+00;1.024000000000000000e+03;1e+05"]
    {
        let shapes = list::parse(&format!("type;batch;m;n;k\nf32;{sizes}"));
        assert_eq!(shapes.unwrap(), [shape("f32 nn 8x1024x100000")], "{sizes}");
    }
}

#[test]
fn tuners_that_share_a_file_lose_no_plan() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.toml");
    fs::write(&path, SAMPLE).unwrap();
    let name = |tuner: u32, round: u32| format!("f32 nn {tuner}x{round}x3");
    std::thread::scope(|scope| {
        for (tuner, path) in (1..=4).zip([&path; 4]) {
            scope.spawn(move || {
                for shape in (1..=10).map(|round| shape(&name(tuner, round))) {
                    let mut own = Tuning::new();
                    own.insert(h200(), h100().options(&shape.problem([0; 3]))[0].0.entry(shape));
                    own.merge_into(path).unwrap();
                }
            });
        }
    });
    let text = fs::read_to_string(&path).unwrap();
    assert!(SAMPLE.lines().all(|line| text.contains(line)));
    assert!((1..=4).all(|tuner| (1..=10).all(|round| text.matches(&name(tuner, round)).count() == 1)), "{text}");

    fs::write(&path, "version = 2").unwrap();
    assert_eq!(Tuning::new().merge_into(&path).unwrap_err().kind(), ErrorKind::File);
    assert_eq!(fs::read_to_string(&path).unwrap(), "version = 2");
}

#[test]
fn a_bad_list_is_refused_with_its_line() {
    for (text, line, words) in [
        ("f32,1,2,3", 1, "no line names the columns"),
        ("\ntype,m,n,k\n", 2, "no shape follows"),
        ("type,m,n,k,m\nf32,1,2,3,4", 1, "two columns are named `m`"),
        ("type,m,n,k\r\n\r\n\r\nf8,1,2,3", 4, "no type `f8`"),
        ("type,m,n,k\nf32,1,2,3\nf32,1,2,4,096", 3, "more fields"),
        ("type;m;n;k\nf32;1;2;4.096", 2, "k is `4.096`, which may have a thousands separator"),
        ("type,m,n,k\nf32,1,2,\"1,000\"", 2, "k is `1,000`, which may have a thousands separator"),
        ("type,m,n,k\nf32,1,2,1.05E+06", 2, "may have lost digits"),
        ("type,m,n,k\nf32,1,2,1024.5", 2, "k is `1024.5`; write a whole number"),
        ("type,m,n,k\nf32,1,-2.0,inf", 2, "n is `-2.0`"),
        ("type,m,n\nf32,1,2", 2, "k is ``"),
        ("type,m,n,k\nf32,0,2,3", 2, "m is `0`"),
        ("type,layout,m,n,k\nf32,n,1,2,3", 2, "the layout is `n`"),
        ("type,output,m,n,k\nf64,f16,1,2,3", 2, "cannot give f16"),
        ("type,m,n,k\nf32,9999999,9999999,9999999", 2, "2⁵⁶"),
    ] {
        let fault = list::parse(text).unwrap_err();
        assert!(fault.line == line && fault.message.contains(words), "{text}: {fault:?}");
    }
}
