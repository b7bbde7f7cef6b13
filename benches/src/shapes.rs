//! The rows of `shapes.csv`, and the classes that follow a rule.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use oxgemm::Precision;
use oxgemm::oxgemm_internal::{self, Shape, default_output, parse_classified};
use oxgemm_core::ElementType;
use oxgemm_core::weights::Format;

/// The project's own list.
pub const BUILT_IN: &str = include_str!("../shapes.csv");

/// What a shape computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// `C = A·B + beta·C`.
    Gemm,
    /// `C = A + B`.
    Geam,
    /// `C = A`.
    Copy,
}

/// How a product is routed. With groups, a shape's batch is the experts that share its m rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Routing {
    /// Rows fall to the experts multinomially, with Dirichlet(4) odds.
    Grouped,
    /// One expert has them all.
    Skewed,
    /// B has 2n columns, for a `Silu` gate.
    Gated,
}

/// A routine that takes the place of a shape's product, on a lower triangle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// `C = A·Aᵀ`.
    Syrk,
    /// `C = A⁻¹·C`, where k is m.
    Trsm,
}

impl Routine {
    const NAMED: [(&str, Self); 2] = [("syrk", Self::Syrk), ("trsm", Self::Trsm)];

    fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

/// The classes that have those, or that permit emulation.
const FURTHER: [(&str, &[&str]); 6] = [
    (
        "emulated-f32",
        &[
            "f32 nn 2048x2048x2048",
            "f32 nn 4096x4096x4096",
            "f32 tn 8192x8192x8192",
            "f32 tn 8191x4097x2049",
            "c32 nn 4096x4096x4096",
        ],
    ),
    ("emulated-f64", &["f64 nn 8192x8192x8192", "f64 nt 12288x12288x6144", "c64 nn 4096x4096x4096"]),
    ("emulated-fallback", &["f32 nn 4096x4096x4096", "f64 nn 4096x4096x4096"]),
    (
        "syrk",
        &[
            "f64 nt 8192x8192x8192 syrk",
            "f64 nt 8192x8192x256 syrk",
            "f64 tn 512x512x65536 syrk",
            "f64 tn 64x64x1000000 syrk",
            "f32 nt 4096x4096x4096 syrk",
            "f32 tn 512x512x65536 syrk",
            "c64 nt 4096x4096x1024 syrk",
        ],
    ),
    (
        "trsm",
        &[
            "f64 nn 8192x8192x8192 trsm",
            "f64 nn 4096x4096x4096 trsm",
            "f64 nn 512x16384x512 trsm",
            "f64 nn 8192x128x8192 trsm",
            "f32 nn 4096x4096x4096 trsm",
            "f32 nn 256x16384x256 trsm",
            "c64 nn 2048x4096x2048 trsm",
        ],
    ),
    (
        "cpu-level3",
        &[
            "f64 nt 2000x2000x2000 syrk",
            "f64 nt 3000x3000x128 syrk",
            "f32 tn 256x256x100000 syrk",
            "f64 nn 2000x2000x2000 trsm",
            "f64 nn 64x3000x64 trsm",
            "f64 nn 3000x3000x64 update",
        ],
    ),
];

/// The classes of routed products.
const ROUTED: [(&str, Routing, &[&str]); 6] = [
    (
        "grouped",
        Routing::Grouped,
        &[
            "bf16 nt 8 of 8192x14336x4096",
            "bf16 nt 128 of 32768x1536x2048",
            "bf16 nt 128 of 32768x2048x768",
            "bf16 nt 32 of 16384x4096x7168",
            "bf16 nt 128 of 512x1536x2048",
            "bf16 nt 8 of 16x14336x4096",
            "e4m3 nt 32 of 16384x4096x7168 scaled-row",
            "e4m3 nt 128 of 32768x1536x2048 scaled-row",
        ],
    ),
    (
        "grouped-w4",
        Routing::Grouped,
        &[
            "mxfp4 nt 32 of 4x5760x2880 linear",
            "mxfp4 nt 128 of 256x2880x2880 linear",
            "q4_k nt 128 of 8x1536x2048 linear",
            "q4_k nt 8 of 64x14336x4096 linear",
        ],
    ),
    (
        "cpu-grouped",
        Routing::Grouped,
        &[
            "f32 nt 8 of 1024x768x512",
            "f32 nt 32 of 256x512x512",
            "f32 nt 64 of 8x1024x1024",
            "f32 nt 256 of 1024x32x32",
        ],
    ),
    ("gated", Routing::Gated, &["bf16 nt 4096x14336x4096", "bf16 nt 512x14336x4096", "bf16 nt 16x14336x4096"]),
    ("sparse", Routing::Grouped, &["bf16 nt 256 of 8x2048x2048", "q4_k nt 256 of 8x2048x2048 linear"]),
    (
        "skewed",
        Routing::Skewed,
        &["bf16 nt 128 of 32768x1536x2048", "bf16 nt 128 of 512x1536x2048", "q4_k nt 128 of 512x1536x2048 linear"],
    ),
];

/// One of the library's shapes, and the class that it is timed in.
#[derive(Clone, Debug)]
pub struct BenchShape {
    /// Its table's name.
    pub class: String,
    shape: Shape,
    #[allow(missing_docs)]
    pub routing: Option<Routing>,
    #[allow(missing_docs)]
    pub routine: Option<Routine>,
}

impl BenchShape {
    /// The shape that `text` describes, such as `bf16 nt 128x4096x1024`. It is routed if its `class` is.
    pub fn parse(class: &str, text: &str) -> Result<Self> {
        let routing = ROUTED.iter().find(|(name, ..)| *name == class).map(|&(_, routing, _)| routing);
        let named = Routine::NAMED.into_iter().find_map(|(name, routine)| Some((text.strip_suffix(name)?, routine)));
        let (product, routine) = named.unzip();
        Ok(Self { class: class.into(), shape: product.unwrap_or(text).parse()?, routing, routine })
    }

