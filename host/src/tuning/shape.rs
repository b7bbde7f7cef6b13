//! A call to tune, and its one-line text.

use std::fmt;
use std::str::FromStr;

use oxgemm_core::ElementType;
use oxgemm_core::problem::{self, Axis, Batch, Blocks, Operand, Problem, ScalarArg, Scales};
use oxgemm_core::weights::{Format, GROUP_COLS, StoredWeights, TILE_ROWS, TileFormat, Tiles};

use crate::error::{Error, error, require};
use crate::lower::check::MOST_WORK;
use crate::lower::normalise::normalise;

/// The types, layout and sizes of a call to [tune](crate::Tuning). Needs feature `gpu`.
///
/// It is parsed from, and prints as, one line:
///
/// | text | call |
/// |---|---|
/// | `bf16 nt 128x4096x1024` | a product with m, n and k |
/// | `f16->f32 nn 64 of 32x32x32` | a batch of 64 products with an `f32` result |
/// | `tf32 tn 512x512x512` | `f32`, with [`Precision::Tf32`](crate::Precision::Tf32) |
/// | `f64 nt 512x512x64 update` | `C = A·B + C` |
/// | `e4m3 nt 128x4096x1024 scaled-block` | [8-bit](crate::Gemm::scaled), in blocks of 1×128 and 128×128, with a `bf16` result |
/// | `i8 nt 128x4096x1024 scaled-row` | a scale for each row of A and column of B, and an `f32` result; also `scaled-tensor` |
/// | `q4_k nt 16x4096x1024 linear` | [weights](crate::Gemm::linear) in a quantised format, with `bf16` X and C |
/// | `f16*awq->f32 nt 1x4096x1024 linear` | the same with other types. The plan serves any group size |
/// | `f64 tn 300x200 sum` | `C = A + B`, with m and n |
/// | `f32 t 300x200 copy` | `C = A` |
///
/// Matrices are dense and row-major, and a `t` marks an input that is stored transposed. A call with a column-major C
/// counts as `Cᵀ = Bᵀ·Aᵀ`, so all-column-major `m×n×k` is `nn` with m and n swapped.
///
/// ```
/// let shape: oxgemm::Shape = "BF16 nt 128×4096×1024".parse()?;
/// assert_eq!(shape.to_string(), "bf16 nt 128x4096x1024");
/// # Ok::<(), oxgemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    operation: Operation,
    /// The inputs', and C's.
    pub(crate) types: [ElementType; 2],
    /// That of any weights, which then take B's place.
    pub(crate) format: Option<Format>,
    permits_tf32: bool,
    transposed: [bool; 2],
    /// The entries, m, n and k, which is 1 in a sum.
    sizes: [u64; 4],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Operation {
    Gemm,
    /// A product with a beta of one.
    Update,
    /// Products of 8-bit inputs, with a scale for each input, for each row of A and column of B, or for each block.
    ScaledTensor,
    ScaledRow,
    ScaledBlock,
    /// A product with quantised weights.
    Linear,
    Geam,
    Copy,
}

impl Operation {
    /// Each one, by its name in a list.
    const NAMED: [(&str, Self); 8] = [
        ("gemm", Self::Gemm),
        ("update", Self::Update),
        ("scaled-tensor", Self::ScaledTensor),
        ("scaled-row", Self::ScaledRow),
        ("scaled-block", Self::ScaledBlock),
        ("linear", Self::Linear),
        ("geam", Self::Geam),
        ("copy", Self::Copy),
    ];

    /// Its name in a list.
    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }

    /// Whether it multiplies, and so has a k.
    pub fn is_product(self) -> bool {
        !matches!(self, Self::Geam | Self::Copy)
    }

    /// The rows and columns in a block of A and of B, if they have scales.
    pub fn blocks(self) -> Option<[[u64; 2]; 2]> {
        let all = Blocks::WHOLE.len;
        match self {
            Self::ScaledTensor => Some([[all; 2]; 2]),
            Self::ScaledRow => Some([[1, all], [all, 1]]),
            Self::ScaledBlock => Some([[1, 128], [128, 128]]),
            _ => None,
        }
    }
}

