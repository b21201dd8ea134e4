//! Sends health queries to the one Prometheus that the controller is configured with.

use std::{fmt, fs, path::Path, time::Duration};

use nodedrift_engine::{
    model::cloud::Failure,
    observe::{Ask, Reply},
};
use reqwest::{Certificate, Client, header::AUTHORIZATION};
use url::Url;

use crate::{
    credentials::{Credentials, TENANT},
    get::{builder, check_endpoint, describe, receive},
    replies,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Thousands of series, of which one is enough.
const MAX_BYTES: usize = 2 << 20;

pub struct Prometheus {
    client: Client,
    /// It may hold a password.
    url: Url,
    credentials: Credentials,
}

impl fmt::Debug for Prometheus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Prometheus").finish_non_exhaustive()
    }
}

impl Prometheus {
    /// Sends no request. No error repeats the URL.
    pub fn new(url: &str, credentials: Credentials, ca_file: Option<&Path>) -> Result<Self, String> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("--prometheus-url must be an http or https URL")?;
        if has_login(&url) && credentials.token_file.is_some() {
            return Err("--prometheus-url may not name a user together with --prometheus-token-file".to_owned());
        }
        if has_login(&url) || credentials.token_file.is_some() {
            check_endpoint(&url).map_err(|rule| format!("with a token or a password, --prometheus-url {rule}"))?;
        }
        let mut client = builder().timeout(TIMEOUT);
        if let Some(file) = ca_file {
            let roots = roots(file).map_err(|cause| format!("--prometheus-ca-file {}: {cause}", file.display()))?;
            client = client.tls_certs_only(roots);
        }
        let client = client.build().map_err(|error| format!("Prometheus: {}", describe(error).cause))?;
        Ok(Self { client, url, credentials })
    }

    pub async fn ask(&self, query: &str, ask: Ask) -> Reply {
        let reply = self.try_ask(query, ask).await;
        reply.unwrap_or_else(|failure| Reply::NoAnswer(format!("Prometheus: {}", failure.cause)))
    }

    async fn try_ask(&self, query: &str, ask: Ask) -> Result<Reply, Failure> {
        let endpoint = match ask {
            Ask::Parse => "format_query",
            Ask::Run => "query",
        };
        let mut url = self.url.clone();
        url.set_path(&format!("{}/api/v1/{endpoint}", self.url.path().trim_end_matches('/')));
        let headers = self.credentials.read()?;
        if let Some(name) = headers.keys().find(|name| *name != TENANT) {
            check_endpoint(&url).map_err(|rule| Failure::new(format!("with the header {name}, its URL {rule}")))?;
        }
        if has_login(&url) && headers.contains_key(AUTHORIZATION) {
            return Err(Failure::new("there is both a user in its URL and an Authorization header"));
        }
        let request = self.client.get(url).query(&[("query", query)]).headers(headers);
        let (status, page) = receive(request, MAX_BYTES).await?;
        replies::read(ask, status, &page.body)
    }
}

fn has_login(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

fn roots(file: &Path) -> Result<Vec<Certificate>, String> {
    let pem = fs::read(file).map_err(|error| error.to_string())?;
    let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
    roots.ok_or_else(|| "it holds no PEM certificate".to_owned())
}
