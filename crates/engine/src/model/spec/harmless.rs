//! The reasons to think a string of a spec harmless. With none of them it is hidden, so a gap in these lists costs
//! only readability. The lists of bad names can only take a reason away. Numbers and keys are the other way round:
//! nearly all are harmless, so they are hidden only for a reason.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::schema::Schema;
use crate::{
    model::profile::Profile,
    value::{FieldPath, Quantity, Segment, parse_duration},
};

/// Values that say by their form what they are.
static SELF_EVIDENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i: true | false | on | off | none | enabled | disabled | never | always | latest | default | auto )
        # A small number, a version, an IPv4 address and a range of them.
        | -?\d{1,4} | v?\d{1,6}(\.\d{1,6}){1,3}( [-+][a-z]{1,8}[0-9.a-z-]{0,12} | /\d{1,2} )?
        # The machine types of AWS, Azure and Google.
        | [a-z]{1,3}\d[a-z-]{0,8}\.( nano | micro | small | medium | \d{0,3}x?large | metal(-\d+xl)? )
        | Standard_[A-Z]{1,3}\d[\w-]{0,24} | [a-z]\d[a-z]?-( standard | highmem | highcpu | highgpu )-\d{1,3}g?
        # The IDs of clouds' resources.
        | ( ami | cr | lt | pg | sg | snap | subnet | vpc )-[0-9a-f]{8,17} | arn:aws[a-z-]*:[\w:/.+=,@-]+ | ocid1\.[a-z0-9._-]+
        | (?i: /subscriptions | /communitygalleries | /sharedgalleries | projects )/[\w./()-]+
        # A device, and a flag with no value.
        | /dev/[a-z0-9/]{1,16} | --[a-z][a-z-]{0,40} | -[a-z]",
    )
});

/// A quantity or a duration, with its unit. These show under any name, so that a respelling of one can be told.
static MEASURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\d{1,7}(\.\d{1,9})?( [KMGTPE]i?B? | [numk] | % ) | ( \d{1,7}(\.\d{1,9})?( [num]?s | [mhd] ) ){1,4}")
});

/// One word or path, perhaps with a version or a tag. It is no URL, and no `user:password`.
static PLAIN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\w[\w./+-]{0,127}( @\w[\w.+-]{0,63} | :v?\d+\.[\w.-]{1,32} | :latest )?"));

/// A bootstrap token, or a UUID.
static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[a-z0-9]{6}\.[a-z0-9]{16} | (?i: [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12} )"));

/// Fields whose name ends in one of these describe a machine.
const DESCRIPTIVE: [&str; 46] = [
    "alias",
    "ami",
    "app",
    "arch",
    "architecture",
    "capacity",
    "center",
    "channel",
    "class",
    "cluster",
    "cpu",
    "effect",
    "env",
    "environment",
    "family",
    "flavor",
    "format",
    "group",
    "image",
    "kind",
    "location",
    "memory",
    "mode",
    "name",
    "namespace",
    "network",
    "operator",
    "os",
    "owner",
    "policy",
    "pool",
    "profile",
    "project",
    "region",
    "role",
    "runtime",
    "shape",
    "size",
    "sku",
    "strategy",
    "subnet",
    "team",
    "tier",
    "type",
    "version",
    "zone",
];
/// Anywhere in a name.
const CREDENTIAL_PARTS: [&str; 9] =
    ["accesskey", "apikey", "credential", "passphrase", "passw", "privatekey", "pwd", "secret", "token"];
/// As whole words of a name.
const CREDENTIAL_WORDS: [&str; 11] =
    ["auth", "authorization", "cookie", "creds", "otp", "pass", "passcode", "pin", "psk", "sig", "signature"];
/// Anywhere in a name, these make us too wary to go by a value's looks.
const DELICATE_PARTS: [&str; 9] =
    ["auth", "bootstrap", "cert", "cloudinit", "customdata", "key", "private", "script", "userdata"];

fn pattern(alternatives: &str) -> Regex {
    Regex::new(&format!("(?x-u)^(?:{alternatives})$")).expect("the patterns are tested")
}

/// `schema` is that of the string itself. `label` is what names it from the side: the flag before it in a list, or
/// the `name` beside a `value`.
pub(super) fn is_harmless(
    text: &str,
    path: &FieldPath,
    label: Option<&str>,
    profile: &Profile,
    schema: Option<&Schema>,
) -> bool {
    let names = |from: usize| path.0[from..].iter().filter_map(key);
    let is_named = |patterns: &[FieldPath]| patterns.iter().any(|pattern| pattern.names(path));
    if profile.sensitive.iter().any(|pattern| pattern.covers(path)) || text.contains('\n') || is_signed_url(text) {
        return false;
    }
    // The profile cannot have known of the keys that lie below one of its paths.
    let is_vouched_for = |pattern: &FieldPath| pattern.covers(path) && !names(pattern.0.len()).any(names_credential);
    text.is_empty()
        || profile.harmless.iter().chain(profile.read_as_text()).any(is_vouched_for)
        || profile.implied.iter().any(|rule| *path == FieldPath::of(&[&rule.field]))
        || (is_named(&profile.quantities) && Quantity::parse(text).is_some())
        || (is_named(&profile.durations) && parse_duration(text).is_ok())
        || schema.is_some_and(|schema| schema.spells_out(text))
        || MEASURE.is_match(text)
        || looks_harmless(text, &label.into_iter().chain(names(0)).collect::<Vec<_>>())
}

