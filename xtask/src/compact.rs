//! Says what rustc's PTX does in about half the bytes.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use regex_lite::{Captures, Regex};

/// Each names a bank of registers of one type. Parameters have `a` and `p`.
const LETTERS: &str = "bcdefghijklmnoqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// The text of one function. It never depends on which others exist, since its labels lose the function's number.
pub fn compact(body: &str) -> Result<String> {
    let body = Regex::new(r"// .*|/\*.*\*/")?.replace_all(body, "");
    let body = Regex::new(r"\$L__BB\d+_")?.replace_all(&body, "$$");
    let lines = body.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").replace(", ", ","));
    let body: String = lines.filter(|line| !line.is_empty()).map(|line| line + "\n").collect();
    let body = Regex::new(r"\{ \.reg \.b\d+ tmp; (mov\S+ \{\S*)tmp(\S*;) \}")?.replace_all(&body, "${1}_$2");
    shorten_registers(&simplify_guards(&body)?)
}

/// `asm!` takes no predicate, so a guarded access gets its condition as a number and tests that. This guards it by the
/// predicate that the number came from, where each is set in just one place.
fn simplify_guards(body: &str) -> Result<String> {
    let mut writes: HashMap<&str, usize> = HashMap::new();
    let (register, first_operand) = (Regex::new(r"%[rp]\d+")?, Regex::new(r"\.\w+ (%[\w%|]+|\{%[^}]*\})")?);
    for (_, [operand]) in first_operand.captures_iter(body).map(|found| found.extract()) {
        register.find_iter(operand).for_each(|name| *writes.entry(name.as_str()).or_default() += 1);
    }
    let selection = Regex::new(r"selp\.b32 (%r\d+),1,0,(%p\d+);\n")?;
    let sources = selection.captures_iter(body).map(|found| found.extract().1.into());
    let sources: HashMap<&str, &str> =
        sources.filter(|(number, source)| writes[number] == 1 && writes[source] == 1).collect();

    let guarded = Regex::new(r"\{\.reg \.pred p; setp\.ne\.b32 p,(%r\d+),0; @p ([^;]*;)\}")?;
    let body = guarded.replace_all(body, |found: &Captures<'_>| match sources.get(&found[1]) {
        Some(source) => format!("@{source} {}", &found[2]),
        None => found[0].to_owned(),
    });
    let mut mentions: HashMap<&str, usize> = HashMap::new();
    register.find_iter(&body).for_each(|name| *mentions.entry(name.as_str()).or_default() += 1);
    let if_read = |found: &Captures<'_>| if mentions[&found[1]] > 1 { found[0].to_owned() } else { String::new() };
    Ok(selection.replace_all(&body, if_read).into())
}

/// Renames the registers, in their order, and drops the unused ones.
fn shorten_registers(body: &str) -> Result<String> {
    let (declaration, register) = (Regex::new(r"\.reg (\S+) %(\w+)<\d+>;\n")?, Regex::new(r"%(rd|rs|r|p)(\d+)\b")?);
    let mut used: HashMap<&str, BTreeSet<u32>> = HashMap::new();
    for (_, [kind, number]) in register.captures_iter(body).map(|found| found.extract()) {
        used.entry(kind).or_default().insert(number.parse()?);
    }
    // Each kind may leave its last bank part empty.
    let bank_len = used.values().map(BTreeSet::len).sum::<usize>().div_ceil(LETTERS.len() - used.len()).max(100);

    let (mut letters, mut names, mut declarations) = (LETTERS.chars(), HashMap::new(), String::new());
    for (_, [type_name, kind]) in declaration.captures_iter(body).map(|found| found.extract()) {
        let numbers: Vec<u32> = used.remove(kind).into_iter().flatten().collect();
        for bank in numbers.chunks(bank_len) {
            let letter = letters.next().context("there are too few letters")?;
            declarations += &format!(".reg {type_name} {letter}<{}>;\n", bank.len());
            names.extend(
                (0..).zip(bank).map(|(place, number)| (format!("%{kind}{number}"), format!("{letter}{place}"))),
            );
        }
    }
    let body = declaration.replace_all(body, "");
    let renamed = |found: &Captures<'_>| names.get(&found[0]).map_or(&found[0], String::as_str).to_owned();
    Ok(declarations + &register.replace_all(&body, renamed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_access_takes_its_predicate_unless_that_may_have_changed() {
        let (compare, select) = ("setp.lt.u32 %p1,%r1,4;\n", "selp.b32 %r2,1,0,%p1;\n");
        let body = format!("{compare}{select}{{.reg .pred p; setp.ne.b32 p,%r2,0; @p st.global.b32 [%rd1],%r1;}}\n");
        assert_eq!(simplify_guards(&body).unwrap(), format!("{compare}@%p1 st.global.b32 [%rd1],%r1;\n"));
        for again in ["mov.pred %p1,0;\n", "ld.global.v2.b32 {%r3,%r2},[%rd1];\n"] {
            assert_eq!(simplify_guards(&format!("{body}{again}")).unwrap(), format!("{body}{again}"));
        }
    }

    #[test]
    fn registers_keep_their_types_and_their_order() {
        let body = ".reg .b32 %r<900>;\n.reg .b64 %rd<9>;\nadd %r800,%r75,%tid.x;\ncvt %rd8,%r800;\n";
        assert_eq!(
            shorten_registers(body).unwrap(),
            ".reg .b32 b<2>;\n.reg .b64 c<1>;\nadd b1,b0,%tid.x;\ncvt c0,b1;\n"
        );
    }
}
