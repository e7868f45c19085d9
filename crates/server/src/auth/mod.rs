//! Who may do what. A handler names the authority it needs as an argument: [`Admin`], [`Target`]
//! or [`Caller`]. Only a checked request can make one.

mod credentials;
mod jwt;
mod key_file;
mod keyless;
mod link_code;
mod rates;
mod recognition;
mod routes;
pub mod session;
mod sites;
mod tickets;

use std::{sync::Arc, time::Duration};

use axum::extract::FromRequestParts;
use belljar_protocol::{Code, Error, Result};
use belljar_sandbox::Manager;
use belljar_store::Store;
use http::request::Parts;

pub use self::{
    credentials::{Credentials, QUERY_NAMES, key_hash},
    jwt::Jwt,
    key_file::{KeySource, api_key, stored_key},
    link_code::LinkCode,
    routes::add_routes,
    sites::Sites,
};
use crate::{
    app::App,
    failure::{Answer, Failure},
    parameters::PathValues,
};

/// Someone who showed valid credentials.
#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Caller {
    /// Who this is in the log.
    name: String,
    /// The only sandbox within reach, if there is such a bound.
    sandbox: Option<String>,
    /// The scoped key behind the call. Its tickets end when it is revoked.
    key_id: Option<String>,
    /// The console's sign-in behind the call. Its tickets end with it too.
    session: Option<String>,
    by_ticket: bool,
    /// What that key switches off.
    disable: Vec<String>,
}

/// A caller who may manage the server and every sandbox.
pub struct Admin {
    /// Acts in the caller's name.
    pub manager: Manager,
    _checked: (),
}

/// The sandbox that a request addresses, and that its caller may use.
pub struct Target {
    id: String,
    caller: Caller,
    /// Acts in the caller's name.
    pub manager: Manager,
}

impl Caller {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key whose allowance it uses. A ticket uses its maker's.
    fn key(&self) -> &str {
        self.name.strip_prefix("ticket:").unwrap_or(&self.name)
    }

    /// The sandbox to which a listing is limited: the one asked for, or the only one within reach.
    pub fn narrow(&self, sandbox: Option<String>) -> Result<Option<String>> {
        let sandbox = sandbox.or_else(|| self.sandbox.clone());
        self.require(sandbox.as_deref()).map(|()| sandbox)
    }

    pub fn is_revoked(&self, store: &Store) -> Result<bool> {
        if let Some(id) = &self.session {
            return Ok(!store.has_session(id)?);
        }
        let (Some(sandbox), Some(id)) = (&self.sandbox, &self.key_id) else { return Ok(false) };
        Ok(store.keys(sandbox)?.iter().all(|key| key.id != *id))
    }

    fn require(&self, sandbox: Option<&str>) -> Result<()> {
        match &self.sandbox {
            Some(own) if Some(own.as_str()) != sandbox => Err(Error::new(
                Code::Forbidden,
                format_args!("these credentials reach only the routes under /s/{own}/"),
            )),
            _ => Ok(()),
        }
    }

    /// Tickets end up in logs and browser histories, so one must never lead to lasting access.
    fn require_no_ticket(&self) -> Result<()> {
        if self.by_ticket {
            return Err(Error::new(Code::Forbidden, "this route needs a key, not a ticket"));
        }
        Ok(())
    }

    /// A ticket with this caller's rights, narrowed to `sandbox` if that is given.
    fn ticket(&self, app: &App, sandbox: Option<&str>) -> Result<String> {
        self.require_no_ticket()?;
        let sandbox = sandbox.or(self.sandbox.as_deref());
        self.require(sandbox)?;
        let sandbox = sandbox.map(str::to_owned);
        let name = format!("ticket:{}", self.name);
        let (key_id, disable) = (self.key_id.clone(), self.disable.clone());
        let holder =
            Self { name, sandbox, key_id, session: self.session.clone(), by_ticket: true, disable };
        Ok(app.credentials.tickets.issue(&holder))
    }
}

impl Target {
    /// The sandbox that is `named`, or else the default one.
    pub async fn new(app: &App, caller: Caller, named: Option<String>) -> Result<Self> {
        let id = named.clone().unwrap_or_else(|| app.default_sandbox.clone());
        caller.require(Some(&id))?;
        if named.is_none() {
            app.ensure_default().await?;
        }
        let manager = app.manager.acting_as(&caller.name).without(&caller.disable)?;
        Ok(Self { id, manager, caller })
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// For a connection that outlasts the check of its credentials.
    pub fn is_revoked(&self) -> bool {
        self.caller.is_revoked(self.manager.store()).unwrap_or(true)
    }

    /// Counts a message on such a connection as a request, and waits until it is allowed.
    pub async fn pace(&self, app: &App) {
        while let Err(refusal) = app.credentials.rates.count_request(self.caller.key()) {
            tokio::time::sleep(Duration::from_secs(refusal.retry_after.unwrap_or(1).into())).await;
        }
    }

    /// A ticket for this sandbox alone.
    pub fn ticket(&self, app: &App) -> Result<String> {
        self.caller.ticket(app, Some(&self.id))
    }
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let caller = app.credentials.admit(app.manager.store(), &parts.headers, &parts.uri)?;
        caller.require_key()?;
        Ok(caller)
    }
}

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        caller.require(None)?;
        caller.require_no_ticket()?;
        Ok(Self { manager: app.manager.acting_as(&caller.name), _checked: () })
    }
}

impl FromRequestParts<Arc<App>> for Target {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let named = PathValues::from_request_parts(parts, app).await?.take("sandbox");
        let caller = app.caller_of(named.as_deref(), &parts.headers, &parts.uri)?;
        Ok(Self::new(app, caller, named).await?)
    }
}
