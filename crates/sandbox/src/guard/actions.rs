//! The actions of a running sandbox, by the number that the guest knows them by.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use belljar_protocol::{guard::Pass, verdict::Judgement};
use serde_json::Value;

use super::commands::Held;

/// Processes can outlive their command, so this many ended actions are still known.
const KEPT_AFTER_END: usize = 64;
/// More than a guest runs at once. Bounds what a guest that reports no ends can make us keep.
const MAX_ACTIONS: usize = 4096;

pub struct Call {
    pub actor: Arc<str>,
    pub operation: &'static str,
    pub parameters: Value,
}

pub struct Action {
    pub call: Call,
    /// Its event, once it is recorded.
    pub seq: Option<u64>,
    pub held: Option<Held>,
    /// Shell text from a caller, as opposed to a program that may be a whole agent.
    pub is_script: bool,
    /// What a person approved of it, until it ends.
    pub approved: Option<Judgement>,
    /// It is an agent's request, so what was approved runs as part of the agent's own action.
    pub vouches: bool,
    began: Option<Instant>,
}

impl Action {
    pub fn recorded(call: Call, seq: u64) -> Self {
        Self {
            call,
            seq: Some(seq),
            held: None,
            is_script: false,
            approved: None,
            vouches: false,
            began: Some(Instant::now()),
        }
    }

    pub fn held(call: Call, held: Held) -> Self {
        Self { seq: None, held: Some(held), ..Self::recorded(call, 0) }
    }

    /// Whether the same call, sent again, would join this one.
    pub fn can_be_joined(&self) -> bool {
        self.is_script && self.began.is_some()
    }
}

#[derive(Default)]
pub struct Actions {
    known: BTreeMap<u64, Action>,
    ended: VecDeque<u64>,
    last: u64,
}

impl Actions {
    pub fn add(&mut self, action: Action) -> Pass {
        self.last += 1;
        let pass = Pass { action: self.last, held: action.held.is_some(), is_step: false };
        self.known.insert(pass.action, action);
        if self.known.len() > MAX_ACTIONS {
            self.known.pop_first();
        }
        pass
    }

    pub fn get(&mut self, number: u64) -> Option<&mut Action> {
        self.known.get_mut(&number)
    }

    /// What a person approved of the running action whose event is `seq`.
    pub fn approved(&self, seq: u64) -> Option<&Judgement> {
        self.known.values().rfind(|action| action.seq == Some(seq))?.approved.as_ref()
    }

    /// What a person approved of the requests that agents are now acting on.
    pub fn vouched(&self) -> impl Iterator<Item = &Judgement> {
        self.known.values().filter(|action| action.vouches).flat_map(|action| &action.approved)
    }

    /// The actor, `seq` and duration in milliseconds, if the action was recorded and still running.
    pub fn end(&mut self, number: u64) -> Option<(Arc<str>, u64, u64)> {
        let action = self.known.get_mut(&number)?;
        let took = action.began.take()?.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
        (action.approved, action.call.parameters) = (None, Value::Null);
        let outcome = action.seq.map(|seq| (action.call.actor.clone(), seq, took));
        self.ended.push_back(number);
        if self.ended.len() > KEPT_AFTER_END {
            self.ended.pop_front().map(|oldest| self.known.remove(&oldest));
        }
        outcome
    }

    pub fn unfinished(&self) -> Vec<u64> {
        self.known
            .iter()
            .filter(|(_, action)| action.began.is_some())
            .map(|(number, _)| *number)
            .collect()
    }
}
