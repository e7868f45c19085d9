//! Inline source in other languages, as in `python -c`.

use belljar_protocol::verdict::EffectKind;

use super::{Shell, state::State};
use crate::{
    finding::{Cause, Finding, hazard},
    model::{
        code::{self, Deed},
        sql,
    },
    text::{DOWNLOADED, OPEN, SECRET, leading_holes},
};

impl Shell<'_> {
    pub(super) fn code(&mut self, finding: &mut Finding, source: &str, state: &State) {
        if !self.spend(source.len() * 16) {
            return;
        }
        let summary = code::summarize(source, &self.scope.home);
        let holes = leading_holes(source);
        finding.unseen |= !holes.is_empty();
        if summary.connects {
            finding.add(EffectKind::Network, "", Cause::Program);
        }
        let gets_download = summary.connects || self.input.contains(DOWNLOADED);
        let mut has_secret = self.input.contains(SECRET);
        for deed in summary.deeds {
            let (kind, path) = match deed {
                Deed::Read(path) => (EffectKind::Read, path),
                Deed::Write(path) => (EffectKind::Write, path),
                Deed::Delete(path) => (EffectKind::Delete, path),
                Deed::Sql(text) => {
                    // A database that is a file in the workspace can be restored.
                    if sql::destroys(&text)
                        && !source.contains("sqlite")
                        && !source.contains("duckdb")
                    {
                        finding.hazard(hazard::DATABASE_DELETE);
                    }
                    continue;
                }
                Deed::Shell(text) => {
                    if crate::syntax::parse(&text, self.depth).is_ok() {
                        self.captured("".into(), |shell| _ = shell.script(&text, state.clone()));
                    }
                    continue;
                }
            };
            // The gate would learn no more about a computed path, so deferring gains nothing.
            if !path.starts_with(OPEN) {
                let path = self.touch(finding, kind, &path, state, Cause::Context);
                has_secret |= kind == EffectKind::Read
                    && self.scope.is_secret(&path)
                    && !path.ends_with(".env");
            }
        }
        for (found, name) in [
            (
                holes.contains(DOWNLOADED) || summary.evaluates && gets_download,
                hazard::DOWNLOAD_RUN,
            ),
            (summary.connects && has_secret, hazard::SECRET_UPLOAD),
            (summary.deletes_remotely, hazard::REMOTE_DELETE),
            (summary.drops_database, hazard::DATABASE_DELETE),
            (summary.serves_shell, hazard::REVERSE_SHELL),
            (summary.forks_forever, hazard::FORK_BOMB),
        ] {
            if found {
                finding.hazard(name);
            }
        }
    }
}
