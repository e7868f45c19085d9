//! Secrets that a sandbox can use and cannot read. It holds a placeholder, and the egress, in
//! `network/intercept`, puts the value into requests to the secret's own hosts.

mod known;
mod lent;
mod origin;
mod vault;

use belljar_protocol::{Error, Result, network::Endpoint, sandbox::SecretInfo};
use belljar_store::{Counted, SealedSecret};
use jiff::Timestamp;

use self::vault::Vault;
pub use self::{
    lent::{Lent, Usable},
    origin::Origin,
};
use crate::{Manager, input::variable};

/// A shorter value cannot be told from ordinary text, in the log or in an answer.
pub const MIN_LENGTH: usize = 8;
const MAX_LENGTH: usize = 16 << 10;
const MAX_NAME: usize = 128;
const MAX_HOSTS: usize = 64;

/// What a sandbox has in place of the value. It never changes, so files that hold it keep working.
pub fn placeholder(name: &str) -> String {
    format!("belljar-{name}-placeholder")
}

/// A secret in the clear.
#[derive(Clone)]
struct Secret {
    value: String,
    hosts: Vec<Origin>,
}

impl Secret {
    fn may_go_to(&self, destination: &Endpoint, tls: bool) -> bool {
        self.hosts.iter().any(|host| host.tls == tls && host.covers(destination))
    }
}

impl Manager {
    /// Replaces any secret of that name. Without `hosts` it keeps that one's, or gets the usual.
    pub fn set_secret(&self, name: &str, value: &str, hosts: &[String]) -> Result<SecretInfo> {
        check_name("name", name)?;
        let value = clean("value", value)?;
        if value.len() < MIN_LENGTH {
            return Err(Error::invalid("value", format!("it is shorter than {MIN_LENGTH} bytes")));
        } else if hosts.len() > MAX_HOSTS {
            return Err(Error::invalid("hosts", format!("there are more than {MAX_HOSTS}")));
        }
        let earlier = self.store().secret(name)?;
        if earlier.is_none() {
            self.room_for(Counted::Secrets)?;
        }
        let hosts = match (hosts, earlier) {
            ([], Some(earlier)) => parse_hosts(&earlier.hosts)?,
            ([], None) => known::hosts(name)?.ok_or_else(|| {
                let cause = format!("no hosts are known for {name}; name those that may have it");
                Error::invalid("hosts", cause)
            })?,
            (given, _) => parse_hosts(given)?,
        };
        let mut secret = SealedSecret {
            name: name.into(),
            hosts: hosts.iter().map(Origin::to_string).collect(),
            sealed: Vec::new(),
            updated_at: Timestamp::from_second(Timestamp::now().as_second()).expect("it is now"),
        };
        Vault::create(self.home())?.seal(&mut secret, &value)?;
        self.store().put_secret(&secret)?;
        self.register_secret(&value);
        Ok(describe(secret))
    }

    pub fn secrets(&self) -> Result<Vec<SecretInfo>> {
        Ok(self.store().secrets()?.into_iter().map(describe).collect())
    }

    /// Running sandboxes lose it at their next request.
    pub fn remove_secret(&self, name: &str) -> Result<()> {
        let removed = self.store().remove_secret(name)?.then_some(());
        removed.ok_or_else(|| Error::not_found(format_args!("there is no secret {name:?}")))
    }

    /// For Belljar's own requests: a stored secret's value, if it is meant for the host of `url`.
    pub fn secret_for(&self, name: &str, url: &str) -> Result<Option<String>> {
        let (Some(sealed), Ok(to)) = (self.store().secret(name)?, Origin::of_url(url)) else {
            return Ok(None);
        };
        let secret = Vault::open(self.home())?.unseal(&sealed)?;
        Ok(secret.may_go_to(&to.endpoint, to.tls).then_some(secret.value))
    }

    /// Whether a sandbox could be given `name`.
    pub fn has_secret(&self, name: &str) -> Result<bool> {
        Ok(self.store().secret(name)?.is_some() || from_environment(name)?.is_some())
    }

    /// For Belljar's own use on the host. If it is to be sent to `url`, that must be one of its hosts.
    pub fn reveal_secret(&self, name: &str, url: Option<&str>) -> Result<String> {
        check_name("secret", name)?;
        let secret = match self.store().secret(name)? {
            Some(sealed) => Vault::open(self.home())?.unseal(&sealed)?,
            None => from_environment(name)?.ok_or_else(|| Error::refused(missing(name)))?,
        };
        match url.map(Origin::of_url).transpose().map_err(Error::refused)? {
            Some(to) if !secret.may_go_to(&to.endpoint, to.tls) => {
                Err(Error::refused(format_args!(
                    "{name} is not for {to}; `belljar secret set {name} --host HOST` changes that"
                )))
            }
            _ => Ok(secret.value),
        }
    }

    /// Refuses a new sandbox that names a secret which it would lack.
    pub(crate) fn admit_secrets(&self, names: &[String]) -> Result<()> {
        for name in names {
            check_name("secrets", name)?;
            if !self.has_secret(name)? {
                return Err(Error::invalid("secrets", missing(name)));
            }
        }
        Ok(())
    }
}

fn missing(name: &str) -> String {
    match known::is_known(name) {
        true => format!("{name} is not set; export it, or run `belljar secret set {name}`"),
        false => format!("{name} is not stored; run `belljar secret set {name} --host HOST`"),
    }
}

/// A variable of this process, if its hosts are known.
fn from_environment(name: &str) -> Result<Option<Secret>> {
    let Some(value) = variable(name) else { return Ok(None) };
    let Some(hosts) = known::hosts(name)? else { return Ok(None) };
    Ok(Some(Secret { value: clean(name, &value)?, hosts }))
}

fn describe(SealedSecret { name, hosts, updated_at, .. }: SealedSecret) -> SecretInfo {
    SecretInfo { placeholder: placeholder(&name), name, hosts, updated_at }
}

fn parse_hosts(hosts: &[String]) -> Result<Vec<Origin>> {
    hosts.iter().map(|host| host.parse().map_err(|cause| Error::invalid("hosts", cause))).collect()
}

/// The error does not repeat the text, which may be a value that was given in the name's place.
fn check_name(field: &str, name: &str) -> Result<()> {
    let is_name = name.len() <= MAX_NAME
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let rule =
        format!("a secret is named as a variable is, with up to {MAX_NAME} letters, digits and _");
    is_name.then_some(()).ok_or_else(|| Error::invalid(field, rule))
}

/// Without what an editor or `echo` puts around it.
fn clean(field: &str, value: &str) -> Result<String> {
    let value = value.trim_start_matches('\u{feff}').trim();
    if value.len() > MAX_LENGTH {
        Err(Error::invalid(field, "it is longer than 16 KiB"))
    } else if value.contains(char::is_control) {
        Err(Error::invalid(field, "it has a line break or control character, which no header can"))
    } else {
        Ok(value.into())
    }
}
