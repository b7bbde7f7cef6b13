//! Loads and stores that name their address space. A Rust pointer would give slower, generic ones.
//!
//! Those on global memory are predicated. A branch around each would make a thread wait for one before it starts the
//! next.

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

/// The address of a `row`, in one instruction. LLVM would work out each product once, and run out of registers.
pub fn row_address(first: u64, row: u32, pitch: u32) -> u64 {
    let address;
    // SAFETY: works on registers alone.
    unsafe {
        asm!("mad.wide.u32 {}, {}, {}, {};", out(reg64) address, in(reg32) row, in(reg32) pitch, in(reg64) first, options(nomem));
    }
    address
}

/// The first 16 bytes of `value` as words, padded with zeros.
fn words<P: Copy>(value: &P) -> [u32; 4] {
    let mut words = [0u32; 4];
    // SAFETY: no more is copied than either side has, and no element type has padding.
    unsafe {
        (&raw const *value).cast::<u8>().copy_to_nonoverlapping(words.as_mut_ptr().cast(), size_of::<P>().min(16))
    };
    words
}

/// Shared memory, in accesses of 2, 4, 8 or 16 bytes.
pub mod shared {
    use super::*;

    /// # Safety
    /// `at` must be readable, and aligned to the *size* of `P`, for which any bits must be valid.
    pub unsafe fn load<P: Copy>(at: u32) -> P {
        // Joining two words into an `f64` would cost two moves.
        if align_of::<P>() == 8 {
            let mut d = [0u64; 2];
            match size_of::<P>() {
                8 => asm!("ld.shared.b64 {}, [{}];", out(reg64) d[0], in(reg32) at),
                _ => asm!("ld.shared.v2.b64 {{{}, {}}}, [{}];", out(reg64) d[0], out(reg64) d[1], in(reg32) at),
            }
            return transmute_copy(&d);
        }
        load_words(at)
    }

    /// [`load`] in words of 32 bits, as global loads give them. If those were joined for a tile, `ptxas` would move
    /// each as it arrives, and so wait for one input before it asks for the next.
    ///
    /// # Safety
    /// As for [`load`].
    pub unsafe fn load_words<P: Copy>(at: u32) -> P {
        let mut w = [0u32; 4];
        match size_of::<P>() {
            2 => asm!("ld.shared.u16 {}, [{}];", out(reg32) w[0], in(reg32) at),
            4 => asm!("ld.shared.b32 {}, [{}];", out(reg32) w[0], in(reg32) at),
            8 => asm!("ld.shared.v2.b32 {{{}, {}}}, [{}];", out(reg32) w[0], out(reg32) w[1], in(reg32) at),
            _ => asm!(
                "ld.shared.v4.b32 {{{}, {}, {}, {}}}, [{}];",
                out(reg32) w[0], out(reg32) w[1], out(reg32) w[2], out(reg32) w[3], in(reg32) at,
            ),
        }
        transmute_copy(&w)
    }

    /// The 8 or 16 bytes at `at` if `wanted`, and otherwise zero.
    ///
    /// # Safety
    /// If `wanted`, as for [`load`].
    pub unsafe fn load_if<P: Copy>(wanted: bool, at: u32) -> P {
        let (mut w, wanted) = ([0u32; 4], u32::from(wanted));
        match size_of::<P>() {
            8 => asm!(
                "{{.reg .pred p; setp.ne.b32 p, {2}, 0; @p ld.shared.v2.b32 {{{0}, {1}}}, [{3}];}}",
                inout(reg32) w[0], inout(reg32) w[1], in(reg32) wanted, in(reg32) at,
            ),
            _ => asm!(
                "{{.reg .pred p; setp.ne.b32 p, {4}, 0; @p ld.shared.v4.b32 {{{0}, {1}, {2}, {3}}}, [{5}];}}",
                inout(reg32) w[0], inout(reg32) w[1], inout(reg32) w[2], inout(reg32) w[3],
                in(reg32) wanted, in(reg32) at,
            ),
        }
        transmute_copy(&w)
    }

    /// # Safety
    /// `at` must be writable, and aligned to the *size* of `P`.
    pub unsafe fn store<P: Copy>(at: u32, value: P) {
        if align_of::<P>() == 8 && size_of::<P>() == 16 {
            let d: [u64; 2] = transmute_copy(&value);
            return asm!("st.shared.v2.b64 [{}], {{{}, {}}};", in(reg32) at, in(reg64) d[0], in(reg64) d[1]);
        }
        store_words(at, value);
    }

    /// [`store`], always in words of 32 bits.
    ///
    /// # Safety
    /// As for [`store`].
    pub unsafe fn store_words<P: Copy>(at: u32, value: P) {
        let w = words(&value);
        match size_of::<P>() {
            2 => asm!("st.shared.u16 [{}], {};", in(reg32) at, in(reg32) w[0]),
            4 => asm!("st.shared.b32 [{}], {};", in(reg32) at, in(reg32) w[0]),
            8 => asm!("st.shared.v2.b32 [{}], {{{}, {}}};", in(reg32) at, in(reg32) w[0], in(reg32) w[1]),
            _ => asm!(
                "st.shared.v4.b32 [{}], {{{}, {}, {}, {}}};",
                in(reg32) at, in(reg32) w[0], in(reg32) w[1], in(reg32) w[2], in(reg32) w[3],
            ),
        }
    }

