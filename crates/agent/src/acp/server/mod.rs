//! Belljar as an editor's agent. A session is a conversation, and has its id.

mod backend;
mod remote;
mod turn;
mod updates;

use std::{collections::HashMap, io, path::PathBuf};

use belljar_protocol::{
    Code, Error,
    approval::AnswerApproval,
    conversation::{Conversation, Entry, NewConversation},
    event::Detail,
};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    task::JoinSet,
};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use self::updates::Updates;
pub use self::{backend::Backend, remote::Remote};
use super::{
    VERSION,
    rpc::{Fault, MAX_LINE, Message},
    schema::{
        CancelNotification, ContentBlock, EmbeddedResourceResource, ListSessionsRequest,
        LoadSessionRequest, NewSessionRequest, PromptRequest,
    },
};

/// Serves one editor until it closes `input`. Each conversation is made from `template`, with the
/// editor's folder as its workspace unless it has one or shares a sandbox.
pub async fn serve(
    backend: Backend,
    template: NewConversation,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (sender, mut messages) = mpsc::channel::<Message>(64);
    let mut server = Server {
        backend,
        template,
        editor: Editor(sender),
        sessions: HashMap::new(),
        tasks: JoinSet::new(),
    };
    let reading = async move {
        let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE);
        let mut lines = FramedRead::new(input, codec);
        let outcome = loop {
            match lines.next().await {
                Some(Ok(line)) if line.trim_ascii().is_empty() => {}
                Some(Ok(line)) => server.take(&line).await,
                Some(Err(error)) => break Err(io::Error::other(error)),
                None => break Ok(()),
            }
        };
        server.tasks.shutdown().await;
        server.rest(None).await;
        outcome
    };
    let writing = async {
        while let Some(message) = messages.recv().await {
            output.write_all(&message.into_line()).await?;
            output.flush().await?;
        }
        Ok(())
    };
    tokio::try_join!(reading, writing).map(drop)
}

#[derive(Clone)]
struct Editor(mpsc::Sender<Message>);

impl Editor {
    async fn send(&self, message: Message) {
        self.0.send(message).await.ok();
    }

    async fn show(&self, session: &str, update: Value) {
        let params = json!({ "sessionId": session, "update": update });
        self.send(Message::notification("session/update", params)).await;
    }
}

struct Session {
    /// The editor's.
    folder: PathBuf,
    /// To be shown with the first answer.
    notice: Option<String>,
}

struct Server {
    backend: Backend,
    template: NewConversation,
    editor: Editor,
    sessions: HashMap<String, Session>,
    tasks: JoinSet<()>,
}

impl Server {
    async fn take(&mut self, line: &[u8]) {
        while self.tasks.try_join_next().is_some() {}
        let backend = self.backend.clone();
        let (id, outcome) = match Message::parse(line) {
            Err(fault) => (Value::Null, Err(fault)),
            Ok(Message::Request { id, method, params }) => match method.as_str() {
                "initialize" => (id, Ok(Self::welcome())),
                "session/new" => (id, self.create(params).await),
                "session/load" => (id, self.load(params).await),
                "session/list" => (id, self.list(params).await),
                "session/prompt" => match self.prompt(id.clone(), params).await {
                    Ok(()) => return,
                    Err(fault) => (id, Err(fault)),
                },
                _ => (id, Err(Fault::method_not_found())),
            },
            Ok(Message::Notification { method, params }) => {
                if let ("session/cancel", Ok(CancelNotification { session_id, .. })) =
                    (&*method, read(params))
                {
                    self.tasks.spawn(async move { drop(backend.interrupt(&session_id.0).await) });
                }
                return;
            }
            // Only approvals are asked for, each under its own id.
            Ok(Message::Response { id: Value::String(id), outcome }) => {
                let answer = AnswerApproval { id, choice: turn::choice(outcome), note: None };
                // It may have expired, or been answered elsewhere.
                self.tasks.spawn(async move { drop(backend.answer(answer).await) });
                return;
            }
            Ok(Message::Response { .. }) => return,
        };
        self.editor.send(Message::Response { id, outcome }).await;
    }

    fn welcome() -> Value {
        json!({
            "protocolVersion": VERSION,
            "agentInfo": { "name": "belljar", "title": "Belljar", "version": env!("CARGO_PKG_VERSION") },
            "agentCapabilities": {
                "loadSession": true,
                "promptCapabilities": { "embeddedContext": true },
                "sessionCapabilities": { "list": {} },
            },
            "authMethods": [],
        })
    }