/// The parts of a shape as a person wrote them, in lower case. Those that are empty take their defaults.
pub(super) struct Fields<'a> {
    pub operation: &'a str,
    pub types: [&'a str; 2],
    pub layout: &'a str,
    pub sizes: [&'a str; 4],
}

/// The type of that name. `tf32` is `f32`, and FP8's names may lack their `f8`.
pub fn element_type(name: &str) -> Result<ElementType, Error> {
    let mut all = ElementType::ALL.into_iter().chain(ElementType::QUANTIZED);
    let known = all.find(|element| element.to_string() == name || type_name(*element) == name);
    known.or((name == "tf32").then_some(ElementType::F32)).ok_or_else(|| {
        error!(
            InvalidArgument,
            "there is no type `{name}`; choose from f16, bf16, f32, tf32, f64, c32, c64, e4m3, e5m2 and i8"
        )
    })
}

/// The name of X's type and the format of the weights, from a name such as `awq` or `f16*awq`.
fn weight_types(name: &str) -> Result<(&str, Format), Error> {
    let ((x, name), quantized) = (name.split_once('*').unwrap_or(("bf16", name)), &Format::ALL[..Format::F16 as usize]);
    let format = quantized.iter().find(|format| format.name() == name.trim_start_matches("f8").trim());
    let unknown = || {
        let names = Vec::from_iter(quantized.iter().map(|format| format.name())).join(", ");
        error!(InvalidArgument, "`linear` has no format `{name}`; choose from {names}, or for dense weights use `gemm`")
    };
    Ok((x.trim(), *format.ok_or_else(unknown)?))
}

/// The name that a shape gives a type.
pub fn type_name(element: ElementType) -> String {
    element.to_string().trim_start_matches("f8").into()
}

/// C's type where a shape with this `input` names none.
pub fn default_output(input: ElementType) -> ElementType {
    match input {
        ElementType::I8 => ElementType::F32,
        ElementType::F8E4M3 | ElementType::F8E5M2 => ElementType::Bf16,
        _ => input,
    }
}

/// A whole number, also as programs that keep every number as a float write it: `1024.0`, `1024,00`, `1.024e+03` or `1e+05`.
fn size(name: &str, text: &str) -> Result<u64, Error> {
    let (mantissa, exponent) = text.split_once('e').unzip();
    let (whole, fraction) = mantissa.unwrap_or(text).split_once(['.', ',']).unwrap_or((mantissa.unwrap_or(text), ""));
    let remedy = "write a whole number from 1 up, in digits alone";
    let is_ambiguous = match exponent {
        // A spreadsheet rounds to a few digits when it writes an exponent.
        Some(exponent) => !fraction.is_empty() && exponent.parse().is_ok_and(|places: usize| places > fraction.len()),
        None => whole.len() <= 3 && fraction.len() == 3,
    };
    let doubt =
        if exponent.is_some() { "may have lost digits" } else { "may have a thousands separator or a fraction" };
    require!(!is_ambiguous, InvalidArgument, "{name} is `{text}`, which {doubt}; {remedy}");
    let float = || text.replace(',', ".").parse().ok().filter(|size: &f64| size.fract() == 0.0).map(|size| size as u64);
    let size = text.parse().ok().or_else(float).filter(|&size| size > 0);
    size.ok_or_else(|| error!(InvalidArgument, "{name} is `{text}`; {remedy}"))
}

impl Fields<'_> {
    pub fn parse(&self) -> Result<Shape, Error> {
        let name = match self.operation {
            "" => "gemm",
            "sum" => "geam",
            name => name,
        };
        let (_, operation) = Operation::NAMED.into_iter().find(|(own, _)| *own == name).ok_or_else(|| {
            let names = Operation::NAMED.map(|(name, _)| name).join(", ");
            error!(InvalidArgument, "there is no operation `{name}`; choose from {names}")
        })?;
        let weights = (operation == Operation::Linear).then(|| weight_types(self.types[0])).transpose()?;
        let (input_name, format) = weights.map_or((self.types[0], None), |(x, format)| (x, Some(format)));
        let is_format = Format::ALL.into_iter().any(|it| it.name() == input_name && it.element().is_none());
        require!(
            !is_format,
            InvalidArgument,
            "{input_name} is a format of weights, which goes with `linear`, not `{name}`"
        );
        let input = element_type(input_name)?;
        require!(
            format.is_none() || input.is_half() || input == ElementType::F32,
            InvalidArgument,
            "`linear` takes an X of f16, bf16, f32 or tf32, not {input}"
        );
        require!(
            input.is_quantized() == operation.blocks().is_some(),
            InvalidArgument,
            "{input} inputs do not go with `{name}`; scaled-tensor, scaled-row and scaled-block are for e4m3, e5m2 and i8"
        );
        let usual = default_output(input);
        let output = if self.types[1].is_empty() { usual } else { element_type(self.types[1])? };
        require!(input.may_give(output), InvalidArgument, "{input} inputs cannot give {output}; use {usual} for C");

        let (layout, inputs) = (self.layout, if operation == Operation::Copy { 1 } else { 2 });
        let is_layout = [0, inputs].contains(&layout.len()) && layout.chars().all(|letter| "nt".contains(letter));
        let remedy = "write an `n` or a `t` for each input";
        require!(is_layout, InvalidArgument, "the layout is `{layout}`; {remedy}, such as `{}`", &"tn"[..inputs]);
        let ([entries, m, n, k], is_gemm) = (self.sizes, operation.is_product());
        let entries = if entries.is_empty() { 1 } else { size("the batch", entries)? };
        let sizes = [entries, size("m", m)?, size("n", n)?, if is_gemm { size("k", k)? } else { 1 }];
        let work = sizes.into_iter().fold(1, u64::saturating_mul);
        require!(work <= MOST_WORK, TooLarge, "that is more than 2⁵⁶ multiply-adds; check the sizes");
        let mut transposed = [0, 1].map(|input| layout.as_bytes().get(input) == Some(&b't'));
        if let Some(format) = format {
            require!(
                !layout.ends_with('n'),
                InvalidArgument,
                "the layout is `{layout}`, but weights are n×k; write `nt`"
            );
            let ([.., n, k], [rows, cols]) = (sizes, format.size_multiples());
            let fits = n.is_multiple_of(rows) && k.is_multiple_of(cols);
            require!(
                fits,
                InvalidArgument,
                "{format} weights cannot be {n}×{k}; make n a multiple of {rows}, and k of {cols}"
            );
            transposed[1] = true;
        }
        let permits_tf32 = is_gemm && input_name == "tf32";
        Ok(Shape { operation, types: [input, output], format, permits_tf32, transposed, sizes })
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();
        let (words, operation) = match &words[..] {
            [rest @ .., last @ ("update" | "linear" | "sum" | "copy")] => (rest, *last),
            [rest @ .., last] if last.starts_with("scaled") => (rest, *last),
            all => (all, ""),
        };
        let unlike = || error!(InvalidArgument, "`{text}` is not a shape; write one like `bf16 nt 8 of 128x4096x1024`");
        let (types, layout, entries, sizes) = match *words {
            [types, layout, sizes] => (types, layout, "", sizes),
            [types, layout, entries, "of", sizes] => (types, layout, entries, sizes),
            _ => return Err(unlike()),
        };
        let sizes = match (&sizes.split(['x', '×']).collect::<Vec<_>>()[..], operation) {
            (&[m, n], "sum" | "copy") => [entries, m, n, ""],
            (&[m, n, k], _) if !matches!(operation, "sum" | "copy") => [entries, m, n, k],
            _ => return Err(unlike()),
        };
        let fields = Fields { operation, types: types.split_once("->").unwrap_or((types, "")).into(), layout, sizes };
        fields.parse().map_err(|why| Error::new(why.kind(), format_args!("in shape `{text}`, {why}")))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operation, types: [input, output], sizes: [entries, m, n, k], .. } = *self;
        let input_name = self.oxgemm_internal_type_name();
        let output_name = if output == default_output(input) { String::new() } else { format!("->{output}") };
        let batch = if entries == 1 { String::new() } else { format!("{entries} of ") };
        let [a, b] = self.transposed.map(|is_transposed| if is_transposed { 't' } else { 'n' });
        write!(f, "{input_name}{output_name} {a}")?;
        match operation {
            Operation::Gemm => write!(f, "{b} {batch}{m}x{n}x{k}"),
            Operation::Geam => write!(f, "{b} {batch}{m}x{n} sum"),
            Operation::Copy => write!(f, " {batch}{m}x{n} copy"),
            _ => write!(f, "{b} {batch}{m}x{n}x{k} {}", operation.name()),
        }
    }
}

