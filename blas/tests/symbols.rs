//! The names that the library exports.
#![cfg(target_os = "linux")]

use libloading::Library;

#[test]
fn every_routine_has_every_name_and_nothing_else_of_blas_is_taken() {
    let path = std::env::current_exe().unwrap().with_file_name("liboxgemm_blas.so");
    // SAFETY: loading it runs nothing, and no symbol is used.
    let library = unsafe { Library::new(path) }.unwrap();
    // SAFETY: as above.
    let has = |name: &str| unsafe { library.get::<*const ()>(name) }.is_ok();
    let routines = [
        ("sdcz", "gemm symm syrk syr2k trmm trsm gemmt gemmtr omatcopy gemm_batch_strided"),
        ("cz", "hemm herk her2k"),
    ];
    let forms = "?_ ?_64_ scipy_?_ scipy_?_64_ cblas_? cblas_?_64 cblas_?64_ scipy_cblas_? scipy_cblas_?64_";
    for (letters, names) in routines {
        for routine in letters.chars().flat_map(|letter| names.split(' ').map(move |name| format!("{letter}{name}"))) {
            for name in forms.split(' ').map(|form| form.replace('?', &routine)) {
                assert!(has(&name), "{name} is missing");
            }
        }
    }
    // These must stay the program's own.
    assert!(!["xerbla_", "cblas_xerbla", "lsame_", "dgemv_", "cuInit"].into_iter().any(has));
}