    async fn create(&mut self, params: Value) -> Result<Value, Fault> {
        let NewSessionRequest { cwd, mcp_servers, .. } = read(params)?;
        if !cwd.is_absolute() {
            return Err(fault(Error::invalid("cwd", "it must be an absolute path")));
        }
        let mut new = self.template.clone();
        if let Some(spec) = &mut new.sandbox {
            spec.workspace.get_or_insert_with(|| cwd.clone());
        }
        self.rest(Some(&cwd)).await;
        let Conversation { id, draft, sandbox, .. } =
            self.backend.create(new).await.map_err(fault)?;
        let notices = [
            draft.then(|| {
                format!("This works on a draft. `belljar apply {sandbox}` brings its changes back.")
            }),
            (!mcp_servers.is_empty()).then(|| "The editor's MCP servers are not passed on.".into()),
        ];
        let notice = notices.into_iter().flatten().reduce(|all, next| all + " " + &next);
        self.sessions.insert(id.clone(), Session { folder: cwd, notice });
        Ok(json!({ "sessionId": id }))
    }

    /// The sessions in `folder`, or all.
    async fn rest(&self, folder: Option<&PathBuf>) {
        for (id, session) in &self.sessions {
            if folder.is_none_or(|folder| *folder == session.folder) {
                self.backend.put_to_rest(id).await.ok();
            }
        }
    }

    async fn load(&mut self, params: Value) -> Result<Value, Fault> {
        let LoadSessionRequest { session_id, cwd, .. } = read(params)?;
        let id = session_id.to_string();
        let mut entries = Vec::new();
        for event in self.backend.past(&id).await.map_err(fault)? {
            match event.detail {
                Detail::Conversation { entry: Entry::Rewound { to }, .. } => {
                    entries.retain(|(seq, _)| *seq < to)
                }
                Detail::Conversation { entry, .. } => entries.push((event.seq, entry)),
                _ => {}
            }
        }
        let mut updates = Updates::new(cwd.clone());
        for (_, entry) in entries {
            if let Some(update) = updates.of_entry(entry) {
                self.editor.show(&id, update).await;
            }
        }
        self.sessions.insert(id, Session { folder: cwd, notice: None });
        Ok(json!({}))
    }

    async fn list(&self, params: Value) -> Result<Value, Fault> {
        let ListSessionsRequest { cwd, .. } = read(params)?;
        let chosen = self.template.sandbox.as_ref().and_then(|spec| spec.workspace.as_ref());
        let real = cwd.as_ref().map(|cwd| cwd.canonicalize().unwrap_or_else(|_| cwd.clone()));
        let all = self.backend.list().await.map_err(fault)?.into_iter();
        let sessions = all.filter(|it| !it.title.is_empty()).filter_map(|it| {
            let is_here = match (&self.template.share, chosen.or(real.as_ref())) {
                (Some(sandbox), _) => it.sandbox == *sandbox,
                (None, Some(folder)) => it.workspace.as_ref()?.ends_with(folder),
                (None, None) => true,
            };
            let cwd = cwd.clone().or(it.workspace).filter(|_| is_here)?;
            Some(json!({ "sessionId": it.id, "cwd": cwd, "title": it.title, "updatedAt": it.updated_at }))
        });
        Ok(json!({ "sessions": sessions.collect::<Vec<_>>() }))
    }

    /// The message is sent before the next line is read, which may cancel it.
    async fn prompt(&mut self, request: Value, params: Value) -> Result<(), Fault> {
        let PromptRequest { session_id, prompt, .. } = read(params)?;
        let id = session_id.to_string();
        let unknown = || fault(Error::not_found(format_args!("session {id:?} is not open")));
        let session = self.sessions.get_mut(&id).ok_or_else(unknown)?;
        let texts: Vec<_> = prompt.into_iter().map(text_of).collect::<Result<_, _>>()?;
        let events = self.backend.send(&id, texts.join("\n")).await.map_err(fault)?;
        if let Some(text) = session.notice.take() {
            self.editor.show(&id, updates::notice(&text)).await;
        }
        let (editor, updates) = (self.editor.clone(), Updates::new(session.folder.clone()));
        self.tasks.spawn(async move {
            let outcome = turn::follow(&editor, &id, events, updates).await.map_err(fault);
            editor.send(Message::Response { id: request, outcome }).await;
        });
        Ok(())
    }
}

fn text_of(block: ContentBlock) -> Result<String, Fault> {
    let unsupported = || fault(Error::invalid("prompt", "only text and files can be passed on"));
    match block {
        ContentBlock::Text(content) => Ok(content.text),
        ContentBlock::ResourceLink(link) => Ok(format!("[{}]({})", link.name, link.uri)),
        ContentBlock::Resource(embedded) => match embedded.resource {
            EmbeddedResourceResource::TextResourceContents(file) => {
                Ok(format!("<context uri={:?}>\n{}\n</context>", file.uri, file.text))
            }
            _ => Err(unsupported()),
        },
        _ => Err(unsupported()),
    }
}

fn read<T: DeserializeOwned>(params: Value) -> Result<T, Fault> {
    serde_json::from_value(params).map_err(|error| fault(Error::new(Code::Invalid, error)))
}

fn fault(error: Error) -> Fault {
    let mut fault = match error.code {
        Code::Invalid => Fault::invalid_params(),
        Code::NotFound => Fault::resource_not_found(None),
        _ => Fault::internal_error(),
    };
    fault.message = error.to_string();
    fault
}
