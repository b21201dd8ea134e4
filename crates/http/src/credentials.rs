//! The headers that go with each health query. They are read for each request, because Secrets are rotated. No error
//! repeats a value.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nodedrift_engine::model::cloud::Failure;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

/// It names a tenant of Mimir, Cortex or Thanos, and is no secret.
pub(crate) const TENANT: &str = "x-scope-orgid";

#[derive(Debug, Default)]
pub struct Credentials {
    pub token_file: Option<PathBuf>,
    /// Has a file for each header, as a mounted Secret does.
    pub headers_dir: Option<PathBuf>,
}

impl Credentials {
    pub(crate) fn read(&self) -> Result<HeaderMap, Failure> {
        let mut headers = self.headers_dir.as_deref().map(headers_in).transpose()?.unwrap_or_default();
        if let Some(file) = &self.token_file
            && headers.insert(AUTHORIZATION, value(file, "the token file", "Bearer ")?).is_some()
        {
            return Err(Failure::new("there is both a token and an Authorization header"));
        }
        Ok(headers)
    }
}

fn headers_in(directory: &Path) -> Result<HeaderMap, Failure> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| Failure::new(format!("cannot read the headers: {}", error.kind())))?;
    let mut headers = HeaderMap::new();
    // The kubelet keeps its own entries beside a Secret's keys.
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let name = HeaderName::from_bytes(entry.file_name().as_encoded_bytes());
        let name = name.map_err(|_| Failure::new(format!("{} is not the name of a header", entry.path().display())))?;
        headers.insert(&name, value(&entry.path(), &format!("the header {name}"), "")?);
    }
    // Without its tenant, a server may answer that all is well.
    if headers.is_empty() { Err(Failure::new("the directory of headers is empty")) } else { Ok(headers) }
}

fn value(file: &Path, what: &str, prefix: &str) -> Result<HeaderValue, Failure> {
    let text =
        fs::read_to_string(file).map_err(|error| Failure::new(format!("cannot read {what}: {}", error.kind())))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    let value = HeaderValue::try_from(format!("{prefix}{text}")).ok().filter(|_| text.is_ascii() && !text.is_empty());
    let mut value = value.ok_or_else(|| Failure::new(format!("{what} must be one line of ASCII, and not empty")))?;
    value.set_sensitive(true);
    Ok(value)
}
