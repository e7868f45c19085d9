//! Short-lived credentials for URLs. A ticket is signed rather than stored, so issuing any number
//! costs no memory; a restart ends them all.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use belljar_protocol::{random_id, wire};
use serde::{Serialize, de::DeserializeOwned};

use super::Caller;

const FOR_THE_API: &str = "api";

pub struct Tickets {
    secret: [u8; 32],
    /// Expiry counts from here, so that setting the clock revives no ticket.
    epoch: Instant,
    pub lifetime: Duration,
}

impl Tickets {
    pub fn new(lifetime: Duration) -> Self {
        let secret = blake3::hash(random_id(32).as_bytes()).into();
        Self { secret, epoch: Instant::now(), lifetime }
    }

    pub(super) fn issue(&self, holder: &Caller) -> String {
        self.seal(FOR_THE_API, holder, self.lifetime)
    }

    pub(super) fn holder(&self, ticket: &str) -> Option<Caller> {
        self.unseal(FOR_THE_API, ticket)
    }

    /// Signs `content`, which stays readable, for one `purpose`.
    pub fn seal(&self, purpose: &str, content: &impl Serialize, lifetime: Duration) -> String {
        let claims = wire::to_json(&(purpose, content, self.epoch.elapsed() + lifetime));
        let signature = blake3::keyed_hash(&self.secret, &claims);
        BASE64_URL_SAFE_NO_PAD.encode([&signature.as_bytes()[..], &claims].concat())
    }

    pub fn unseal<T: DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Option<T> {
        let (made_for, content, expiry): (String, T, Duration) =
            serde_json::from_slice(&self.claims(sealed)?).ok()?;
        (made_for == purpose && self.epoch.elapsed() < expiry).then_some(content)
    }

    /// What this server signed, whatever its purpose and age.
    pub(super) fn claims(&self, sealed: &str) -> Option<Vec<u8>> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let (signature, claims) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        (blake3::keyed_hash(&self.secret, claims) == *signature).then(|| claims.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn holder() -> Caller {
        Caller {
            name: "someone".into(),
            sandbox: Some("one".into()),
            key_id: None,
            session: None,
            by_ticket: true,
            disable: Vec::new(),
        }
    }

    #[test]
    fn no_byte_of_a_ticket_can_be_changed() {
        let tickets = Tickets::new(HOUR);
        let ticket = tickets.issue(&holder());
        assert_eq!(tickets.holder(&ticket), Some(holder()));
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(ticket).unwrap();
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 1;
            assert_eq!(tickets.holder(&BASE64_URL_SAFE_NO_PAD.encode(changed)), None);
        }
    }

    #[test]
    fn a_ticket_ends_with_its_lifetime_and_its_server() {
        let brief = Tickets::new(Duration::ZERO);
        assert_eq!(brief.holder(&brief.issue(&holder())), None);
        assert_eq!(Tickets::new(HOUR).holder(&Tickets::new(HOUR).issue(&holder())), None);
    }
}
