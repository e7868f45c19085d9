//! An MCP session with one server, over any transport.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use belljar_protocol::hub::{CallProgress, CallTool, MAX_MESSAGE};
use rmcp::{
    RoleClient, ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, ClientCapabilities, ClientConfig,
        ClientJsonRpcMessage, ClientRequest, Implementation, JsonRpcMessage,
        ProgressNotificationParam, ProtocolVersion, ServerJsonRpcMessage, ServerNotification,
        ServerResult,
    },
    service::{ClientInitializeError, PeerRequestOptions, RunningService},
    transport::Transport,
};
use serde_json::{Value, json};
use tokio::{sync::broadcast, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::notes::Notes;

const MAX_PAGES: usize = 16;
const LIST_TIMEOUT: Duration = Duration::from_secs(20);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
/// Reports of progress that a call has yet to pass on.
const BACKLOG: usize = 64;

pub struct Connection {
    service: RunningService<RoleClient, ClientConfig>,
    heard: Arc<Heard>,
    pub notes: Arc<Notes>,
    tools: tokio::sync::Mutex<Arc<[Value]>>,
    /// Carries the transport's bytes.
    _carrier: AbortOnDropHandle<()>,
}

struct Heard {
    progress: broadcast::Sender<ProgressNotificationParam>,
    tools_changed: AtomicBool,
    ended: AtomicBool,
}

/// Hears notifications in their order. A handler would get each in a task of its own, and so
/// perhaps after the result that followed it.
struct Tapped<T>(T, Arc<Heard>);

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tapped<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.0.receive().await;
        match &message {
            None => self.1.ended.store(true, Ordering::Relaxed),
            Some(JsonRpcMessage::Notification(message)) => match &message.notification {
                ServerNotification::ProgressNotification(progress) => {
                    self.1.progress.send(progress.params.clone()).ok();
                }
                ServerNotification::ToolListChangedNotification(_) => {
                    self.1.tools_changed.store(true, Ordering::Relaxed);
                }
                _ => {}
            },
            Some(_) => {}
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.0.close().await
    }
}

impl Connection {
    pub async fn open(
        transport: impl Transport<RoleClient> + 'static,
        carrier: AbortOnDropHandle<()>,
        notes: Arc<Notes>,
    ) -> Result<Self, String> {
        let heard = Arc::new(Heard {
            progress: broadcast::Sender::new(BACKLOG),
            tools_changed: true.into(),
            ended: false.into(),
        });
        let ours = Implementation::new("belljar", env!("CARGO_PKG_VERSION"));
        let config = ClientConfig::new(ClientCapabilities::default(), ours)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let service = rmcp::serve_client(config, Tapped(transport, heard.clone())).await;
        let service = service.map_err(|error| {
            notes.explain(match error {
                ClientInitializeError::TransportError { error, .. } => error.error.to_string(),
                ClientInitializeError::ConnectionClosed(_) => "it ended before it answered".into(),
                error => error.to_string(),
            })
        })?;
        Ok(Self { service, heard, notes, tools: Default::default(), _carrier: carrier })
    }

    pub fn has_ended(&self) -> bool {
        self.heard.ended.load(Ordering::Relaxed) || self.service.is_transport_closed()
    }

    /// As the server describes them.
    pub async fn tools(&self) -> Result<Arc<[Value]>, String> {
        let mut tools = self.tools.lock().await;
        let has_any = self.service.peer_info().is_none_or(|info| info.capabilities.tools.is_some());
        if has_any && self.heard.tools_changed.swap(false, Ordering::Relaxed) {
            let listed = self.list().await;
            *tools =
                listed.inspect_err(|_| self.heard.tools_changed.store(true, Ordering::Relaxed))?;
        }
        Ok(tools.clone())
    }

    async fn list(&self) -> Result<Arc<[Value]>, String> {
        let listed = timeout(LIST_TIMEOUT, self.service.list_all_tools_with_max_pages(MAX_PAGES));
        let listed = listed.await.map_err(|_| self.notes.explain("it did not list its tools"))?;
        let tools = listed.map_err(|error| self.failure(error))?.items;
        let tools: Arc<[Value]> = tools.iter().map(|tool| json!(tool)).collect();
        match tools.iter().map(|tool| tool.to_string().len()).sum() {
            ..=MAX_MESSAGE => Ok(tools),
            _ => Err("the list of its tools is too long".into()),
        }
    }

    /// The server is told when `give_up`, whose output is the reason, comes first.
    pub async fn call(
        &self,
        call: CallTool,
        report: impl Fn(CallProgress),
        give_up: impl Future<Output = String>,
    ) -> Result<Value, String> {
        let parameters = CallToolRequestParams::new(call.tool).with_arguments(call.arguments);
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(parameters));
        let mut updates = self.heard.progress.subscribe();
        let sent = self.service.send_request_with_option(request, PeerRequestOptions::no_options());
        let mut request = sent.await.map_err(|error| self.failure(error))?;
        let token = request.progress_token.clone();
        let relay = |update: ProgressNotificationParam| {
            let ProgressNotificationParam { progress, total, message, .. } = update;
            if update.progress_token == token {
                report(CallProgress { progress, total, message });
            }
        };
        let mut give_up = std::pin::pin!(give_up);
        let answer = loop {
            tokio::select! {
                biased;
                reason = &mut give_up => {
                    timeout(CANCEL_TIMEOUT, request.cancel(Some(reason.clone()))).await.ok();
                    return Err(reason);
                }
                update = updates.recv() => update.into_iter().for_each(relay),
                answer = &mut request.rx => break answer,
            }
        };
        std::iter::from_fn(|| updates.try_recv().ok()).take(BACKLOG).for_each(relay);
        match answer.unwrap_or(Err(ServiceError::TransportClosed)) {
            Ok(ServerResult::CallToolResult(result)) => Ok(json!(result)),
            Ok(_) => Err("its answer is not a tool's result".into()),
            Err(error) => Err(self.failure(error)),
        }
    }

    fn failure(&self, error: ServiceError) -> String {
        let cause = match error {
            ServiceError::McpError(error) => return error.message.into(),
            ServiceError::TransportSend(error) => error.error.to_string(),
            ServiceError::TransportClosed => "it ended before it answered".into(),
            error => return self.notes.explain(error),
        };
        self.heard.ended.store(true, Ordering::Relaxed);
        self.notes.explain(format_args!("{cause}; the next call starts it again"))
    }
}
