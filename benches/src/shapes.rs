//! The rows of `shapes.csv`, and three classes that are generated.

use std::fmt;

use anyhow::{Context, Result, ensure};
use oxgemm::Precision;
use oxgemm_core::ElementType;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

/// The project's own list.
pub const BUILT_IN: &str = include_str!("../shapes.csv");

/// What a row computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// `C = A·B`
    Gemm,
    /// `C = A + B`
    Geam,
    /// `C = A`
    Copy,
}

/// One row. Matrices are row-major, and a `t` in `layout` marks an input that is stored transposed.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[allow(missing_docs)]
pub struct Shape {
    pub class: String,
    pub op: Operation,
    /// An element type, or `tf32` for `f32` that may be rounded to that.
    #[serde(rename = "type")]
    pub type_name: String,
    pub layout: String,
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// The element type that has this name.
pub fn element_type(name: &str) -> Result<ElementType> {
    let name = if name == "tf32" { "f32" } else { name };
    ElementType::ALL
        .into_iter()
        .find(|element| element.to_string() == name)
        .with_context(|| format!("no type `{name}`"))
}

impl Shape {
    /// Whether its class is one of the CPU's.
    pub fn is_for_cpu(&self) -> bool {
        self.class.starts_with("cpu")
    }

    /// Whether input number `input` is stored transposed.
    pub fn is_transposed(&self, input: usize) -> bool {
        self.layout.as_bytes().get(input) == Some(&b't')
    }

    /// How many bits of the inputs a product must keep.
    pub fn precision(&self) -> Precision {
        if self.type_name == "tf32" { Precision::Tf32 } else { Precision::Full }
    }

    /// The rows and columns of A, B and C. A copy's B is empty.
    pub fn dimensions(&self) -> [[usize; 2]; 3] {
        let Self { m, n, k, .. } = *self;
        match self.op {
            Operation::Gemm => [[m, k], [k, n], [m, n]],
            Operation::Geam => [[m, n]; 3],
            Operation::Copy => [[m, n], [0, 0], [m, n]],
        }
    }

    /// The elements of A, B and C over the whole batch.
    pub fn lens(&self) -> [usize; 3] {
        self.dimensions().map(|[rows, cols]| self.batch * rows * cols)
    }

    fn validate(&self) -> Result<()> {
        element_type(&self.type_name)?;
        let inputs = if self.op == Operation::Copy { 1 } else { 2 };
        let valid = self.layout.len() == inputs && self.layout.chars().all(|letter| "nt".contains(letter));
        ensure!(valid, "the layout `{}` needs an `n` or a `t` for each of {inputs} inputs", self.layout);
        let sizes = [self.batch, self.m, self.n, if self.op == Operation::Gemm { self.k } else { 1 }];
        ensure!(sizes.iter().all(|size| (1..=i32::MAX as usize).contains(size)), "sizes must be from 1 to 2³¹ - 1");
        Ok(())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { type_name, layout, batch, m, n, k, .. } = self;
        let batch = if *batch == 1 { String::new() } else { format!("{batch} of ") };
        match self.op {
            Operation::Gemm => write!(f, "{type_name} {layout} {batch}{m}×{n}×{k}"),
            Operation::Geam => write!(f, "{type_name} {layout} {batch}{m}×{n} sum"),
            Operation::Copy => write!(f, "{type_name} {layout} {batch}{m}×{n} copy"),
        }
    }
}

/// One product.
pub fn product(class: &str, type_name: &str, layout: &str, [m, n, k]: [usize; 3]) -> Shape {
    Shape {
        class: class.into(),
        op: Operation::Gemm,
        type_name: type_name.into(),
        layout: layout.into(),
        batch: 1,
        m,
        n,
        k,
    }
}

/// Class `random`: 200 16-bit products in any layout, with each side log-uniform from 1 to 16,384.
fn random(seed: u64) -> impl Iterator<Item = Shape> {
    let mut rng = SmallRng::seed_from_u64(seed);
    (0..200).map(move |_| {
        let (type_name, layout) =
            (["f16", "bf16"][rng.random_range(0..2)], ["nn", "nt", "tn", "tt"][rng.random_range(0..4)]);
        product("random", type_name, layout, [(); 3].map(|()| rng.random_range(0.0..14.0f64).exp2().round() as usize))
    })
}

/// Class `sizes`: square `bf16` products up to 8192, each aligned one followed by the odd one below it.
fn sizes() -> impl Iterator<Item = Shape> {
    let aligned = (256..2048).step_by(256).chain((2048..=8192).step_by(512));
    aligned.flat_map(|side| [side, side - 1]).map(|side| product("sizes", "bf16", "nt", [side; 3]))
}

/// Class `accuracy`: a square product and a deep one of each type.
fn accuracy() -> impl Iterator<Item = Shape> {
    let types = ["f16", "bf16", "tf32", "f32", "f64", "c32", "c64"].into_iter();
    types.flat_map(|name| [[2048; 3], [64, 64, 1 << 17]].map(|lens| product("accuracy", name, "nt", lens)))
}

/// The shapes in `classes`, from `csv` or generated, or the rows of `csv` if no class is named.
pub fn select(csv: &str, seed: u64, classes: &[String]) -> Result<Vec<Shape>> {
    let mut shapes: Vec<Shape> = Vec::new();
    for (index, row) in
        csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(csv.as_bytes()).deserialize().enumerate()
    {
        let shape: Shape = row?;
        shape.validate().with_context(|| format!("row {} of the shapes", index + 1))?;
        shapes.push(shape);
    }
    if classes.is_empty() {
        return Ok(shapes);
    }
    shapes.extend(random(seed).chain(sizes()).chain(accuracy()));
    let mut known: Vec<&str> = shapes.iter().map(|shape| shape.class.as_str()).collect();
    known.dedup();
    for class in classes {
        ensure!(known.contains(&class.as_str()), "there is no class `{class}`; choose from {}", known.join(", "));
    }
    shapes.retain(|shape| classes.contains(&shape.class));
    Ok(shapes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_classes_and_refuses_what_it_cannot_run() {
        let half = select(BUILT_IN, 1, &["half".into()]).unwrap();
        assert!(half.iter().all(|shape| shape.class == "half"));
        assert_eq!(half[1].to_string(), "f16 nt 4096×4096×4096");
        assert!(select(BUILT_IN, 1, &["halve".into()]).unwrap_err().to_string().contains("half, narrow"));
        for row in ["x,gemm,f8,nn,1,1,1,1", "x,gemm,f32,n,1,1,1,1", "x,gemm,f32,nn,1,1,1,0", "x,trsm,f32,nn,1,1,1,1"] {
            assert!(select(&format!("class,op,type,layout,batch,m,n,k\n{row}"), 1, &[]).is_err(), "{row}");
        }
    }
}
