//! What the policy judges of each operation, and what the log keeps of it.

use std::any::Any;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    approval, bash, checkpoint, companion, context, control, draft, file, guard, network,
    network::proxy, process, shell, tracker, wire,
};

pub enum Subject<'a> {
    /// Nothing that a policy speaks of.
    Nothing,
    /// Shell text.
    Script(&'a str),
    /// Code for an interpreter, as the shell text that would run it.
    Cell(String),
    Program(Vec<String>),
    /// The path of a script that later commands run first.
    Sourced(&'a str),
    Files(Vec<(Touch, String)>),
    /// A tool of a third-party MCP server.
    Tool(&'a crate::hub::CallTool),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    Read,
    Write,
    Delete,
}

/// `Serialize`, in a form that a trait object can have.
pub trait Json: Any + Send + Sync {
    fn to_json(&self) -> Vec<u8>;
}

impl<T: Serialize + Any + Send + Sync> Json for T {
    fn to_json(&self) -> Vec<u8> {
        wire::to_json(self)
    }
}

/// Every operation must implement this, so that none passes the guard unconsidered.
pub trait Guarded: Json {
    fn subject(&self) -> Subject<'_> {
        Subject::Nothing
    }

    /// What a [`Subject::Script`] has set, or with `None` unset, besides what its text shows.
    fn variables(&self) -> Vec<(&str, Option<&str>)> {
        Vec::new()
    }

    /// The parameters for the log, without files' contents, input or the values of variables.
    fn summary(&self) -> Value {
        serde_json::from_slice(&self.to_json()).unwrap_or_default()
    }

    /// For an operation that changes something: whether that can be the workspace. If not, it gets
    /// no checkpoint, and works also when none can be taken.
    fn is_step(&self) -> bool {
        !matches!(self.subject(), Subject::Files(all) if all.iter().all(|it| it.0 == Touch::Read))
    }
}

macro_rules! no_step {
    ($($operation:ty),* $(,)?) => {
        $(impl $crate::Guarded for $operation {
            fn is_step(&self) -> bool {
                false
            }
        })*
    };
}
pub(crate) use no_step;

no_step!(
    bash::BashCloseSession,
    bash::BashKill,
    network::ConnectPort,
    shell::ShellCreateSession,
    shell::ShellDeleteSession,
    shell::ShellDeleteSessions,
    shell::ShellKill,
    shell::ShellUpdateSession,
);

macro_rules! no_subject {
    ($($operation:ty),* $(,)?) => { $(impl Guarded for $operation {})* };
}

no_subject!(
    approval::AnswerApproval,
    bash::BashOutput,
    bash::BashSessions,
    checkpoint::CreateCheckpoint,
    checkpoint::Undo,
    companion::InstallCompanion,
    context::GetContext,
    control::GetActivity,
    control::Shutdown,
    control::StopWriting,
    draft::GetTimes,
    file::WatchEvents,
    file::WatchList,
    file::WatchPoll,
    file::WatchStop,
    guard::GuardChannel,
    guard::ResolveLinks,
    network::JoinConnection,
    proxy::AddExclude,
    proxy::AddMapping,
    proxy::Diagnose,
    proxy::GetProxyHealth,
    proxy::GetUpstream,
    proxy::ListExcludes,
    proxy::ListMappings,
    proxy::RemoveExclude,
    proxy::RemoveMapping,
    proxy::RemoveUpstream,
    shell::ShellAttach,
    shell::ShellGetStats,
    shell::ShellListSessions,
    shell::ShellOutput,
    shell::ShellRestore,
    shell::ShellSave,
    shell::ShellView,
    shell::ShellWait,
    tracker::Restore,
    tracker::Settle,
    tracker::TrackerChannel,
);

/// For each operation, what it does to the path in each field, then perhaps its summary.
macro_rules! files {
    ($($operation:ty: $($touch:ident $field:ident),+ $(=> |$call:ident| $summary:tt)?;)*) => {
        $(impl Guarded for $operation {
            fn subject(&self) -> Subject<'_> {
                Subject::Files(vec![$((Touch::$touch, self.$field.to_string())),+])
            }

            $(fn summary(&self) -> Value {
                let $call = self;
                json!($summary)
            })?
        })*
    };
}

files! {
    file::FileCopy: Read source, Write destination;
    file::FileDelete: Delete path;
    file::FileDownload: Read path;
    file::FileFind: Read path;
    file::FileGlob: Read path;
    file::FileGrep: Read path;
    file::FileList: Read path;
    file::FileMkdir: Write path;
    file::FileMove: Delete source, Write destination;
    file::FileRead: Read file;
    file::FileReplace: Write file => |call| { "file": call.file, "sudo": call.sudo };
    file::FileSearch: Read file;
    file::FileStat: Read path;
    file::FileWrite: Write file => |call| {
        "file": call.file, "length": call.content.len(), "append": call.append, "sudo": call.sudo
    };
    file::WatchCreate: Read path;
    file::WatchWait: Read path;
}

impl Guarded for file::FileEdit {
    fn subject(&self) -> Subject<'_> {
        let touch = if matches!(self.command, file::EditCommand::View) {
            Touch::Read
        } else {
            Touch::Write
        };
        Subject::Files(vec![(touch, self.path.to_string())])
    }

    fn summary(&self) -> Value {
        json!({ "command": self.command, "path": self.path })
    }
}

impl Guarded for file::FileUpload {
    fn subject(&self) -> Subject<'_> {
        Subject::Files(
            self.target().into_iter().map(|path| (Touch::Write, path.to_string())).collect(),
        )
    }
}

impl Guarded for shell::ShellExec {
    fn subject(&self) -> Subject<'_> {
        Subject::Script(&self.command)
    }

    fn summary(&self) -> Value {
        json!({ "id": self.id, "exec_dir": self.exec_dir })
    }
}

impl Guarded for shell::ShellWrite {
    fn summary(&self) -> Value {
        json!({ "id": self.id, "press_enter": self.press_enter })
    }
}

impl Guarded for bash::BashCreateSession {
    fn subject(&self) -> Subject<'_> {
        self.snapshot_path.as_ref().map_or(Subject::Nothing, |path| Subject::Sourced(path.as_str()))
    }

    fn is_step(&self) -> bool {
        false
    }
}

impl Guarded for bash::BashExec {
    fn subject(&self) -> Subject<'_> {
        Subject::Script(&self.command)
    }

    fn variables(&self) -> Vec<(&str, Option<&str>)> {
        self.env.iter().map(|(name, value)| (name.as_str(), value.as_deref())).collect()
    }

    fn summary(&self) -> Value {
        json!({ "session_id": self.session_id, "exec_dir": self.exec_dir, "env": Vec::from_iter(self.env.keys()) })
    }
}

impl Guarded for bash::BashWrite {
    fn summary(&self) -> Value {
        json!({ "session_id": self.session_id, "length": self.input.len() })
    }
}

impl Guarded for proxy::SetUpstream {
    fn summary(&self) -> Value {
        json!({ "server": self.server.rsplit('@').next() })
    }
}

impl Guarded for process::ProcessRun {
    fn subject(&self) -> Subject<'_> {
        let argv = self.argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        Subject::Program(argv)
    }

    fn summary(&self) -> Value {
        json!({ "env": Vec::from_iter(self.env.keys()), "terminal": self.terminal.is_some() })
    }
}
