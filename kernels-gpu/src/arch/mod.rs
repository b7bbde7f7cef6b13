//! Thin wrappers around the GPU's instructions. All inline PTX is here.
//!
//! A `u32` address is in shared memory and a `u64` one in global memory. rustc does not check `asm!` against the
//! target, so the modules that say "Hopper" must be reached from Hopper variants alone; `cargo xtask ptx` checks that.
//!
//! A word that starts with `#` is a placeholder, which `oxgemm_core::ptx` fills in as the host loads a module.

pub mod arithmetic;
pub mod cluster;
pub mod memory;
pub mod mma;
pub mod outlined;
pub mod pdl;
pub mod quantized;
pub mod thread;
pub mod tma;
pub mod weights;
pub mod wgmma;

/// The address of a kernel's parameter. `&param` would copy it to local memory, which TMA cannot read.
macro_rules! param_address {
    ($kernel:ident, $position:literal) => {{
        let address: u64;
        core::arch::asm!(
            concat!("mov.b64 {0}, ", stringify!($kernel), "_param_", $position, "; cvta.param.u64 {0}, {0};"),
            out(reg64) address,
        );
        address
    }};
}
pub(crate) use param_address;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: a trap ends the kernel.
    unsafe { core::arch::nvptx::trap() }
}
