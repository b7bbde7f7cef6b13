use super::*;
use crate::error::ErrorKind;

const SAMPLE: &str = include_str!("version-1.toml");

fn h200() -> Model {
    Model { name: "NVIDIA H200".into(), capability: 90, multiprocessors: 132 }
}

fn shape(text: &str) -> Shape {
    text.parse().unwrap()
}

#[test]
fn version_1_is_written_as_it_is_read() {
    assert_eq!(format::print(&format::parse(SAMPLE).unwrap()), SAMPLE);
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
        "My shapes\r\n\r\nK;N;M;Batch;Layout;Type;Output;Op;Note\r\n\
         3;2;1;8;NT;BF16;;;\"a; b\"\r\n;;;;\r\n;5;4;;T;F32;F16;Copy\r\n",
        "sep=\t\rtype\tlayout\tbatch\tm\tn\tk\top\toutput\r\
         # layer 1\r bf16 \tnt\t8\t1\t2\t3\rf32\tt\t\t4\t5\t\tcopy\tf16\r",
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
                    own.insert(h200(), Entry { shape, ..format::parse(SAMPLE).unwrap()[0].plans[0].clone() });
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

#[test]
fn a_linear_shape_names_its_format_and_any_other_types() {
    for text in ["q4_k nt 16x4097x1024 linear", "f16*awq->f32 nt 3 of 1x8x96 linear", "tf32*e4m3 tt 2x3x5 linear"] {
        assert_eq!(shape(&text.to_uppercase()).to_string(), text);
    }
    assert_eq!(list::parse("op,type,m,n,k\nlinear,BF16 * Q8_0,1,2,32").unwrap(), [shape("q8_0 nt 1x2x32 linear")]);
    for (text, words) in [
        ("q4_k nt 1x8x256", "goes with `linear`"),
        ("bf16 nt 1x8x256 linear", "for dense weights use `gemm`"),
        ("f64*awq nt 1x8x256 linear", "not f64"),
        ("awq nn 1x8x256 linear", "write `nt`"),
        ("q6_k nt 1x8x576 linear", "k of 256"),
    ] {
        assert!(text.parse::<Shape>().unwrap_err().to_string().contains(words), "{text}");
    }
}