/// By its own name or that of a map such as `passwords`, which must end like a credential's. `tokenTTL` does not.
pub(super) fn is_sensitive_number(
    number: &Value,
    path: &FieldPath,
    label: Option<&str>,
    profile: &Profile,
    schema: Option<&Schema>,
) -> bool {
    let mut outwards = path.0.iter().rev().filter_map(key);
    let (own, map) = (outwards.next(), outwards.next().filter(|map| map.ends_with('s')));
    let mut names = [own, map, label].into_iter().flatten();
    let is_named = profile.sensitive.iter().any(|pattern| pattern.covers(path))
        || (names.any(ends_like_credential) && !profile.harmless.iter().any(|pattern| pattern.names(path)));
    // A default must still be recognised as one.
    is_named && !schema.is_some_and(|schema| schema.spells_out(number)) && profile.defaults.at(path) != Some(number)
}

/// One that looks generated, or that lies in a map with a name such as `tokens`.
pub(super) fn is_sensitive_key(text: &str, map: &FieldPath) -> bool {
    let is_generated = |run: &str| {
        let numbers = run.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).count();
        run.len() >= 12 && numbers >= 2 && looks_random(run)
    };
    let lists_tokens = |name| words(name).last().is_some_and(|word| word == "tokens");
    (TOKEN.is_match(text) && text.contains(|c: char| c.is_ascii_digit()))
        || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_generated)
        || is_signed_url(text)
        || map.0.last().and_then(key).is_some_and(lists_tokens)
}

/// For a message about a key that should not be there. It may be a line of a script that has lost its indentation.
pub fn shown_name(text: &str) -> &str {
    let is_a_name =
        text.len() <= 63 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    if is_a_name && !is_sensitive_key(text, &FieldPath::default()) { text } else { "(hidden)" }
}

fn ends_like_credential(name: &str) -> bool {
    let words = words(name);
    let Some((last, before)) = words.split_last() else { return false };
    let is_key = last.strip_prefix("key").is_some_and(is_plural) && !before.is_empty();
    is_key || names_credential(last) || last.strip_suffix('s').is_some_and(names_credential)
}

fn key(segment: &Segment) -> Option<&str> {
    if let Segment::Key(name) = segment { Some(name) } else { None }
}

/// `names` are those of the field and of all that it lies in.
fn looks_harmless(text: &str, names: &[&str]) -> bool {
    if let Some((flag, value)) = text.split_once('=').filter(|(flag, _)| flag.starts_with("--")) {
        return SELF_EVIDENT.is_match(flag) && looks_harmless(value, &[names, &[flag]].concat());
    }
    let is_delicate = |name: &&str| {
        let joined = words(name).concat();
        names_credential(name) || DELICATE_PARTS.iter().any(|part| joined.contains(part))
    };
    !names.iter().any(is_delicate)
        && (SELF_EVIDENT.is_match(text)
            || MEASURE.is_match(text)
            || (is_descriptive(names) && PLAIN.is_match(text) && !looks_random(text)))
}

fn is_descriptive(names: &[&str]) -> bool {
    // These stand for what is named before them, as in `imageID` and `imageSelectorTerms[0].id`.
    let is_filler = |word: &String| matches!(&**word, "id" | "ids" | "selector" | "terms");
    let mut words = names.iter().flat_map(|name| words(name)).rev().skip_while(is_filler);
    words.next().is_some_and(|word| DESCRIPTIVE.iter().any(|known| word.strip_prefix(known).is_some_and(is_plural)))
}

fn is_plural(ending: &str) -> bool {
    matches!(ending, "" | "s" | "es")
}

fn names_credential(name: &str) -> bool {
    let words = words(name);
    let joined = words.concat();
    CREDENTIAL_PARTS.iter().any(|part| joined.contains(part))
        || words.iter().any(|word| CREDENTIAL_WORDS.contains(&&**word))
        // A bare `key` is the name of a taint or a label; `sshKey` is a key.
        || (words.len() > 1 && words.iter().any(|word| word == "key"))
}

/// In lower case, from `camelCase`, `snake_case` and their like.
fn words(name: &str) -> Vec<String> {
    let chars: Vec<_> = name.chars().collect();
    let is_one_word =
        |a: &char, b: &char| a.is_alphanumeric() && b.is_alphanumeric() && !(a.is_lowercase() && b.is_uppercase());
    let words = chars.chunk_by(is_one_word).filter(|word| word[0].is_alphanumeric());
    words.map(|word| word.iter().collect::<String>().to_lowercase()).collect()
}

/// A generated key keeps changing between digits, capitals and small letters, and a name does not.
fn looks_random(text: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let is_bootstrap_token = text.split('.').map(str::len).eq([6, 16]);
    is_bootstrap_token
        || text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
            let changes = run.as_bytes().chunk_by(|a, b| class(a) == class(b)).count();
            run.len() > 30 || (changes > 6 && changes * 3 > run.len())
        })
}

/// With a password or a query in it.
fn is_signed_url(text: &str) -> bool {
    text.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '?']))
}
