//! Ampere and later: the warp's matrix instructions.

use core::arch::asm;

use super::thread::converge;

/// Reads four 8×8 squares of 16-bit elements, each `transposed` if asked. A lane gets two neighbours of each.
///
/// # Safety
/// The whole warp must call this together. Each lane's `at` must be 16 readable, aligned bytes: line `lane % 8` of square
/// `lane / 8`.
pub unsafe fn load_matrix(at: u32, transposed: bool) -> [u32; 4] {
    let mut w = [0u32; 4];
    macro_rules! ldmatrix {
        ($form:literal) => {
            asm!(
                concat!("ldmatrix.sync.aligned.m8n8.x4", $form, ".shared.b16 {{{}, {}, {}, {}}}, [{}];"),
                out(reg32) w[0], out(reg32) w[1], out(reg32) w[2], out(reg32) w[3], in(reg32) at,
            )
        };
    }
    converge();
    if transposed {
        ldmatrix!(".trans");
    } else {
        ldmatrix!("");
    }
    w
}

/// `sums + A·B` for a warp's 16×8 sums and 16 16-bit values of k.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn multiply_add(mut sums: [f32; 4], a: [u32; 4], b: [u32; 2]) -> [f32; 4] {
    asm!(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
        "{{{0},{1},{2},{3}}}, {{{4},{5},{6},{7}}}, {{{8},{9}}}, {{{0},{1},{2},{3}}};",
        inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
        in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
    );
    sums
}