impl Shape {
    /// Its fields, for this project's benchmarks. This is internal, and exempt from the compatibility promise.
    #[doc(hidden)]
    pub fn oxgemm_internal_fields(&self) -> (Operation, [ElementType; 2], bool, [bool; 2], [u64; 4]) {
        (self.operation, self.types, self.permits_tf32, self.transposed, self.sizes)
    }

    /// The format of any weights. This is internal too.
    #[doc(hidden)]
    pub fn oxgemm_internal_format(&self) -> Option<Format> {
        self.format
    }

    /// The inputs' types, as a list names them. This is internal too.
    #[doc(hidden)]
    pub fn oxgemm_internal_type_name(&self) -> String {
        let input = if self.permits_tf32 { "tf32".into() } else { type_name(self.types[0]) };
        match self.format {
            Some(format) if self.types[0] == ElementType::Bf16 => format.to_string(),
            Some(format) => format!("{input}*{format}"),
            None => input,
        }
    }

    /// Any weights, in tiles at that `address`, as a checkpoint's usual ones are packed.
    pub(crate) fn weights(&self, address: u64) -> Option<StoredWeights> {
        let (source, [.., n, k]) = (self.format?, self.sizes);
        let format = TileFormat::of(source, source.usual_group(k).max(GROUP_COLS.into()))?;
        let format = TileFormat { is_folded: source != Format::I8, ..format };
        Some(StoredWeights::Tiles(Tiles { address, ..Tiles::new(source, format, [n, k]) }))
    }

