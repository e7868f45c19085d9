//! Finds a cluster and its credentials.

use std::{error, path::PathBuf, time::Duration};

use belljar_protocol::{Error, Result, root_cause};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ConfigExt, retry::RetryPolicy},
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_INTERVAL: Duration = Duration::from_secs(15);
/// A connection ends when the other side has acknowledged nothing for this long.
const SILENCE: Duration = Duration::from_mins(1);

/// What is not given is found as kubectl finds it, in a pod too.
#[derive(Debug, Clone, Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

impl Access {
    pub(crate) async fn connect(&self) -> Result<Client> {
        let connect = async { self.client(&self.config().await?) };
        connect.await.map_err(|error| {
            Error::unavailable(format_args!("there is no cluster to use: {}", explain(&*error)))
        })
    }

    async fn config(&self) -> Result<Config, BoxError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(file), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }

    /// Not kube's own client, which leaves Nagle's algorithm on: a call would wait 40 ms for an ACK.
    fn client(&self, config: &Config) -> Result<Client, BoxError> {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(PROBE_INTERVAL));
        tcp.set_keepalive_interval(Some(PROBE_INTERVAL));
        tcp.set_tcp_user_timeout(Some(SILENCE));
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(config.rustls_https_connector_with_connector(tcp)?);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .retry(RetryPolicy::server_retry())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http);
        Ok(Client::new(service, self.namespace.as_ref().unwrap_or(&config.default_namespace)))
    }
}

/// The error, and the cause at its root unless it has named that.
pub(crate) fn explain(error: &(dyn error::Error + 'static)) -> String {
    let (text, root) = (error.to_string(), root_cause(error));
    if text.contains(&root) { text } else { format!("{text}: {root}") }
}
