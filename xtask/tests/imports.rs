//! Imports run one way in the library's crates: at no level do sibling modules form a cycle.
//!
//! Test code does not count, and a module may use what its ancestors define.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// A path from the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// The names of its own items.
    items: BTreeSet<String>,
    /// What each `use` names, and the name that it binds, which is `*` for a glob.
    imports: Vec<(String, Segments)>,
    /// The paths in its code that start at `crate` or `super`.
    paths: Vec<Segments>,
}

struct Reader {
    source: PathBuf,
    current: Segments,
    modules: BTreeMap<Segments, Module>,
    path_in_macro: Regex,
}

fn is_test(attributes: &[Attribute]) -> bool {
    let mut conditions =
        attributes.iter().filter_map(|it| it.meta.require_list().ok().filter(|it| it.path.is_ident("cfg")));
    conditions
        .any(|it| it.tokens.to_string() == "test" || it.tokens.to_string().replace(' ', "").starts_with("all(test,"))
}

impl Reader {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn read_file(&mut self) {
        let folder = self.source.join(self.current.join("/"));
        let files = [folder.join("lib.rs"), folder.join("mod.rs"), folder.with_extension("rs")];
        let text = files.iter().find_map(|file| fs::read_to_string(file).ok()).expect("a module has a file");
        self.visit_file(&syn::parse_file(&text).unwrap());
    }

    fn add_path(&mut self, segments: Segments) {
        if ["crate", "super"].contains(&&segments[0][..]) {
            let path = segments.into_iter().fold(self.current.clone(), append);
            self.module().paths.push(path);
        }
    }

    fn add_use(&mut self, prefix: Segments, tree: &UseTree) {
        let import = match tree {
            UseTree::Path(it) => return self.add_use(append(prefix, it.ident.to_string()), &it.tree),
            UseTree::Group(it) => return it.items.iter().for_each(|tree| self.add_use(prefix.clone(), tree)),
            UseTree::Name(it) => (it.ident.to_string(), append(prefix, it.ident.to_string())),
            UseTree::Rename(it) => (it.rename.to_string(), append(prefix, it.ident.to_string())),
            UseTree::Glob(_) => ("*".into(), prefix),
        };
        self.module().imports.push(import);
    }

    /// The modules that `path` leads through: the one that it names, and then those that re-exports point to.
    fn resolve(&self, path: &[String]) -> Vec<Segments> {
        let len = (0..=path.len()).rfind(|&len| self.modules.contains_key(&path[..len])).unwrap();
        let (mut found, name) = (vec![path[..len].to_vec()], path.get(len));
        for (bound, target) in &self.modules[&path[..len]].imports {
            let defines = |module: &Module| name.is_some_and(|name| module.items.contains(name));
            let is_glob_of_it = bound == "*" && self.modules.get(target).is_some_and(defines);
            if is_glob_of_it || (Some(bound) == name && !target.starts_with(&path[..=len])) {
                found.extend(self.resolve(target));
            }
        }
        found
    }
}

fn append(mut path: Segments, segment: String) -> Segments {
    match &segment[..] {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" => {}
        _ => path.push(segment),
    }
    path
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(it) => (&it.attrs, Some(&it.ident)),
            Item::Enum(it) => (&it.attrs, Some(&it.ident)),
            Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
            Item::Impl(it) => (&it.attrs, None),
            Item::Mod(it) => (&it.attrs, None),
            Item::Static(it) => (&it.attrs, Some(&it.ident)),
            Item::Struct(it) => (&it.attrs, Some(&it.ident)),
            Item::Trait(it) => (&it.attrs, Some(&it.ident)),
            Item::Type(it) => (&it.attrs, Some(&it.ident)),
            Item::Use(it) => (&it.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !is_test(attributes) {
            self.module().items.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        self.current.push(module.ident.to_string());
        self.module();
        if module.content.is_some() {
            visit::visit_item_mod(self, module)
        } else {
            self.read_file()
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, import: &syn::ItemUse) {
        self.add_use(self.current.clone(), &import.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        for path in self.path_in_macro.clone().find_iter(&call.tokens.to_string()) {
            self.add_path(path.as_str().split(" :: ").map(String::from).collect());
        }
    }
}

/// Each import between siblings that is part of a cycle, in the crate whose `lib.rs` is in `source`.
fn imports_in_cycles(source: &Path) -> Vec<String> {
    let path_in_macro = Regex::new(r"\b(crate|super)( :: \w+)+").unwrap();
    let mut reader = Reader { source: source.into(), current: Vec::new(), modules: BTreeMap::new(), path_in_macro };
    reader.module();
    reader.read_file();
    let mut edges = BTreeMap::new();
    for (from, module) in &reader.modules {
        for path in module.imports.iter().map(|(_, path)| path).chain(&module.paths) {
            for to in reader.resolve(path) {
                if let Some(level) = from.iter().zip(&to).position(|(one, other)| one != other) {
                    let example = format!("{} uses {}", from.join("::"), path.join("::"));
                    edges.insert([from, &to].map(|module| module[..=level].join("::")), example);
                }
            }
        }
    }
    let reaches = |start: &String, goal: &String| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![start.clone()]);
        while let Some(module) = pending.pop() {
            pending
                .extend(edges.keys().filter(|[from, to]| *from == module && seen.insert(to)).map(|[_, to]| to.clone()));
        }
        seen.contains(goal)
    };
    let in_cycles = edges.iter().filter(|([from, to], _)| reaches(to, from));
    in_cycles.map(|([from, to], example)| format!("{from} → {to}: {example}")).collect()
}

#[test]
fn imports_run_one_way() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let crates = ["core", "host", "cpu-ref", "kernels-gpu", "candle"];
    let found = crates.map(|name| (name, imports_in_cycles(&root.join(name).join("src"))));
    assert!(found.iter().all(|(_, imports)| imports.is_empty()), "these imports form cycles: {found:#?}");
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    let folder = tempfile::tempdir().unwrap();
    for (code, count) in [
        ("use super::{Parent, a::A};", 2),
        ("mod inner { fn f() -> crate::m::A {} }", 2),
        ("fn f() { m!(crate::Renamed) }", 2),
        ("use super::Parent;", 0),
        ("#[cfg(test)] mod tests { use crate::m::a::A; }", 0),
    ] {
        let siblings = format!("mod a {{ use super::b; struct A; }} mod b {{ {code} }}");
        let text = format!("use m::a::A as Renamed; mod m {{ use self::a::*; struct Parent; {siblings} }}");
        fs::write(folder.path().join("lib.rs"), text).unwrap();
        assert_eq!(imports_in_cycles(folder.path()).len(), count, "{code}");
    }
}
