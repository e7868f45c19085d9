//! Invitations, and who is paired with whom.

use std::{fs, net::SocketAddr, time::Duration};

use belljar_protocol::{Code, Error, Result, event::Detail, random_id, sandbox::SandboxSpec};
use belljar_store::{Counted, MachineRecord};
use futures_util::future::join_all;
use http::uri::Authority;
use jiff::Timestamp;
use serde::Serialize;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{
    Machine, Peer,
    calls::{self, Hello, VERSION, Welcome},
    link,
    tls::{Identity, fingerprint},
};
use crate::{Manager, disk};

const SCHEME: &str = "belljar://";
/// In the state folder: where the server last listened for peers.
const ADDRESS_FILE: &str = "peers-address";
const MAX_NAME: usize = 24;
const LONGEST_INVITATION: Duration = Duration::from_hours(7 * 24);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub struct MachineStatus {
    #[serde(flatten)]
    pub machine: MachineRecord,
    /// Why it cannot be reached.
    pub error: Option<String>,
}

impl Manager {
    /// Lets one machine pair with this one, as the peer `name`. The result is secret until it is used.
    pub fn invite(&self, name: &str, address: Option<String>, valid: Duration) -> Result<String> {
        check_name(name)?;
        if valid.is_zero() || valid > LONGEST_INVITATION {
            return Err(Error::invalid("valid", "it must be more than 0, and at most 7 days"));
        } else if self.store().peers()?.iter().any(|peer| peer.name == name) {
            return Err(conflict(format_args!("{name} is paired already; revoke it first")));
        }
        self.room_for(Counted::Peers)?;
        let address = address.map_or_else(|| self.own_address(), Ok)?;
        if !is_address(&address) {
            return Err(Error::invalid("address", format!("{address:?} is not HOST:PORT")));
        }
        let (token, own) = (random_id(16), Identity::of(self.home())?.fingerprint());
        self.store().add_invitation(
            name,
            &fingerprint(token.as_bytes()),
            Timestamp::now() + valid,
        )?;
        Ok(format!("{SCHEME}{token}@{address}/{own}"))
    }

    fn own_address(&self) -> Result<String> {
        let noted = fs::read_to_string(self.home().state().join(ADDRESS_FILE)).ok();
        let address = noted.and_then(|text| text.parse().ok()).or(self.settings().peers.listen);
        match address {
            None => Err(Error::refused(
                "no server listens for peers here; start one with `belljar serve --peers 0.0.0.0:7443`",
            )),
            Some(address) if address.ip().is_unspecified() => {
                let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
                Ok(format!("{host}:{}", address.port()))
            }
            Some(address) => Ok(address.to_string()),
        }
    }

    /// Ends a peer's connections, and refuses it from now on. Its sandboxes stay.
    pub fn revoke(&self, name: &str) -> Result<()> {
        if !self.store().remove_peer(name)? {
            return Err(Error::not_found(format_args!("there is no peer {name:?}")));
        }
        self.note(format!("the peer {name} was revoked"));
        Ok(())
    }

    /// Pairs with the machine that made `invitation`, which is the runtime `name` from now on.
    pub async fn add_machine(&self, name: &str, invitation: &str) -> Result<()> {
        check_name(name)?;
        let parts = || {
            let (token, rest) = invitation.trim().strip_prefix(SCHEME)?.split_once('@')?;
            let (address, pinned) = rest.split_once('/')?;
            (is_address(address) && pinned.len() == 64).then_some((token, address, pinned))
        };
        let (token, address, pinned) = parts().ok_or_else(|| {
            Error::invalid("invitation", "expected all that `belljar remote invite` printed")
        })?;
        let machine = MachineRecord {
            name: name.into(),
            address: address.into(),
            fingerprint: pinned.into(),
        };
        let clashes = |it: &MachineRecord| (it.name == name) != (it.fingerprint == pinned);
        if self.0.runtimes.get(name).is_ok() {
            return Err(conflict(format_args!("there is a runtime {name} already")));
        } else if let Some(other) = self.store().machines(false)?.into_iter().find(clashes) {
            return Err(conflict(format_args!(
                "the machine {} has that name or certificate",
                other.name
            )));
        } else if pinned == Identity::of(self.home())?.fingerprint() {
            return Err(Error::invalid("invitation", "it is for another machine to use"));
        }
        self.room_for(Counted::Machines)?;
        let (_, Welcome { head }) = link::greet(self.home(), &machine, Some(token.into())).await?;
        // Its log has begun anew since an earlier pairing.
        if head < self.store().cursor(&machine.cursor())? {
            self.store().set_cursor(&machine.cursor(), 0)?;
        }
        self.store().put_machine(&machine)?;
        self.note(format!("the machine {name} was paired, at {address}"));
        Ok(())
    }

