//! A provider's or a webhook's message may quote the class, cut or escaped as it pleases.

/// Shorter words tell too little, and are in every sentence.
const TELLING: usize = 6;

/// The sensitive values of a trial's classes.
#[derive(Default)]
pub struct Secrets(pub Vec<String>);

impl Secrets {
    /// The message, without each word that it shares with one of them.
    pub fn hide(&self, message: &str) -> String {
        let is_break = |c: char| !c.is_alphanumeric();
        let telling = || self.0.iter().flat_map(|secret| secret.split(is_break)).filter(|word| word.len() >= TELLING);
        let is_shared =
            |word: &str| word.len() >= TELLING && telling().any(|it| it.contains(word) || word.contains(it));
        let whole = self.0.iter().filter(|secret| !secret.is_empty()).fold(message.to_owned(), |message, secret| {
            let message = message.replace(&format!("{secret:?}"), "(hidden)");
            if secret.len() < TELLING { message } else { message.replace(secret, "(hidden)") }
        });
        let parts = whole.split_inclusive(is_break).flat_map(|part| {
            let word = part.trim_end_matches(is_break);
            [if is_shared(word) && word != "hidden" { "(hidden)" } else { word }, &part[word.len()..]]
        });
        parts.collect()
    }
}
