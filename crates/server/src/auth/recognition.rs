//! Tells the server's own credentials from those of an application in a sandbox.

use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::Caller;
use crate::app::App;

impl App {
    /// Whose `sealed` is, if it was made for `purpose` and still counts.
    pub fn holder(&self, purpose: &str, sealed: &str) -> Option<Caller> {
        let holder = self.credentials.tickets.unseal::<Caller>(purpose, sealed);
        holder.filter(|holder| holder.is_revoked(self.manager.store()).is_ok_and(|is| !is))
    }

    /// Whether `secret` is a key, a token or any kind of ticket.
    pub fn knows_secret(&self, secret: &str) -> bool {
        let as_key = |value| self.knows_header(&HeaderName::from_static("x-api-key"), &value);
        self.credentials.tickets.claims(secret).is_some() || secret.parse().is_ok_and(as_key)
    }

    /// If the store cannot tell, it counts as the server's.
    pub fn knows_header(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        let headers = HeaderMap::from_iter([(name.clone(), value.clone())]);
        let found = self.credentials.identify(self.manager.store(), &headers, &Uri::default());
        !found.is_err_and(|error| error.code == belljar_protocol::Code::Unauthorized)
    }
}
