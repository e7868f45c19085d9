//! One answer from a model: streamed, retried and priced.

use std::{
    collections::HashMap,
    sync::OnceLock,
    time::{Duration, Instant},
};

use belljar_protocol::{
    Error, Result,
    conversation::{Delta, Entry, Usage},
};
use belljar_sandbox::{Manager, Prices, outbound};
use futures_util::StreamExt;
use genai::{
    Client,
    adapter::AdapterKind,
    chat::{
        self, CacheControl, ChatOptions, ChatRequest, ChatStreamEvent, ContentPart, JsonSpec,
        StopReason, StreamEnd, ToolCall,
    },
};
use reqwest::Url;
use serde_json::Value;
use tokio::time::sleep;

use super::{
    provider::{self, Target},
    relay::Relay,
    retry::Failure,
};
use crate::{Turn, milliseconds};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A local model can be silent for minutes while it reads a long prompt.
const SILENCE_TIMEOUT: Duration = Duration::from_mins(10);
/// Several times what any provider allows. A local model can write for ever.
const MAX_ANSWER: usize = 4 << 20;

pub struct Model {
    target: Target,
    http: reqwest::Client,
    prices: Option<Prices>,
}

/// How an answer is wanted.
#[derive(Clone, Copy)]
pub enum Form {
    /// The user watches it being written.
    Shown,
    Unseen,
    /// Held to the JSON schema that this makes, where the server can do that.
    Json(fn() -> Value),
}

pub struct Answer {
    pub thought: String,
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub signed: Vec<Value>,
    pub stop: Option<StopReason>,
    /// Of the request and the answer together, as the provider counted.
    pub tokens: u64,
}

impl Model {
    pub fn new(manager: &Manager, name: Option<&str>) -> Result<Self> {
        let target = provider::resolve(manager, name)?;
        let prices = manager.settings().agent.prices.get(&target.name).copied();
        Ok(Self { http: http_client(&target.url)?, target, prices })
    }

    pub fn protocol(&self) -> AdapterKind {
        self.target.service.model.adapter_kind
    }

    /// `None` if the request does not fit the model's context. Nothing of an answer is acted on
    /// before it is whole, so trying again repeats no action.
    pub async fn ask(
        &self,
        turn: &Turn,
        request: impl Fn() -> ChatRequest,
        form: Form,
    ) -> Result<Option<Answer>> {
        let (began, mut retried) = (Instant::now(), 0);
        let end = loop {
            let failure = match self.attempt(turn, request(), form).await {
                Ok(end) => break end,
                Err(failure) if failure.is_overflow => return Ok(None),
                Err(failure) => failure,
            };
            let (name, origin) =
                (&self.target.name, self.target.url.origin().ascii_serialization());
            let what = format!("{name} at {origin} failed ({})", failure.reason);
            let wait = failure.wait(retried).ok_or_else(|| Error::failed(&what))?;
            let text = format!("{what}; trying again in {:.1} s.", wait.as_secs_f64());
            turn.emit(Entry::Notice { text })?;
            sleep(wait).await;
            retried += 1;
        };
        let usage = self.usage(&end.captured_usage.clone().unwrap_or_default(), began.elapsed());
        turn.emit(Entry::Usage(usage))?;
        Ok(Some(self.answer(end, usage.input_tokens + usage.output_tokens)))
    }

    async fn attempt(
        &self,
        turn: &Turn,
        request: ChatRequest,
        form: Form,
    ) -> Result<StreamEnd, Failure> {
        let (relay, http) = Relay::open().map_err(|error| Failure::unsent(&error))?;
        let client = Client::builder().with_reqwest(http).build();
        let client = client.map_err(|error| Failure::from(&error))?;
        tokio::select! {
            biased;
            end = self.listen(&client, turn, request, form) => end,
            failure = relay.carry(&self.http, &self.target.url) => Err(failure),
        }
    }

    async fn listen(
        &self,
        client: &Client,
        turn: &Turn,
        mut request: ChatRequest,
        form: Form,
    ) -> Result<StreamEnd, Failure> {
        let mut options = ChatOptions::default()
            .with_capture_usage(true)
            .with_capture_content(true)
            .with_capture_reasoning_content(true)
            .with_capture_tool_calls(true);
        match (self.protocol(), form) {
            (_, Form::Unseen) => {}
            (AdapterKind::Anthropic, _) => mark_for_cache(&mut request),
            (AdapterKind::OpenAI | AdapterKind::OpenAIResp, _) if self.target.is_official => {
                options = options.with_prompt_cache_key(&turn.conversation.id);
            }
            _ => {}
        }
        if let (Form::Json(schema), AdapterKind::OpenAI) = (form, self.protocol()) {
            options = options.with_response_format(JsonSpec::new("action", schema()));
        }
        let sent = client.exec_chat_stream(self.target.service.clone(), request, Some(&options));
        let mut events = sent.await.map_err(|error| Failure::from(&error))?.stream;
        let mut size = Size::default();
        while let Some(event) = events.next().await {
            let event = event.map_err(|error| Failure::from(&error))?;
            if size.with(&event) > MAX_ANSWER {
                return Err(Failure::lasting("its answer has more than 4 MiB"));
            }
            match (event, form) {
                (ChatStreamEvent::Chunk(chunk), Form::Shown) => {
                    turn.delta(Delta::Reply { text: chunk.content });
                }
                (ChatStreamEvent::ReasoningChunk(chunk), Form::Shown) => {
                    turn.delta(Delta::Thought { text: chunk.content });
                }
                // Gemini's streams have no last word but the reason.
                (ChatStreamEvent::End(end), _)
                    if end.captured_stop_reason.is_some()
                        || self.protocol() == AdapterKind::OpenAI =>
                {
                    return Ok(end);
                }
                _ => {}
            }
        }
        Err(Failure::passing("its answer was cut off"))
    }

