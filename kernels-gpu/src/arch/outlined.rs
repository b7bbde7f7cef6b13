//! The arithmetic of fused results, as calls that LLVM cannot inline. Each takes one line of PTX until the host loads
//! the module, when `oxgemm_core::ptx` writes it out.

use core::arch::asm;

use oxgemm_core::epilogue::{self, Elementary, Portable, Real, RngCounter};
use oxgemm_core::kernel::{EpilogueConfig, InputConfig, RoutingConfig};
use oxgemm_core::{ElementType, bf16, f16};

use super::arithmetic::{DeviceElement, Fma, reciprocal};
use super::memory::global;

/// The epilogue that the module was loaded with.
pub fn epilogue_config() -> EpilogueConfig {
    let word;
    // SAFETY: works on registers alone.
    unsafe { asm!("mov.u32 {}, #epilogue;", out(reg32) word, options(pure, nomem)) };
    EpilogueConfig(word)
}

/// The same for the inputs.
pub fn input_config() -> InputConfig {
    let word;
    // SAFETY: works on registers alone.
    unsafe { asm!("mov.u32 {}, #inputs;", out(reg32) word, options(pure, nomem)) };
    InputConfig(word)
}

/// The same for the lists of rows.
pub fn routing_config() -> RoutingConfig {
    let word;
    // SAFETY: works on registers alone.
    unsafe { asm!("mov.u32 {}, #routing;", out(reg32) word, options(pure, nomem)) };
    RoutingConfig(word)
}

/// Defines functions that are called from `asm!`. Each result takes the same kind of register as the first argument.
macro_rules! outlined {
    ($($(#[$doc:meta])* fn $name:ident($first:ident: $own:ty as $class:ident $(, $more:ident: $type:ty as $other:ident)*) -> $result:ty $body:block)*) => {$(
        $(#[$doc])*
        pub unsafe fn $name($first: $own $(, $more: $type)*) -> $result {
            #[unsafe(export_name = concat!("fused_", stringify!($name)))]
            extern "C" fn body($first: $own $(, $more: $type)*) -> $result $body

            let result;
            asm!(
                concat!("#call ({}), fused_", stringify!($name), ", ({", stringify!($first), "}", $(", {", stringify!($more), "}",)* ");"),
                out($class) result, $first = in($class) $first, $($more = in($other) $more,)*
            );
            result
        }
    )*};
}

outlined! {
    /// The epilogue's activation, with the CPU's bits.
    ///
    /// # Safety
    /// The epilogue must have one.
    fn activate(x: f32 as reg32) -> f32 {
        apply::<_, Portable<Fma>>(x)
    }

    /// As [`activate`].
    ///
    /// # Safety
    /// As for that.
    fn activate_f64(x: f64 as reg64) -> f64 {
        apply::<_, Portable<Fma>>(x)
    }

    /// As [`activate`], in a third of the instructions, with an error of a few of `f32`'s last bits.
    ///
    /// # Safety
    /// As for that.
    fn activate_quickly(x: f32 as reg32) -> f32 {
        apply::<_, SpecialUnits>(x)
    }

    /// The result for a `gate` and its `up` projection, with the CPU's bits.
    ///
    /// # Safety
    /// The epilogue must be gated.
    fn apply_gate(gate: f32 as reg32, up: f32 as reg32) -> f32 {
        gated::<_, Portable<Fma>>(gate, up)
    }

    /// As [`apply_gate`].
    ///
    /// # Safety
    /// As for that.
    fn apply_gate_f64(gate: f64 as reg64, up: f64 as reg64) -> f64 {
        gated::<_, Portable<Fma>>(gate, up)
    }

    /// As [`apply_gate`], on [`activate_quickly`].
    ///
    /// # Safety
    /// As for that.
    fn apply_gate_quickly(gate: f32 as reg32, up: f32 as reg32) -> f32 {
        gated::<_, SpecialUnits>(gate, up)
    }

    /// `x` rounded stochastically to C's type, for the element with that `counter`.
    ///
    /// # Safety
    /// That type must have 16 bits.
    fn round_stochastically(x: f32 as reg32, counter: u64 as reg64) -> f32 {
        let output = if epilogue_config().writes(ElementType::F16) { ElementType::F16 } else { ElementType::Bf16 };
        epilogue::round_stochastically(x, output, counter)
    }

    /// `counter`, with the seed at `address` added unless that is zero.
    ///
    /// # Safety
    /// The previous kernel must have ended, and the seed be readable.
    fn add_seed(counter: u64 as reg64, address: u64 as reg64) -> u64 {
        // SAFETY: the caller's.
        RngCounter { first: counter, ..RngCounter::default() }.seeded(unsafe { global::load_if(address != 0, address) }).first
    }

    /// The element of C's type at `address` if `wanted` is not zero, and otherwise zero.
    ///
    /// # Safety
    /// That type's accumulators must be `f32`, and the element readable if it is wanted.
    fn load_like_c(wanted: u32 as reg32, address: u64 as reg64) -> f32 {
        // SAFETY: the caller's.
        unsafe {
            if epilogue_config().writes(ElementType::F16) {
                global::load_if::<f16>(wanted != 0, address).widen()
            } else if epilogue_config().writes(ElementType::Bf16) {
                global::load_if::<bf16>(wanted != 0, address).widen()
            } else {
                global::load_if(wanted != 0, address)
            }
        }
    }
}

fn apply<R: Real, E: Elementary<R>>(x: R) -> R {
    epilogue_config().activation().map_or(x, |activation| epilogue::activate::<R, E>(activation, x))
}

fn gated<R: Real, E: Elementary<R>>(gate: R, up: R) -> R {
    apply::<R, E>(gate) * epilogue::up_factor(epilogue_config().activation(), up)
}

/// The special-function units, which are good to 22 bits.
struct SpecialUnits;

impl Elementary<f32> for SpecialUnits {
    type Fused = Fma;

    fn exp2(x: f32) -> f32 {
        let power;
        // SAFETY: works on registers alone.
        unsafe { asm!("ex2.approx.ftz.f32 {}, {};", out(reg32) power, in(reg32) x, options(pure, nomem)) };
        power
    }

    fn divide(x: f32, y: f32) -> f32 {
        x * reciprocal(y)
    }
}
