//! Writes out the functions that a module calls, as the host loads it.
//!
//! An epilogue needs each for every element that a thread holds. Inlined by rustc they would double the PTX, and `ptxas`
//! inlines none, so elements would wait for each other.

use alloc::string::String;

use crate::fusion::Recipe;

/// Comes before each function's name in a library. The lines after it are a block of PTX, where `#0` stands for the result
/// and `#1` and so on for the arguments.
pub const DEFINE: &str = "//define ";

/// `module` with a block from `library` in place of each call. The plain recipe reaches none, so it gets nothing.
pub fn expand(module: &str, library: &str, recipe: Recipe) -> String {
    let block = |call: &str| {
        let (result, rest) = call.split_once("),")?;
        let (name, arguments) = rest.strip_suffix(");")?.split_once(",(")?;
        let block = library.split(DEFINE).find_map(|function| function.strip_prefix(name)?.strip_prefix('\n'))?;
        let operands = ["#0", "#1", "#2"].into_iter().zip([result].into_iter().chain(arguments.split(',')));
        Some(operands.fold(String::from(block), |block, (mark, register)| block.replace(mark, register)))
    };
    let mut text = String::with_capacity(module.len());
    for line in module.split_inclusive('\n') {
        match line.trim_end().strip_prefix("call (") {
            Some(_) if !recipe.is_fused() => {}
            call => text += call.and_then(block).as_deref().unwrap_or(line),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_become_their_functions_or_nothing() {
        let library = "// A notice\n//define add_one\n{add #0,#1,1;}\n//define add\n{add #0,#1,#2;}\n";
        let module = "call (c1),add,(c2,d10);\nret;\n";
        assert_eq!(expand(module, library, Recipe(1)), "{add c1,c2,d10;}\nret;\n");
        assert_eq!(expand(module, library, Recipe::PLAIN), "ret;\n");
    }
}
