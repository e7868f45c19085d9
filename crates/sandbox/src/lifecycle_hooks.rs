//! Commands that run as a sandbox starts and before it stops. See `docs/sandboxes.md`.
//!
//! They pass the door as any command does, and are kept where the workload cannot add one.

use std::{
    collections::BTreeMap,
    env, fs, io,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use belljar_protocol::{
    Code, Error, Reply, Result, Seconds, Span,
    bash::{BashExec, BashExecResult, BashKill, CommandStatus, KillSignal},
    event::Detail,
    lifecycle::{
        AddLifecycleHook, LifecycleEvent, LifecycleHook, LifecycleSource, ListLifecycleHooks,
        RemoveLifecycleHook,
    },
    lock, wire,
};
use belljar_store::{Role, SandboxRecord};
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::{
    blocking, disk,
    door::{self, Visit},
    guard::BELLJAR,
    input::{MAX_NAME, is_name},
    owner::Lease,
};

const BEFORE_READY: [&str; 2] = ["RUN_HOOK_INIT", "RUN_HOOK_PRE_SERVICES"];
const AFTER_READY: &str = "RUN_HOOK_POST_READY";
const STRICT: &str = "RUN_HOOKS_STRICT";
const SHUTDOWN: &str = "SANDBOX_SHUTDOWN_HOOKS";
const SHUTDOWN_TIMEOUT: &str = "SANDBOX_SHUTDOWN_HOOKS_TIMEOUT";
/// AIO's name for the hook in [`SHUTDOWN`].
const ENV_HOOK: &str = "env-shutdown-hook";

const START_LIMIT: Duration = Duration::from_mins(10);
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(30);
const MAX_HOOKS: usize = 50;
const MAX_COMMAND: usize = 4096;
/// Of a failed hook's standard error, in the message about it.
const MAX_COMPLAINT: u64 = 1000;

pub struct LifecycleHooks {
    /// Those added through the API. Locked while it is rewritten.
    file: Mutex<PathBuf>,
    /// The commands that variables give, by the variable's name.
    commands: BTreeMap<&'static str, String>,
    strict: bool,
    shutdown_limit: Duration,
}

impl LifecycleHooks {
    /// A server's default sandbox also takes them from the server's variables, as AIO's does.
    pub fn new(
        record: &SandboxRecord,
        folder: &Path,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let inherited = |name| record.id.starts_with("default").then(|| env::var(name).ok())?;
        let get = |name| {
            let value = variables.get(name).cloned().or_else(|| inherited(name))?;
            (record.role != Role::Keeper && !value.trim().is_empty()).then_some(value)
        };
        let names = BEFORE_READY.into_iter().chain([AFTER_READY, SHUTDOWN]);
        let invalid = |name, cause| Error::invalid(format!("env.{name}"), cause);
        let strict = match get(STRICT).map(|value| value.trim().to_lowercase()).as_deref() {
            Some("true" | "1") => true,
            Some("false" | "0") | None => false,
            Some(other) => return Err(invalid(STRICT, format!("{other:?} is not true or false"))),
        };
        let limit = get(SHUTDOWN_TIMEOUT).map(|text| text.parse::<Span>()).transpose();
        let limit = limit.map_err(|cause| invalid(SHUTDOWN_TIMEOUT, cause))?;
        Ok(Self {
            file: folder.join("hooks.json").into(),
            commands: names.filter_map(|name| Some((name, get(name)?))).collect(),
            strict,
            shutdown_limit: limit.map_or(SHUTDOWN_LIMIT, |limit| limit.0),
        })
    }

    /// In the order in which they run.
    fn all(&self) -> Result<Vec<LifecycleHook>> {
        let own = self.commands.get(SHUTDOWN).map(|command| AddLifecycleHook {
            name: ENV_HOOK.into(),
            event: LifecycleEvent::Shutdown,
            command: command.clone(),
            timeout: Seconds(self.shutdown_limit),
            priority: 0,
        });
        let own = own.map(|hook| LifecycleHook { hook, source: LifecycleSource::Env });
        let added = read(&lock(&self.file))?;
        let added =
            added.into_iter().map(|hook| LifecycleHook { hook, source: LifecycleSource::Api });
        let mut all: Vec<_> = own.into_iter().chain(added).collect();
        all.sort_by_key(|one| one.hook.priority);
        Ok(all)
    }

    /// Puts `new` in the place of the hook called `name`. Blocks.
    fn replace(&self, name: &str, new: Option<AddLifecycleHook>) -> Result<()> {
        if name == ENV_HOOK && self.commands.contains_key(SHUTDOWN) {
            return Err(Error::refused(format_args!("{name} is set by {SHUTDOWN}, and stays")));
        }
        let file = lock(&self.file);
        let mut hooks = read(&file)?;
        let old = hooks.extract_if(.., |hook| hook.name == name).next();
        if old.is_none() && new.is_none() {
            return Err(Error::not_found(format_args!("there is no hook {name:?}")));
        }
        hooks.extend(new);
        if hooks.len() > MAX_HOOKS {
            return Err(Error::refused(format_args!("a sandbox has at most {MAX_HOOKS} hooks")));
        }
        disk::replace(&file, &wire::to_json(&hooks))
    }
}

/// Whether any of these variables gives a hook.
pub fn are_in(variables: &BTreeMap<String, String>) -> bool {
    BEFORE_READY.iter().chain(&[AFTER_READY, SHUTDOWN]).any(|name| variables.contains_key(*name))
}

fn read(file: &Path) -> Result<Vec<AddLifecycleHook>> {
    let hooks = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        json => json.and_then(|json| Ok(serde_json::from_slice(&json)?)),
    };
    hooks.map_err(|error| Error::failed(format_args!("cannot read the hooks: {error}")))
}

