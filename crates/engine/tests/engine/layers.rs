//! The shape of the source: no crate's modules import each other in a circle, and each says what it is for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{Item, UseTree};

/// Its path from the crate's root.
type Module = Vec<String>;

fn crates() -> Vec<BTreeMap<Module, PathBuf>> {
    fn walk(path: PathBuf, module: Module, found: &mut BTreeMap<Module, PathBuf>) {
        let Ok(entries) = path.read_dir() else { return drop(found.insert(module, path)) };
        for path in entries.map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let inner = module.iter().cloned().chain((name != "mod" && name != "lib").then_some(name)).collect();
            walk(path, inner, found);
        }
    }
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").read_dir().unwrap();
    let modules = folders.map(|folder| {
        let mut found = BTreeMap::new();
        walk(folder.unwrap().path().join("src"), Module::new(), &mut found);
        found
    });
    modules.collect()
}

/// Each path that a `use` names, from the crate's root.
fn resolve(tree: &UseTree, mut base: Module) -> Vec<Module> {
    match tree {
        UseTree::Path(path) => {
            match &*path.ident.to_string() {
                "crate" => base.clear(),
                "super" => drop(base.pop()),
                "self" => {}
                name => base.push(name.to_owned()),
            }
            resolve(&path.tree, base)
        }
        UseTree::Group(group) => group.items.iter().flat_map(|tree| resolve(tree, base.clone())).collect(),
        UseTree::Name(name) => vec![base.into_iter().chain([name.ident.to_string()]).collect()],
        UseTree::Rename(_) | UseTree::Glob(_) => vec![base],
    }
}

fn imports(module: &Module, modules: &BTreeMap<Module, PathBuf>) -> BTreeSet<Module> {
    let items = syn::parse_file(&fs::read_to_string(&modules[module]).unwrap()).unwrap().items;
    let paths = items.iter().flat_map(|item| match item {
        Item::Use(import) => resolve(&import.tree, module.clone()),
        // A parent may use its children without naming them in a `use`.
        Item::Mod(child) => vec![module.iter().cloned().chain([child.ident.to_string()]).collect()],
        _ => Vec::new(),
    });
    let defining =
        |path: Module| (0..=path.len()).rev().map(|end| path[..end].to_vec()).find(|known| modules.contains_key(known));
    paths.filter_map(defining).filter(|other| other != module).collect()
}

#[test]
fn no_crate_has_a_cycle_among_its_modules() {
    for modules in crates() {
        let mut left: BTreeMap<_, _> = modules.keys().map(|module| (module, imports(module, &modules))).collect();
        while let Some(leaf) =
            left.iter().find(|(_, uses)| uses.iter().all(|used| !left.contains_key(used))).map(|(leaf, _)| *leaf)
        {
            left.remove(leaf);
        }
        while let Some(root) = left.keys().copied().find(|root| left.values().all(|uses| !uses.contains(*root))) {
            left.remove(root);
        }
        assert!(
            left.is_empty(),
            "these are in a cycle: {:#?}",
            left.keys().map(|module| &modules[*module]).collect::<Vec<_>>()
        );
    }
}

#[test]
fn every_module_opens_with_its_job() {
    let files: Vec<_> = crates().into_iter().flat_map(BTreeMap::into_values).collect();
    let bare: Vec<_> = files.iter().filter(|file| !fs::read_to_string(file).unwrap().starts_with("//! ")).collect();
    assert!(files.len() > 100 && bare.is_empty(), "{bare:#?}");
}
