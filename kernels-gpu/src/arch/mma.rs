//! Ampere and later: the warp's matrix instructions.

use core::arch::asm;

use super::arithmetic::InnerLoop;
use super::thread::converge;

/// Reads four 8×8 squares of 16-bit elements, each `transposed` if asked. A lane gets two neighbours of each.
///
/// # Safety
/// The whole warp must call this together. Each lane's `at` must be 16 readable, aligned bytes: line `lane % 8` of
/// square `lane / 8`.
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

/// `acc + A·B` for a warp's 16×8 accumulators and 16 16-bit values of k.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn multiply_add(mut acc: [f32; 4], a: [u32; 4], b: [u32; 2]) -> [f32; 4] {
    asm!(
        "mma.sync.aligned.m16n8k16.row.col.f32.#half.#half.f32",
        "{{{0},{1},{2},{3}}}, {{{4},{5},{6},{7}}}, {{{8},{9}}}, {{{0},{1},{2},{3}}};",
        inout(reg32) acc[0], inout(reg32) acc[1], inout(reg32) acc[2], inout(reg32) acc[3],
        in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
    );
    acc
}

/// The same for 32 `i8` values of k. The accumulators hold the bits of `i32`.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn multiply_add_integers(mut acc: [f32; 4], a: [u32; 4], b: [u32; 2]) -> [f32; 4] {
    asm!(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32",
        "{{{0},{1},{2},{3}}}, {{{4},{5},{6},{7}}}, {{{8},{9}}}, {{{0},{1},{2},{3}}};",
        inout(reg32) acc[0], inout(reg32) acc[1], inout(reg32) acc[2], inout(reg32) acc[3],
        in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
    );
    acc
}

/// The matrix instruction whose accumulators have this type: that for `f64`, or for `f32` that for TF32.
pub trait WideMma: InnerLoop + Copy + Into<f64> {
    /// An input as the instruction takes it. For TF32 it must have been an `f32`, and is rounded to nearest.
    fn operand(value: f64) -> Self;

    /// `acc + A·B` for a warp's 16×8 accumulators and `QUADS` times 4 values of k, which is 1 or 2. Of each four, a
    /// lane holds number `lane % 4`: for rows `lane / 4` and 8 below, and for column `lane / 4`.
    ///
    /// # Safety
    /// The whole warp must call this together.
    unsafe fn multiply_add<const QUADS: usize>(acc: [Self; 4], a: [[Self; 2]; QUADS], b: [Self; QUADS]) -> [Self; 4];
}

macro_rules! wide_mma {
    ($types:literal, $class:ident) => {
        unsafe fn multiply_add<const QUADS: usize>(mut acc: [Self; 4], a: [[Self; 2]; QUADS], b: [Self; QUADS]) -> [Self; 4] {
            if QUADS == 1 {
                wide_mma!($types, $class, acc, a, b, 4, "{4},{5}", "{6}", 0);
            } else {
                wide_mma!($types, $class, acc, a, b, 8, "{4},{5},{7},{8}", "{6},{9}", 0 1);
            }
            acc
        }
    };
    ($types:literal, $class:ident, $acc:ident, $a:ident, $b:ident, $k:literal, $of_a:literal, $of_b:literal, $($quad:literal)*) => {
        asm!(
            concat!(
                "mma.sync.aligned.m16n8k", $k, ".row.col.", $types,
                " {{{0},{1},{2},{3}}}, {{", $of_a, "}}, {{", $of_b, "}}, {{{0},{1},{2},{3}}};",
            ),
            inout($class) $acc[0], inout($class) $acc[1], inout($class) $acc[2], inout($class) $acc[3],
            $(in($class) $a[$quad][0], in($class) $a[$quad][1], in($class) $b[$quad],)*
        )
    };
}

impl WideMma for f64 {
    fn operand(value: f64) -> Self {
        value
    }

    // The host splits it up for Ampere.
    wide_mma!("f64.f64.f64.f64", reg64);
}

impl WideMma for f32 {
    fn operand(value: f64) -> Self {
        let rounded;
        // SAFETY: works on registers alone.
        unsafe { asm!("cvt.rna.tf32.f32 {}, {};", out(reg32) rounded, in(reg32) value as Self, options(pure, nomem)) };
        rounded
    }

    wide_mma!("f32.tf32.tf32.f32", reg32);
}
