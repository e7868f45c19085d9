//! Commands, and the lasting shells that run them.

use std::time::Duration;

use belljar_protocol::{
    AbsolutePath, Error, Operation, Reply, Result, Seconds, context::GetContext, shell::*,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Outcome, Sandbox, catalog::Catalog};

/// The session of calls that name none.
pub const SHARED: &str = "shared";
/// Below the minute after which most MCP clients give up.
const PATIENCE: Seconds = Seconds(Duration::from_secs(50));
/// Long enough to see a background command fail to start.
const BACKGROUND_PATIENCE: Seconds = Seconds(Duration::from_millis(500));
/// A terminal's height.
const LINES_AFTER_INPUT: usize = 50;

pub fn add_tools(tools: &mut Catalog) {
    tools.add(
        "sandbox_execute_bash",
        "Run a shell command in the sandbox. The folder and variables carry over between calls. \
         Returns when it ends, asks for input or outlasts `timeout`; then `status` is `running`.",
        &[ShellExec::INFO],
        execute,
    );
    tools.add(
        "sandbox_shell_read",
        "Wait for a running command and show its output, or fetch output that was cut.",
        &[ShellView::INFO, ShellWait::INFO, ShellOutput::INFO],
        read,
    );
    tools.add(
        "sandbox_shell_write",
        "Type into a running command, and show the end of its output.",
        &[ShellWrite::INFO],
        write,
    );
    tools.add_operation::<ShellListSessions>(
        "sandbox_shell_list",
        "List the shells, with their ids and what each is running.",
    );
    tools.add_operation::<ShellKill>("sandbox_shell_kill", "End a shell and all its processes.");
    tools.add_operation::<GetContext>(
        "sandbox_get_context",
        "Describe the sandbox: its system, workspace, programs and listening ports.",
    );
}

#[derive(Deserialize, JsonSchema)]
struct Execute {
    #[serde(alias = "command")]
    cmd: String,
    /// An absolute folder to change to first.
    cwd: Option<AbsolutePath>,
    /// Seconds to wait; 50 by default. The command is not stopped.
    timeout: Option<Seconds>,
    /// Run it in a new shell, and return at once. For servers and watchers.
    #[serde(default)]
    background: bool,
    /// Run it in a new shell.
    #[serde(default)]
    new_session: bool,
    /// The shell to use, which is made if it is new. The shared one by default.
    id: Option<String>,
    /// False returns output beyond 30,000 characters whole.
    truncate: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct Read {
    /// The shell. The shared one by default.
    id: Option<String>,
    /// Seconds to wait for the command to end or ask for input; 0 by default.
    wait: Option<Seconds>,
    /// Return up to 30,000 bytes from this offset, and a `next_offset`.
    offset: Option<u64>,
    /// An earlier command of this shell, counted from 1.
    command_number: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
struct Write {
    /// The shell. The shared one by default.
    id: Option<String>,
    /// "\u0003" is Ctrl-C, and "\u0004" Ctrl-D.
    input: String,
    /// True by default, unless the input starts with a control character.
    press_enter: Option<bool>,
}

/// Where a command stands. AIO's clients read `output` and `exit_code`.
#[derive(Serialize)]
struct Report {
    output: String,
    exit_code: Option<i32>,
    status: ShellStatus,
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

impl Report {
    fn new(id: String, output: String, progress: &ShellProgress, hint: Option<String>) -> Self {
        let hint = hint.filter(|hint| !output.contains(hint)).map(|hint| name_tools(&hint));
        let ShellProgress { status, exit_code, .. } = *progress;
        Self { output, exit_code, status, id, next_offset: None, hint }
    }

    /// A command that ran and failed is no failure of the tool; one that was refused is.
    fn outcome(self) -> Outcome {
        let refused = self.exit_code == Some(126) && self.output.starts_with("belljar: ");
        Outcome::json(self).failed_if(refused)
    }
}

/// The guest's advice names REST routes, which a model with tools does not have.
fn name_tools(advice: &str) -> String {
    advice
        .replace("/v1/shell/wait or /v1/shell/view", "sandbox_shell_read")
        .replace("/v1/shell/wait", "sandbox_shell_read")
        .replace("/v1/shell/output", "sandbox_shell_read")
        .replace("/v1/shell/write", "sandbox_shell_write")
        .replace("/v1/shell/kill", "sandbox_shell_kill")
}

async fn execute(sandbox: Sandbox, call: Execute) -> Result<Outcome> {
    let is_apart = call.new_session || call.background;
    let mut exec = ShellExec {
        id: call.id.or_else(|| (!is_apart).then(|| sandbox.shell.to_string())),
        create: true,
        command: call.cmd,
        exec_dir: call.cwd,
        strict: true,
        preserve_symlinks: false,
        async_mode: false,
        timeout: call.timeout.or(Some(if call.background {
            BACKGROUND_PATIENCE
        } else {
            PATIENCE
        })),
        no_change_timeout: Some(Seconds(Duration::ZERO)),
        hard_timeout: None,
        truncate: call.truncate.unwrap_or(true),
        as_events: false,
    };
    if call.background && exec.id.is_none() && exec.exec_dir.is_none() {
        let mut shells = sandbox.call(ShellListSessions {}).await?.data.sessions;
        exec.exec_dir =
            shells.remove(&*sandbox.shell).and_then(|shell| shell.working_dir.parse().ok());
    }
    let Reply { data, hint, .. } = sandbox.call(exec).await.map_err(|error| Error {
        field: error.field.map(|field| field.replace("exec_dir", "cwd").replace("command", "cmd")),
        message: name_tools(&error.message),
        ..error
    })?;
    Ok(Report::new(data.session_id, data.output, &data.progress, hint).outcome())
}

async fn read(sandbox: Sandbox, call: Read) -> Result<Outcome> {
    let Read { id, wait, offset, command_number } = call;
    let id = id.unwrap_or_else(|| sandbox.shell.to_string());
    if wait.is_some() {
        sandbox.call(ShellWait { id: id.clone(), seconds: wait, max_wait_seconds: None }).await?;
    }
    if offset.is_none() && command_number.is_none() {
        return Ok(view(&sandbox, id).await?.outcome());
    }
    let fetch = ShellOutput { id, command_number, offset, line: None, limit: None };
    let Reply { data, hint, .. } = sandbox.call(fetch).await?;
    let report = Report::new(data.session_id, data.output, &data.progress, hint);
    Ok(Report { next_offset: Some(data.next_offset), ..report }.outcome())
}

async fn write(sandbox: Sandbox, Write { id, input, press_enter }: Write) -> Result<Outcome> {
    let id = id.unwrap_or_else(|| sandbox.shell.to_string());
    let press_enter = press_enter.unwrap_or(!input.starts_with(char::is_control));
    sandbox.call(ShellWrite { id: id.clone(), input, press_enter }).await?;
    let mut report = view(&sandbox, id).await?;
    if let Some((end, _)) = report.output.rmatch_indices('\n').nth(LINES_AFTER_INPUT) {
        report.output.replace_range(..end, "[... earlier output left out ...]");
    }
    Ok(report.outcome())
}

async fn view(sandbox: &Sandbox, id: String) -> Result<Report> {
    let Reply { data, hint, .. } = sandbox.call(ShellView { id, as_events: false }).await?;
    Ok(Report::new(data.session_id, data.output, &data.progress, hint))
}
