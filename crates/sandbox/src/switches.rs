//! Switches capabilities, operations and tools off. Each comes down to the names of operations.

use std::{env, sync::Arc};

use belljar_protocol::{Code, Error, Info, Operation, Result, Visitor, visit_operations};

/// The operations that a tool stands for, or `None` if there is no such tool.
pub type ToolOperations = fn(&str) -> Option<Vec<&'static str>>;

/// Each with the groups of operations and routes that it stands for.
const CAPABILITIES: &[(&str, &[&str])] = &[
    ("shell", &["shell", "bash", "sandbox.add_hook"]),
    ("files", &["file", "convert", "skills.register"]),
    ("code", &["code", "jupyter", "nodejs"]),
    ("browser", &["browser", "desktop"]),
    (
        "desktop",
        &[
            "desktop.screenshot",
            "desktop.action",
            "desktop.configure",
            "desktop.record",
            "desktop.vnc",
        ],
    ),
    ("previews", &["network.connect"]),
    ("editor", &["editor"]),
    ("jupyterlab", &["jupyter.lab"]),
    ("mcp", &["mcp", "hub"]),
    ("hub", &["hub"]),
    ("undo", &["steps"]),
];
/// AIO's variables, and what each switches off.
const VARIABLES: &[(&str, &str)] =
    &[("DISABLE_JUPYTER", "jupyter.lab"), ("DISABLE_CODE_SERVER", "editor")];

/// What is switched off.
#[derive(Debug, Clone, Default)]
pub struct Disabled(Arc<[String]>);

impl Disabled {
    /// `field` is where the `names` were given.
    pub(crate) fn new(field: &str, names: &[String], tools: ToolOperations) -> Result<Self> {
        let mut all: Vec<&str> = Vec::new();
        for name in names {
            if let Some((_, groups)) = CAPABILITIES.iter().find(|(known, _)| known == name) {
                all.extend(*groups);
            } else if let Some(operations) = tools(name) {
                all.push(name);
                all.extend(operations);
            } else if name.starts_with("mcp:") && !name.contains(char::is_control)
                || names_operations(name)
            {
                all.push(name);
            } else {
                let known: Vec<_> = CAPABILITIES.iter().map(|(name, _)| *name).collect();
                let expected = "a tool, an operation such as file.delete, mcp:SERVER[:TOOL]";
                let cause = format!("{name:?} is not {expected}, or one of {}", known.join(", "));
                return Err(Error::invalid(field, cause));
            }
        }
        // As a tool's label spells it.
        Ok(Self(all.into_iter().map(|name| name.replace('/', "%2F")).collect()))
    }

    pub(crate) fn by_environment() -> Self {
        let is_set = |name: &str| {
            let value = env::var(name).unwrap_or_default().to_lowercase();
            ["1", "true", "yes", "on"].contains(&value.trim())
        };
        let set = VARIABLES.iter().filter(|(name, _)| is_set(name));
        Self(set.map(|(_, group)| group.to_string()).collect())
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        Self(self.0.iter().chain(&*other.0).cloned().collect())
    }

    /// `name` is that of an operation, route or tool.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|group| is_within(name, group))
    }

    pub fn check(&self, name: &str) -> Result<()> {
        if !self.has(name) {
            return Ok(());
        }
        let reason = "is switched off for this sandbox or key. Do without it, or tell the user.";
        Err(Error::new(Code::Forbidden, format_args!("{name} {reason}")))
    }
}

fn is_within(name: &str, group: &str) -> bool {
    let separator = if group.starts_with("mcp:") { ':' } else { '.' };
    name.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with(separator))
}

/// Belljar's own operations cannot be named, as they must go on working.
fn is_for_callers(info: Info) -> bool {
    let mut groups = CAPABILITIES.iter().flat_map(|(_, groups)| *groups);
    info.route.is_some() || groups.any(|group| is_within(info.name, group))
}

fn names_operations(group: &str) -> bool {
    struct Search<'a>(&'a str, bool);
    impl Visitor for Search<'_> {
        fn visit<O: Operation>(&mut self) {
            self.1 |= is_within(O::INFO.name, self.0) && is_for_callers(O::INFO);
        }
    }

    let mut search = Search(group, false);
    visit_operations(&mut search);
    search.1
}
