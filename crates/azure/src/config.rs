//! Azure access, from the `AZURE_*` variables. Nothing is ever probed for.

use std::path::PathBuf;

use secrecy::SecretString;
use url::Url;

#[derive(Debug, thiserror::Error)]
#[error("Azure: {0}")]
pub struct ConfigError(pub(crate) String);

#[derive(Clone, Debug)]
pub struct Config {
    pub endpoint: Url,
    pub authority: String,
    pub scope: String,
    pub(crate) identity: Identity,
    pub(crate) subscription: Option<String>,
    pub(crate) location: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Identity {
    Workload { tenant: String, client: String, token_file: PathBuf },
    Secret { tenant: String, client: String, secret: SecretString },
    Managed { client: Option<String> },
}

struct Sovereign {
    names: &'static [&'static str],
    arm: &'static str,
    authority: &'static str,
    audience: &'static str,
}

const CLOUDS: [Sovereign; 3] = [
    Sovereign {
        names: &["AzurePublicCloud", "AzureCloud", "AzurePublic"],
        arm: "management.azure.com",
        authority: "login.microsoftonline.com",
        audience: "management.core.windows.net",
    },
    Sovereign {
        names: &["AzureUSGovernment", "AzureUSGovernmentCloud", "AzureGovernment"],
        arm: "management.usgovcloudapi.net",
        authority: "login.microsoftonline.us",
        audience: "management.core.usgovcloudapi.net",
    },
    Sovereign {
        names: &["AzureChinaCloud", "AzureChina"],
        arm: "management.chinacloudapi.cn",
        authority: "login.chinacloudapi.cn",
        audience: "management.core.chinacloudapi.cn",
    },
];

impl Config {
    /// `None` if no credential is set at all.
    pub fn from_env(env: impl Fn(&str) -> Option<String>, endpoint: Option<Url>) -> Result<Option<Self>, ConfigError> {
        let var = |name: &str| env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let Some(identity) = Identity::from_env(&var)? else {
            return endpoint
                .map_or(Ok(None), |_| Err(ConfigError("--azure-endpoint is set, but no credential is".to_owned())));
        };
        let authority = var("AZURE_AUTHORITY_HOST");
        let cloud = match var("AZURE_CLOUD").or_else(|| var("AZURE_ENVIRONMENT")) {
            Some(name) => CLOUDS
                .iter()
                .find(|cloud| cloud.names.iter().any(|known| known.eq_ignore_ascii_case(&name)))
                .ok_or_else(|| {
                    ConfigError(format!(
                        "AZURE_CLOUD is {name:?}; use AzurePublicCloud, AzureUSGovernment or AzureChinaCloud"
                    ))
                })?,
            // The workload identity webhook sets only the authority.
            None => CLOUDS
                .iter()
                .find(|cloud| authority.as_ref().is_some_and(|host| host.contains(cloud.authority)))
                .unwrap_or(&CLOUDS[0]),
        };
        let endpoint = endpoint
            .map_or_else(|| format!("https://{}", cloud.arm).parse(), Ok)
            .map_err(|error| ConfigError(format!("{error}")))?;
        nodedrift_http::check_endpoint(&endpoint).map_err(|cause| ConfigError(format!("--azure-endpoint {cause}")))?;
        Ok(Some(Self {
            endpoint,
            authority: authority.unwrap_or_else(|| format!("https://{}", cloud.authority)),
            scope: format!("https://{}/.default", cloud.audience),
            identity,
            subscription: var("AZURE_SUBSCRIPTION_ID"),
            location: var("AZURE_LOCATION"),
        }))
    }
}

impl Identity {
    fn from_env(var: &impl Fn(&str) -> Option<String>) -> Result<Option<Self>, ConfigError> {
        const SECRET: &str = "AZURE_CLIENT_SECRET";
        const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";
        let need = |name: &str, because: &str| {
            var(name).ok_or_else(|| ConfigError(format!("{because} is set, so {name} must be too")))
        };
        let fail = |problem: String| Err(ConfigError(problem));
        let wanted = var("AZURE_TOKEN_CREDENTIALS");
        let source = match (wanted.as_deref().map(str::to_ascii_lowercase).as_deref(), var(SECRET), var(TOKEN_FILE)) {
            (Some("managedidentitycredential"), ..) => {
                return Ok(Some(Self::Managed { client: var("AZURE_CLIENT_ID") }));
            }
            (Some("environmentcredential"), ..) | (None, Some(_), None) => SECRET,
            (Some("workloadidentitycredential"), ..) | (None, None, Some(_)) => TOKEN_FILE,
            (Some(_), ..) => {
                return fail("AZURE_TOKEN_CREDENTIALS must be WorkloadIdentityCredential, EnvironmentCredential or ManagedIdentityCredential".to_owned());
            }
            (None, Some(_), Some(_)) => {
                return fail(format!(
                    "both {SECRET} and {TOKEN_FILE} are set; unset one, or choose with AZURE_TOKEN_CREDENTIALS"
                ));
            }
            (None, None, None) => {
                let stray = ["AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_CLIENT_ID", "AZURE_TENANT_ID"]
                    .into_iter()
                    .find(|name| var(name).is_some());
                return stray.map_or(Ok(None), |name| {
                    fail(format!("{name} is set without {TOKEN_FILE} or {SECRET}; for a managed identity set AZURE_TOKEN_CREDENTIALS=ManagedIdentityCredential"))
                });
            }
        };
        let value = need(source, "AZURE_TOKEN_CREDENTIALS")?;
        let (tenant, client) = (need("AZURE_TENANT_ID", source)?, need("AZURE_CLIENT_ID", source)?);
        Ok(Some(if source == SECRET {
            Self::Secret { tenant, client, secret: value.into() }
        } else {
            Self::Workload { tenant, client, token_file: value.into() }
        }))
    }
}