    /// A, B and C at address zero. A copy's B has one element.
    pub(crate) fn operands(&self) -> [Operand<'static>; 3] {
        let [entries, m, n, k] = self.sizes;
        let sizes = match self.operation {
            Operation::Geam => [[entries, m, n]; 3],
            Operation::Copy => [[entries, m, n], [1; 3], [entries, m, n]],
            _ => [[entries, m, k], [entries, k, n], [entries, m, n]],
        };
        [0, 1, 2].map(|role| {
            let [entries, rows, cols] = sizes[role];
            let strides = if self.transposed.get(role) == Some(&true) { [1, rows] } else { [cols, 1] };
            let axis = |len: u64, stride: u64| Axis { len, stride: stride as i64 };
            let (element, entry_cols) = match self.format {
                Some(_) if role == 1 => (ElementType::Weight, cols.next_multiple_of(TILE_ROWS.into())),
                _ => (self.types[role / 2], cols),
            };
            let batch = Batch::strided(axis(entries, rows * entry_cols));
            let (rows, cols) = (axis(rows, strides[0]), axis(cols, strides[1]));
            Operand { address: 0, element, rows, cols, batch, conjugate: false }
        })
    }

    /// Those of A or B, as `input` 0 or 1, at address zero. They lie along k, as a checkpoint's do.
    fn scales(&self, input: usize) -> Option<Scales<'static>> {
        let ([entries, m, n, k], block) = (self.sizes, self.operation.blocks()?[input]);
        let (lines, len) = ([m, n][input].div_ceil(block[input]), k.div_ceil(block[1 - input]));
        let [batch, rows, cols] =
            [(entries, lines * len), (lines, len), (len, 1)].map(|(len, stride)| Axis { len, stride: stride as i64 });
        let operand = Operand {
            address: 0,
            element: ElementType::F32,
            rows,
            cols,
            batch: Batch::strided(batch),
            conjugate: false,
        };
        Some(Scales { operand: if input == 0 { operand } else { operand.transposed() }, blocks: block.map(Blocks::of) })
    }

    /// The normalised call, with A, B and C at these addresses, and any scales at address zero. It has no weights.
    #[cfg(test)]
    pub(crate) fn problem(&self, addresses: [u64; 3]) -> Problem<'static> {
        self.problem_with(addresses, None)
    }

    /// The normalised call, with A, B and C at these addresses, any scales at address zero, and its [`Shape::weights`].
    pub(crate) fn problem_with<'a>(&self, mut addresses: [u64; 3], weights: Option<&'a StoredWeights>) -> Problem<'a> {
        addresses[1] = if weights.is_some() { 0 } else { addresses[1] };
        let [a, b, c] = [0, 1, 2].map(|role| Operand { address: addresses[role], ..self.operands()[role] });
        let problem = match self.operation {
            Operation::Geam => Problem { b: Some(b), beta: ScalarArg::ONE, ..Problem::copy(a, c) },
            Operation::Copy => Problem::copy(a, c),
            _ => Problem {
                operation: problem::Operation::Gemm {
                    permits: if self.permits_tf32 {
                        problem::InputRounding::Tf32
                    } else {
                        problem::InputRounding::None
                    },
                },
                scales: [0, 1].map(|input| self.scales(input)),
                weights,
                beta: if self.operation == Operation::Update { ScalarArg::ONE } else { ScalarArg::ZERO },
                ..Problem::gemm(a, b, c)
            },
        };
        normalise(problem).expect("no shape is empty")
    }
}
