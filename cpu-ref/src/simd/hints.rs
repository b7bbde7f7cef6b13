//! Hints to the caches and to the compiler. Where a processor has none, they do nothing.

/// `at`, hidden from the optimiser. LLVM would otherwise reach a tile's rows through a chain of additions as long as
/// the multiply-adds take, and unroll loops that hardly run.
#[inline(always)]
pub fn opaque(at: *mut u8) -> *mut u8 {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    {
        let mut address = at.expose_provenance();
        // SAFETY: it does nothing.
        unsafe { std::arch::asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags)) };
        std::ptr::with_exposed_provenance_mut(address)
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    at
}

/// Orders what [`Vector::stream`](super::Vector::stream) stored before all that follows.
#[inline(always)]
pub fn stream_fence() {
    // SAFETY: every x86-64 has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// The bytes in a line of the caches, on most processors.
pub const CACHE_LINE: usize = 64;

macro_rules! prefetch {
    ($(#[$doc:meta])* $name:ident, $x86_hint:ident, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(at: *const u8) {
            // SAFETY: a prefetch never faults, and every x86-64 has SSE.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::$x86_hint }>(at.cast());
            }
            // SAFETY: a prefetch never faults.
            #[cfg(target_arch = "aarch64")]
            unsafe {
                std::arch::asm!($arm, in(reg) at, options(nostack, readonly, preserves_flags));
            }
            let _ = at;
        }
    };
}
prefetch! {
    /// Starts to bring the line at any address, valid or not, into L1.
    prefetch, _MM_HINT_T0, "prfm pldl1keep, [{}]"
}
prefetch! {
    /// The same, into L2, for what is needed later.
    prefetch_l2, _MM_HINT_T1, "prfm pldl2keep, [{}]"
}
