//! Whether a name may be looked up or a destination reached: first by name, then by a person if the
//! policy asks, then by each address.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use belljar_policy::network::{NetworkMode, NetworkRules, Otherwise};
use belljar_protocol::{
    approval::{About, ApprovalState},
    event::Detail,
    guard::Decision,
    network::{Endpoint, Way},
    sandbox::Network as Mode,
    verdict::{Judgement, Risk, Verdict},
};
use ipnet::IpNet;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

use super::{Asker, Failure, Meter, Network, lock};
use crate::guard::{
    approvals::{Asked, Question, Request},
    words,
};

const OPEN_UP: &str =
    "The user can start it with `--network public`, or change `network.mode` in the policy.";
/// Long enough for the connection that follows a look-up.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 256;
/// Each takes a thread, from a pool that all sandboxes share.
const LOOKUPS_AT_ONCE: usize = 8;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(20);
/// Behind a proxy, the host's own resolver may never answer.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// A destination that may be dialled, and is recorded. Only [`Network::clear`] makes one.
pub struct Cleared {
    pub destination: Endpoint,
    /// Empty if only a proxy knows them.
    pub addresses: Vec<IpAddr>,
    pub meter: Meter,
}

pub struct Resolver {
    remembered: Mutex<HashMap<String, (Instant, Vec<IpAddr>)>>,
    turns: Arc<Semaphore>,
}

impl Default for Resolver {
    fn default() -> Self {
        Self { remembered: Mutex::default(), turns: Semaphore::new(LOOKUPS_AT_ONCE).into() }
    }
}

impl Network {
    /// The policy's rules as they now stand, under the sandbox's own mode.
    pub(super) fn rules(&self) -> NetworkRules {
        let mut rules = self.guard.policy().network().clone();
        rules.mode = match self.access.mode {
            None => rules.mode,
            Some(Mode::None) => NetworkMode::None,
            Some(Mode::AllowList) => NetworkMode::AllowList,
            Some(Mode::Public) => NetworkMode::Public,
        };
        rules
    }

    /// A query can carry data, so only a name that is allowed unasked is really looked up.
    pub(super) async fn decide_name(&self, asker: &Asker, name: &str) -> Decision {
        let (rules, routing) = (self.rules(), self.routes.current());
        if !is_host(name) {
            return Decision::Refuse(String::new());
        } else if routing.maps(name) {
            return Decision::Proceed;
        } else if !rules.may_resolve(name) {
            self.write(asker, &Detail::Lookup { name: name.into(), verdict: Verdict::Deny }).ok();
            let cause = match rules.mode {
                NetworkMode::None => format!("this sandbox has no network. {OPEN_UP}"),
                NetworkMode::Public => "the policy lists it under `network.deny`.".into(),
                NetworkMode::AllowList => {
                    "the policy allows no connection to it. The user can add \
                                           it to `network.allow`, unless `network.deny` has it."
                        .into()
                }
            };
            return Decision::Refuse(format!("belljar: {name} was not looked up, as {cause}"));
        }
        let unasked = NetworkRules { otherwise: Otherwise::Deny, ..rules }.may_resolve(name);
        if !unasked || routing.upstream_for(name).is_some() || self.proxies.may_carry(name) {
            return Decision::Proceed;
        }
        match self.look_up(asker, name, LOOKUP_TIMEOUT).await {
            Ok(addresses) if addresses.is_empty() => Decision::Refuse(String::new()),
            Ok(_) => Decision::Proceed,
            Err(failure) => Decision::Refuse(failure.text()),
        }
    }

    /// `proxied` tells that the sandbox's own upstream proxy would make the connection.
    pub(super) async fn clear(
        &self,
        asker: &mut Asker,
        destination: Endpoint,
        proxied: bool,
    ) -> Result<Cleared, Failure> {
        let Endpoint { host, port } = &destination;
        if !is_host(host) {
            return Err(Failure::Unreachable("that is not a host's name or address.".into()));
        }
        let rules = self.rules();
        let decision = rules.decide(Some(host), *port);
        let stopped = match decision.verdict {
            Verdict::Ask => self.ask(asker, &destination, decision.reason).await.err(),
            Verdict::Deny if rules.mode == NetworkMode::None => {
                Some(format!("belljar: {} {OPEN_UP}", decision.reason))
            }
            Verdict::Deny => Some(format!("belljar: {}", decision.reason)),
            _ => None,
        };
        if let Some(text) = stopped {
            return Err(self.refuse(asker, Way::Out, &destination, text));
        }

        let proxied = proxied || self.proxies.for_destination(&destination).is_some();
        let patience = if proxied { PROXIED_LOOKUP_TIMEOUT } else { LOOKUP_TIMEOUT };
        let (mut addresses, name) = match host.parse() {
            Ok(address) => (vec![address], None),
            Err(_) => (self.look_up(asker, host, patience).await?, Some(host.as_str())),
        };
        let (rules, mut objection) = (self.rules(), None);
        let own = belljar_linux::interfaces::addresses().map_err(|error| {
            Failure::Unreachable(format!("the host's own addresses cannot be listed: {error}."))
        })?;
        let own: Vec<_> = own.into_iter().flat_map(|(ip, length)| IpNet::new(ip, length)).collect();
        addresses.retain(|address| {
            let denial = |rules: &NetworkRules| {
                let decision = rules.decide_address(name, SocketAddr::new(*address, *port), &own);
                (decision.verdict == Verdict::Deny).then_some(decision.reason)
            };
            let withheld = self.access.offered.as_ref().and_then(denial).map(|_| {
                format!(
                    "The connection to {host}, port {port}, is refused: {address} is not public. \
                     The user of the machine that runs this sandbox can add it to `peers.network`."
                )
            });
            let reason = withheld.or_else(|| denial(&rules));
            let passes = reason.is_none();
            objection = objection.take().or(reason);
            passes
        });
        // A proxy picks the address itself, so all must pass.
        if let Some(reason) = objection.filter(|_| proxied || addresses.is_empty()) {
            return Err(self.refuse(asker, Way::Out, &destination, format!("belljar: {reason}")));
        } else if addresses.is_empty() && !proxied {
            return Err(Failure::Unreachable(format!("no address was found for {host}.")));
        }
        let meter = self.record(asker, Way::Out, &destination)?;
        Ok(Cleared { destination, addresses, meter })
    }

