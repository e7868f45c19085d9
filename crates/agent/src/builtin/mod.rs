//! Belljar's own agent: ask the model, do what it says, tell it what happened.

mod actions;
pub mod choice;
mod condense;
mod json_mode;
mod messages;
mod model;
mod prompt;
pub mod provider;
mod relay;
mod retry;
mod stuck;

use std::time::Instant;

use belljar_protocol::{
    Error, Result,
    conversation::{Conversation, Entry, Mode, Stop},
    random_id,
    text::clip,
};
use belljar_sandbox::Manager;
use belljar_tools::Content;
use futures_util::future::BoxFuture;
use genai::chat::{ChatRequest, ContentPart, StopReason, Tool, ToolCall};
use serde_json::{Value, json};

use self::{
    actions::Actions,
    condense::BYTES_PER_TOKEN,
    messages::Images,
    model::{Answer, Form, Model},
    stuck::{Circles, Progress},
};
use crate::{Driver, Turn, milliseconds};

const KEPT_IMAGES: usize = 3;
/// In bytes, and at most a quarter of the context.
const LONGEST_OUTCOME: usize = 64 << 10;
/// The length of call ids that every provider takes.
const ID_LENGTH: usize = 9;
const CUT_OFF: &str = "Your answer reached the length limit. Go on, in smaller pieces.";
const EMPTY: &str = "Your answer had no text and no valid call, so nothing ran. Try again.";

/// Names the conversation's model, and refuses one that cannot be used.
pub fn prepare(manager: &Manager, conversation: &mut Conversation) -> Result<()> {
    let name = provider::resolve(manager, conversation.model.as_deref())?.name;
    if conversation.budget.cost.is_some() && !manager.settings().agent.prices.contains_key(&name) {
        let cause = format!("the prices of {name} are not known; set agent.prices in the settings");
        return Err(Error::invalid("budget.cost", cause));
    }
    conversation.model = Some(name);
    Ok(())
}

pub struct BuiltIn {
    model: Model,
    /// In tokens. It shrinks when the provider says that a request was too large.
    context: usize,
    images: Images,
}

/// What holds for one turn.
struct Work<'a> {
    turn: &'a Turn,
    system: String,
    tools: Vec<Tool>,
    /// The provider's count of the last request and answer, and the history's length with them.
    counted: Option<(usize, usize)>,
}

enum Taken {
    Last(Stop),
    /// What was done and what came of it. Nothing, if it only waited.
    Next(Vec<String>),
}

impl Driver for BuiltIn {
    fn turn<'a>(&'a mut self, turn: &'a Turn) -> BoxFuture<'a, Result<Stop>> {
        Box::pin(async move {
            let mut actions = Actions::new(turn).await?;
            let stop = turn.cancelled.run_until_cancelled(self.work(turn, &mut actions)).await;
            if stop.is_none() {
                actions.stop_command(turn).await;
            }
            stop.unwrap_or(Ok(Stop::Interrupted))
        })
    }
}

impl BuiltIn {
    pub fn new(manager: &Manager, conversation: &Conversation) -> Result<Self> {
        prepare(manager, &mut conversation.clone())?;
        let context = manager.settings().agent.context_tokens.try_into().unwrap_or(usize::MAX);
        let model = Model::new(manager, conversation.model.as_deref())?;
        Ok(Self { model, context: context.clamp(1 << 10, 1 << 28), images: Images::new() })
    }

    async fn work(&mut self, turn: &Turn, actions: &mut Actions) -> Result<Stop> {
        turn.take_messages()?;
        let tools = match turn.conversation.mode {
            Mode::Tools => actions.tools(turn).await?,
            Mode::Json => Vec::new(),
        };
        let mut work = Work { turn, system: prompt::system(turn).await?, tools, counted: None };
        let mut circles = Circles::default();
        loop {
            if let Some(stop) =
                turn.pausing.is_cancelled().then_some(Stop::Paused).or(turn.exhausted())
            {
                return Ok(stop);
            } else if !turn.take_messages()?.is_empty() {
                circles = Circles::default();
            }
            let Some(answer) = self.think(&mut work).await? else { continue };
            match self.act(&mut work, actions, answer).await? {
                Taken::Last(Stop::Finished) if turn.has_messages() => {}
                Taken::Last(stop) => return Ok(stop),
                Taken::Next(done) if done.is_empty() => {}
                Taken::Next(done) => match circles.add(&done) {
                    Progress::Fine => {}
                    Progress::Repeating => {
                        turn.emit(Entry::Nudge { text: stuck::WARNING.into() })?
                    }
                    Progress::Stuck => return Ok(Stop::Stuck),
                },
            }
        }
    }

