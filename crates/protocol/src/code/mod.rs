//! `/v1/code`, `/v1/jupyter` and `/v1/nodejs`: cells of Python and JavaScript.

pub mod jupyter;
pub mod node;

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{AbsolutePath, Guarded, Subject, operation::operations};

operations! {
    /// Run Python or JavaScript.
    "code.execute": CodeExecute => CodeResult, Changes, Json, Post "/v1/code/execute";
    /// List the languages whose interpreters the sandbox has.
    "code.info": GetCodeInfo => CodeInfo, Reads, Json, Get "/v1/code/info";
    /// List the packages that a Python cell can import.
    "sandbox.python_packages": PythonPackages => Vec<Package>, Reads, Json,
        Get "/v1/sandbox/packages/python";
    /// List the packages that a JavaScript cell in the workspace can load.
    "sandbox.nodejs_packages": NodePackages => Vec<Package>, Reads, Json,
        Get "/v1/sandbox/packages/nodejs";
}

/// The component that has ipykernel. Its packages for each Python are in `lib/pythonX.Y/site-packages`.
pub const KERNEL_COMPONENT: &str = "kernel";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Python,
    Javascript,
}

impl Language {
    /// The command that starts its interpreter.
    pub fn program(self) -> &'static str {
        match self {
            Self::Python => "python3",
            Self::Javascript => "node",
        }
    }

    /// The shell text that would do what a cell does. The policy judges it, and the log keeps it.
    fn as_command(self, code: &str) -> String {
        let taken = |mark: &String| code.lines().any(|line| line == mark);
        let mut mark = String::from("CELL");
        while taken(&mark) {
            mark = format!("CELL_{}", crate::random_id(4));
        }
        format!("{} <<'{mark}'\n{}\n{mark}", self.program(), code.trim_end_matches('\n'))
    }
}

/// The seconds after which a cell is interrupted: 30 by default, and at most 300.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
#[schemars(inline)]
pub struct CellTimeout(pub Duration);

impl CellTimeout {
    pub const MAX: Duration = Duration::from_mins(5);
}

impl Default for CellTimeout {
    fn default() -> Self {
        Self(Duration::from_secs(30))
    }
}

impl TryFrom<f64> for CellTimeout {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        let most = Self::MAX.as_secs_f64();
        match seconds > 0.0 && seconds <= most {
            true => Ok(Self(Duration::from_secs_f64(seconds))),
            false => Err(format!("expected more than 0 and at most {most} seconds, got {seconds}")),
        }
    }
}

impl From<CellTimeout> for f64 {
    fn from(timeout: CellTimeout) -> f64 {
        timeout.0.as_secs_f64()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CellStatus {
    Ok,
    /// It raised, its interpreter died, or it was not allowed to run.
    Error,
    Timeout,
    /// It waits for a person's approval. The same call, repeated, gets its result.
    Running,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputType {
    #[default]
    Stream,
    ExecuteResult,
    DisplayData,
    Error,
}

/// One output, as a notebook file has it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct CellOutput {
    /// Jupyter's messages tell it apart from their content.
    #[serde(default)]
    pub output_type: OutputType,
    /// A stream's name: `stdout` or `stderr`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// By media type, such as `text/plain`, `text/html` or `image/png` (in base64).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_count: Option<u64>,
    /// An error's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ename: Option<String>,
    /// An error's message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evalue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceback: Option<Vec<String>>,
}

impl CellOutput {
    /// What a terminal would show of it.
    pub fn plain(&self) -> String {
        if let Some(text) = &self.text {
            return text.clone();
        }
        let shown = || self.data.as_ref()?.get("text/plain")?.as_str().map(String::from);
        let text = self.traceback.as_ref().map(|lines| lines.join("\n")).or_else(shown);
        text.map(|text| text + "\n").unwrap_or_default()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CodeExecute {
    pub language: Language,
    pub code: String,
    #[serde(default)]
    pub timeout: CellTimeout,
    /// The folder for this cell and the session's later ones.
    pub cwd: Option<AbsolutePath>,
    /// Make a session, if no `session_id` is given.
    #[serde(default)]
    pub stateful: bool,
    /// Cells of one session share their variables. An unknown id makes that session.
    pub session_id: Option<String>,
}

impl Guarded for CodeExecute {
    fn subject(&self) -> Subject<'_> {
        Subject::Cell(self.language.as_command(&self.code))
    }

    fn summary(&self) -> Value {
        json!({ "session_id": self.session_id, "cwd": self.cwd })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CodeResult {
    pub language: Language,
    pub status: CellStatus,
    pub outputs: Vec<CellOutput>,
    pub code: String,
    /// Null when empty.
    pub stdout: Option<String>,
    /// Null when empty.
    pub stderr: Option<String>,
    /// 0 if it ended well, 124 after a timeout, 126 if it was not allowed to run, the interpreter's
    /// if that ended, and otherwise 1. Null while it waits for approval.
    pub exit_code: Option<i32>,
    pub traceback: Option<Vec<String>>,
    pub session_id: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetCodeInfo {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CodeInfo {
    pub languages: Vec<LanguageInfo>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LanguageInfo {
    pub language: Language,
    pub description: String,
    pub runtime_version: String,
    /// In seconds.
    pub default_timeout: u64,
    /// In seconds.
    pub max_timeout: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PythonPackages {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NodePackages {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Package {
    pub name: String,
    pub version: String,
}

impl Guarded for GetCodeInfo {}
impl Guarded for PythonPackages {}
impl Guarded for NodePackages {}

#[test]
fn code_cannot_end_its_own_here_document() {
    assert_eq!(Language::Python.as_command("1\n"), "python3 <<'CELL'\n1\nCELL");
    let command = Language::Javascript.as_command("a\nCELL\nb");
    let mark = command.lines().last().unwrap();
    assert!(mark != "CELL" && command.starts_with(&format!("node <<'{mark}'\na\nCELL\nb\n")));
}
