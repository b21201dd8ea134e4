//! Finds files, and reads each as text.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

/// Of one file.
pub const MAX_BYTES: usize = 32 << 20;

/// In name order. Hidden entries are left out, such as the `..data` of a mounted ConfigMap.
pub fn files_in(directory: &Path, extensions: &[&str], recursive: bool) -> Result<Vec<PathBuf>> {
    let entries = directory.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", directory.display()))?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    let mut files = Vec::new();
    for path in entries
        .iter()
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
        .map(std::fs::DirEntry::path)
    {
        if !path.is_dir()
            && path.extension().is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
        {
            files.push(path);
        } else if recursive && path.is_dir() && !path.is_symlink() {
            files.extend(files_in(&path, extensions, true)?);
        }
    }
    Ok(files)
}

/// `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "it is over the limit of {} MiB", MAX_BYTES >> 20);

    // As in kubectl, a byte order mark may say that it is UTF-16, which PowerShell writes.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!text.contains('\0'), "it has NUL bytes, as UTF-16 without a byte order mark does; save it as UTF-8");
    if is_malformed {
        let line = text.split('\n').take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        bail!("line {line} is not valid {}; save the file as UTF-8", encoding.name());
    }
    ensure!(text.len() <= MAX_BYTES, "as UTF-8 it is over the limit of {} MiB", MAX_BYTES >> 20);
    // Files that were joined with `cat` have a mark each.
    Ok(text.replace("\n\u{feff}", "\n"))
}
