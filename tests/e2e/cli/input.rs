//! Files as people have them.

use nodedrift::manifests::{self, MAX_BYTES};
use serde_json::{Value, json};

use crate::assert_has;

const CLEAN: &str = "apiVersion: a/v1\nkind: K\nmetadata: {name: é}\nspec:\n  script: |\n    one\n    two\n  mode: 420\n  flag: true\n  a: {b: 1}\n  c: {b: 1}\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("in.yaml"), bytes).unwrap();
    let read = manifests::read(&[directory.path().to_owned()], false).map_err(|error| format!("{error:#}"))?;
    Ok(read.into_iter().map(|manifest| manifest.object).collect())
}

#[test]
fn every_form_reads_like_the_clean_file() {
    let object = read(CLEAN).unwrap().remove(0);
    assert_eq!(
        object["spec"],
        json!({"script": "one\ntwo\n", "mode": 420, "flag": true, "a": {"b": 1}, "c": {"b": 1}})
    );
    let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let texts = [
        format!("---\n# Source: empty.yaml\n---\n\n---\n{CLEAN}...\n---\nnull\n"),
        CLEAN.replace("a: {b: 1}\n  c: {b: 1}", "a: &x {b: 1}\n  c: {<<: *x}"),
        CLEAN.replace("420", "0644").replace("true", "yes"),
        format!("{object:#}").replace("  ", "\t"),
        json!({"apiVersion": "v1", "kind": "List", "items": [object]}).to_string(),
        json!({"apiVersion": "a/v1", "kind": "KList", "items": [{"metadata": object["metadata"], "spec": object["spec"]}]}).to_string(),
        windows.clone(),
    ];
    let encodings = [wide(&windows, u16::to_le_bytes), wide(&windows, u16::to_be_bytes), wide(CLEAN, u16::to_le_bytes)];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encodings) {
        assert_eq!(read(&bytes), Ok(vec![object.clone()]), "{}", String::from_utf8_lossy(&bytes));
    }
    for twice in [format!("{object}\n{object:#}"), format!("\u{feff}{CLEAN}\u{feff}---\n{CLEAN}")] {
        assert_eq!(read(twice), Ok(vec![object.clone(); 2]));
    }
}

#[test]
fn a_wrong_file_is_named_with_line_and_cause_and_is_not_quoted() {
    let levels = (1..30).map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}]\n", level - 1));
    for (bytes, complaint) in [
        (format!("{CLEAN}---\napiVersion: v1\ntoken: hush\n").into_bytes(), &["in.yaml:13", "kind is missing"][..]),
        (b"apiVersion: v1\ntoken: hush\n  indented: 1\n".to_vec(), &["in.yaml", "line 3"]),
        (b"apiVersion: v1\nkind: A\nkind: B\n".to_vec(), &["duplicate", "line 3"]),
        (b"- hush\n".to_vec(), &["in.yaml:1", "must be an object"]),
        (b"{\"apiVersion\": \"v1\",\n\"token\": \"hush".to_vec(), &["line 2"]),
        (b"kind: A\nname: \xe9\n".to_vec(), &["line 2 is not valid UTF-8"]),
        (b"# nothing\n".to_vec(), &["no objects"]),
        (("a: ".to_owned() + &"[".repeat(100) + &"]".repeat(100)).into_bytes(), &["in.yaml", "nested deeper than"]),
        (("{\"a\":".repeat(100) + "1" + &"}".repeat(100)).into_bytes(), &["in.yaml", "nested deeper than"]),
        (
            ["l0: &l0 [x]\n".to_owned()].into_iter().chain(levels).collect::<String>().into_bytes(),
            &["in.yaml", "alias"],
        ),
        (vec![b' '; MAX_BYTES + 1], &["over the limit of 32 MiB"]),
    ] {
        let error = read(bytes).unwrap_err();
        assert_has(&error, complaint);
        assert!(!error.contains("hush"), "{error}");
    }
}
