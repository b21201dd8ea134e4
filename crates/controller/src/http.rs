//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;
use tracing::error;

use crate::metrics::Metrics;

/// `[::]` falls back to IPv4 on a host without IPv6.
pub(crate) async fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}

pub(crate) async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    type Shared = State<Arc<Metrics>>;
    let answer =
        |good, complaint| if good { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, complaint) };
    let routes =
        Router::new()
            // The server shares its thread with the main loop, so any answer shows that the loop is not stuck.
            .route("/healthz", get(|| async { "ok\n" }))
            .route(
                "/readyz",
                get(move |State(metrics): Shared| async move {
                    answer(metrics.is_ready(), "the first lists are not in yet\n")
                }),
            )
            .route(
                "/metrics",
                get(|State(metrics): Shared| async move {
                    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.encode())
                }),
            );
    if let Err(error) = axum::serve(listener, routes.with_state(metrics)).await {
        error!(%error, "the HTTP server stopped");
    }
}
