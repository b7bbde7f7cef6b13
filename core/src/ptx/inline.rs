//! Writes out the functions that a module calls, as the host loads it.
//!
//! An epilogue needs each for every element that a thread holds. Inlined by rustc they would double the PTX, and
//! `ptxas` inlines none, so elements would wait for each other.

use alloc::format;
use alloc::string::String;

use crate::kernel::EpilogueConfig;

/// Comes before each function's name in a library. The lines after it are a block of PTX, where `#0` stands for the
/// result and `#1` and so on for the arguments.
pub const DEFINE: &str = "//define ";

/// `module` with a block from `library` in place of each call. An unfused epilogue reaches none, so it gets nothing.
pub fn expand(module: &str, library: &str, epilogue: EpilogueConfig) -> Result<String, String> {
    let block = |call: &str| {
        let (result, rest) = call.split_once("),")?;
        let (name, arguments) = rest.strip_suffix(");")?.split_once(",(")?;
        let block = library.split(DEFINE).find_map(|function| function.strip_prefix(name)?.strip_prefix('\n'))?;
        let operands = ["#0", "#1", "#2"].into_iter().zip([result].into_iter().chain(arguments.split(',')));
        Some(operands.fold(String::from(block), |block, (mark, register)| block.replace(mark, register)))
    };
    let mut text = String::with_capacity(module.len());
    for line in module.split_inclusive('\n') {
        match line.trim_end().strip_prefix("#call (") {
            None => text += line,
            Some(_) if !epilogue.is_fused() => {}
            Some(call) => text += &block(call).ok_or_else(|| format!("no function answers `{}`", line.trim_end()))?,
        }
    }
    Ok(text)
}
