//! The secrets that one running sandbox may use.

use std::sync::Arc;

use belljar_protocol::{Result, event::Detail, network::Endpoint};
use belljar_store::Store;

use super::{Origin, Secret, from_environment, known, missing, placeholder, vault::Vault};
use crate::{Manager, Recorder, guard::BELLJAR, resolve::Resolved};

pub struct Lent {
    store: Arc<Store>,
    loans: Vec<Loan>,
}

struct Loan {
    name: String,
    /// As it was when the sandbox started.
    secret: Secret,
    /// `None` for one from the environment.
    vault: Option<Vault>,
}

/// A secret as it stands at one request.
pub struct Usable {
    pub name: String,
    pub placeholder: String,
    pub value: String,
    /// If not, its value is only kept out of the answer.
    pub may_be_sent: bool,
}

impl Lent {
    /// Gives `resolved` the placeholders. A sandbox whose secret has gone starts without it.
    pub fn to(
        resolved: &mut Resolved,
        manager: &Manager,
        store: Arc<Store>,
        recorder: &Recorder,
    ) -> Result<Self> {
        let mut loans = Vec::new();
        for name in resolved.secrets.clone() {
            resolved.env.remove(&name);
            let (secret, vault) = if let Some(sealed) = store.secret(&name)? {
                let vault = Vault::open(manager.home())?;
                (vault.unseal(&sealed)?, Some(vault))
            } else if let Some(secret) = from_environment(&name)? {
                (secret, None)
            } else {
                recorder.record_later(BELLJAR, None, Detail::Notice { text: missing(&name) });
                continue;
            };
            manager.register_secret(&secret.value);
            resolved.env.insert(name.clone(), placeholder(&name));
            if let Some(base) = known::base_url(&name)? {
                if !secret.may_go_to(&base.origin.endpoint, base.origin.tls) {
                    let text =
                        format!("{name} is not for {}, which {} names", base.origin, base.variable);
                    tracing::warn!("{text}; `belljar secret set {name} --host HOST` changes that");
                }
                resolved.env.entry(base.variable.into()).or_insert(base.url);
                resolved.network.lend_port_of(&base.origin.endpoint);
            }
            loans.push(Loan { name, secret, vault });
        }
        Ok(Self { store, loans })
    }

    /// Whether connections to `destination` are opened, and if so whether they are TLS.
    pub fn opens(&self, destination: &Endpoint) -> Option<bool> {
        self.hosts().filter(|host| host.covers(destination)).map(|host| host.tls).max()
    }

    pub fn needs_tls(&self) -> bool {
        self.hosts().any(|host| host.tls)
    }

    /// A stored secret is read anew, so that replacing or removing it holds at once.
    pub fn for_request(&self, destination: &Endpoint, tls: bool) -> Result<Vec<Usable>> {
        let mut usable = Vec::new();
        for Loan { name, secret: first, vault } in &self.loans {
            let present = match vault {
                Some(vault) => self.store.secret(name)?.map(|it| vault.unseal(&it)).transpose()?,
                None => Some(first.clone()),
            };
            let mut add = |value, may_be_sent| {
                let (name, placeholder) = (name.clone(), placeholder(name));
                usable.push(Usable { name, placeholder, value, may_be_sent });
            };
            if present.as_ref().is_none_or(|present| present.value != first.value) {
                add(first.value.clone(), false);
            }
            if let Some(present) = present {
                add(present.value.clone(), present.may_go_to(destination, tls));
            }
        }
        Ok(usable)
    }

    /// Has git offer a forge's placeholder when that forge asks for a password.
    pub fn git_settings(&self) -> String {
        let mut text = String::new();
        for Loan { name, secret, .. } in &self.loans {
            let Some(user) = known::git_user(name) else { continue };
            for host in &secret.hosts {
                text += &format!(
                    "[credential \"{}\"]\n\thelper = \"!echo username={user}; echo password={}; :\"\n",
                    host.url(),
                    placeholder(name),
                );
            }
        }
        text
    }

    fn hosts(&self) -> impl Iterator<Item = &Origin> {
        self.loans.iter().flat_map(|loan| &loan.secret.hosts)
    }
}
