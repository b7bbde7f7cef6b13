//! Loads and stores that name their address space. A Rust pointer would give slower, generic ones.

use core::arch::{asm, global_asm};
use core::mem::transmute_copy;

global_asm!(".extern .shared .align 1024 .b8 smem[];");

/// The address of the block's dynamic shared memory.
pub fn shared_base() -> u32 {
    let base;
    // SAFETY: takes an address.
    unsafe { asm!("mov.u32 {}, smem;", out(reg32) base, options(pure, nomem)) };
    base
}

macro_rules! address_space {
    ($space:ident, $address:ty, $class:ident, $ld:literal, $st:literal) => {
        pub mod $space {
            use super::*;

            /// Reads 2, 4, 8 or 16 bytes in one instruction.
            ///
            /// # Safety
            /// `at` must be readable, and aligned to the *size* of `P`, for which any bits must be valid.
            pub unsafe fn load<P: Copy>(at: $address) -> P {
                let (mut half, mut w) = (0u16, [0u32; 4]);
                match size_of::<P>() {
                    2 => asm!(concat!($ld, ".b16 {}, [{}];"), out(reg16) half, in($class) at),
                    4 => asm!(concat!($ld, ".b32 {}, [{}];"), out(reg32) w[0], in($class) at),
                    8 => asm!(concat!($ld, ".v2.b32 {{{}, {}}}, [{}];"), out(reg32) w[0], out(reg32) w[1], in($class) at),
                    _ => asm!(
                        concat!($ld, ".v4.b32 {{{}, {}, {}, {}}}, [{}];"),
                        out(reg32) w[0], out(reg32) w[1], out(reg32) w[2], out(reg32) w[3], in($class) at,
                    ),
                }
                if size_of::<P>() == 2 { transmute_copy(&half) } else { transmute_copy(&w) }
            }

            /// Writes 2, 4, 8 or 16 bytes in one instruction.
            ///
            /// # Safety
            /// `at` must be writable, and aligned to the *size* of `P`.
            pub unsafe fn store<P: Copy>(at: $address, value: P) {
                let w = |i: usize| (&raw const value).cast::<u32>().add(i).read_unaligned();
                match size_of::<P>() {
                    2 => asm!(concat!($st, ".b16 [{}], {};"), in($class) at, in(reg16) transmute_copy::<P, u16>(&value)),
                    4 => asm!(concat!($st, ".b32 [{}], {};"), in($class) at, in(reg32) w(0)),
                    8 => asm!(concat!($st, ".v2.b32 [{}], {{{}, {}}};"), in($class) at, in(reg32) w(0), in(reg32) w(1)),
                    _ => asm!(
                        concat!($st, ".v4.b32 [{}], {{{}, {}, {}, {}}};"),
                        in($class) at, in(reg32) w(0), in(reg32) w(1), in(reg32) w(2), in(reg32) w(3),
                    ),
                }
            }
        }
    };
}
address_space!(global, u64, reg64, "ld.global", "st.global");
address_space!(shared, u32, reg32, "ld.shared", "st.shared");

/// Reads 16 bits from global memory if `wanted`, and otherwise gives zero, with no branch.
///
/// # Safety
/// If `wanted`, `address` must be readable and even.
pub unsafe fn load_half_if(wanted: bool, address: u64) -> u32 {
    let value;
    asm!(
        "{{ .reg .pred p; setp.ne.b32 p, {1}, 0; mov.b32 {0}, 0; @p ld.global.u16 {0}, [{2}]; }}",
        out(reg32) value, in(reg32) u32::from(wanted), in(reg64) address,
    );
    value
}

/// Writes 2 or 4 bytes to global memory if `wanted`, with no branch.
///
/// # Safety
/// If `wanted`, `address` must be writable and aligned to the size of `P`.
pub unsafe fn store_if<P: Into<u32>>(wanted: bool, address: u64, value: P) {
    asm!(
        "{{ .reg .pred p; setp.ne.b32 p, {}, 0; @p st.global.u{bits} [{}], {}; }}",
        in(reg32) u32::from(wanted), in(reg64) address, in(reg32) value.into(), bits = const 8 * size_of::<P>(),
    );
}

/// Starts to bring the bytes around a global address into the L2 cache.
///
/// # Safety
/// `address` must be readable.
pub unsafe fn prefetch(address: u64) {
    asm!("prefetch.global.L2 [{}];", in(reg64) address);
}

/// Reads one element from global memory. A complex one comes in two halves, as it is aligned to no more than those.
///
/// # Safety
/// `address` must be readable and aligned for `T`, an element type.
pub unsafe fn load_element<T: Copy>(address: u64) -> T {
    match (size_of::<T>(), align_of::<T>()) {
        (8, 4) => transmute_copy(&[global::load::<u32>(address), global::load(address + 4)]),
        (16, 8) => transmute_copy(&[global::load::<u64>(address), global::load(address + 8)]),
        _ => global::load(address),
    }
}

/// Writes one element to global memory.
///
/// # Safety
/// `address` must be writable and aligned for `T`, an element type.
pub unsafe fn store_element<T: Copy>(address: u64, value: T) {
    /// # Safety
    /// As above, where `T` is two of `Half`.
    unsafe fn in_halves<T, Half: Copy>(address: u64, value: T) {
        let [re, im]: [Half; 2] = transmute_copy(&value);
        global::store(address, re);
        global::store(address + size_of::<Half>() as u64, im);
    }
    match (size_of::<T>(), align_of::<T>()) {
        (8, 4) => in_halves::<T, u32>(address, value),
        (16, 8) => in_halves::<T, u64>(address, value),
        _ => global::store(address, value),
    }
}
