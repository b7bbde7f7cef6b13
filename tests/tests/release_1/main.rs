//! What release 1 promised still holds: its programs compile, its public items exist, and its kernels keep their tiles.
//!
//! `examples/`, `docs.md` and `kernels.txt` are that release's own. Never edit them.

mod items;

use oxgemm_core::kernel::VARIANTS;

/// That these compile is their test.
#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod examples {
    mod attention;
    mod cholesky;
    mod mlp_graph;
    mod quickstart;
    mod with_cudarc;
    mod with_cust;
}

/// A tuning file names its kernels, and was timed with their tiles.
#[test]
fn every_kernel_keeps_its_name_type_and_tile() {
    let today: Vec<String> = VARIANTS.iter().map(|it| format!("{} {} {:?}", it.name, it.types.a, it.tile)).collect();
    let lost: Vec<&str> = include_str!("kernels.txt").lines().filter(|row| !today.contains(&row.to_string())).collect();
    assert!(lost.is_empty(), "{lost:?}");
}
