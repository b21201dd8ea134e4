//! Health queries and the alerts on rollouts, against the real Prometheus and Alertmanager.

use std::collections::HashMap;

use axum::{
    Json, Router,
    extract::{Path, Query},
    http::{HeaderMap, StatusCode},
    routing::get,
};
use nodedrift_testkit::{
    cloud::Server,
    condition, free_port, is_true, linger,
    monitoring::{Alertmanager, Exporter, Prometheus, certificates},
    paths, run,
};
use serde_json::{Value, json};

use super::{Bed, canary_in};
use crate::{assert_has, offline};

const FAILING: &str = r#"shop_errors{service="cart"} 7"#;

async fn restart_with(bed: &mut Bed, settings: &[(&str, &str)]) {
    bed.controller.terminate().await;
    let launcher = settings.iter().fold(bed.cluster.launcher(), |launcher, (name, value)| launcher.set(name, value));
    bed.controller = launcher.start().await;
}

/// Two nodes, and a controller that will find its Prometheus at the port that is returned.
async fn bed() -> (Bed, u16) {
    let (mut bed, port) = (Bed::new(2).await, free_port());
    restart_with(&mut bed, &[("PROMETHEUS_URL", &format!("http://127.0.0.1:{port}"))]).await;
    (bed, port)
}

fn health(query: &str) -> Value {
    json!({"queries": [{"name": "errors", "query": query}]})
}

fn checked(soak: &str) -> Value {
    json!({"canary": {"soak": soak}, "health": health("shop_errors > 0")})
}

/// Waits until the one query has this state, and a detail with this text.
async fn query_is(bed: &Bed, state: &str, detail: &str) -> Value {
    bed.status_until(|status| {
        let query = &status["health"][0];
        query["state"] == state && query["detail"].as_str().unwrap_or_default().contains(detail)
    })
    .await
}

async fn is_invalid(bed: &Bed, parts: &[&str]) {
    let names_it = |policy: &Value| {
        let valid = condition(policy, "Valid");
        valid["status"] == "False" && parts.iter().all(|part| valid["message"].as_str().unwrap().contains(part))
    };
    bed.cluster.until(paths::POLICIES, "prod", names_it).await;
}

async fn assert_nothing_started(bed: &Bed) {
    bed.karpenter.has_looked().await;
    assert_eq!(bed.karpenter.world().disrupted, [""; 0]);
}

