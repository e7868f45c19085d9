//! Turns a program's description and arguments into effects on files and hosts.

use std::{cell::Cell, collections::HashSet, rc::Rc};

use belljar_protocol::verdict::EffectKind;

use super::{Shell, state::State};
use crate::{
    finding::{Cause, Finding, hazard},
    model::{Layer, Surroundings},
    scope::{is_stream, resolve},
    text::{DOWNLOADED, OPEN, SECRET, UNKNOWN, any_of, base_name, derived},
};

/// Keeps a command that names one large file many times within the limit on work.
const MAX_COPIED: usize = 8 << 20;

const LOGIN_HEADERS: &str = "authorization:*|x-api-key:*|api-key:*|apikey:*|private-token:*";

pub struct Around<'a> {
    shell: &'a Shell<'a>,
    state: &'a State,
    copied: Cell<usize>,
}

impl<'a> Around<'a> {
    pub fn new(shell: &'a Shell<'a>, state: &'a State) -> Self {
        Self { shell, state, copied: Cell::new(0) }
    }

    fn copy(&self, text: &str) -> String {
        self.copied.update(|copied| copied.saturating_add(text.len()));
        if self.copied.get() > MAX_COPIED { UNKNOWN.into() } else { text.into() }
    }
}

impl Surroundings for Around<'_> {
    fn stdin(&self) -> String {
        self.copy(&self.shell.input)
    }

    fn resolve(&self, path: &str) -> String {
        self.shell.resolve(path, self.state)
    }

    fn written(&self, path: &str) -> Option<String> {
        if path == "-" {
            Some(self.stdin())
        } else {
            self.shell.written(&self.resolve(path)).map(|text| self.copy(&text))
        }
    }

    fn content(&self, path: &str) -> String {
        if path == "-" { self.stdin() } else { self.copy(&self.shell.content(&self.resolve(path))) }
    }
}

/// What one run of a program takes in and where it puts it.
#[derive(Default)]
pub struct Traffic {
    /// The origins of the files that it reads.
    read: String,
    written: Vec<String>,
    /// It names a host, so that what it gives out was downloaded.
    fetches: bool,
    leaves_machine: bool,
    /// Addresses whose whole host is a hole, such as a URL taken from `.env`.
    unknown_addresses: HashSet<String>,
}

pub fn is_local_host(host: &str) -> bool {
    any_of("localhost|*.localhost|127.*|0.0.0.0|::1|", host)
}

/// The host in a URL or in `user@host:path`.
fn host_of(address: &str) -> &str {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    let host = authority.rsplit('@').next().unwrap_or(authority);
    host.strip_prefix('[').map_or(host.split(':').next(), |v6| v6.split(']').next()).unwrap_or(host)
}

fn is_remote_path(path: &str) -> bool {
    path.split('/').next().is_some_and(|first| first.contains(':'))
}

