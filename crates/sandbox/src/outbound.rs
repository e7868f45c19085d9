//! The host's own HTTP requests: to models, services, collectors and other Belljars.

use std::net::IpAddr;

use reqwest::{ClientBuilder, Url, redirect};

/// The start of a client for `url`. It follows no redirect, which could take a key along.
pub fn client_for(url: &Url) -> ClientBuilder {
    let builder = ClientBuilder::new().redirect(redirect::Policy::none());
    match (is_on_loopback(url), url.scheme()) {
        // Reading the system's certificates takes longer than starting a sandbox.
        (true, "http") => builder.no_proxy().tls_certs_only([]),
        (true, _) => builder.no_proxy(),
        (false, _) => builder,
    }
}

pub fn is_on_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// What went wrong at the bottom. Unlike the error's own text, it names no URL.
pub fn root_cause(error: reqwest::Error) -> String {
    belljar_protocol::root_cause(&error.without_url())
}