    /// Empty if the name has no address, or the resolver does not tell.
    async fn look_up(
        &self,
        asker: &Asker,
        name: &str,
        patience: Duration,
    ) -> Result<Vec<IpAddr>, Failure> {
        let Resolver { remembered, turns } = &self.resolver;
        let is_fresh = |(found, _): &(Instant, _)| found.elapsed() < REMEMBERED_FOR;
        if let Some((_, addresses)) = lock(remembered).get(name).filter(|entry| is_fresh(entry)) {
            return Ok(addresses.clone());
        }
        self.write(asker, &Detail::Lookup { name: name.into(), verdict: Verdict::Allow })?;
        let found = timeout(patience, async {
            let (turn, name) = (turns.clone().acquire_owned().await, name.to_owned());
            // The thread keeps its turn, as it cannot be cancelled.
            spawn_blocking(move || (name, 0).to_socket_addrs().inspect(|_| drop(turn))).await
        });
        let found = found.await;
        // A failure may be over at once, but a resolver that is silent is not asked again soon.
        let is_lasting = matches!(found, Err(_) | Ok(Ok(Ok(_))));
        let found = found.into_iter().flatten().flatten().flatten();
        let addresses: Vec<_> = found.map(|address| address.ip()).collect();
        let mut remembered = lock(remembered);
        remembered.retain(|_, entry| is_fresh(entry));
        if is_lasting && remembered.len() < MAX_REMEMBERED {
            remembered.insert(name.into(), (Instant::now(), addresses.clone()));
        }
        Ok(addresses)
    }

    /// One answer holds for all connections that the same action makes to `destination`.
    async fn ask(
        &self,
        asker: &mut Asker,
        destination: &Endpoint,
        reason: String,
    ) -> Result<(), String> {
        if asker.action.is_some_and(|seq| self.guard.approved_contact(seq, &destination.host)) {
            return Ok(());
        } else if asker.line.is_none() {
            return Err(format!("belljar: it would need approval. {reason}"));
        }
        let identity = format!("connection to {destination} by {:?}", asker.action);
        let question = Question {
            about: About::Connection,
            actor: asker.actor.clone(),
            action: asker.action,
            subject: destination.to_string(),
            folder: None,
            judgement: Judgement {
                verdict: Verdict::Ask,
                reason,
                risk: Risk::Medium,
                ..Judgement::default()
            },
        };
        let request = match self.guard.approvals.ask_jointly(&identity, question).0 {
            Asked::Granted => return Ok(()),
            Asked::Refused(reason) => return Err(reason),
            Asked::Waiting(request) => request,
        };
        if request.is_pending() {
            asker.tell(Decision::Wait(words::waiting(&request.approval())));
        }
        *lock(&self.waiting).entry(identity.clone()).or_default() += 1;
        let waiter = Waiter { network: self, identity, request };
        tokio::select! {
            biased;
            outcome = waiter.request.outcome() => outcome,
            _ = &mut asker.line.as_mut().expect("checked above").withdrawn => {
                Err("belljar: the process ended before a person answered.".into())
            }
        }
    }
}

/// The last to leave withdraws a request that nobody has answered.
struct Waiter<'a> {
    network: &'a Network,
    identity: String,
    request: Request,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let (mut waiting, approvals) = (lock(&self.network.waiting), &self.network.guard.approvals);
        waiting.entry(self.identity.clone()).and_modify(|count| *count -= 1);
        if waiting.get(&self.identity) == Some(&0) {
            waiting.remove(&self.identity);
            approvals.withdraw(&self.request);
            let state = self.request.approval().state;
            if matches!(state, ApprovalState::Withdrawn | ApprovalState::Expired) {
                approvals.use_up(&self.identity);
            }
        }
    }
}

/// Whether `text` is an address or a name, and so safe in a query, a request line or the log.
pub fn is_host(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    text.parse::<IpAddr>().is_ok() || text.len() <= 253 && text.split('.').all(is_label)
}

#[test]
fn only_names_and_addresses_are_hosts() {
    for host in ["example.com", "_srv.a-b", "192.0.2.1", "2001:db8::1"] {
        assert!(is_host(host), "{host}");
    }
    for text in ["", "a..b", "a b", "a\r\nHost: b", "a/b", "a@b", "a\0", &"a.".repeat(200)] {
        assert!(!is_host(text), "{text:?}");
    }
}
