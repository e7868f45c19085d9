//! Cells of Python and JavaScript, and the packages that they can use.

use belljar_protocol::{
    AbsolutePath, Operation, Reply, Result,
    code::{jupyter::JupyterExecute, node::NodeExecute, *},
    text::clip,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{Content, Outcome, Sandbox, catalog::Catalog};

/// The session of calls that name none.
const SHARED: &str = "shared";
/// In bytes, of all text together: half from its start, and half from its end.
const MAX_TEXT: usize = 30_000;
const MAX_IMAGES: usize = 8;
/// In base64. Models' APIs refuse a larger one, and with it the whole conversation.
const MAX_IMAGE: usize = 5_000_000;
const IMAGE_TYPES: [&str; 2] = ["image/png", "image/jpeg"];

pub fn add_tools(tools: &mut Catalog) {
    tools.add(
        "sandbox_execute_code",
        "Run Python (as in a notebook, with pandas and matplotlib) or JavaScript (Node.js). \
         Variables carry over between calls. Returns the output, the last expression and any plots.",
        &[CodeExecute::INFO, JupyterExecute::INFO, NodeExecute::INFO],
        execute,
    );
    tools.add(
        "sandbox_get_packages",
        "List the installed Python and Node.js packages, with their versions.",
        &[PythonPackages::INFO, NodePackages::INFO],
        packages,
    );
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Choice {
    #[serde(alias = "python3")]
    Python,
    #[serde(alias = "nodejs", alias = "node")]
    Javascript,
}

#[derive(Deserialize, JsonSchema)]
struct Execute {
    code: String,
    /// Python by default.
    language: Option<Choice>,
    /// Seconds until it is interrupted: 30 by default, at most 300.
    timeout: Option<CellTimeout>,
    /// An absolute folder to change to first.
    cwd: Option<AbsolutePath>,
    /// Another name gives a separate set of variables.
    session_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Packages {
    /// Both by default.
    language: Option<PackageKind>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum PackageKind {
    Python,
    #[serde(alias = "javascript")]
    Nodejs,
}

async fn execute(sandbox: Sandbox, call: Execute) -> Result<Outcome> {
    let cell = CodeExecute {
        language: match call.language {
            Some(Choice::Javascript) => Language::Javascript,
            Some(Choice::Python) | None => Language::Python,
        },
        code: call.code,
        timeout: call.timeout.unwrap_or_default(),
        cwd: call.cwd,
        stateful: true,
        session_id: call.session_id.or_else(|| Some(SHARED.into())),
    };
    let Reply { data, hint, .. } = sandbox.call(cell).await?;
    let (mut text, mut images) = (String::new(), Vec::new());
    for output in &data.outputs {
        match image(output) {
            None => text += &output.plain(),
            Some((media_type, data)) if images.len() < MAX_IMAGES && data.len() <= MAX_IMAGE => {
                let (media_type, data) = (media_type.into(), data.split_whitespace().collect());
                images.push(Content::Image { media_type, data });
            }
            Some(_) => {
                text += "[an image was left out: there were too many, or it was too large]\n"
            }
        }
    }
    let hint = hint.filter(|hint| !text.contains(hint));
    let mut outcome = match text.is_empty() {
        false => Outcome::text(clip(&text, MAX_TEXT)),
        true if images.is_empty() => Outcome::text("(no output)"),
        true => Outcome::default(),
    };
    outcome.content.extend(images);
    let failed = matches!(data.status, CellStatus::Error | CellStatus::Timeout);
    Ok(outcome.and_hint(hint).failed_if(failed))
}

/// Its media type and base64.
fn image(output: &CellOutput) -> Option<(&'static str, &str)> {
    let data = output.data.as_ref()?;
    IMAGE_TYPES.into_iter().find_map(|kind| Some((kind, data.get(kind).and_then(Value::as_str)?)))
}

async fn packages(sandbox: Sandbox, Packages { language }: Packages) -> Result<Outcome> {
    let mut sections = Vec::new();
    for (kind, title) in [(PackageKind::Python, "Python"), (PackageKind::Nodejs, "Node.js")] {
        let found = match kind {
            _ if language.is_some_and(|asked| asked != kind) => continue,
            PackageKind::Python => sandbox.call(PythonPackages {}).await,
            PackageKind::Nodejs => sandbox.call(NodePackages {}).await,
        };
        let list = match found {
            Err(error) if language.is_some() => return Err(error),
            Err(error) => error.to_string(),
            Ok(Reply { data, .. }) if data.is_empty() => "none".into(),
            Ok(Reply { data, .. }) => {
                let each = data.iter().map(|one| format!("{} {}", one.name, one.version));
                each.collect::<Vec<_>>().join(", ")
            }
        };
        sections.push(format!("{title}: {list}"));
    }
    Ok(Outcome::text(sections.join("\n\n")))
}