    /// Whether its class is one of the CPU's.
    pub fn is_for_cpu(&self) -> bool {
        self.class.starts_with("cpu")
    }

    /// What it computes.
    pub fn op(&self) -> Operation {
        match self.shape.oxgemm_internal_fields().0 {
            oxgemm_internal::Operation::Geam => Operation::Geam,
            oxgemm_internal::Operation::Copy => Operation::Copy,
            _ => Operation::Gemm,
        }
    }

    /// Whether it is a product with a beta of one.
    pub fn is_update(&self) -> bool {
        self.shape.oxgemm_internal_fields().0 == oxgemm_internal::Operation::Update
    }

    /// The inputs' type.
    pub fn input(&self) -> ElementType {
        let (_, [input, _], ..) = self.shape.oxgemm_internal_fields();
        input
    }

    /// The rows and columns in a block of A and of B, if they have scales.
    pub fn blocks(&self) -> Option<[[usize; 2]; 2]> {
        Some(self.shape.oxgemm_internal_fields().0.blocks()?.map(|block| block.map(|len| len as usize)))
    }

    /// C's type.
    pub fn output(&self) -> ElementType {
        let (_, [_, output], ..) = self.shape.oxgemm_internal_fields();
        output
    }

    /// How many bits of the inputs a product must keep.
    pub fn precision(&self) -> Precision {
        let (_, _, permits_tf32, ..) = self.shape.oxgemm_internal_fields();
        match permits_tf32 {
            true => Precision::Tf32,
            false if self.class.starts_with("emulated") => Precision::Emulated,
            false => Precision::Full,
        }
    }

    /// The inputs' type as a list names it.
    pub fn type_name(&self) -> String {
        self.shape.oxgemm_internal_type_name()
    }

    /// The format of the weights that take B's place, if any do.
    pub fn format(&self) -> Option<Format> {
        self.shape.oxgemm_internal_format()
    }

    /// Whether A, B or C, as `operand` 0, 1 or 2, is stored transposed.
    pub fn is_transposed(&self, operand: usize) -> bool {
        let (.., transposed, _) = self.shape.oxgemm_internal_fields();
        transposed.get(operand) == Some(&true)
    }

    fn size(&self, axis: usize) -> usize {
        let (.., sizes) = self.shape.oxgemm_internal_fields();
        sizes[axis] as usize
    }

    /// The number of entries.
    pub fn batch(&self) -> usize {
        self.size(0)
    }

    /// C's rows.
    pub fn m(&self) -> usize {
        self.size(1)
    }