    /// `None` if the request had to be made smaller first.
    async fn think(&mut self, work: &mut Work<'_>) -> Result<Option<Answer>> {
        let Work { turn, system, tools, counted } = work;
        let (tokens, is_due) = turn.history(|entries| {
            let (tokens, length) = counted.unwrap_or((system.len() / BYTES_PER_TOKEN, 0));
            let tokens = tokens + condense::bytes(&entries[length..]) / BYTES_PER_TOKEN;
            (tokens, condense::is_due(entries, tokens, self.context))
        });
        if is_due && condense::condense(turn, &self.model, self.context).await? {
            *counted = None;
            return Ok(None);
        }
        let mode = turn.conversation.mode;
        let request = || {
            let protocol = self.model.protocol();
            let messages =
                turn.history(|all| messages::build(system, all, &self.images, mode, protocol));
            let tools = Some(tools.clone()).filter(|tools| !tools.is_empty());
            ChatRequest { tools, ..ChatRequest::new(messages) }
        };
        let form = if mode == Mode::Json { Form::Json(json_mode::schema) } else { Form::Shown };
        let answer = match self.model.ask(turn, request, form).await {
            // Nothing tells beforehand whether a model takes images.
            Err(error) if !self.images.is_empty() => {
                self.images.clear();
                turn.emit(Entry::Notice {
                    text: format!("{error}; trying again without images."),
                })?;
                return Ok(None);
            }
            answer => answer?,
        };
        if answer.is_none() {
            self.images.clear();
            (self.context, *counted) = (self.context.min(tokens.max(self.context / 4)), None);
            if !condense::condense(turn, &self.model, self.context).await? {
                return Err(Error::failed(
                    "the instructions, tools and message do not fit the model's context; give it a \
                     larger one, or use the JSON mode, which needs less",
                ));
            }
        }
        Ok(answer)
    }

    async fn act(
        &mut self,
        work: &mut Work<'_>,
        actions: &mut Actions,
        answer: Answer,
    ) -> Result<Taken> {
        let turn = work.turn;
        let Answer { mut thought, mut text, mut calls, signed, stop, tokens } = answer;
        let mut fault = stop.as_ref().filter(|stop| stop.is_max_tokens()).map(|_| CUT_OFF);
        if turn.conversation.mode == Mode::Json {
            let action = json_mode::Action::find(&text);
            let call = action.as_ref().and_then(|action| action.call(actions.shell_is_busy));
            (thought, text) = match action {
                Some(action) if call.is_some() => (action.thought, String::new()),
                Some(action) => (String::new(), action.thought),
                None => {
                    fault = fault.or(Some(json_mode::MALFORMED));
                    (text, String::new())
                }
            };
            calls = Vec::from_iter(call.map(|(tool, arguments)| ToolCall {
                call_id: String::new(),
                fn_name: tool.into(),
                fn_arguments: arguments,
                thought_signatures: None,
            }));
        }
        let is_silent = text.trim().is_empty();
        turn.emit(Entry::Step { signed })?;
        if !thought.trim().is_empty() {
            turn.emit(Entry::Thought { text: thought })?;
        }
        if !is_silent {
            turn.emit(Entry::Reply { text })?;
        }
        let tokens = usize::try_from(tokens).ok().filter(|tokens| *tokens > 0);
        work.counted = tokens.map(|tokens| (tokens, turn.history(<[Entry]>::len)));

        if matches!(stop, Some(StopReason::ContentFilter(_))) {
            return Ok(Taken::Last(Stop::Refused));
        } else if calls.is_empty() {
            // Gemini reads a call's arguments itself, and sends only this reason if it cannot.
            let is_garbled = stop.is_some_and(|stop| stop.raw() == "MALFORMED_FUNCTION_CALL");
            let Some(fault) = fault.or((is_silent || is_garbled).then_some(EMPTY)) else {
                return Ok(Taken::Last(Stop::Finished));
            };
            turn.emit(Entry::Nudge { text: fault.into() })?;
            return Ok(Taken::Next(vec![fault.into()]));
        }
        let mut done = Vec::new();
        // Calls that a pause leaves out are in no history, and the model makes them again.
        for call in calls.into_iter().take_while(|_| !turn.pausing.is_cancelled()) {
            done.extend(self.call(turn, actions, call).await?);
        }
        Ok(Taken::Next(done))
    }

    /// Returns the call with its outcome, unless it only waited for a command.
    async fn call(
        &mut self,
        turn: &Turn,
        actions: &mut Actions,
        call: ToolCall,
    ) -> Result<Option<String>> {
        let ToolCall { call_id, fn_name: tool, fn_arguments, .. } = call;
        let call = turn.history(|entries| unique_id(call_id, entries));
        let is_none = fn_arguments.is_null() || fn_arguments == Value::String(String::new());
        let arguments = if is_none { json!({}) } else { fn_arguments };
        turn.emit(Entry::Call {
            call: call.clone(),
            tool: tool.clone(),
            title: actions::title_of(&tool, &arguments),
            arguments: arguments.clone(),
        })?;
        let began = Instant::now();
        let outcome = actions.run(turn, &tool, &arguments).await?;
        for content in &outcome.content {
            if let Content::Image { media_type, data } = content {
                let image = ContentPart::from_binary_base64(media_type, data.as_str(), None);
                self.images.push_back((call.clone(), image));
            }
        }
        self.images.drain(..self.images.len().saturating_sub(KEPT_IMAGES));

        let room = LONGEST_OUTCOME.min(self.context * BYTES_PER_TOKEN / 4);
        let text = clip(&actions::text_of(&outcome), room);
        let only_waited = tool == actions::READ
            && arguments.get("wait").is_some()
            && actions::running_shell(&outcome).is_some();
        // Screenshots all have the same text.
        let done = (!only_waited).then(|| format!("{tool} {arguments} {:?}", outcome.content));
        let (failed, duration_ms) = (outcome.is_error, milliseconds(began.elapsed()));
        turn.emit(Entry::Outcome { call, text, failed, duration_ms })?;
        Ok(done)
    }
}

/// The provider's own id, unless it gave none or one that can recur.
fn unique_id(given: String, entries: &[Entry]) -> String {
    let is_taken =
        entries.iter().any(|it| matches!(it, Entry::Call { call, .. } if *call == given));
    match given.len() < ID_LENGTH || given.contains('#') || is_taken {
        true => random_id(ID_LENGTH)[..ID_LENGTH].into(),
        false => given,
    }
}
