//! `server.keyless`: programs that cannot send a key may use the default sandbox, and nothing else.
//! So a sandbox that reaches the port can neither approve nor change a policy.

use belljar_protocol::{Code, Error, Result};
use http::{HeaderMap, Uri};

use super::{Caller, credentials::unrestricted};
use crate::app::App;

const NAME: &str = "keyless";

impl Caller {
    /// A ticket that was had without a key must not lead past the sandbox's routes, as to its log.
    pub(super) fn require_key(&self) -> Result<()> {
        if self.key() == NAME {
            return Err(Error::new(Code::Forbidden, "this route needs a key"));
        }
        Ok(())
    }
}

impl App {
    /// Who calls the sandbox that is `named`, or else the default one.
    pub fn caller_of(&self, named: Option<&str>, headers: &HeaderMap, uri: &Uri) -> Result<Caller> {
        let is_open = || {
            self.manager.settings().server.keyless
                && named.is_none_or(|id| id == self.default_sandbox)
                && !self.sites.may_be_from_another_site(headers)
        };
        match self.credentials.admit(self.manager.store(), headers, uri) {
            Err(error) if error.code == Code::Unauthorized && is_open() => {
                let sandbox = Some(self.default_sandbox.clone());
                let caller = Caller { sandbox, ..unrestricted(NAME.into()) };
                self.credentials.rates.count_request(caller.key()).map(|()| caller)
            }
            identified => identified,
        }
    }
}
