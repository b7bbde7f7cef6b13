//! The command, up to where it needs a GPU.

use std::fs;
use std::process::Command;

/// Whether it succeeds in a folder with these `files`, what it prints, and the files afterwards.
fn run(files: &[(&str, &str)], arguments: &[&str]) -> (bool, String, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_oxgemm-tune"));
    let output = command.args(arguments).current_dir(&folder).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    let left = fs::read_dir(&folder).unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), left.collect())
}

#[test]
fn a_dry_run_prints_each_shape_once_and_writes_nothing() {
    let list = "\u{FEFF}Type;M;N;K\r\nF16;1;2;3\r\n\r\nf16;1;2;3\r\n";
    let (is_ok, text, left) = run(&[("a.csv", list)], &["a.csv", "-s", "c32 t 4x5 copy", "-o", "t.toml", "--dry-run"]);
    assert_eq!((is_ok, &text[..], left.len()), (true, "f16 nn 1x2x3\nc32 t 4x5 copy\n", 1));
}

#[test]
fn a_damaged_file_is_reported_and_kept() {
    let (is_ok, text, left) = run(&[("t.toml", "version = 1\n[[gpu]\n")], &["-s", "f32 nn 1x2x3", "-o", "t.toml"]);
    assert!(!is_ok && text.starts_with("error: tuning file t.toml, line 2:"), "{text}");
    assert_eq!(left, ["version = 1\n[[gpu]\n"]);
}

#[test]
fn with_no_gpu_nothing_is_written() {
    let (is_ok, text, left) = run(&[], &["-s", "f32 nn 1x2x3", "-o", "t.toml"]);
    assert!(!is_ok && text.contains("GPU") && left.is_empty(), "{text}");
}
