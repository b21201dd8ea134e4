//! Files as people have them.

use nodedrift::manifests::{self, MAX_BYTES};
use serde_json::{Value, json};

use crate::assert_has;

const CLEAN: &str = "apiVersion: a.example/v1\nkind: K\nmetadata: {name: é}\nspec:\n  script: |\n    one\n    two\n  mode: 420\n  flag: true\n  a: {b: 1}\n  c: {b: 1}\n";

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
        json!({"apiVersion": "a.example/v1", "kind": "KList", "items": [{"metadata": object["metadata"], "spec": object["spec"]}]}).to_string(),
        windows.clone(),
        format!("%YAML 1.1\n---\n{CLEAN}...\n%YAML 1.1\n---\n"),
        format!("# é\n{}---\n{CLEAN}", "# a comment\n".repeat(100)),
        format!("{object}\n---\n"),
        format!("{{apiVersion: v1, kind: List, items: [{object}]}}"),
        format!(r#"{{"items": [{{"apiVersion": "v1", "kind": "Secret"}}, {object}], "apiVersion": "v1", "kind": "List"}}"#),
    ];
    let encodings = [wide(&windows, u16::to_le_bytes), wide(&windows, u16::to_be_bytes)];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encodings) {
        assert_eq!(read(&bytes), Ok(vec![object.clone()]), "{}", String::from_utf8_lossy(&bytes));
    }
    assert_eq!(read(format!("---\n{CLEAN}").repeat(1_100)), Ok(vec![object.clone(); 1_100]));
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
        (b"k\0i\0n\0d\0".to_vec(), &["UTF-16 without a byte order mark"]),
        (b"{\"kind\": \"A\",\n\"kind\": \"B\"}".to_vec(), &["duplicate key kind", "line 2"]),
        (format!("{CLEAN}---\n{CLEAN}  flag: hush\n").into_bytes(), &["duplicate", "line 24"]),
        (format!("{CLEAN}  token: {{{{ hush }}}}\n").into_bytes(), &["not rendered", "line 12"]),
        (b"{apiVersion: v1, kind: List, items: hush}".to_vec(), &["in.yaml:1: items must be a list"]),
        (b"{apiVersion: v1, kind: List, items: [{kind: A}]}".to_vec(), &["in.yaml:1, items[0]: apiVersion is missing"]),
        (CLEAN.replacen(' ', "\u{a0}", 1).into_bytes(), &["line 1 has a no-break space"]),
        (format!("```yaml\n{CLEAN}```\n").into_bytes(), &["line 1 is a Markdown fence"]),
        (b"// hush\n{\n  \"kind\": \"A\"\n}".to_vec(), &["line 1 is a // comment"]),
        (b"{\n  // hush\n  \"apiVersion\": \"v1\", \"kind\": \"A\"\n}".to_vec(), &["line 2 is a // comment"]),
        (format!("Pulled: example.com/a:1\nDigest: sha256:0\n---\n{CLEAN}").into_bytes(), &["that Helm prints"]),
        (b"kind: A\n? [hush, b]\n: c".to_vec(), &["in.yaml", "line 2"]),
        (b"kind: A\ntoken: *hush\n".to_vec(), &["alias", "line 2"]),
        (b"kind: A\ntoken: !!int hush\n".to_vec(), &["line 2"]),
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

const POOL: &str = r#"{"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "spec": "#;

fn pool(spec: &str) -> String {
    format!("{POOL}{spec}}}\n")
}

fn small_maps(count: usize) -> String {
    format!("[{}]", vec![r#"{"a":1}"#; count].join(","))
}

#[test]
fn what_would_take_too_much_memory_is_refused_by_name() {
    let long = |bytes| format!("\"{}\"", "x".repeat(bytes));
    let repeated = format!("---\napiVersion: v1\nkind: A\na: &a {}\nb: [{}]\n", long(10_000), "*a,".repeat(100));
    for (text, complaint) in [
        (pool(&long(2 << 20)), "the NodePool is over the limit of 1536 KiB"),
        (pool(&long(1 << 20)).repeat(8), "are over the limit of 8 MiB"),
        (format!("a: [{}]", "~,".repeat(4_000_000)), "it has more than the limit of 4000000 values"),
        // No one of these documents is too large.
        (repeated.repeat(70), "anchors and aliases expand past the limit"),
    ] {
        assert_has(&read(text).unwrap_err(), &[complaint]);
    }
}

#[test]
fn what_is_not_needed_may_be_of_any_size_and_number() {
    let directory = tempfile::tempdir().unwrap();
    let object = |version: &str, kind: &str, spec: &str| {
        json!({"apiVersion": version, "kind": kind}).to_string().replace('}', &format!(", \"spec\": {spec}}}\n"))
    };
    let text = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &small_maps(300_000))
        + &object("monitoring.coreos.com/v1", "PrometheusRule", &small_maps(300_000))
        + &object("v1", "ConfigMap", "{}").repeat(100_001)
        + &pool("{}");
    std::fs::write(directory.path().join("in.json"), text).unwrap();
    let mut input = manifests::scan(&[directory.path().to_owned()], false).unwrap();
    assert_eq!((input.total, input.custom.len()), (100_004, 2));
    assert_eq!(manifests::unpack(input.custom.split_off(1)).unwrap()[0].object["kind"], "NodePool");
}
