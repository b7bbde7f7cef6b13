//! Reads a table of shapes, as an editor or a spreadsheet saves it.

use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};

use super::shape::Fields;
use super::{Fault, Shape, read};
use crate::error::Error;

/// The columns that are read, and those of them that a header must have.
const COLUMNS: [&str; 8] = ["op", "type", "output", "layout", "batch", "m", "n", "k"];
const NEEDED: [&str; 3] = ["type", "m", "n"];

impl Shape {
    /// Reads a list of shapes from a CSV file, in order.
    ///
    /// ```text
    /// type,layout,batch,m,n,k
    /// bf16,nt,1,128,4096,1024
    /// ```
    ///
    /// | column | holds | if empty or absent |
    /// |---|---|---|
    /// | `op` | `gemm`, `update`, `scaled-tensor`, `scaled-row`, `scaled-block`, `linear`, `geam` or `copy` | `gemm` |
    /// | `type` | the inputs' type, or `tf32`; for `linear`, a format such as `awq` or `f16*awq` | an error |
    /// | `output` | C's type | the inputs', or for FP8 `bf16` and for `i8` `f32` |
    /// | `layout` | an `n` or a `t` for each input | `nn`, or for `linear` `nt` |
    /// | `batch` | the number of entries | 1 |
    /// | `m`, `n`, `k` | the sizes, of which only products have `k` | an error |
    ///
    /// The columns may be in any order and any case, with commas, semicolons or tabs between them. Other columns, lines
    /// above the header, blank rows and those that start with `#` are skipped. Any other row that is not a shape is an
    /// error that gives its line, and so is a list with no shapes.
    pub fn load_list(path: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        read(path.as_ref(), "list of shapes", parse)
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<Shape>, Fault> {
    Ok(parse_classified(text)?.into_iter().map(|(_, shape)| shape).collect())
}

/// Each row's column `class`, which only the benchmarks use, and its shape.
pub fn parse_classified(text: &str) -> Result<Vec<(String, Shape)>, Fault> {
    // With one kind of line end, the reader's positions count lines.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let is_header = |row: &StringRecord| NEEDED.iter().all(|name| row.iter().any(|it| it.eq_ignore_ascii_case(name)));
    let table = [b',', b';', b'\t'].into_iter().find_map(|delimiter| {
        let mut rows = rows(&text, delimiter);
        Some((rows.find(|(_, row)| is_header(row))?, rows))
    });
    let ((header_line, header), rows) =
        table.ok_or_else(|| Fault::new(1, "no line names the columns; start with `type,layout,batch,m,n,k`"))?;
    let places = |name| Vec::from_iter((0..header.len()).filter(|&place| header[place].eq_ignore_ascii_case(name)));
    if let Some(name) = COLUMNS.into_iter().find(|name| places(name).len() > 1) {
        return Err(Fault::new(header_line, format_args!("two columns are named `{name}`; remove one")));
    }
    let (columns, class) = (COLUMNS.map(|name| places(name).pop()), places("class").pop());
    let shape = |(line, row): (usize, StringRecord)| {
        if row.iter().skip(header.len()).any(|field| !field.is_empty()) {
            return Err(Fault::new(line, "the row has more fields than the header; write numbers in digits alone"));
        }
        let field = |at: Option<usize>| at.and_then(|at| row.get(at)).unwrap_or_default();
        let [operation, input, output, layout, entries, m, n, k] = &columns.map(|at| field(at).to_lowercase());
        let fields = Fields { operation, types: [input, output], layout, sizes: [entries, m, n, k] };
        Ok((field(class).to_owned(), fields.parse().map_err(|why| Fault::new(line, why))?))
    };
    let shapes = rows.filter(|(_, row)| !is_header(row)).map(shape).collect::<Result<Vec<_>, _>>()?;
    if shapes.is_empty() { Err(Fault::new(header_line, "no shape follows the header; add a row")) } else { Ok(shapes) }
}

/// The rows that are neither blank nor comments, each with its line.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    // Text in memory, with rows of any length, cannot fail to be read.
    builder.from_reader(text.as_bytes()).into_records().flatten().filter_map(move |row| {
        // A row's position is where the reader took up, before any empty lines.
        let position = row.position()?;
        let skipped = text.bytes().skip(position.byte() as usize).take_while(|&byte| byte == b'\n').count();
        let line = position.line() as usize + skipped;
        row.iter().find(|field| !field.is_empty()).is_some_and(|first| !first.starts_with('#')).then_some((line, row))
    })
}
