//! Writes out the functions that a module calls, as the host loads it.
//!
//! An epilogue needs each for every element that a thread holds. Inlined by rustc they would double the PTX, and
//! `ptxas` inlines none, so elements would wait for each other. And a kernel that reads weights calls its format's decoder.

use alloc::format;
use alloc::string::String;

use super::{HALF, KernelKey};

/// Comes before each function's name in a library. The lines after it are a block of PTX, where `#0#` and so on stand for
/// the results and then the arguments.
pub const DEFINE: &str = "//define ";
/// In a function's name, the [`Format`](crate::weights::Format) of the weights.
const FORMAT: &str = "#format";

/// `module` with a block from `library` in place of each call. Those that `key` never reaches get nothing.
pub fn expand(module: &str, library: &str, key: KernelKey) -> Result<String, String> {
    let format = format!("{:?}", key.inputs.weight_format());
    let block = |call: &str| {
        let (results, rest) = call.split_once("),")?;
        let (name, arguments) = rest.strip_suffix(");")?.split_once(",(")?;
        let is_reached = match name.split_once('_')?.0 {
            "fused" => key.epilogue.is_fused(),
            kind => key.inputs.has_tiles() == (kind != "source"),
        };
        if !is_reached {
            return Some(String::new());
        }
        let heading =
            format!("{DEFINE}{}\n", name.replace(FORMAT, &format).replace(HALF, &format!("{:?}", key.types.a)));
        let block = library.split_once(&heading)?.1.split(DEFINE).next()?;
        let marked = results
            .split(',')
            .chain(arguments.split(','))
            .enumerate()
            .map(|(number, register)| (format!("#{number}#"), register));
        Some(marked.fold(String::from(block), |block, (mark, register)| block.replace(&mark, register)))
    };
    let mut text = String::with_capacity(module.len());
    for line in module.split_inclusive('\n') {
        match line.trim_end().strip_prefix("#call (") {
            None => text += line,
            Some(call) => text += &block(call).ok_or_else(|| format!("no function answers `{}`", line.trim_end()))?,
        }
    }
    Ok(text)
}
