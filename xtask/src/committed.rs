//! The committed PTX: one LZMA file for each module.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lzma_rust2::{LzmaOptions, LzmaReader, LzmaWriter};

/// Where the host crate embeds them from.
pub const FOLDER: &str = "host/ptx";
/// Every program with feature `gpu` holds these bytes, and crates.io takes 10 MB for the whole package.
const MOST_BYTES: u64 = 6_000_000;

fn path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.ptx.lzma"))
}

fn read(path: &Path) -> io::Result<String> {
    io::read_to_string(LzmaReader::new_mem_limit(&fs::read(path)?[..], u32::MAX, None)?)
}

/// The header has no name or time, so one text gives one file.
fn compressed(text: &str) -> io::Result<Vec<u8>> {
    let options = LzmaOptions { dict_size: 1 << 20, ..LzmaOptions::with_preset(6) };
    let mut writer = LzmaWriter::new_use_header(Vec::new(), &options, Some(text.len() as u64))?;
    writer.write_all(text.as_bytes())?;
    writer.finish()
}

/// The text of a module.
pub fn text(name: &str) -> Result<String> {
    read(&path(Path::new(FOLDER), name)).with_context(|| format!("cannot read {name} from {FOLDER}"))
}

/// Prints a module.
pub fn print(name: &str) -> Result<()> {
    match io::stdout().write_all(text(name)?.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

/// Makes `folder` hold just `modules`, each a name and a text, or with `check` fails if it does not. Returns its bytes.
///
/// Decompressed texts are compared, so another version of the compressor neither fails the check nor rewrites a file.
pub fn update(folder: &Path, modules: &[(&str, String)], check: bool) -> Result<u64> {
    let stale = |path: &Path| format!("{} is stale: run `cargo xtask ptx` and commit the result", path.display());
    fs::create_dir_all(folder)?;
    for file in fs::read_dir(folder)? {
        let found = file?.path();
        if modules.iter().all(|(name, _)| path(folder, name) != found) {
            ensure!(!check, stale(&found));
            fs::remove_file(found)?;
        }
    }
    let mut bytes = 0;
    for (name, text) in modules {
        let path = path(folder, name);
        if read(&path).ok().as_ref() != Some(text) {
            ensure!(!check, stale(&path));
            fs::write(&path, compressed(text)?)?;
        }
        bytes += fs::metadata(path)?.len();
    }
    ensure!(bytes <= MOST_BYTES, "the compressed PTX has outgrown {MOST_BYTES} bytes: {bytes}");
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_changed_text_is_stale_or_rewritten() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = temporary.path();
        // The same text as another compressor might write it.
        let options = LzmaOptions::with_preset(0);
        let mut writer = LzmaWriter::new_use_header(Vec::new(), &options, None).unwrap();
        writer.write_all(b"ret;").unwrap();
        let stored = writer.finish().unwrap();
        fs::write(path(folder, "kept"), &stored).unwrap();

        let mut modules = vec![("kept", "ret;".to_owned())];
        assert_eq!(update(folder, &modules, true).unwrap(), stored.len() as u64);
        for text in ["trap;", "exit;"] {
            modules = vec![modules[0].clone(), ("changed", text.to_owned())];
            assert!(update(folder, &modules, true).unwrap_err().to_string().contains("changed.ptx.lzma is stale"));
            update(folder, &modules, false).unwrap();
            assert_eq!(read(&path(folder, "changed")).unwrap(), text);
        }
        assert!(update(folder, &modules[..1], true).is_err());
        update(folder, &modules[..1], false).unwrap();
        assert!(!path(folder, "changed").exists());
        assert_eq!(fs::read(path(folder, "kept")).unwrap(), stored);
    }
}
