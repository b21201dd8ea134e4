//! A request to the API server that did not succeed. No error quotes a request's body.

use std::time::Duration;

use http::{
    Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use kube::core::Status;
use serde::Deserialize;
use serde_json::json;
use tower::BoxError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} (HTTP {})", .0.message, .0.code)]
    Refused(Box<Status>),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("the API server did not answer within {} s", .0.as_secs())]
    TimedOut(Duration),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    /// Admission answers 403 too, and that is a verdict on the write, not on the user. Only the message tells them apart.
    pub fn is_rbac_denial(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 403 && status.message.contains("is forbidden: User \""))
    }

    /// A JSON patch did not apply to the object as it is now. Validation and admission answer 422 too, but say why.
    pub fn is_failed_test(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 422 && status.message.starts_with("the server rejected"))
    }

    /// Validation and admission may quote the object, so only the fields that they name are kept.
    pub(crate) fn without_values(self) -> Self {
        let is_harmless = self.is_rbac_denial() || matches!(self.code(), Some(404 | 409 | 429));
        match self {
            Self::Refused(mut status) if !is_harmless => {
                let causes = status.details.take().into_iter().flat_map(|details| details.causes);
                let fields: Vec<_> =
                    causes.map(|cause| cause.field).filter(|field| field.starts_with("spec")).collect();
                let place = if fields.is_empty() { String::new() } else { format!(" for {}", fields.join(", ")) };
                status.message = format!("refused{place}, with a message that may quote a sensitive value");
                Self::Refused(status)
            }
            other => other,
        }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Refused(status) = self else { return None };
        Some(Duration::from_secs(status.details.as_ref()?.retry_after_seconds.into())).filter(|wait| !wait.is_zero())
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self::Refused(status);
        }
        // The outer errors only name kube's layers.
        let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
        Self::Unreachable(root.map(ToString::to_string).unwrap_or_default())
    }
}

/// kube's errors have no headers, and a server that sheds load names the wait only there. This moves it to the `Status`.
pub(crate) fn keep_retry_after<B>(answer: Result<Response<B>, BoxError>) -> Result<Response<B>, BoxError> {
    let answer = answer?;
    let header = |name| answer.headers().get(name)?.to_str().ok();
    let is_plain = !header(CONTENT_TYPE).is_some_and(|kind| kind.contains("json"));
    let is_busy = matches!(answer.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    match header(RETRY_AFTER).and_then(|seconds| seconds.parse::<u32>().ok()) {
        Some(seconds) if is_plain && is_busy => {
            let (code, details) = (answer.status().as_u16(), json!({"retryAfterSeconds": seconds}));
            let status = json!({"code": code, "message": "the API server is too busy", "details": details});
            Err(kube::Error::Api(Status::deserialize(status)?.boxed()).into())
        }
        _ => Ok(answer),
    }
}

/// kube sets no read timeout, so every request of ours goes through here.
pub async fn within<T>(limit: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(limit, request).await.map_err(|_| Error::TimedOut(limit))??)
}