    /// As [`global::raise_if`].
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn raise_if(wanted: bool, at: u32, value: u32) {
        asm!(
            "{{.reg .pred p; setp.ne.b32 p, {}, 0; @p red.shared.max.u32 [{}], {};}}",
            in(reg32) u32::from(wanted), in(reg32) at, in(reg32) value,
        );
    }

    /// How much of a copy is made.
    #[derive(Clone, Copy)]
    pub enum Extent {
        All,
        /// All or nothing.
        If(bool),
        /// All, or else zeros in its place.
        OrZeros(bool),
        /// That many bytes of 16, and zeros in place of the rest.
        First(u32),
    }

    /// Starts to copy `len` bytes, 4, 8 or 16, from global address `from`, past the registers.
    ///
    /// # Safety
    /// Both must be aligned to `len`, and stay untouched until the copy is waited for. The bytes in `extent` must be
    /// readable.
    pub unsafe fn start_copy(to: u32, from: u64, len: u32, extent: Extent) {
        macro_rules! copy {
            ($start:literal) => {
                match extent {
                    Extent::All => asm!(concat!($start, ";"), in(reg32) to, in(reg64) from),
                    // The host finds a copy by its line, to edit it for Turing.
                    Extent::If(wanted) => asm!(
                        "{{.reg .pred on; setp.ne.b32 on, {2}, 0;", concat!("@on ", $start, ";"), " }}",
                        in(reg32) to, in(reg64) from, in(reg32) u32::from(wanted),
                    ),
                    Extent::OrZeros(wanted) => asm!(concat!($start, ", {2};"), in(reg32) to, in(reg64) from, in(reg32) u32::from(wanted) * len),
                    Extent::First(bytes) => asm!(concat!($start, ", {2};"), in(reg32) to, in(reg64) from, in(reg32) bytes),
                }
            };
        }
        match len {
            4 => copy!("cp.async.ca.shared.global [{0}], [{1}], 4"),
            8 => copy!("cp.async.ca.shared.global [{0}], [{1}], 8"),
            _ => copy!("cp.async.cg.shared.global [{0}], [{1}], 16"),
        }
    }

    /// As [`start_copy`], for one element. A complex one goes in halves, and a short one through a register.
    ///
    /// # Safety
    /// As for [`start_copy`], but the addresses need only be aligned for `T`, an element type.
    pub unsafe fn start_element_copy<T: Copy>(to: u32, from: u64, extent: Extent) {
        let len = align_of::<T>() as u32;
        if len < 4 {
            let wanted = !matches!(extent, Extent::If(false));
            let bits = words::<T>(&global::load_if(wanted && !matches!(extent, Extent::OrZeros(false)), from))[0];
            macro_rules! store {
                ($type:literal) => {
                    asm!(
                        concat!("{{.reg .pred p; setp.ne.b32 p, {}, 0; @p st.shared.", $type, " [{}], {};}}"),
                        in(reg32) u32::from(wanted), in(reg32) to, in(reg32) bits,
                    )
                };
            }
            return if len == 1 { store!("u8") } else { store!("u16") };
        }
        for part in 0..size_of::<T>() as u32 / len {
            start_copy(to + part * len, from + u64::from(part * len), len, extent);
        }
    }

    /// Makes a group of the copies that this thread has started since the last.
    pub fn close_group() {
        // SAFETY: only counts.
        unsafe { asm!("cp.async.commit_group;") };
    }

    /// Waits for all but this thread's last `pending` groups, a constant.
    pub fn wait_for_groups(pending: u32) {
        unroll!(PENDING in [0 1 2 3 4 5] {
            if pending.min(5) == PENDING {
                // SAFETY: only waits.
                unsafe { asm!("cp.async.wait_group {};", const PENDING) };
            }
        });
    }

    /// Waits for all the copies that this thread started.
    pub fn wait_for_copies() {
        // SAFETY: only waits.
        unsafe { asm!("cp.async.wait_all;") };
    }
}

/// Global memory, in accesses of 1, 2, 4, 8 or 16 bytes.
pub mod global {
    use super::*;

    macro_rules! predicated {
        ($wanted:expr, $at:expr, $instruction:literal, $($operands:tt)*) => {
            asm!(
                concat!("{{.reg .pred p; setp.ne.b32 p, {wanted}, 0; @p ", $instruction, ";}}"),
                $($operands)*, at = in(reg64) $at, wanted = in(reg32) u32::from($wanted),
            )
        };
    }