#[tokio::test]
async fn a_series_keeps_nodes_from_starting_until_it_clears() {
    let ((bed, port), exporter) = (bed().await, Exporter::start().await);
    exporter.set(FAILING);
    let prometheus = Prometheus::start(&bed.cluster, port, &[bed.controller.port, exporter.port], None);
    prometheus.until("shop_errors", true).await;
    // After a scrape that times out, the bare series would be gone for a moment, and that is healthy.
    let health = health("last_over_time(shop_errors[1h]) > 0");
    bed.remediate(json!({"steps": [{"nodes": 1, "approval": "Manual"}], "health": health})).await;
    bed.edit_class().await;
    bed.waiting("HealthCheckFailing", 2).await;
    query_is(&bed, "Failing", r#"job="nodedrift", service="cart"}"#).await;
    prometheus.fires("NodeDriftHealthCheckFailing").await;
    prometheus.shows("Health queries", "prod").await;
    assert_nothing_started(&bed).await;

    exporter.set(r#"shop_errors{service="cart"} 0"#);
    bed.waiting("AwaitingApproval", 1).await;
    assert_eq!(bed.karpenter.world().disrupted.len(), 1);
    for line in [r#"step{policy="prod"} 1"#, r#"step_nodes{policy="prod",state="Done"} 1"#] {
        bed.controller.reports(&format!("nodedrift_rollout_{line}")).await;
    }
    prometheus.fires("NodeDriftAwaitingApproval").await;
    for panel in ["Step and approval", "Nodes of the step", "Unhealthy workloads"] {
        prometheus.shows(panel, "prod").await;
    }
}

#[tokio::test]
async fn a_series_during_a_soak_halts_and_the_halt_reaches_a_webhook() {
    let ((bed, port), exporter) = (bed().await, Exporter::start().await);
    let alertmanager = Alertmanager::start(&bed.cluster).await;
    let _prometheus = Prometheus::start(&bed.cluster, port, &[bed.controller.port, exporter.port], Some(&alertmanager));
    bed.remediate(checked("1h")).await;
    bed.edit_class().await;
    bed.soaking().await;

    exporter.set(FAILING);
    let policy = bed.cluster.until(paths::POLICIES, "prod", |policy| is_true(policy, "Halted")).await;
    assert_has(&condition(&policy, "Halted").to_string(), &["HealthCheckFailed", "errors", "cart"]);
    let message = alertmanager.delivers("NodeDriftRolloutHalted").await;
    assert_eq!([&message["status"], &message["commonLabels"]["policy"]], ["firing", "prod"]);
    assert_eq!(message["commonAnnotations"]["summary"], r#"The rollout of policy "prod" has halted."#);
    assert_eq!(bed.karpenter.world().disrupted.len(), 1);
}

#[tokio::test]
async fn no_soak_passes_while_prometheus_is_down() {
    let (bed, port) = bed().await;
    let mut prometheus = Prometheus::start(&bed.cluster, port, &[], None);
    bed.remediate(checked("1h")).await;
    bed.edit_class().await;
    let canary = bed.soaking().await;

    prometheus.process.kill();
    query_is(&bed, "Unknown", "refused").await;
    bed.edit_rollout(json!({"canary": {"soak": "1s"}})).await;
    linger(4.0).await;
    assert_eq!(canary_in(&query_is(&bed, "Unknown", "refused").await), Some(&*canary));
    assert_eq!(bed.karpenter.world().disrupted.len(), 1);

    let _prometheus = Prometheus::start(&bed.cluster, port, &[], None);
    bed.rolled().await;
}

#[tokio::test]
async fn a_query_is_run_only_for_drift_and_a_bad_one_is_named() {
    let (bed, port) = bed().await;
    let prometheus = Prometheus::start(&bed.cluster, port, &[bed.controller.port], None);
    assert!(!prometheus.was_queried().await);
    bed.remediate(json!({"health": health("vector(1)")})).await;
    query_is(&bed, "Idle", "").await;
    linger(4.0).await;
    assert!(!prometheus.was_queried().await);
    bed.edit_class().await;
    query_is(&bed, "Failing", "{}").await;
    assert!(prometheus.was_queried().await);

    for (query, cause) in [("sum(up", "parse error"), ("1 + 1", "scalar")] {
        bed.edit_rollout(json!({"health": health(query)})).await;
        is_invalid(&bed, &["errors", cause]).await;
    }
    prometheus.fires("NodeDriftHealthCheckUnknown").await;
    assert_nothing_started(&bed).await;
}

/// Gives the answers that the real one cannot be made to give, each to the query of that name.
async fn answer(
    Path(endpoint): Path<String>,
    Query(form): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> (StatusCode, Json<Value>) {
    let error = |status, kind| (status, Json(json!({"status": "error", "errorType": kind, "error": "no such syntax"})));
    let vector = |series: Value, warnings: &[&str]| {
        let data = json!({"resultType": "vector", "result": series});
        (StatusCode::OK, Json(json!({"status": "success", "data": data, "warnings": warnings})))
    };
    match (&*endpoint, &*form["query"]) {
        _ if headers["authorization"] != "Bearer second-secret" => error(StatusCode::UNAUTHORIZED, ""),
        ("format_query", "bad") => error(StatusCode::BAD_REQUEST, "bad_data"),
        // These two are as VictoriaMetrics answers.
        ("format_query", "unparsed") => (StatusCode::BAD_REQUEST, Json(json!("unsupported path requested"))),
        ("query", "unparsed") => {
            let error = r#"error when executing query="f(up)" for (time=1798703323302, step=300000): unknown func "f""#;
            (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({"status": "error", "errorType": "422", "error": error})))
        }
        ("format_query", query) => (StatusCode::OK, Json(json!({"status": "success", "data": query}))),
        (_, "partial") => vector(json!([]), &["a store is down"]),
        (_, "some") => vector(json!([{"metric": {"a": "2"}}]), &["a store is down"]),
        (_, "flagged") => {
            let data = json!({"resultType": "vector", "result": []});
            (StatusCode::OK, Json(json!({"status": "success", "isPartial": true, "data": data})))
        }
        (_, "remark") => vector(json!([{"metric": {"b": "2"}}, {"metric": {"a": "1"}}]), &["PromQL info: a remark"]),
        (_, "long") => vector(json!([{"metric": {"a": "x".repeat(5_000)}}]), &[]),
        (_, "huge") => vector(json!([{"metric": {"a": "x".repeat(3 << 20)}}]), &[]),
        (_, "other") => (StatusCode::OK, Json(json!({}))),
        _ => error(StatusCode::UNPROCESSABLE_ENTITY, "execution"),
    }
}

#[tokio::test]
async fn a_server_behind_tls_gets_the_current_token_and_no_odd_answer_passes() {
    let (mut bed, (ca, pem)) = (Bed::new(1).await, certificates());
    let server = Server::start(Router::new().route("/prom/api/v1/{endpoint}", get(answer)), Some(&pem)).await;
    bed.remediate(json!({"health": health("partial")})).await;
    bed.edit_class().await;
    query_is(&bed, "Unknown", "--prometheus-url").await;

    let url = format!("{}/prom/", server.url);
    let (token, ca) = (bed.cluster.file("token", "first-secret\n"), bed.cluster.file("prometheus.crt", ca));
    restart_with(&mut bed, &[("PROMETHEUS_URL", &url), ("PROMETHEUS_TOKEN_FILE", &token), ("PROMETHEUS_CA_FILE", &ca)])
        .await;
    let mut said = query_is(&bed, "Unknown", "HTTP 401").await.to_string();
    bed.cluster.file("token", "second-secret\n");
    for (query, state, detail) in [
        ("partial", "Unknown", "may be partial"),
        ("some", "Failing", r#"{a="2"}"#),
        ("flagged", "Unknown", "may be partial"),
        ("remark", "Failing", r#"{a="1"}"#),
        ("long", "Failing", "xxx..."),
        ("huge", "Unknown", "over 2 MiB"),
        ("other", "Unknown", "not the result"),
        ("unparsed", "Unknown", "Prometheus: unknown func"),
        ("heavy", "Unknown", "HTTP 422 execution"),
    ] {
        bed.edit_rollout(json!({"health": health(query)})).await;
        said += &query_is(&bed, state, detail).await.to_string();
    }
    assert_nothing_started(&bed).await;
    said += &bed.controller.log();
    assert!(!said.contains("-secret"), "{said}");

    // With no work to do, only the parser can have refused it.
    let spec = json!({"action": "Observe", "rollout": {"health": health("bad")}});
    bed.cluster.patch(paths::POLICIES, "prod", json!({"spec": spec})).await;
    is_invalid(&bed, &["errors", "no such syntax"]).await;
    bed.edit_rollout(json!({"health": health("unparsed")})).await;
    query_is(&bed, "Idle", "").await;
}

#[tokio::test]
async fn the_real_one_is_reached_through_tls_and_basic_auth_with_headers_from_a_secret() {
    let (mut bed, port, (ca, pem)) = (Bed::new(1).await, free_port(), certificates());
    let _prometheus = Prometheus::secured(&bed.cluster, port, &pem);
    bed.remediate(json!({"health": health("vector(1)")})).await;
    let ca = bed.cluster.file("prometheus.crt", ca);
    let url = format!("https://me:hunter2@127.0.0.1:{port}");
    restart_with(&mut bed, &[("PROMETHEUS_URL", &url), ("PROMETHEUS_CA_FILE", &ca)]).await;
    bed.edit_class().await;
    let mut said = query_is(&bed, "Failing", "{}").await.to_string();

    let headers = bed.cluster.file("headers/..data", "").replace("/..data", "");
    let url = url.replace("me:hunter2@", "");
    restart_with(
        &mut bed,
        &[("PROMETHEUS_URL", &url), ("PROMETHEUS_CA_FILE", &ca), ("PROMETHEUS_HEADERS_DIR", &headers)],
    )
    .await;
    query_is(&bed, "Unknown", "the directory of headers is empty").await;
    for (header, value, state, detail) in [
        ("X-Scope-OrgID", "team\n", "Unknown", "HTTP 401"),
        ("Authorization", "Basic bWU6\naHVudGVyMg==", "Unknown", "the header authorization must be one line"),
        ("Authorization", "\u{feff}Basic bWU6aHVudGVyMg==\r\n", "Failing", "{}"),
    ] {
        bed.cluster.file(&format!("headers/{header}"), value);
        said += &query_is(&bed, state, detail).await.to_string();
    }
    said += &bed.controller.log();
    assert!(!said.contains("hunter2") && !said.contains("aHVudGVy"), "{said}");

    // The name is reserved, and the header is refused before anything is looked up.
    restart_with(&mut bed, &[("PROMETHEUS_URL", "http://prometheus.invalid"), ("PROMETHEUS_HEADERS_DIR", &headers)])
        .await;
    query_is(&bed, "Unknown", "with the header authorization, its URL must be an https URL").await;
}

#[tokio::test]
async fn flags_that_cannot_work_are_refused_without_repeating_a_password() {
    for (flags, complaint) in [
        ("--prometheus-url=https://me:hunter2@127.0.0.1:port", "http or https URL"),
        ("--prometheus-url=http://me:hunter2@prometheus.invalid", "must be an https URL"),
        ("--prometheus-url=http://prometheus.invalid --prometheus-token-file=token", "must be an https URL"),
        ("--prometheus-url=https://me:hunter2@127.0.0.1 --prometheus-token-file=token", "may not name a user"),
        ("--prometheus-url=https://127.0.0.1 --prometheus-ca-file=/dev/null", "no PEM certificate"),
        ("--prometheus-token-file=token", "--prometheus-url"),
    ] {
        let mut command = offline(&["controller"]);
        command.args(flags.split(' '));
        let error = run(command, "").await.fails();
        assert!(error.contains(complaint) && !error.contains("hunter2"), "{error}");
    }
    let mut help = offline(&["controller", "--help"]);
    help.env("NODEDRIFT_PROMETHEUS_URL", "https://me:hunter2@127.0.0.1");
    assert!(!run(help, "").await.exits(0).contains("hunter2"));
}