    fn answer(&self, end: StreamEnd, tokens: u64) -> Answer {
        let (mut text, mut calls, mut signed) = (String::new(), Vec::new(), Vec::new());
        for part in end.captured_content.unwrap_or_default() {
            match part {
                ContentPart::Text(more) => text += &more,
                ContentPart::ToolCall(call) => calls.push(call),
                other => signed.push(other),
            }
        }
        if self.protocol() == AdapterKind::OpenAI {
            drop_fillers(&mut calls);
        }
        let own = calls.first().and_then(|call| call.thought_signatures.clone());
        if let (Some(own), AdapterKind::Gemini) = (own, self.protocol()) {
            signed = own.into_iter().map(ContentPart::ThoughtSignature).collect();
        }
        Answer {
            thought: end.captured_reasoning_content.unwrap_or_default(),
            text,
            calls,
            signed: signed.iter().filter_map(|part| serde_json::to_value(part).ok()).collect(),
            stop: end.captured_stop_reason,
            tokens,
        }
    }

    fn usage(&self, usage: &chat::Usage, took: Duration) -> Usage {
        let count = |tokens: Option<i32>| u64::try_from(tokens.unwrap_or(0)).unwrap_or(0);
        let details = usage.prompt_tokens_details.clone().unwrap_or_default();
        let (input, output) = (count(usage.prompt_tokens), count(usage.completion_tokens));
        let (read, written) = (count(details.cached_tokens), count(details.cache_creation_tokens));
        let cost = self.prices.map(|prices| {
            let parts = [
                (input.saturating_sub(read + written), prices.input),
                (read, prices.cache_read.unwrap_or(prices.input)),
                (written, prices.cache_write.unwrap_or(prices.input)),
                (output, prices.output),
            ];
            parts.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() / 1e6
        });
        Usage {
            steps: 1,
            input_tokens: input,
            cached_tokens: read,
            output_tokens: output,
            cost,
            model_ms: milliseconds(took),
        }
    }
}

/// Of an answer so far, in bytes.
#[derive(Default)]
struct Size {
    total: usize,
    calls: HashMap<String, usize>,
}

impl Size {
    fn with(&mut self, event: &ChatStreamEvent) -> usize {
        match event {
            ChatStreamEvent::Chunk(chunk)
            | ChatStreamEvent::ReasoningChunk(chunk)
            | ChatStreamEvent::ThoughtSignatureChunk(chunk) => self.total += chunk.content.len(),
            // Each has all that there is of its call.
            ChatStreamEvent::ToolCallChunk(chunk) => {
                let ToolCall { call_id, fn_name, fn_arguments: given, .. } = &chunk.tool_call;
                let arguments = given.as_str().map_or_else(|| given.to_string().len(), str::len);
                let size = call_id.len() + fn_name.len() + arguments;
                let before = self.calls.insert(call_id.clone(), size);
                self.total += size.saturating_sub(before.unwrap_or_default()).max(1);
            }
            _ => {}
        }
        self.total
    }
}

/// Some gateways leave gaps in the numbers of an answer's calls. The library fills each with a copy
/// of the next call's first piece, which may be the whole call.
fn drop_fillers(calls: &mut Vec<ToolCall>) {
    calls.reverse();
    calls.dedup_by(|call, next| {
        (&call.call_id, &call.fn_name) == (&next.call_id, &next.fn_name)
            && (call.fn_arguments == next.fn_arguments || !call.fn_arguments.is_object())
    });
    calls.reverse();
}

/// Anthropic caches up to a mark: one is for the tools and instructions, and one for the history.
fn mark_for_cache(request: &mut ChatRequest) {
    for index in [0, request.messages.len() - 1] {
        request.messages[index].options = Some(CacheControl::Ephemeral.into());
    }
}

/// Conversations share their connections.
fn http_client(url: &Url) -> Result<reqwest::Client> {
    static CLIENTS: [OnceLock<reqwest::Client>; 4] = [const { OnceLock::new() }; 4];
    let is_local = outbound::is_on_loopback(url);
    let is_plain = url.scheme() == "http";
    let kept = &CLIENTS[usize::from(is_local) * 2 + usize::from(is_plain)];
    if let Some(client) = kept.get() {
        return Ok(client.clone());
    }
    let builder =
        outbound::client_for(url).connect_timeout(CONNECT_TIMEOUT).read_timeout(SILENCE_TIMEOUT);
    let client = builder.build().map_err(Error::unavailable)?;
    Ok(kept.get_or_init(|| client).clone())
}
