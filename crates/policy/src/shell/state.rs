//! What is known of a shell at one point of one path through a command.

use std::rc::Rc;

use rpds::RedBlackTreeMap;

use crate::text::{UNKNOWN, derived};

/// More paths than this are merged, and forget what they disagree on.
const MAX_PATHS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    /// Resolved, or a hole.
    pub folder: Rc<str>,
    /// What `popd` returns to.
    pub pushed: Vec<Rc<str>>,
    /// What the command itself has set. An ordinary variable is an array of one. Paths share
    /// the tree, so a script's time grows with its length, and not with the square of that.
    pub variables: Rc<RedBlackTreeMap<Rc<str>, Rc<[String]>>>,
    /// `$0`, `$1`..., when known.
    pub parameters: Option<Rc<[String]>>,
    /// It has passed `exit` or `return`.
    pub ended: bool,
}

impl State {
    pub fn at(folder: Option<&str>) -> Self {
        let folder = folder.map_or_else(|| UNKNOWN.to_string().into(), Rc::from);
        Self { folder, pushed: vec![], variables: Rc::default(), parameters: None, ended: false }
    }

    pub fn set(&mut self, name: &str, values: Vec<String>) {
        Rc::make_mut(&mut self.variables).insert_mut(name.into(), values.into());
    }

    fn absorb(&mut self, other: &Self) {
        if self.folder != other.folder {
            self.folder = UNKNOWN.to_string().into();
        }
        if self.parameters != other.parameters {
            self.parameters = None;
        }
        let own = Rc::clone(&self.variables);
        // Both are in order, so one pass pairs them.
        let (mut ours, mut theirs) = (own.iter().peekable(), other.variables.iter().peekable());
        while let Some(name) = ours.peek().into_iter().chain(theirs.peek()).map(|it| it.0).min() {
            let values = [&mut ours, &mut theirs]
                .map(|side| side.next_if(|it| it.0 == name).map(|(_, values)| values));
            if values[0] != values[1] {
                let sources = values.into_iter().flatten().flat_map(|values| values.iter());
                self.set(name, vec![derived(sources.map(String::as_str))]);
            }
        }
    }
}

/// Joins paths. Those that ended are dropped unless all did, so that no command goes unjudged.
pub fn join(states: impl IntoIterator<Item = State>) -> Vec<State> {
    let mut states: Vec<State> = states.into_iter().collect();
    if states.len() == 1 {
        return states;
    }
    if states.iter().any(|state| !state.ended) {
        states.retain(|state| !state.ended);
    }
    let mut joined = Vec::<State>::new();
    for state in states {
        if joined.contains(&state) {
            continue;
        }
        match joined.get_mut(MAX_PATHS - 1) {
            Some(last) => last.absorb(&state),
            None => joined.push(state),
        }
    }
    joined
}
