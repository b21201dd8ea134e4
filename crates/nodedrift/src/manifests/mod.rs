//! Reads Kubernetes objects from files as people have them.
//!
//! Most of what `helm template` prints is of no interest, and a decoded object is many times the size of its text.
//! So [`scan`] checks everything and decodes nothing, and [`unpack`] decodes what the caller picks.

mod compact;
mod documents;
mod files;
mod objects;
mod packed;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::{compact::Compact, objects::Object};

pub use files::{MAX_BYTES, files_in, read_text};
pub use packed::{Manifest, Packed, unpack};

pub const WHERE_ELSE: &str =
    "Add -R to read subdirectories, and give what `kustomize build` or `helm template` prints to -f -";

#[derive(Default)]
pub struct Input {
    /// The objects of kinds that Kubernetes itself does not define.
    pub custom: Vec<Packed>,
    /// Of all kinds.
    pub total: usize,
}

impl Input {
    fn add(&mut self, object: Object) {
        self.total += 1;
        let group = object.api_version.split_once('/').map_or("", |(group, _)| group);
        // A mistyped group must not hide a class or a pool.
        let is_built_in = !group.contains('.') || group.ends_with(".k8s.io");
        if !is_built_in || ["NodeClass", "NodePool", "DriftPolicy"].iter().any(|end| object.kind.ends_with(end)) {
            self.custom.push(Packed::new(object));
        }
    }
}

/// Reads files, directories, and `-` for standard input.
pub fn scan(paths: &[PathBuf], recursive: bool) -> Result<Input> {
    let mut input = Input::default();
    visit(paths, recursive, |object| input.add(object))?;
    ensure!(input.total > 0, "the input holds no objects");
    Ok(input)
}

/// Every object of one file or directory, of whatever kind, decoded.
pub fn all_in(path: &Path) -> Result<Vec<Manifest>> {
    let mut objects = Vec::new();
    visit(&[path.to_owned()], false, |object| objects.push(Packed::new(object)))?;
    ensure!(!objects.is_empty(), "{} holds no objects", path.display());
    unpack(objects)
}

fn visit(paths: &[PathBuf], recursive: bool, mut visit: impl FnMut(Object)) -> Result<()> {
    for path in paths {
        let files =
            if path.is_dir() { files_in(path, &["yaml", "yml", "json"], recursive)? } else { vec![path.clone()] };
        ensure!(!files.is_empty(), "{} has no .yaml, .yml or .json file. {WHERE_ELSE}", path.display());
        // Its patches are in no file that we would read.
        if let Some(file) = files.iter().find(|file| file.file_stem().is_some_and(|stem| stem == "kustomization")) {
            let directory = file.parent().unwrap_or(path).display();
            bail!("{directory} is for Kustomize, so nothing was read; give what `kustomize build` prints to -f -");
        }
        for file in files {
            let name = if file == Path::new("-") { "standard input".to_owned() } else { file.display().to_string() };
            let text = read_text(&file).with_context(|| name.clone())?;
            for (line, Compact(json)) in documents::read(&text).map_err(|cause| anyhow!("{name}: {cause}"))? {
                if json != "null" {
                    objects::each(format!("{name}:{line}"), &json, ["", ""], &mut visit)
                        .map_err(|cause| anyhow!(cause))?;
                }
            }
        }
    }
    Ok(())
}

/// Every custom resource in the files, decoded.
pub fn read(paths: &[PathBuf], recursive: bool) -> Result<Vec<Manifest>> {
    unpack(scan(paths, recursive)?.custom)
}