    /// Without `force`, not one that still has sandboxes of this one's. They would stay there.
    pub async fn remove_machine(&self, name: &str, force: bool) -> Result<()> {
        let machine = self.machines()?.into_iter().find(|it| it.name() == name);
        let machine = machine
            .ok_or_else(|| Error::not_found(format_args!("there is no machine {name:?}")))?;
        machine.catch_up().await.ok();
        let is_its =
            |id: &str| self.machine_of(id).is_ok_and(|it| it.is_some_and(|it| it.name() == name));
        if !force && self.store().sandboxes(None)?.iter().any(|record| is_its(&record.id)) {
            return Err(conflict(format_args!(
                "{name} still has sandboxes; delete them, or use force"
            )));
        }
        self.store().remove_machine(&machine.record)?;
        self.note(format!("the machine {name} was forgotten"));
        Ok(())
    }

    /// Asks each for its news.
    pub async fn machine_statuses(&self) -> Result<Vec<MachineStatus>> {
        let status = async |machine: Machine| {
            let error = machine.catch_up().await.err().map(|error| error.to_string());
            MachineStatus { machine: machine.record, error }
        };
        Ok(join_all(self.machines()?.into_iter().map(status)).await)
    }

    /// The event also wakes a server, to look again at who is paired.
    fn note(&self, text: String) {
        let recorder = self.plain_recorder("", &SandboxSpec::default());
        recorder.record_later(self.actor(), None, Detail::Notice { text });
    }
}

/// Tells a server's peers from strangers.
#[derive(Clone)]
pub struct Doorkeeper {
    manager: Manager,
    acceptor: TlsAcceptor,
}

impl Doorkeeper {
    pub fn new(manager: Manager, address: SocketAddr) -> Result<Self> {
        disk::replace(&manager.home().state().join(ADDRESS_FILE), &address.to_string())?;
        Ok(Self { acceptor: Identity::of(manager.home())?.acceptor()?, manager })
    }

    /// `None` unless it has a paired certificate or a valid invitation. HTTP/2 comes next.
    pub async fn admit(&self, socket: TcpStream) -> Option<(Peer, TlsStream<TcpStream>)> {
        let greet = async {
            let mut stream = self.acceptor.accept(socket).await.ok()?;
            let certificate = fingerprint(stream.get_ref().1.peer_certificates()?.first()?);
            let peer = self.recognize(certificate, calls::hear(&mut stream).await.ok()?);
            let answer = match &peer {
                Ok(_) => self.manager.store().last_seq().map(|head| Welcome { head }),
                Err(refusal) => Err(refusal.clone()),
            };
            calls::say(&mut stream, &answer).await.ok()?;
            Some((peer.ok()?, stream))
        };
        timeout(GREETING_TIMEOUT, greet).await.ok()?
    }

    fn recognize(&self, certificate: String, Hello { version, token }: Hello) -> Result<Peer> {
        let (manager, store) = (&self.manager, self.manager.store());
        if version != VERSION {
            return Err(Error::refused(format_args!(
                "it runs Belljar {VERSION}, and both must run the same"
            )));
        }
        if let Some(token) = token {
            let name = store.redeem_invitation(&fingerprint(token.as_bytes()), &certificate)?;
            manager.acting_as(&format!("peer:{name}")).note(format!("the peer {name} was paired"));
        }
        let known = store.peers()?.into_iter().find(|peer| peer.fingerprint == certificate);
        let cause = "it does not know this machine's certificate, or has revoked it";
        known
            .map(|record| Peer::new(manager, record))
            .ok_or_else(|| Error::new(Code::Forbidden, cause))
    }
}

fn is_address(text: &str) -> bool {
    text.parse::<Authority>().is_ok_and(|it| it.port_u16().is_some() && !text.contains('@'))
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let rule =
        || Error::invalid("name", format!("expected up to {MAX_NAME} letters, digits, - and _"));
    (is_plain && name.len() <= MAX_NAME).then_some(()).ok_or_else(rule)
}

fn conflict(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Conflict, cause)
}
