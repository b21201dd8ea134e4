//! Reads Prometheus's answer to a health query. The text goes into a policy's status, so it is short and steady.

use std::collections::BTreeMap;

use nodedrift_engine::{
    model::cloud::Failure,
    observe::{Ask, Reply},
};
use reqwest::StatusCode;
use serde_json::Value;

const MAX_CHARS: usize = 256;

pub(crate) fn read(ask: Ask, status: StatusCode, body: &[u8]) -> Result<Reply, Failure> {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    match (ask, status) {
        (_, StatusCode::BAD_REQUEST) if answer["errorType"] == "bad_data" => {
            Ok(Reply::Rejected(clip(answer["error"].as_str().unwrap_or("it is not valid PromQL"))))
        }
        (_, StatusCode::OK) if answer["status"] != "success" => Err(not_a_result()),
        // With any of these errors the server has no such endpoint, so a bad query shows only once it is run.
        (Ask::Parse, _) if matches!(status.as_u16(), 200 | 400 | 404 | 405 | 501) => Ok(Reply::Parsed),
        (Ask::Run, StatusCode::OK) => result(&answer),
        // VictoriaMetrics answers so both to a bad query and to one that failed, and first names the time.
        (Ask::Run, StatusCode::UNPROCESSABLE_ENTITY) if answer["errorType"] == "422" => {
            let error = answer["error"].as_str().unwrap_or_default();
            let cause = error.rsplit_once("step=").and_then(|(_, rest)| rest.split_once("): "));
            Err(Failure::new(clip(cause.map_or("HTTP 422", |(_, cause)| cause))))
        }
        _ => Err(Failure::http(status.as_u16(), answer["errorType"].as_str(), None)),
    }
}

fn not_a_result() -> Failure {
    Failure::new("the answer is not the result of a query")
}

fn result(answer: &Value) -> Result<Reply, Failure> {
    let data = &answer["data"];
    match (data["resultType"].as_str(), data["result"].as_array()) {
        (Some(kind @ ("scalar" | "string")), _) => {
            Ok(Reply::Rejected(format!("it returns a {kind}, and must return series as an alert does")))
        }
        // The order of series changes between answers, and the status should not.
        (Some("vector" | "matrix"), Some(series)) => match series.iter().map(labels).min() {
            Some(first) => Ok(Reply::Series(clip(&first))),
            None if is_partial(answer) => Err(Failure::new("the answer has no series, but may be partial")),
            None => Ok(Reply::Empty),
        },
        _ => Err(not_a_result()),
    }
}

/// Thanos warns of a store that is down, and VictoriaMetrics sets a flag. Prometheus also warns of mere style.
fn is_partial(answer: &Value) -> bool {
    let mut warnings = answer["warnings"].as_array().into_iter().flatten();
    answer["isPartial"] == true
        || warnings.any(|warning| !warning.as_str().is_some_and(|text| text.starts_with("PromQL info")))
}

/// As a query writes them: `name{a="1", b="2"}`.
fn labels(series: &Value) -> String {
    let mut labels: BTreeMap<_, _> =
        series["metric"].as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value)).collect();
    let name = labels.remove("__name__").and_then(Value::as_str).unwrap_or_default();
    let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    format!("{name}{{{}}}", pairs.join(", "))
}

fn clip(text: &str) -> String {
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let kept: String = chars.by_ref().take(MAX_CHARS).collect();
    if chars.next().is_some() { kept + "..." } else { kept }
}
