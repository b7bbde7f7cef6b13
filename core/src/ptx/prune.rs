//! Drops the code that a module's configuration never reaches.
//!
//! That is over half of a large kernel. The driver would drop it too, but takes a third longer to compile it all.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

/// The registers that hold one value throughout, with predicates as 0 and 1.
struct Constants<'a>(BTreeMap<&'a str, u32>);

impl<'a> Constants<'a> {
    /// Those that follow from the values of some `placeholders`, in registers that just one instruction sets.
    fn new(lines: &[&'a str], placeholders: &[(&'a str, u32)]) -> Self {
        let mut writes: BTreeMap<&str, u32> = BTreeMap::new();
        for name in lines.iter().flat_map(|line| line.split(';')).flat_map(first_operands) {
            *writes.entry(name).or_default() += 1;
        }
        let mut constants = Self(placeholders.iter().copied().collect());
        // A block can come before the one that it follows, so this goes on until nothing is new.
        let mut known = 0;
        while constants.0.len() > known {
            known = constants.0.len();
            for line in lines {
                let found = constants.evaluate(line).filter(|(result, _)| writes.get(result) == Some(&1));
                constants.0.extend(found);
            }
        }
        constants
    }

    fn value(&self, operand: &str) -> Option<u32> {
        operand.parse::<i64>().map(|number| number as u32).ok().or_else(|| self.0.get(operand).copied())
    }

    /// The register that an instruction sets and its value, if it is of a kind that tests a configuration's bits.
    fn evaluate(&self, line: &'a str) -> Option<(&'a str, u32)> {
        let (opcode, operands) = line.strip_suffix(';')?.split_once(' ')?;
        let mut operands = operands.split(',');
        let result = operands.next()?;
        let mut next = || self.value(operands.next()?);
        let value = match opcode {
            "mov.u32" | "mov.b32" => next()?,
            "and.b32" => next()? & next()?,
            "or.b32" => next()? | next()?,
            "shr.u32" => next()?.checked_shr(next()?)?,
            "shl.b32" => next()?.checked_shl(next()?)?,
            "setp.eq.b32" => (next()? == next()?).into(),
            "setp.ne.b32" => (next()? != next()?).into(),
            "min.u32" => next()?.min(next()?),
            "setp.gt.s32" => (next()? as i32 > next()? as i32).into(),
            "setp.lt.s32" => ((next()? as i32) < next()? as i32).into(),
            "setp.gt.u32" => (next()? > next()?).into(),
            "setp.lt.u32" => (next()? < next()?).into(),
            "xor.pred" | "xor.b32" => next()? ^ next()?,
            "not.pred" => next()? ^ 1,
            "and.pred" | "or.pred" => match (u32::from(opcode == "or.pred"), [next(), next()]) {
                (decisive, inputs) if inputs.contains(&Some(decisive)) => decisive,
                (_, [first, second]) => first.and(second)?,
            },
            _ => return None,
        };
        Some((result, value))
    }

    /// The label that a `line` branches to, and whether it does if that is known.
    fn branch(&self, line: &'a str) -> Option<(&'a str, Option<bool>)> {
        let (guard, instruction) = line.strip_prefix('@').map_or(Some(("1", line)), |rest| rest.split_once(' '))?;
        let (opcode, label) = instruction.strip_suffix(';')?.split_once(' ')?;
        let is_taken = self.value(guard.trim_start_matches('!')).map(|value| (value == 1) != guard.starts_with('!'));
        (matches!(opcode, "bra" | "bra.uni") && label.starts_with('$')).then_some((label, is_taken))
    }
}

/// The names in the first operand of a `statement`, among which is every register that it sets.
fn first_operands(statement: &str) -> impl Iterator<Item = &str> {
    let statement = statement.trim_start_matches(['{', '}', ' ']);
    let end = if statement.split(',').next().is_some_and(|first| first.contains('{')) { '}' } else { ',' };
    let words = statement.split(end).next().unwrap_or_default().split([' ', ',', '|', '{', '(', ')']);
    words.filter(|word| word.starts_with(char::is_alphabetic) && !word.contains('.'))
}

/// `module` without what is unreachable when some `placeholders` have these values.
pub fn prune(module: &str, placeholders: &[(&str, u32)]) -> String {
    let lines: Vec<&str> = module.lines().collect();
    let constants = Constants::new(&lines, placeholders);
    let labels: BTreeMap<&str, usize> =
        lines.iter().enumerate().filter_map(|(number, line)| Some((line.strip_suffix(':')?, number))).collect();
    // The last line closes the kernel.
    let (mut is_reached, mut pending) = (vec![false; lines.len()], vec![0, lines.len().saturating_sub(1)]);
    while let Some(number) = pending.pop() {
        let Some(&line) = lines.get(number).filter(|_| !core::mem::replace(&mut is_reached[number], true)) else {
            continue;
        };
        // A line that is no branch may be an entry of a jump table.
        let (label, is_taken) = constants.branch(line).unwrap_or((line.trim_end_matches([',', ';']), None));
        pending.extend(labels.get(label).filter(|_| is_taken != Some(false)));
        pending.extend((is_taken != Some(true) && line != "ret;").then_some(number + 1));
    }
    let reached = lines.iter().zip(is_reached).filter(|(_, is_reached)| *is_reached);
    let rewritten = reached.map(|(line, _)| match constants.branch(line) {
        Some((_, Some(false))) => String::new(),
        Some((label, Some(true))) => format!("bra.uni {label};\n"),
        _ => format!("{line}\n"),
    });
    rewritten.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNEL: &str =
        "mov.u32 a,#word;\nand.b32 b,a,2;\nsetp.ne.b32 c,b,0;\n@c bra $1;\nclear;\nret;\n$1:\nset;\nret;\n}\n";

    fn arms(kernel: &str, word: u32) -> [bool; 2] {
        let pruned = prune(kernel, &[("#word", word)]);
        assert!(pruned.ends_with("}\n") && pruned.contains("bra") == pruned.contains("$1:"), "{pruned}");
        ["\nclear;", "\nset;"].map(|arm| pruned.contains(arm))
    }

    #[test]
    fn only_the_arm_that_is_taken_stays() {
        assert_eq!([arms(KERNEL, 5), arms(KERNEL, 2)], [[true, false], [false, true]]);
        assert_eq!(arms(&KERNEL.replace("@c", "@!c"), 2), [true, false]);
        let combined = |opcode: &str| KERNEL.replace("@c", &format!("{opcode} d,unknown,c;\n@d"));
        assert_eq!([0, 2].map(|word| arms(&combined("and.pred"), word)), [[true, false], [true, true]]);
        assert_eq!([0, 2].map(|word| arms(&combined("or.pred"), word)), [[true, true], [false, true]]);
    }

    #[test]
    fn a_register_that_is_set_twice_is_no_constant() {
        for write in
            ["add.s32 b,b,1;", "{.reg .pred p; @p ld.v2.b32 {x,b},[y];}", "shfl.sync x|c,y;", "#call (b),f,(x);"]
        {
            assert_eq!(arms(&KERNEL.replace("@c", &format!("{write}\n@c")), 2), [true, true], "{write}");
        }
    }

    #[test]
    fn a_jump_tables_targets_stay() {
        let kernel = "$t: .branchtargets\n$1,\n$2;\nbrx.idx i,$t;\nret;\n$1:\nret;\n$2:\nret;\n}\n";
        assert_eq!(prune(kernel, &[]), kernel);
    }
}