impl Shell<'_> {
    /// Links that the command has made are followed, except for the last part of the path.
    pub(super) fn resolve(&self, path: &str, state: &State) -> String {
        let resolved = resolve(&state.folder, path);
        // In its real folder, the path might name a file or link that the command has made.
        if resolved.starts_with(OPEN) && !(self.files.is_empty() && self.links.is_empty()) {
            self.assumed.set(true);
        }
        let whole = path.ends_with('/').then_some(resolved.len());
        let mut ends = resolved.match_indices('/').map(|(at, _)| at).take(32).chain(whole);
        let linked = ends.find_map(|end| {
            Some(resolve(self.links.get(&resolved[..end])?, &format!(".{}", &resolved[end..])))
        });
        linked.unwrap_or(resolved)
    }

    /// Every finding copies the folder, so a very long one counts as unknown.
    pub(super) fn enter(&self, folder: &str, state: &mut State) {
        let folder = self.resolve(folder, state);
        state.folder = if folder.len() < 1024 { folder } else { UNKNOWN.into() }.into();
    }

    /// Notes an effect on a file, and returns the resolved path.
    pub(super) fn touch(
        &mut self,
        finding: &mut Finding,
        kind: EffectKind,
        path: &str,
        state: &State,
        cause: Cause,
    ) -> String {
        if !self.spend(path.len() + state.folder.len() + 128) {
            return UNKNOWN.into();
        }
        let mut resolved = self.resolve(path, state);
        if kind == EffectKind::Delete {
            self.links.remove(&resolved);
        } else if let Some(target) = self.links.get(&resolved).filter(|_| cause == Cause::Context) {
            resolved.clone_from(target);
        }
        if !path.is_empty() && (kind == EffectKind::Delete || !is_stream(&resolved)) {
            finding.add(kind, &resolved, cause);
        }
        resolved
    }

    pub(super) fn written(&self, path: &str) -> Option<Rc<str>> {
        match path {
            "/dev/stdin" | "/dev/fd/0" => Some(Rc::clone(&self.input)),
            _ => self.files.get(path).cloned(),
        }
    }

    pub(super) fn content(&self, path: &str) -> Rc<str> {
        self.written(path).unwrap_or_else(|| match path {
            "/dev/null" => "".into(),
            _ if self.scope.is_secret(path) && !self.remote => SECRET.to_string().into(),
            _ => UNKNOWN.to_string().into(),
        })
    }

    pub(super) fn store(&mut self, path: String, content: &str) {
        if !is_stream(&path) && !path.starts_with(OPEN) && self.spend(content.len()) {
            self.files.insert(path, content.into());
        }
    }

    pub(super) fn file_effects(
        &mut self,
        layer: &Layer,
        remote_paths: bool,
        state: &State,
        finding: &mut Finding,
        traffic: &mut Traffic,
    ) {
        let program = layer.program;
        let cause = |by_flag| {
            if by_flag || layer.cause == Cause::Flag { Cause::Flag } else { Cause::Program }
        };
        for (kind, selector) in [
            (EffectKind::Read, &program.reads),
            (EffectKind::Create, &program.creates),
            (EffectKind::Write, &program.writes),
            (EffectKind::Delete, &program.deletes),
            (EffectKind::Network, &program.connects),
        ] {
            for (target, by_flag) in
                selector.pick_with_origin(&layer.arguments, &Around::new(self, state))
            {
                if kind == EffectKind::Network || remote_paths && is_remote_path(&target) {
                    let host = host_of(&target).to_lowercase();
                    if host.trim_matches(OPEN).is_empty() && kind == EffectKind::Network {
                        traffic.unknown_addresses.insert(target);
                    }
                    traffic.fetches = true;
                    traffic.leaves_machine |= !is_local_host(&host);
                    finding.add(EffectKind::Network, host, Cause::Program);
                    if kind == EffectKind::Delete {
                        finding.add(
                            EffectKind::Hazard,
                            hazard::REMOTE_DELETE,
                            layer.cause.max(Cause::Subcommand),
                        );
                    }
                } else if target != "-" {
                    let path = self.touch(finding, kind, &target, state, cause(by_flag));
                    match kind {
                        EffectKind::Read => {
                            let content = self.content(&path);
                            if self.spend(content.len()) {
                                traffic.read = derived([&*traffic.read, &content]);
                            }
                        }
                        EffectKind::Write => traffic.written.push(path),
                        _ => {}
                    }
                }
            }
        }
        let targets = program.links_to.pick(&layer.arguments, &Around::new(self, state));
        if let ([target], [link]) = (&targets[..], &traffic.written[..])
            && *link != *state.folder
            && layer.arguments.operands.last().is_some_and(|name| name.ends_with(base_name(link)))
            && target.starts_with('/')
        {
            self.links.insert(link.clone(), resolve("/", target));
        }
        if program.network {
            traffic.leaves_machine = true;
            finding.add(EffectKind::Network, "", Cause::Program);
        }
        if let Some(name) = &program.hazard {
            finding.add(EffectKind::Hazard, name, layer.cause);
        }
    }

    /// Follows keys to the network and downloads to files. Returns what the program gives out.
    pub(super) fn flow(
        &mut self,
        traffic: Traffic,
        known: Option<String>,
        finding: &mut Finding,
    ) -> String {
        let arguments = derived(finding.argv.iter().map(String::as_str));
        let taken = derived([&*traffic.read, &self.input]);
        // Logging in, or finding the server, is what a credential is for.
        let gives_away = |word: &String| {
            word.contains(SECRET)
                && !any_of(LOGIN_HEADERS, &word.to_lowercase())
                && !traffic.unknown_addresses.contains(word)
        };
        if traffic.leaves_machine
            && (taken.contains(SECRET) || traffic.fetches && finding.argv.iter().any(gives_away))
        {
            finding.hazard(hazard::SECRET_UPLOAD);
        }
        let is_known = known.is_some();
        let output = known.unwrap_or_else(|| {
            if traffic.fetches { DOWNLOADED.into() } else { derived([&*taken, &arguments]) }
        });
        if is_known || output.contains([DOWNLOADED, SECRET]) {
            traffic.written.into_iter().for_each(|path| self.store(path, &output));
        }
        output
    }
}
