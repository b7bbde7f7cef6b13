//! Intel's matrix unit, AMX: eight tile registers, of up to 16 rows of 64 bytes.
//!
//! Rust has no stable intrinsics for it. The compiler never uses those registers, so they keep their values from one
//! instruction here to the next.

use std::arch::asm;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Whether the processor has it, for `bf16` and for `i8`.
pub fn is_present() -> bool {
    let features = raw_cpuid::CpuId::new().get_extended_feature_info();
    features.is_some_and(|it| it.has_amx_tile() && it.has_amx_bf16() && it.has_amx_int8())
}

/// Whether this process may use it. The first call asks.
///
/// Once Linux agrees, it refuses small stacks for signal handlers. So only a product that would use the unit asks.
pub fn is_permitted() -> bool {
    const UNKNOWN: u8 = 2;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    if ANSWER.load(Relaxed) == UNKNOWN {
        ANSWER.store(request_permission().into(), Relaxed);
    }
    ANSWER.load(Relaxed) == 1
}

fn request_permission() -> bool {
    #[cfg(target_os = "linux")]
    {
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        // SAFETY: it touches no memory.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// The shapes of the tiles. A palette of zero means that they are not in use.
#[repr(C, align(64))]
struct Config {
    palette: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// While it lives, tiles 0 to 3 are for accumulators, 4 and 5 for A, and 6 and 7 for B.
pub struct Tiles {
    before: Config,
}

impl Tiles {
    /// Shapes them for steps of so many `words`, at most 16.
    #[inline(always)]
    pub unsafe fn new(words: usize) -> Self {
        let [mut before, mut config] = [const { Config { palette: [0; 16], row_bytes: [0; 16], rows: [0; 16] } }; 2];
        config.palette[0] = 1;
        config.row_bytes[..8].copy_from_slice(&[64, 64, 64, 64, 4 * words as u16, 4 * words as u16, 64, 64]);
        config.rows[..8].copy_from_slice(&[16, 16, 16, 16, 16, 16, words as u8, words as u8]);
        asm!("sttilecfg [{}]", "ldtilecfg [{}]", in(reg) &mut before, in(reg) &config, options(nostack, preserves_flags));
        Self { before }
    }

    #[inline(always)]
    pub unsafe fn clear<const TILE: u8>(&self) {
        asm!("tilezero tmm{}", const TILE, options(nomem, nostack, preserves_flags));
    }

    /// Loads rows that are `pitch` bytes apart.
    #[inline(always)]
    pub unsafe fn load<const TILE: u8>(&self, at: *const u8, pitch: usize) {
        asm!("tileloadd tmm{}, [{} + {}]", const TILE, in(reg) at, in(reg) pitch, options(readonly, nostack, preserves_flags));
    }

    /// The same for ones that should not displace others from L1.
    #[inline(always)]
    pub unsafe fn load_once<const TILE: u8>(&self, at: *const u8, pitch: usize) {
        asm!("tileloaddt1 tmm{}, [{} + {}]", const TILE, in(reg) at, in(reg) pitch, options(readonly, nostack, preserves_flags));
    }

    #[inline(always)]
    pub unsafe fn store<const TILE: u8>(&self, at: *mut u8, pitch: usize) {
        asm!("tilestored [{} + {}], tmm{}", in(reg) at, in(reg) pitch, const TILE, options(nostack, preserves_flags));
    }

    /// `C += A·B`, for signed bytes or else pairs of `bf16`. It takes subnormal inputs and results for zero.
    #[inline(always)]
    pub unsafe fn multiply<const C: u8, const A: u8, const B: u8>(&self, are_bytes: bool) {
        if are_bytes {
            asm!("tdpbssd tmm{}, tmm{}, tmm{}", const C, const A, const B, options(nomem, nostack, preserves_flags));
        } else {
            asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const C, const A, const B, options(nomem, nostack, preserves_flags));
        }
    }
}

/// Leaves the shapes as they were, since some libraries, ggml among them, set theirs only once on each thread. Where none were
/// set that releases the tiles, which would otherwise be saved at each switch of threads.
impl Drop for Tiles {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: they were configured, so the unit is permitted.
        unsafe {
            if self.before.palette[0] == 0 {
                asm!("tilerelease", options(nomem, nostack, preserves_flags));
            } else {
                asm!("ldtilecfg [{}]", in(reg) &self.before, options(readonly, nostack, preserves_flags));
            }
        }
    }
}
