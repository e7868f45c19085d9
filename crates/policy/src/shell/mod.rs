//! Follows a command as bash would, without running anything, and notes what it would do.

mod braces;
mod builtins;
mod effects;
mod expand;
mod find;
mod flow;
mod guess;
mod inline;
mod launch;
mod simple;
mod state;
mod wrapped;

use std::{
    cell::Cell,
    collections::{BTreeMap, HashSet},
    mem,
    rc::Rc,
};

use belljar_protocol::verdict::EffectKind;
use state::State;

use crate::{
    finding::{Finding, Stage, hazard},
    model::Programs,
    scope::Scope,
    syntax::{self, Command},
    text::OPEN,
};

const MAX_DEPTH: usize = 64;
/// In bytes of text handled. Each command also costs `STEP`, which allows 16,384 of them.
const MAX_WORK: usize = 32 << 20;
const STEP: usize = 2048;

pub struct Found {
    pub findings: Vec<Finding>,
    /// Why some of it could not be followed.
    pub problem: Option<String>,
}

struct Function {
    body: Rc<Command>,
    called: bool,
    /// While it is being followed: how many forks were open when it was called.
    entered_at: Option<usize>,
}

pub struct Shell<'a> {
    programs: &'a Programs,
    scope: &'a Scope,
    stage: Stage,
    findings: Vec<Finding>,
    problem: Option<String>,
    work: usize,
    depth: usize,
    /// The pipelines and background jobs around the current command.
    forks: usize,
    /// The current command runs on another machine.
    remote: bool,
    /// A descriptor is connected to `/dev/tcp`.
    has_socket: bool,
    /// Something was taken for granted that the shell's real folder or variables may overturn.
    assumed: Cell<bool>,
    input: Rc<str>,
    output: String,
    /// The content of files that the command has written, by resolved path.
    files: BTreeMap<String, Rc<str>>,
    /// Where the symbolic links that it has made lead.
    links: BTreeMap<String, String>,
    functions: BTreeMap<String, Function>,
    aliases: BTreeMap<String, String>,
}

impl<'a> Shell<'a> {
    pub fn new(programs: &'a Programs, scope: &'a Scope, stage: Stage) -> Self {
        Self {
            programs,
            scope,
            stage,
            findings: vec![],
            problem: None,
            work: 0,
            depth: 0,
            forks: 0,
            remote: false,
            has_socket: false,
            assumed: Cell::new(false),
            input: "".into(),
            output: String::new(),
            files: BTreeMap::new(),
            links: BTreeMap::new(),
            functions: BTreeMap::new(),
            aliases: BTreeMap::new(),
        }
    }

    pub fn run_text(mut self, text: &str) -> Found {
        let states = self.script(text, State::at(self.scope.folder.as_deref()));
        // A function stays defined in a lasting shell, where a later call shows only its name.
        while self.spend(self.functions.len() * 16)
            && let Some((name, _)) = self.functions.iter().find(|(_, function)| !function.called)
        {
            self.call(&name.clone(), None, states[0].clone());
        }
        if self.scope.folder.is_none() && self.depends_on_the_shell() {
            self.findings.push(Finding { unseen: true, ..Finding::default() });
        }
        self.finish()
    }

    /// Whether other effects might be found in a shell whose folder and variables are known.
    /// Where known effects land is left to the rules.
    fn depends_on_the_shell(&self) -> bool {
        let all = || self.findings.iter();
        let connects =
            || all().flat_map(|found| &found.effects).any(|e| e.kind == EffectKind::Network);
        self.assumed.get()
            || all().flat_map(|found| &found.argv).any(|word| word.contains(OPEN))
            // Whether a file holds keys, or is one that the command writes, depends on its folder.
            || all().any(|found| found.touches_unknown(&[EffectKind::Read])) && connects()
            || all().any(|found| found.touches_unknown(&[EffectKind::Write]))
    }

    pub fn run_process(mut self, argv: Vec<String>) -> Found {
        let state = State::at(self.scope.folder.as_deref());
        let finding = Finding { argv, folder: state.folder.to_string(), ..Finding::default() };
        self.launch(finding, &state, true);
        self.finish()
    }

    fn finish(mut self) -> Found {
        if self.findings.len() > 1 {
            let mut seen = HashSet::new();
            let first: Vec<bool> =
                self.findings.iter().map(|finding| seen.insert(finding)).collect();
            let mut first = first.into_iter();
            self.findings.retain(|_| first.next().unwrap_or(true));
        }
        Found { findings: self.findings, problem: self.problem }
    }

    /// Follows shell text in the given shell.
    fn script(&mut self, text: &str, state: State) -> Vec<State> {
        if !self.spend(text.len() * 2) {
            return vec![state];
        }
        match syntax::parse(text, self.depth) {
            Ok(list) => self.list(&list, vec![state]),
            Err(error) => {
                self.give_up(&error.to_string());
                vec![state]
            }
        }
    }

    fn give_up(&mut self, problem: &str) {
        if self.problem.is_none() {
            self.problem = Some(crate::text::shown(problem));
            let mut finding = Finding::default();
            finding.hazard(hazard::UNPARSED);
            self.findings.push(finding);
        }
    }

    /// Counts work, and tells whether any may still be done.
    fn spend(&mut self, work: usize) -> bool {
        self.work = self.work.saturating_add(work);
        if self.work > MAX_WORK {
            self.give_up("it expands to too many commands or too much text");
        }
        self.work <= MAX_WORK
    }

    /// Goes one level down, within the limits.
    fn nested<T>(&mut self, follow: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth >= MAX_DEPTH {
            self.give_up("it nests too deeply");
            return None;
        }
        self.spend(STEP / 2).then(|| {
            self.depth += 1;
            let result = follow(self);
            self.depth -= 1;
            result
        })
    }

    /// Follows something with its own standard input, and returns what it prints.
    fn captured(&mut self, input: Rc<str>, follow: impl FnOnce(&mut Self)) -> String {
        let outer = (mem::replace(&mut self.input, input), mem::take(&mut self.output));
        follow(self);
        self.input = outer.0;
        mem::replace(&mut self.output, outer.1)
    }

    fn print(&mut self, text: &str) {
        if self.spend(text.len()) {
            self.output.push_str(text);
        }
    }
}
