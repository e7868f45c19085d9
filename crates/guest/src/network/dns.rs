//! Answers DNS queries (RFC 1035) with stand-in addresses. No query is forwarded.

use std::{net::Ipv4Addr, rc::Rc, sync::Arc};

use belljar_protocol::network::Wish;
use tokio::{net::UdpSocket, sync::Semaphore, task::spawn_local};

use super::Network;
use crate::guard::{Action, Client};

pub const PORT: u16 = 53;
const HEADER: usize = 12;
/// A header, the longest name and its type. Anything after that is ignored.
const MAX_QUERY: usize = 512;
/// Type A in class IN.
const ADDRESS: [u8; 4] = [0, 1, 0, 1];
const SECONDS_TO_LIVE: u32 = 10;
const QUERIES_AT_ONCE: usize = 128;
/// Each holds a descriptor.
const MAX_ASKERS: usize = 32;

enum Answer {
    Address(Ipv4Addr),
    NoRecords,
    NoSuchName,
}

struct Query {
    /// The header and the question, which the reply repeats.
    start: Vec<u8>,
    name: String,
}

impl Query {
    fn parse(packet: &[u8]) -> Option<Self> {
        // A standard query, with one question.
        let [_, _, 0..=7, _, 0, 1, ..] = packet else { return None };
        let (mut labels, mut at) = (Vec::new(), HEADER);
        while let length @ 1.. = usize::from(*packet.get(at)?) {
            labels.push(String::from_utf8_lossy(packet.get(at + 1..=at + length)?));
            at += 1 + length;
        }
        Some(Self {
            start: packet.get(..at + 5)?.into(),
            name: labels.join(".").to_ascii_lowercase(),
        })
    }

    fn reply(self, answer: &Answer) -> Vec<u8> {
        let mut reply = self.start;
        // A response from a server that recurses. Whether that was asked for is repeated.
        reply[2] = 0x80 | reply[2] & 1;
        reply[3] = 0x80 | if matches!(answer, Answer::NoSuchName) { 3 } else { 0 };
        reply[6..HEADER].fill(0);
        if let Answer::Address(address) = answer {
            reply[7] = 1;
            let questions_name = [0xc0, 12];
            let life = SECONDS_TO_LIVE.to_be_bytes();
            reply.extend(
                [&questions_name[..], &ADDRESS, &life, &[0, 4], &address.octets()].concat(),
            );
        }
        reply
    }
}

impl Network {
    /// Notes whose query will come from `port`, to record it with its action and explain a refusal.
    pub(super) fn expect_query(&self, port: u16, client: Client) {
        let mut askers = self.askers.borrow_mut();
        askers.push_front((port, client.into()));
        askers.truncate(MAX_ASKERS);
    }

    pub(super) async fn serve_names(self: Rc<Self>, socket: UdpSocket) {
        let (socket, turns) = (Rc::new(socket), Arc::new(Semaphore::new(QUERIES_AT_ONCE)));
        let mut packet = [0; MAX_QUERY];
        while let Ok(turn) = turns.clone().acquire_owned().await {
            let Ok((length, from)) = socket.recv_from(&mut packet).await else { continue };
            let Some(query) = Query::parse(&packet[..length]) else { continue };
            let (network, socket) = (self.clone(), socket.clone());
            spawn_local(async move {
                let answer = match query.start.ends_with(&ADDRESS) {
                    true => network.find(&query.name, from.port()).await,
                    false => Answer::NoRecords,
                };
                socket.send_to(&query.reply(&answer), from).await.ok();
                drop(turn);
            });
        }
    }

    async fn find(&self, name: &str, from_port: u16) -> Answer {
        if name == "localhost" || name.ends_with(".localhost") {
            return Answer::Address(Ipv4Addr::LOCALHOST);
        }
        let client = self.askers.borrow().iter().find(|(port, _)| *port == from_port).cloned();
        let action = match &client {
            Some((_, client)) => client.action.clone(),
            None => Action::nameless(&self.guard),
        };
        match (self.wish(&action, Wish::Name(name.into())).await, client) {
            (Ok(_), _) => return Answer::Address(self.names.borrow_mut().address_of(name)),
            (Err(reason), Some((_, client))) => self.explain(&client, reason).await,
            (Err(_), None) => {}
        }
        Answer::NoSuchName
    }
}

#[test]
fn a_cut_query_is_ignored() {
    let packet = b"ID\x01\x00\0\x01\0\0\0\0\0\0\x01A\x04test\0\0\x01\0\x01";
    assert_eq!(Query::parse(packet).unwrap().name, "a.test");
    assert!((0..packet.len()).all(|length| Query::parse(&packet[..length]).is_none()));
}

#[test]
fn fuzz_a_reply_repeats_its_question() {
    let seed = b"ID\x01\x00\0\x01\0\0\0\0\0\x01\x01A\x04test\0\0\x01\0\x01\0\0\x29";
    belljar_fuzz::bytes(&[seed], |packet| {
        let Some(query) = Query::parse(packet) else { return };
        let end = query.start.len();
        let reply = query.reply(&Answer::Address(Ipv4Addr::LOCALHOST));
        assert_eq!((&reply[..2], &reply[HEADER..end]), (&packet[..2], &packet[HEADER..end]));
    });
}