    /// C's columns.
    pub fn n(&self) -> usize {
        self.size(2)
    }

    /// A product's inner size, and otherwise zero.
    pub fn k(&self) -> usize {
        if self.op() == Operation::Gemm { self.size(3) } else { 0 }
    }

    /// The rows and columns of A, B and C. A copy's B is empty.
    pub fn dimensions(&self) -> [[usize; 2]; 3] {
        let (m, n, k) = (self.m(), self.n(), self.k());
        match self.op() {
            Operation::Gemm => [[m, k], [k, n], [m, n]],
            Operation::Geam => [[m, n]; 3],
            Operation::Copy => [[m, n], [0, 0], [m, n]],
        }
    }

    /// The elements of A, B and C over the whole batch.
    pub fn lens(&self) -> [usize; 3] {
        let [a, b, c] = self.dimensions().map(|[rows, cols]| rows * cols);
        match self.routing {
            None if self.routine == Some(Routine::Trsm) => [a, 0, c],
            None => [a, b, c].map(|len| self.batch() * len),
            Some(Routing::Gated) => [a, 2 * b, c],
            Some(_) => [a, self.batch() * b, c],
        }
    }

    /// Its row of `shapes.csv`, after the class.
    pub fn columns(&self) -> [String; 7] {
        let inputs = if self.op() == Operation::Copy { 1 } else { 2 };
        let layout = (0..inputs).map(|input| if self.is_transposed(input) { 't' } else { 'n' }).collect();
        let [batch, m, n, k] = [self.batch(), self.m(), self.n(), self.k()].map(|size| size.to_string());
        [
            self.routine.map_or(self.shape.oxgemm_internal_fields().0.name(), Routine::name).into(),
            self.type_name(),
            layout,
            batch,
            m,
            n,
            k,
        ]
    }
}

impl fmt::Display for BenchShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.shape.to_string();
        // The types come first, and their names may have an x.
        let (types, rest) = text.split_once(' ').expect("a shape has a layout");
        write!(f, "{types} {}", rest.replace('x', "×"))?;
        self.routine.map_or(Ok(()), |routine| write!(f, " {}", routine.name()))
    }
}

/// One product.
///
/// # Panics
/// If that is no shape.
pub fn product(class: &str, type_name: &str, layout: &str, [m, n, k]: [usize; 3]) -> BenchShape {
    BenchShape::parse(class, &format!("{type_name} {layout} {m}x{n}x{k}")).expect("generated shapes are valid")
}

/// Numbers of tokens up to 2^`most_power`, with some `quarters` of each power of two, a little off the round ones.
fn token_counts(most_power: u32, quarters: &[usize]) -> BTreeSet<usize> {
    let near = |power: u32| quarters.iter().map(move |quarters| (quarters << power) / 4 + (1 << power) / 32);
    (0..=most_power).flat_map(near).collect()
}

/// Class `w-tokens`: a Llama 3 8B model's up projection in three formats, for a growing number of tokens.
fn weight_tokens() -> impl Iterator<Item = BenchShape> {
    let texts = ["awq", "q4_k", "q8_0"].into_iter().flat_map(|format| {
        token_counts(11, &[4, 6]).into_iter().map(move |count| format!("{format} nt {count}x14336x4096 linear"))
    });
    texts.map(|text| BenchShape::parse("w-tokens", &text).expect("generated shapes are valid"))
}

/// Class `tokens`: a Llama 3 8B model's output projection, for a growing number of tokens.
fn tokens() -> impl Iterator<Item = BenchShape> {
    token_counts(12, &[4, 5, 6, 7]).into_iter().map(|count| product("tokens", "bf16", "nt", [count, 4096, 4096]))
}

/// Class `sizes`: square `bf16` products up to 8192, each aligned one followed by the odd one below it.
fn sizes() -> impl Iterator<Item = BenchShape> {
    let aligned = (256..2048).step_by(256).chain((2048..=8192).step_by(512));
    aligned.flat_map(|side| [side, side - 1]).map(|side| product("sizes", "bf16", "nt", [side; 3]))
}

/// Class `accuracy`: a square product and a deep one of each type.
fn accuracy() -> impl Iterator<Item = BenchShape> {
    let types = ["f16", "bf16", "tf32", "f32", "f64", "c32", "c64"].into_iter();
    types.flat_map(|name| [[2048; 3], [64, 64, 1 << 17]].map(|lens| product("accuracy", name, "nt", lens)))
}