pub async fn list(visit: Visit, _: ListLifecycleHooks) -> Result<Vec<LifecycleHook>> {
    blocking(move || visit.lease.hooks.all()).await
}

pub async fn add(visit: Visit, hook: AddLifecycleHook) -> Result<LifecycleHook> {
    if !is_name(&hook.name, "-_") {
        let cause = format_args!("expected 1 to {MAX_NAME} letters, digits, `_` and `-`");
        return Err(Error::invalid("name", cause));
    }
    if !(1..=MAX_COMMAND).contains(&hook.command.chars().count()) {
        return Err(Error::invalid(
            "command",
            format_args!("expected 1 to {MAX_COMMAND} characters"),
        ));
    }
    let judgement = visit.lease.guard.foresee(&hook.command);
    if judgement.verdict.stops() {
        let message = format_args!("nobody is asked about a hook, and {}", judgement.reason);
        return Err(Error::new(Code::Forbidden, message));
    }
    let saved = hook.clone();
    blocking(move || visit.lease.hooks.replace(&saved.name.clone(), Some(saved))).await?;
    Ok(LifecycleHook { hook, source: LifecycleSource::Api })
}

pub async fn remove(visit: Visit, call: RemoveLifecycleHook) -> Result<()> {
    blocking(move || visit.lease.hooks.replace(&call.name, None)).await
}

/// Runs the hooks that come before any call. An error means that the sandbox must not start.
pub async fn before_ready(lease: &Lease) -> Result<()> {
    let hooks = &lease.hooks;
    for name in BEFORE_READY {
        let Some(command) = hooks.commands.get(name) else { continue };
        if let Err(error) = run(lease, name, command, Some(START_LIMIT)).await
            && hooks.strict
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Starts the hook that runs beside the first calls.
pub fn after_ready(lease: &Lease) {
    let Some(command) = lease.hooks.commands.get(AFTER_READY).cloned() else { return };
    let lease = lease.clone();
    tokio::spawn(async move {
        if run(&lease, AFTER_READY, &command, None).await.is_err() && lease.hooks.strict {
            lease.stop().await;
        }
    });
}

pub async fn before_stop(lease: Lease) {
    let hooks = lease.hooks.all().inspect_err(|error| notice(&lease, error)).unwrap_or_default();
    let in_turn = async {
        for group in hooks.chunk_by(|one, other| one.hook.priority == other.hook.priority) {
            let mut runs = Vec::new();
            for LifecycleHook { hook, .. } in group {
                runs.push(run(&lease, &hook.name, &hook.command, Some(hook.timeout.0)));
            }
            join_all(runs).await;
        }
    };
    if timeout(lease.hooks.shutdown_limit, in_turn).await.is_err() {
        notice(&lease, &Error::failed(format_args!("the hooks outlasted {SHUTDOWN_TIMEOUT}")));
    }
}

/// A failure is also noted in the log.
async fn run(lease: &Lease, name: &str, command: &str, limit: Option<Duration>) -> Result<()> {
    let exec = BashExec {
        command: command.into(),
        session_id: None,
        exec_dir: None,
        env: BTreeMap::new(),
        async_mode: false,
        timeout: None,
        hard_timeout: limit.map(Seconds),
        max_output_length: MAX_COMPLAINT,
    };
    let visit =
        Visit { lease: lease.clone(), actor: format!("lifecycle:{name}").into(), action: None };
    let ran = async {
        let answer = door::pass(visit, exec.into(), None).await?;
        wire::read_json::<Reply<BashExecResult>>(answer.into_body()).await
    };
    let failure = match ran.await.map(|reply| reply.data) {
        Err(error) => error.to_string(),
        Ok(BashExecResult { command, session_id, stderr, .. }) => match command.status {
            CommandStatus::Completed if command.exit_code == Some(0) => return Ok(()),
            CommandStatus::TimedOut => "it took too long".into(),
            CommandStatus::Running => {
                let command_id = Some(command.command_id);
                let kill = BashKill { session_id, command_id, signal: KillSignal::Kill };
                _ = door::send(lease.guest(), kill, None).await;
                "it needs approval, and nobody is asked about a hook".into()
            }
            _ => {
                let (code, said) = (command.exit_code.unwrap_or(-1), stderr.unwrap_or_default());
                format!("it exited with {code}. {said}").trim_end().into()
            }
        },
    };
    let error = Error::refused(format_args!("the hook {name} failed: {failure}"));
    notice(lease, &error);
    Err(error)
}

fn notice(lease: &Lease, error: &Error) {
    lease.guard.recorder.record_later(BELLJAR, None, Detail::Notice { text: error.to_string() });
}
