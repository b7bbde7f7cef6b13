//! The innermost loop of a product, for each instruction set.

use std::fmt;

use oxgemm_core::Scalar;

/// Adds the product of two packed panels to a small block of sums.
pub trait Microkernel<S: Scalar> {
    /// The rows of the block.
    const ROWS: usize;
    /// The columns of the block.
    const COLS: usize;

    /// `sums[i·pitch + j] += Σₖ a[k·ROWS + i] · b[k·COLS + j]`, with k ascending.
    ///
    /// # Safety
    /// The processor must have the instruction set.
    unsafe fn accumulate(a: &[S], b: &[S], sums: &mut [S], pitch: usize);
}

/// The instruction sets that have a [`Microkernel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionSet {
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// Whatever the compiler makes of plain Rust.
    Plain,
}

impl InstructionSet {
    /// Every set, the fastest first.
    pub const ALL: [Self; 2] = [Self::Avx2, Self::Plain];

    /// Whether this processor has the set.
    pub fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx2 => false,
            Self::Plain => true,
        }
    }

    /// The fastest set that this processor has.
    pub fn best() -> Self {
        Self::ALL.into_iter().find(|set| set.is_available()).unwrap_or(Self::Plain)
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avx2 => "AVX2",
            Self::Plain => "plain Rust",
        })
    }
}

/// A block whose rows are `BYTES` long, kept in registers and left to the compiler to vectorise.
#[inline(always)]
fn accumulate_in_registers<S: Scalar, const ROWS: usize, const BYTES: usize>(
    a: &[S],
    b: &[S],
    sums: &mut [S],
    pitch: usize,
    plus_product: impl Fn(S, S, S) -> S,
) {
    let cols = BYTES / size_of::<S>();
    let mut block = [[S::default(); 16]; ROWS];
    for (i, line) in block.iter_mut().enumerate() {
        line[..cols].copy_from_slice(&sums[i * pitch..][..cols]);
    }
    for (a, b) in a.chunks_exact(ROWS).zip(b.chunks_exact(cols)) {
        for i in 0..ROWS {
            for j in 0..cols {
                block[i][j] = plus_product(block[i][j], a[i], b[j]);
            }
        }
    }
    for (i, line) in block.iter().enumerate() {
        sums[i * pitch..][..cols].copy_from_slice(&line[..cols]);
    }
}

/// Four rows of two 128-bit vectors.
pub struct Plain;

impl<S: Scalar> Microkernel<S> for Plain {
    const ROWS: usize = 4;
    const COLS: usize = 32 / size_of::<S>();

    unsafe fn accumulate(a: &[S], b: &[S], sums: &mut [S], pitch: usize) {
        accumulate_in_registers::<S, 4, 32>(a, b, sums, pitch, |sum, x, y| sum + x * y);
    }
}

/// Six rows of two 256-bit vectors.
#[cfg(target_arch = "x86_64")]
pub struct Avx2;

#[cfg(target_arch = "x86_64")]
impl oxgemm_core::element::Fused for Avx2 {
    #[inline(always)]
    fn f32(a: f32, b: f32, c: f32) -> f32 {
        a.mul_add(b, c)
    }

    #[inline(always)]
    fn f64(a: f64, b: f64, c: f64) -> f64 {
        a.mul_add(b, c)
    }
}

#[cfg(target_arch = "x86_64")]
impl<S: Scalar> Microkernel<S> for Avx2 {
    const ROWS: usize = 6;
    const COLS: usize = 64 / size_of::<S>();

    #[target_feature(enable = "avx2,fma")]
    unsafe fn accumulate(a: &[S], b: &[S], sums: &mut [S], pitch: usize) {
        accumulate_in_registers::<S, 6, 64>(a, b, sums, pitch, S::plus_product::<Self>);
    }
}