/// Class `accuracy-scaled`: the same for each way of scaling 8-bit inputs.
fn scaled_accuracy() -> impl Iterator<Item = BenchShape> {
    let kinds = [("e4m3", "tensor"), ("e4m3", "row"), ("e4m3", "block"), ("i8", "row")].into_iter();
    let texts = kinds.flat_map(|(name, by)| {
        ["2048x2048x2048", "256x256x65536", "2048x2048x65536"].map(|lens| format!("{name} nt {lens} scaled-{by}"))
    });
    texts.map(|text| BenchShape::parse("accuracy-scaled", &text).expect("generated shapes are valid"))
}

/// The shapes in `classes`, from `csv` or generated, or the rows of `csv` if no class is named.
pub fn select(csv: &str, classes: &[String]) -> Result<Vec<BenchShape>> {
    let rows = parse_classified(csv.trim_start_matches('\u{FEFF}'));
    let rows = rows.map_err(|fault| anyhow!("line {} of the shapes: {}", fault.line, fault.message))?;
    let mut shapes: Vec<BenchShape> =
        rows.into_iter().map(|(class, shape)| BenchShape { class, shape, routing: None, routine: None }).collect();
    for shape in &shapes {
        // The peers take 32-bit sizes.
        ensure!((0..4).all(|axis| i32::try_from(shape.size(axis)).is_ok()), "{shape} has a size above 2³¹ - 1");
        ensure!(shape.output() == default_output(shape.input()), "{shape} sets C's type; use `--output` for that");
    }
    if classes.is_empty() {
        return Ok(shapes);
    }
    shapes.extend(tokens().chain(weight_tokens()).chain(sizes()).chain(accuracy()).chain(scaled_accuracy()));
    for (class, texts) in ROUTED.map(|(class, _, texts)| (class, texts)).into_iter().chain(FURTHER) {
        shapes.extend(texts.iter().map(|text| BenchShape::parse(class, text).expect("generated shapes are valid")));
    }
    let mut known: Vec<&str> = shapes.iter().map(|shape| shape.class.as_str()).collect();
    known.dedup();
    for class in classes {
        ensure!(known.contains(&class.as_str()), "there is no class `{class}`; choose from {}", known.join(", "));
    }
    shapes.retain(|shape| classes.contains(&shape.class));
    Ok(shapes)
}

/// Writes `shapes` as a list that [`select`] and the tuner read.
pub fn save(shapes: &[BenchShape], path: &Path) -> Result<()> {
    let mut list = csv::Writer::from_path(path)?;
    list.write_record(["class", "op", "type", "layout", "batch", "m", "n", "k"])?;
    for shape in shapes {
        list.write_record([&shape.class].into_iter().chain(&shape.columns()))?;
    }
    Ok(list.flush()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_read_as_it_is_written() {
        let list = format!("{BUILT_IN}Mine,gemm,tf32,tn,2,3,4,5\n");
        let shapes = select(&list, &[]).unwrap();
        let rows = shapes.iter().map(|shape| format!("{},{}", shape.class, shape.columns().join(",")));
        assert_eq!(rows.collect::<Vec<_>>(), list.lines().skip(1).collect::<Vec<_>>());
    }

    #[test]
    fn selects_classes_and_refuses_what_it_cannot_run() {
        let half = select(BUILT_IN, &["half".into()]).unwrap();
        assert!(half.iter().all(|shape| shape.class == "half"));
        assert_eq!(half[1].to_string(), "f16 nt 4096×4096×4096");
        assert_eq!(BenchShape::parse("", "mxfp4 nt 4x8x32 linear").unwrap().to_string(), "mxfp4 nt 4×8×32 linear");
        assert!(select(BUILT_IN, &["halve".into()]).unwrap_err().to_string().contains("half, narrow"));
        for row in ["x,gemm,f8,nn,1,1,1,1", "x,gemm,f32,n,1,1,1,1", "x,gemm,f32,nn,1,1,1,0", "x,trsm,f32,nn,1,1,1,1"] {
            assert!(select(&format!("class,op,type,layout,batch,m,n,k\n{row}"), &[]).is_err(), "{row}");
        }
    }
}
