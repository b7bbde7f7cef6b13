//! The text of a tuning file. docs/tuning.md describes it.
//!
//! Every later release must open version 1, of which `version-1.toml` is a sample.

use std::fmt::Write;
use std::num::NonZeroU32;

use serde::{Deserialize, Deserializer, de};
use toml::{Spanned, Value};

use super::{Fault, Model, Shape};

const VERSION: i64 = 1;

#[derive(Deserialize)]
struct Header {
    version: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: i64,
    #[serde(default)]
    gpu: Vec<Section>,
}

/// The plans of one model of GPU.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    pub name: String,
    pub capability: u32,
    pub multiprocessors: u32,
    pub plans: Vec<Entry>,
}

impl Section {
    pub fn model(&self) -> Model {
        Model { name: self.name.clone(), capability: self.capability, multiprocessors: self.multiprocessors }
    }
}

/// One shape's plan. Its kernel need not exist in this release.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    #[serde(deserialize_with = "shape")]
    pub shape: Shape,
    pub kernel: String,
    pub cluster: [NonZeroU32; 3],
    #[serde(rename = "parts")]
    pub split_k: NonZeroU32,
    #[serde(default, rename = "swapped")]
    pub is_swapped: bool,
    #[serde(rename = "copies")]
    pub repacks: bool,
}

fn shape<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Shape, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

pub fn parse(text: &str) -> Result<Vec<Section>, Fault> {
    let line = |offset: usize| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let damaged = |why: toml::de::Error| {
        let line = line(why.span().map_or(0, |span| span.start));
        Fault::new(line, format_args!("{}; mend that line, or remove the file and tune again", why.message().trim()))
    };
    match toml::from_str::<Header>(text).map_err(damaged)?.version {
        Some(version) if *version.get_ref() == VERSION => Ok(toml::from_str::<File>(text).map_err(damaged)?.gpu),
        Some(version) => Err(Fault::new(
            line(version.span().start),
            format_args!("the format is version {version}, and this oxgemm reads {VERSION}; update it, or tune again"),
        )),
        None => Err(Fault::new(1, "it has no `version`, so it is not a tuning file; check the path")),
    }
}

/// Has each plan on a line of its own, for people and for `diff`.
pub fn print(sections: &[Section]) -> String {
    let mut text = format!("# The fastest plans that oxgemm's tuner found.\nversion = {VERSION}\n");
    for Section { name, capability, multiprocessors, plans } in sections {
        let name = Value::from(name.as_str());
        let _ = write!(text, "\n[[gpu]]\nname = {name}\ncapability = {capability}\n");
        let _ = write!(text, "multiprocessors = {multiprocessors}\nplans = [\n");
        for Entry { shape, kernel, cluster, split_k, is_swapped, repacks } in plans {
            let kernel = Value::from(kernel.as_str());
            let _ = write!(text, "  {{ shape = \"{shape}\", kernel = {kernel}, cluster = {cluster:?}, ");
            let swapped = if *is_swapped { ", swapped = true" } else { "" };
            let _ = writeln!(text, "parts = {split_k}, copies = {repacks}{swapped} }},");
        }
        text += "]\n";
    }
    text
}
