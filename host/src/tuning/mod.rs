//! Plans that were timed on a GPU, and their file.

mod format;
pub mod list;
pub mod shape;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub use self::format::Entry;
use self::format::Section;
pub use self::shape::Shape;
use crate::error::{Error, error};

/// The fastest plans for some [`Shape`]s, for each model of GPU that they were timed on. Needs feature `gpu`.
///
/// A [`Gpu`](crate::Gpu) selects its plans from estimates. With [`Gpu::with_tuning`](crate::Gpu::with_tuning), or a
/// file named by `OXGEMM_TUNING`, it takes these instead, for calls with a tuned shape's types, sizes, orientations and
/// alignment. Nothing is timed or written unasked. The command `oxgemm-tune` makes a file from a list of shapes.
///
/// A plan that is not valid for a call is ignored, as are those for other GPUs and for kernels that this release lacks.
/// Another plan may add in another order, so tuning can change the last bits of a result.
///
/// ```no_run
/// use oxgemm::{Gpu, Tuning};
///
/// let (gpu, mut tuning) = (Gpu::new(0)?, Tuning::new());
/// for tokens in [1, 16, 128] {
///     let report = tuning.tune(&gpu, &format!("bf16 nt {tokens}x4096x4096").parse()?)?;
///     println!("{:?} in place of {:?}", report.tuned, report.untuned);
/// }
/// tuning.save("tuning.toml")?;
///
/// let gpu = gpu.with_tuning(&Tuning::load("tuning.toml")?);
/// # Ok::<(), oxgemm::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    sections: Vec<Section>,
}

/// What tells one kind of GPU from another. Slices of one GPU differ in their multiprocessors.
#[derive(PartialEq, Eq)]
pub struct Model {
    pub name: String,
    pub capability: u32,
    pub multiprocessors: u32,
}

impl Tuning {
    /// No plans.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file that [`save`](Self::save) wrote, in this release or an earlier one.
    ///
    /// A damaged file, or one in a later release's format, is an error that gives its line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        read(path.as_ref(), "tuning file", format::parse).map(|sections| Self { sections })
    }

    /// Writes all the plans, those that this GPU and release ignore too, in place of any file at `path`.
    ///
    /// A reader sees the old file or the new one, whole. After an error the old one is as it was. Where others may
    /// write the file too, use [`merge_into`](Self::merge_into).
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        replace(path.as_ref(), &format::print(&self.sections)).map_err(|why| cannot_write(path.as_ref(), &why))
    }

    /// Adds these plans to the file at `path`, which need not exist. Its plans for other shapes and GPUs stay.
    ///
    /// Any number of processes may do so at once. They take turns through an empty file beside it, with `.lock` added
    /// to its name, which stays. A file that is damaged is an error, and is left as it was.
    pub fn merge_into(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let _turn = lock(path).map_err(|why| cannot_write(path, &why))?;
        let mut merged = if path.exists() { Self::load(path)? } else { Self::new() };
        for section in &self.sections {
            section.plans.iter().for_each(|entry| merged.insert(section.model(), entry.clone()));
        }
        merged.save(path)
    }

    pub(crate) fn insert(&mut self, model: Model, entry: Entry) {
        // Of two entries for a shape, the later counts.
        let Some(Section { plans, .. }) = self.sections.iter_mut().rfind(|section| section.model() == model) else {
            let Model { name, capability, multiprocessors } = model;
            return self.sections.push(Section { name, capability, multiprocessors, plans: vec![entry] });
        };
        plans.retain(|earlier| earlier.shape != entry.shape);
        plans.push(entry);
    }

    /// The file that `OXGEMM_TUNING` names, or no plans.
    #[cfg(feature = "gpu")]
    pub(crate) fn from_environment() -> Result<Self, Error> {
        let Some(path) = std::env::var_os("OXGEMM_TUNING").filter(|path| !path.is_empty()) else {
            return Ok(Self::new());
        };
        Self::load(path).map_err(|why| why.within(format_args!("OXGEMM_TUNING")))
    }

    /// The plans for `model`.
    pub(crate) fn entries(&self, model: &Model) -> impl Iterator<Item = &Entry> {
        self.sections.iter().filter(move |section| section.model() == *model).flat_map(|section| &section.plans)
    }
}

/// What is wrong with a text, and on which line.
#[derive(Debug)]
pub struct Fault {
    pub line: usize,
    pub message: String,
}

impl Fault {
    fn new(line: usize, message: impl Display) -> Self {
        Self { line, message: message.to_string() }
    }
}

/// What `parse` makes of the text in a file, which errors call a `kind`.
fn read<T>(path: &Path, kind: &str, parse: fn(&str) -> Result<T, Fault>) -> Result<T, Error> {
    let name = path.display();
    let bytes = fs::read(path).map_err(|why| error!(File, "cannot read the {kind} {name}: {why}; check the path"))?;
    let parsed = match str::from_utf8(&bytes) {
        Ok(text) => parse(text.trim_start_matches('\u{FEFF}')),
        Err(why) => {
            let line = bytes[..why.valid_up_to()].split(|&byte| byte == b'\n').count();
            Err(Fault::new(line, "this is not UTF-8 text; save it as that"))
        }
    };
    parsed.map_err(|Fault { line, message }| error!(File, "{kind} {name}, line {line}: {message}"))
}

fn cannot_write(path: &Path, why: &io::Error) -> Error {
    error!(File, "cannot write the tuning file {}: {why}; check its folder", path.display())
}

/// Where the file that `path` leads to is, or would be.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

/// Waits for the turn to change the file at `path`, which lasts until the result is dropped. A lock on the file itself
/// would not survive its replacement.
fn lock(path: &Path) -> io::Result<File> {
    let mut beside = resolve(path)?.into_os_string();
    beside.push(".lock");
    // Network file systems lock only what is open for writing, which another user's file may not permit.
    let file =
        File::options().append(true).create(true).open(&beside).or_else(|why| File::open(&beside).or(Err(why)))?;
    file.lock().map(|()| file)
}

/// Writes `text` beside the file that `path` leads to, and then renames it to that.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = resolve(path)?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut new = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Ok(old) = fs::metadata(&path) {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(path).map(drop).map_err(|failure| failure.error)
}
