//! Command text or argv in, verdict out. This crate does no I/O.
//!
//! `syntax` parses bash. `shell` walks the tree as bash would, without running anything, and asks
//! `model` what each program does. `judge` applies the rules to what was found.

mod coverage;
mod document;
mod finding;
mod judge;
mod many;
mod model;
pub mod network;
mod paths;
mod rule;
mod scope;
mod shell;
mod syntax;
mod text;

pub use belljar_protocol::verdict::{
    EffectKind, JudgedCommand, JudgedEffect, Judgement, Risk, Verdict,
};
use belljar_protocol::{format::Version, hub::CallTool};
pub use coverage::covers;
use document::Document;
pub use document::{LoadError, Profile, from_yaml};
use finding::{Cause, Finding, Stage, ToolCall};
use model::Programs;
use network::NetworkMode;
pub use network::NetworkRules;
use rule::Rule;
pub use scope::Scope;
use shell::Shell;
pub use syntax::{SyntaxError, check_syntax};
pub use text::wildcard;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileEffect {
    Read,
    Write,
    Delete,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// The user's rules, then those of the profiles that they extend.
    rules: Vec<Rule>,
    programs: Programs,
    hidden: Vec<String>,
    network: NetworkRules,
    off: bool,
    read_only: bool,
}

impl Policy {
    pub fn profile(profile: Profile) -> Self {
        Self::new(Document { extends: profile, ..Document::default() })
    }

    pub fn from_yaml(text: &str) -> Result<Self, LoadError> {
        // A file caught halfway through being saved must not loosen the policy to the default.
        let document = from_yaml::<Option<Document>>(text)?.ok_or_else(|| LoadError {
            line: 1,
            column: 1,
            cause: "the policy is empty; write `extends: dev` for the default".into(),
            snippet: String::new(),
        })?;
        document.check_hazards(text)?;
        Ok(Self::new(document))
    }

    fn new(document: Document) -> Self {
        let Document { version: Version, extends, mut rules, programs, hide, network } = document;
        let off = extends == Profile::Off && rules.is_empty();
        let base = extends.document();
        rules.extend(base.rules);
        let implied = (!network.allow.is_empty()).then_some(NetworkMode::AllowList);
        Self {
            rules,
            programs: Programs::with(programs),
            hidden: hide.into_iter().map(|path| path.0).collect(),
            network: NetworkRules {
                mode: network.mode.or(implied).or(base.network.mode).unwrap_or_default(),
                allow: network.allow,
                deny: network.deny,
                otherwise: network.otherwise.or(base.network.otherwise).unwrap_or_default(),
            },
            off,
            read_only: extends == Profile::ReadOnly,
        }
    }

    pub fn json_schema() -> serde_json::Value {
        schemars::schema_for!(Document).to_value()
    }

    /// Judges a whole shell command, before any of it runs.
    pub fn judge_text(&self, scope: &Scope, text: &str) -> Judgement {
        let found = Shell::new(&self.programs, scope, Stage::Text).run_text(&text::disarmed(text));
        self.judge(scope, Stage::Text, &found.findings, found.problem.as_deref())
    }

    /// Judges one real process; never `Defer`. `program` is the path given to `execve`, and `argv`
    /// starts with `argv[0]`. What the process goes on to start is left to the gate.
    pub fn judge_exec(&self, scope: &Scope, program: &str, argv: &[String]) -> Judgement {
        // A multi-call binary goes by argv[0]. Any other program is what its file says.
        let multi_call = text::any_of(
            "busybox|toybox|coreutils|exe|[0-9]|[0-9][0-9]|",
            text::base_name(program),
        );
        let name = argv.first().filter(|_| multi_call).map_or(program, String::as_str);
        let words = [name].into_iter().chain(argv.iter().skip(1).map(String::as_str));
        let argv = words.map(text::disarmed).collect();
        let found = Shell::new(&self.programs, scope, Stage::Exec).run_process(argv);
        self.judge(scope, Stage::Exec, &found.findings, found.problem.as_deref())
    }

    /// Judges a call of the file API; never `Defer`. Relative paths start at the scope's folder,
    /// or else at the workspace.
    pub fn judge_file(
        &self,
        scope: &Scope,
        touched: &[(FileEffect, impl AsRef<str>)],
    ) -> Judgement {
        let folder = scope.folder.as_deref().unwrap_or(belljar_protocol::WORKSPACE);
        let mut finding = Finding { folder: folder.into(), ..Finding::default() };
        for (effect, path) in touched {
            let kind = match effect {
                FileEffect::Read => EffectKind::Read,
                FileEffect::Write => EffectKind::Write,
                FileEffect::Delete => EffectKind::Delete,
            };
            finding.add(
                kind,
                scope::resolve(folder, &text::disarmed(path.as_ref())),
                Cause::Context,
            );
        }
        self.judge(scope, Stage::File, &[finding], None)
    }

    /// Judges a call of a third-party MCP server's tool; never `Defer`.
    pub fn judge_tool(&self, scope: &Scope, call: &CallTool) -> Judgement {
        let CallTool { server, tool, arguments } = call;
        let arguments = serde_json::json!(arguments).to_string();
        let tool = Some(ToolCall { server: server.clone(), tool: tool.clone(), arguments }.into());
        let argv = vec![text::disarmed(&call.label())];
        let mut finding = Finding { argv, tool, ..Finding::default() };
        finding.add(EffectKind::Run, "", Cause::Program);
        self.judge(scope, Stage::Tool, &[finding], None)
    }

    /// Paths and globs, relative to the workspace, that the sandbox must not be able to open.
    pub fn hidden(&self) -> &[String] {
        &self.hidden
    }

    /// Whether the workspace, mounts and volumes are to be mounted read-only.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    pub fn network(&self) -> &NetworkRules {
        &self.network
    }

    /// Whether a read can be stopped for its path.
    pub fn minds_read_paths(&self) -> bool {
        self.rules.iter().any(Rule::names_read_paths)
            && self.rules.iter().any(Rule::may_stop_reading)
    }

    /// Whether every command, process and file call is allowed. Hiding and network rules remain.
    pub fn is_off(&self) -> bool {
        self.off
    }
}
