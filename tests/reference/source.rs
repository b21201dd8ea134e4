//! Reads the repository: its YAML, and the members of its Rust types with their comments.

use std::collections::BTreeMap;

use nodedrift_testkit::repository;
use serde_json::Value;
use syn::{Attribute, Expr, ExprLit, Item, Lit, LitStr, Meta, meta::ParseNestedMeta};

pub fn text(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

pub fn yaml(path: &str) -> Value {
    serde_saphyr::from_str(&text(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// A variant or a field.
pub struct Member {
    /// As users see it.
    pub name: String,
    pub comment: String,
    /// What its `serde` and `strum` attributes say.
    pub options: BTreeMap<String, String>,
}

fn options(attributes: &[Attribute]) -> BTreeMap<String, String> {
    fn add(option: &ParseNestedMeta, found: &mut BTreeMap<String, String>) -> syn::Result<()> {
        if option.input.peek(syn::token::Paren) {
            return option.parse_nested_meta(|inner| add(&inner, found));
        }
        let value =
            if option.input.peek(syn::Token![=]) { option.value()?.parse::<LitStr>()?.value() } else { String::new() };
        found.insert(option.path.require_ident()?.to_string(), value);
        Ok(())
    }
    let mut found = BTreeMap::new();
    for attribute in attributes.iter().filter(|it| it.path().is_ident("serde") || it.path().is_ident("strum")) {
        attribute.parse_nested_meta(|option| add(&option, &mut found)).expect("it compiles");
    }
    found
}

fn comment(attributes: &[Attribute]) -> String {
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(doc) => match &doc.value {
            Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
            _ => None,
        },
        _ => None,
    });
    lines.collect::<Vec<_>>().join(" ")
}

fn spelled(name: &str, case: Option<&str>) -> String {
    let joined = |with: char| {
        let letters =
            name.chars().enumerate().flat_map(|(at, c)| [(at > 0 && c.is_uppercase()).then_some(with), Some(c)]);
        letters.flatten().collect::<String>().to_lowercase()
    };
    match case {
        None => name.to_owned(),
        Some("snake_case") => joined('_'),
        Some("kebab-case") => joined('-'),
        Some("camelCase") => {
            let words = name.split('_').enumerate();
            words
                .map(|(at, word)| if at == 0 { word.to_owned() } else { word[..1].to_uppercase() + &word[1..] })
                .collect()
        }
        Some(other) => panic!("{other} is not known here"),
    }
}

/// Of the enum or the struct of this name in `crates/PATH`, without those that have no name of their own for users.
pub fn members(path: &str, of: &str) -> Vec<Member> {
    let file = syn::parse_file(&text(&format!("crates/{path}"))).expect("it compiles");
    let found = file.items.into_iter().find_map(|item| -> Option<(_, Vec<_>)> {
        match item {
            Item::Enum(it) if it.ident == of => {
                Some((it.attrs, it.variants.into_iter().map(|it| (it.ident, it.attrs)).collect()))
            }
            Item::Struct(it) if it.ident == of => {
                Some((it.attrs, it.fields.into_iter().filter_map(|it| Some((it.ident?, it.attrs))).collect()))
            }
            _ => None,
        }
    });
    let (shared, members) = found.unwrap_or_else(|| panic!("{path} has no {of}"));
    let shared = options(&shared);
    let case = shared.get("rename_all").or(shared.get("serialize_all")).map(String::as_str);
    let members = members.into_iter().map(|(name, attributes)| {
        let options = options(&attributes);
        let name =
            options.get("rename").or(options.get("serialize")).cloned().unwrap_or(spelled(&name.to_string(), case));
        Member { name, comment: comment(&attributes), options }
    });
    members
        .filter(|it| ["skip", "flatten", "transparent"].iter().all(|option| !it.options.contains_key(*option)))
        .collect()
}

/// As [`members`], each of which must have a comment.
pub fn described(path: &str, of: &str) -> Vec<Member> {
    let members = members(path, of);
    for member in &members {
        assert!(!member.comment.is_empty(), "{of}::{} in {path} needs a comment, for the reference", member.name);
    }
    members
}