    /// The value at `at` if `wanted`, and otherwise zero.
    ///
    /// # Safety
    /// If `wanted`, `at` must be readable, and aligned to the *size* of `P`, for which any bits must be valid.
    pub unsafe fn load_if<P: Copy>(wanted: bool, at: u64) -> P {
        let mut w = [0u32; 4];
        match size_of::<P>() {
            1 => predicated!(wanted, at, "ld.global.u8 {}, [{at}]", inout(reg32) w[0]),
            2 => predicated!(wanted, at, "ld.global.u16 {}, [{at}]", inout(reg32) w[0]),
            4 => predicated!(wanted, at, "ld.global.b32 {}, [{at}]", inout(reg32) w[0]),
            8 => predicated!(wanted, at, "ld.global.v2.b32 {{{}, {}}}, [{at}]", inout(reg32) w[0], inout(reg32) w[1]),
            _ => predicated!(
                wanted, at, "ld.global.v4.b32 {{{}, {}, {}, {}}}, [{at}]",
                inout(reg32) w[0], inout(reg32) w[1], inout(reg32) w[2], inout(reg32) w[3]
            ),
        }
        transmute_copy(&w)
    }

    /// As [`load_if`], for 16 or 32 bytes.
    ///
    /// # Safety
    /// As for that, but `at` need only be aligned to 16 bytes.
    pub unsafe fn load_chunks_if<P: Copy>(wanted: bool, at: u64) -> P {
        let first: [u32; 4] = load_if(wanted, at);
        transmute_copy(&[first, if size_of::<P>() > 16 { load_if(wanted, at + 16) } else { first }])
    }

    /// Atomically sets the word at `at` to `value` if that is larger, and `wanted`.
    ///
    /// # Safety
    /// If `wanted`, the word must be writable.
    pub unsafe fn raise_if(wanted: bool, at: u64, value: u32) {
        predicated!(wanted, at, "red.global.max.u32 [{at}], {}", in(reg32) value);
    }

    /// The 16 bytes at `at` if `wanted`, and otherwise whatever the registers held, which saves clearing them.
    ///
    /// # Safety
    /// As for [`load_if`].
    pub unsafe fn load_or_any(wanted: bool, at: u64) -> [u32; 4] {
        let mut w = [0u32; 4];
        predicated!(
            wanted, at, "ld.global.v4.b32 {{{}, {}, {}, {}}}, [{at}]",
            out(reg32) w[0], out(reg32) w[1], out(reg32) w[2], out(reg32) w[3]
        );
        w
    }

    /// # Safety
    /// If `wanted`, `at` must be writable, and aligned to the *size* of `P`.
    pub unsafe fn store_if<P: Copy>(wanted: bool, at: u64, value: P) {
        if align_of::<P>() == 8 && size_of::<P>() == 16 {
            let d: [u64; 2] = transmute_copy(&value);
            return predicated!(wanted, at, "st.global.v2.b64 [{at}], {{{}, {}}}", in(reg64) d[0], in(reg64) d[1]);
        }
        let w = words(&value);
        match size_of::<P>() {
            1 => predicated!(wanted, at, "st.global.u8 [{at}], {}", in(reg32) w[0]),
            2 => predicated!(wanted, at, "st.global.u16 [{at}], {}", in(reg32) w[0]),
            4 => predicated!(wanted, at, "st.global.b32 [{at}], {}", in(reg32) w[0]),
            8 => predicated!(wanted, at, "st.global.v2.b32 [{at}], {{{}, {}}}", in(reg32) w[0], in(reg32) w[1]),
            _ => predicated!(
                wanted, at, "st.global.v4.b32 [{at}], {{{}, {}, {}, {}}}",
                in(reg32) w[0], in(reg32) w[1], in(reg32) w[2], in(reg32) w[3]
            ),
        }
    }

    /// As [`load_if`], for one element. A complex one comes in two halves, as it is aligned to no more than those.
    ///
    /// # Safety
    /// If `wanted`, `at` must be readable and aligned for `T`, an element type.
    pub unsafe fn load_element_if<T: Copy>(wanted: bool, at: u64) -> T {
        match (size_of::<T>(), align_of::<T>()) {
            (8, 4) => transmute_copy(&[load_if::<u32>(wanted, at), load_if(wanted, at + 4)]),
            (16, 8) => transmute_copy(&[load_if::<u64>(wanted, at), load_if(wanted, at + 8)]),
            _ => load_if(wanted, at),
        }
    }

    /// # Safety
    /// If `wanted`, `at` must be writable and aligned for `T`, an element type.
    pub unsafe fn store_element_if<T: Copy>(wanted: bool, at: u64, value: T) {
        let w = words(&value);
        match (size_of::<T>(), align_of::<T>()) {
            (8, 4) => {
                store_if(wanted, at, w[0]);
                store_if(wanted, at + 4, w[1]);
            }
            (16, 8) => {
                store_if(wanted, at, [w[0], w[1]]);
                store_if(wanted, at + 8, [w[2], w[3]]);
            }
            _ => store_if(wanted, at, value),
        }
    }

    /// Starts to bring the bytes around `at` into the L2 cache, if `wanted`.
    ///
    /// # Safety
    /// If `wanted`, `at` must be readable.
    pub unsafe fn prefetch_if(wanted: bool, at: u64) {
        asm!(
            "{{.reg .pred p; setp.ne.b32 p, {}, 0; @p prefetch.global.L2 [{}];}}",
            in(reg32) u32::from(wanted), in(reg64) at,
        );
    }
}
