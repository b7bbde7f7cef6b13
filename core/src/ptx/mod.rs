//! Turns a generated module into the PTX of one kernel, as the host loads it.
//!
//! A module is a template. Each of its placeholders starts with `#`, which is no part of PTX, so one that is missed
//! cannot reach the driver.

mod arch;
mod inline;
mod prune;

use alloc::format;
use alloc::string::String;

pub use self::arch::Arch;
pub use self::inline::DEFINE;
use crate::kernel::{EpilogueConfig, Family, InputConfig, RoutingConfig, Variant};
use crate::{ElementType, Types};

/// The line that stands for a module's `.version` and `.target`.
pub const TARGET: &str = "#target";
/// The name of a [`Half`](crate::types::Half) in an instruction. The sm90 kernel for 8-bit inputs has C's.
pub const HALF: &str = "#half";
/// The names of an FP8 A and B in a conversion.
pub const FP8: [&str; 2] = ["#fp8a", "#fp8b"];
/// The depth and the types of a `wgmma` on bytes.
pub const BYTES: &str = "#bytes";
/// The operands of that which give the signs of FP8 inputs. For `i8` it has none.
pub const SIGNS: &str = "#signs";
/// The word of the [`EpilogueConfig`].
pub const EPILOGUE: &str = "#epilogue";
/// The word of the [`InputConfig`].
pub const INPUTS: &str = "#inputs";
/// The word of the [`RoutingConfig`].
pub const ROUTING: &str = "#routing";
/// The two operands of `wgmma` that say whether A and B are other than k-major.
pub const TRANSPOSES: &str = "#transposes";
/// Starts a line that only [`Arch::Sm90`] runs.
pub const SM90_ONLY: &str = "#sm90 ";

/// What a variant's module is specialised for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct KernelKey {
    pub types: Types,
    pub arch: Arch,
    pub inputs: InputConfig,
    pub epilogue: EpilogueConfig,
    pub routing: RoutingConfig,
}

/// The PTX of `variant` for `key`, from its `module` and the `library` of functions that it calls.
///
/// It is an error if the module has no place for something that the key sets, or a line that cannot be specialised.
pub fn specialise(variant: &Variant, module: &str, library: &str, key: KernelKey) -> Result<String, String> {
    let KernelKey { types, arch, inputs, epilogue, routing } = key;
    let pruned = prune::prune(module, &[(INPUTS, inputs.0), (EPILOGUE, epilogue.0), (ROUTING, routing.0)]);
    let mut text = inline::expand(&pruned, library, key)?;
    // These only move bits.
    let has_half =
        variant.types.a.is_half() && !matches!(variant.family, Family::Realign | Family::Gather | Family::Reorder);
    let writes_bf16 = types.a.is_quantized() && variant.family == Family::Sm90 && epilogue.writes(ElementType::Bf16);
    let [a, b] = [types.a, types.b].map(|input| if input == ElementType::F8E5M2 { "e5m2" } else { "e4m3" });
    let (bytes, signs) = match types.a {
        ElementType::I8 => ("k32.s32.s8.s8".into(), ""),
        ElementType::HalfByte => ("k16.f32.f16.f16".into(), ",1,1,0,0"),
        _ => (format!("k32.f32.{a}.{b}"), ",1,1"),
    };
    for (placeholder, value, is_needed) in [
        (TARGET, arch.header(&variant.target), true),
        (HALF, if types.a == ElementType::Bf16 || writes_bf16 { "bf16" } else { "f16" }.into(), has_half),
        (FP8[0], a.into(), false),
        (FP8[1], b.into(), false),
        (BYTES, bytes, false),
        (SIGNS, signs.into(), false),
        (INPUTS, format!("{}", inputs.0), inputs != InputConfig::default()),
        (TRANSPOSES, format!("{},{}", u8::from(!inputs.is_k_major(0)), u8::from(!inputs.is_k_major(1))), false),
        (EPILOGUE, format!("{}", epilogue.0), epilogue.is_fused() || epilogue.is_guarded()),
        (ROUTING, format!("{}", routing.0), routing != RoutingConfig::default()),
    ] {
        if is_needed && !module.contains(placeholder) {
            return Err(format!("the module has no {placeholder}"));
        }
        text = text.replace(placeholder, &value);
    }
    let mut ptx = String::with_capacity(text.len());
    for line in text.lines() {
        let lowered = arch.lower(line).filter(|lowered| !lowered.contains('#'));
        ptx += &lowered.ok_or_else(|| format!("nothing does the work of `{line}` on {arch:?}"))?;
        ptx.push('\n');
    }
    Ok(ptx)
}

#[cfg(test)]
mod tests;
