//! The controller's client: kube's own layers, over connections whose buffers stay small.
//!
//! hyper lets a connection's read buffer grow to 400 KB, and kube has no setting for that. Every pooled connection
//! carries a large list sooner or later. With 5,000 nodes those buffers took 8 MB at rest, and 22 MB in a wide rollout.

use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ClientBuilder, ConfigExt},
};
use tower::{BoxError, ServiceBuilder, util::MapResultLayer};

use crate::error::keep_retry_after;

/// The size of a TLS record. An answer's headers must fit too.
const BUFFER: usize = 16 * 1024;

/// It does not retry: kube's retries can take minutes, and would outlive a Lease.
pub fn lean_client(mut config: Config) -> kube::Result<Client> {
    // Only kube's own connections go through a proxy.
    if config.proxy_url.is_some() {
        config.default_retry = false;
        let builder = ClientBuilder::try_from(config)?;
        return Ok(builder.with_layer(&MapResultLayer::new(keep_retry_after)).build());
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let mut tls = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    tls.set_connect_timeout(config.connect_timeout);
    let connections = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(BUFFER)
        .build(tls);
    let service = ServiceBuilder::new()
        .map_result(keep_retry_after)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(connections);
    Ok(Client::new(service, config.default_namespace))
}
