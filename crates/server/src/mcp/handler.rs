//! A toolbox in MCP's terms.

use std::sync::Mutex;

use belljar_protocol::{hub::CallProgress, lock};
use belljar_tools::{Content, Outcome, Toolbox};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
        ServerConfig, Tool, ToolAnnotations,
    },
    service::RequestContext,
};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

const INSTRUCTIONS: &str = "These tools act in an isolated Linux sandbox, whose project is at \
    /workspace. A policy judges each action. If one waits for approval, tell the user, who can \
    answer with `belljar approve ID`. Do not work around a denial.";
const UNSENT_PROGRESS: usize = 64;

type Context = RequestContext<RoleServer>;

pub struct Handler {
    toolbox: Toolbox,
    /// In a session: the task that tells the client of a server that started after its listing.
    watcher: Option<Mutex<Option<AbortOnDropHandle<()>>>>,
}

impl Handler {
    pub fn for_one_message(toolbox: Toolbox) -> Self {
        Self { toolbox, watcher: None }
    }

    pub fn for_session(toolbox: Toolbox) -> Self {
        Self { toolbox, watcher: Some(Mutex::default()) }
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let tools = ServerCapabilities::builder().enable_tools();
        let tools = if self.watcher.is_some() { tools.enable_tool_list_changed() } else { tools };
        ServerConfig::new(tools.build())
            .with_server_info(Implementation::new("belljar", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.is_some_and(|page| page.cursor.is_some()) {
            return Err(ErrorData::invalid_params("the list has only one page", None));
        }
        let tools = self.toolbox.list().await;
        let tools = tools.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        if let Some(watcher) = &self.watcher {
            let toolbox = self.toolbox.clone();
            let task = tokio::spawn(async move {
                if toolbox.late_tools().await {
                    context.peer.notify_tool_list_changed().await.ok();
                }
            });
            *lock(watcher) = Some(AbortOnDropHandle::new(task));
        }
        Ok(ListToolsResult::with_all_items(tools.into_iter().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let token = context.meta.get_progress_token();
        let (progress, mut updates) = mpsc::channel(UNSENT_PROGRESS);
        let relay = async {
            while let Some(CallProgress { progress, total, message }) = updates.recv().await {
                let Some(token) = token.clone() else { continue };
                let mut update = ProgressNotificationParam::new(token, progress);
                (update.total, update.message) = (total, message);
                context.peer.notify_progress(update).await.ok();
            }
        };
        let arguments = call.arguments.unwrap_or_default().into();
        let called = self.toolbox.try_call(&call.name, arguments, Some(progress));
        let both = context.ct.run_until_cancelled(async { tokio::join!(called, relay).0 }).await;
        match both.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))? {
            Ok(outcome) => Ok(result(outcome).into()),
            Err(unknown) => Err(ErrorData::invalid_params(unknown.to_string(), None)),
        }
    }
}

pub fn tool(tool: belljar_tools::Tool) -> Tool {
    Tool::new(tool.name, tool.description, tool.schema)
        .with_annotations(ToolAnnotations::new().read_only(tool.read_only))
}

pub fn result(Outcome { content, structured, is_error }: Outcome) -> CallToolResult {
    let block = |content| match content {
        Content::Text(text) => Some(ContentBlock::text(text)),
        Content::Image { media_type, data } => Some(ContentBlock::image(data, media_type)),
        Content::Other(block) => serde_json::from_value(block).ok(),
    };
    let mut result = CallToolResult::success(content.into_iter().filter_map(block).collect());
    (result.structured_content, result.is_error) = (structured, Some(is_error));
    result
}
