//! What the interpreter found that a command would do, before any rule is applied.

use belljar_protocol::verdict::EffectKind;

use crate::text::OPEN;

/// One simple command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Finding {
    pub argv: Vec<String>,
    pub folder: String,
    /// Each flag that was given, under all of its spellings.
    pub flags: Vec<String>,
    /// The arguments that are neither flags nor their values, starting with subcommands.
    pub operands: Vec<String>,
    pub effects: Vec<Effect>,
    /// What it does depends on words that are not known until it runs.
    pub unseen: bool,
    /// Set if it is no command, but a call of a third-party MCP server.
    pub tool: Option<Box<ToolCall>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ToolCall {
    pub server: String,
    pub tool: String,
    /// As JSON.
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Effect {
    pub kind: EffectKind,
    /// A resolved path, a host or a hazard's name. Empty when there is none.
    pub target: String,
    pub cause: Cause,
}

/// What brings an effect about. A rule allows an effect only if it is at least as specific.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Program,
    Subcommand,
    Flag,
    /// A redirection, a pipe or inline code.
    Context,
}

impl Finding {
    pub fn program(&self) -> &str {
        self.argv.first().map_or("", |name| crate::text::base_name(name))
    }

    pub fn add(&mut self, kind: EffectKind, target: impl Into<String>, cause: Cause) {
        self.effects.push(Effect { kind, target: target.into(), cause });
    }

    /// Whether it has one of these effects on a path whose start the text does not show.
    pub fn touches_unknown(&self, kinds: &[EffectKind]) -> bool {
        self.effects.iter().any(|e| kinds.contains(&e.kind) && e.target.starts_with(OPEN))
    }

    pub fn hazard(&mut self, name: &str) {
        self.add(EffectKind::Hazard, name, Cause::Context);
    }
}

/// The hazards that come from how commands are combined, and so from no program's description.
pub mod hazard {
    pub const DOWNLOAD_RUN: &str = "download-run";
    pub const SECRET_UPLOAD: &str = "secret-upload";
    pub const REVERSE_SHELL: &str = "reverse-shell";
    pub const FORK_BOMB: &str = "fork-bomb";
    pub const DATABASE_DELETE: &str = "database-delete";
    pub const REMOTE_DELETE: &str = "remote-delete";
    pub const UNSEEN_CODE: &str = "unseen-code";
    pub const UNPARSED: &str = "unparsed";
}

/// When a command is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// As text, before any of it runs.
    Text,
    /// As a real process, at the exec gate.
    Exec,
    /// As a call of the file API.
    File,
    /// As a call of a third-party MCP server's tool.
    Tool,
}
