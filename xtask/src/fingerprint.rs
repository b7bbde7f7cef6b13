//! A digest of the committed PTX and of all that it is made from. While that is the same, a check need not compile.

use std::fs;
use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::committed;

const FILE: &str = "xtask/ptx.sha256";
const COVERED: [&str; 7] =
    [".cargo", "Cargo.lock", "Cargo.toml", "core", "kernels-gpu", "xtask/src", committed::FOLDER];

/// The digest of the names and contents of the files at and below these `paths`.
fn digest<P: AsRef<Path>>(paths: &[P]) -> Result<String> {
    let mut hasher = Sha256::new();
    for entry in paths.iter().flat_map(|path| WalkDir::new(path).sort_by_file_name()) {
        let entry = entry?;
        if entry.file_type().is_file() {
            hasher.update(entry.path().as_os_str().as_encoded_bytes());
            hasher.update(Sha256::digest(fs::read(entry.path())?));
        }
    }
    Ok(format!("{:x}\n", hasher.finalize()))
}

/// Records that the committed PTX was just compiled from the present sources.
pub fn record() -> Result<()> {
    Ok(fs::write(FILE, digest(&COVERED)?)?)
}

/// Whether neither has changed since.
pub fn is_current() -> Result<bool> {
    Ok(fs::read_to_string(FILE).ok() == Some(digest(&COVERED)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_added_edited_or_renamed_changes_the_digest() {
        let folder = tempfile::tempdir().unwrap();
        let (file, now) = (folder.path().join("inner/a.rs"), || digest(&[folder.path()]).unwrap());
        let mut seen = vec![now()];
        fs::create_dir(file.parent().unwrap()).unwrap();
        assert_eq!(seen, [now()]);
        for text in ["", "x"] {
            fs::write(&file, text).unwrap();
            assert!(!seen.contains(&now()));
            seen.push(now());
        }
        fs::rename(&file, file.with_file_name("b.rs")).unwrap();
        assert!(!seen.contains(&now()));
    }
}
