//! A tab's frames, and calls to the scripts in each one's isolated world.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
    time::Duration,
};

use belljar_protocol::{Code, Error, Result};
use futures_util::future::join_all;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    call::Call,
    cdp::{Cdp, Message, text},
};

const WORLD: &str = "belljar";
/// How long a frame other than the main one may hold a call up, as a busy advertisement would.
pub const FRAME_PATIENCE: Duration = Duration::from_secs(5);

static SCRIPTS: LazyLock<String> = LazyLock::new(|| {
    let files = concat!(
        include_str!("scripts/dom.js"),
        include_str!("scripts/aria.js"),
        include_str!("scripts/selectors.js"),
        include_str!("scripts/pointer.js"),
        include_str!("scripts/forms.js"),
        include_str!("scripts/outline.js"),
        include_str!("scripts/reading.js"),
        include_str!("scripts/driver.js"),
    );
    format!(
        "(() => {{ 'use strict'; if (Object.hasOwn(globalThis, 'belljar')) return;\n{files}}})()"
    )
});

pub fn install_scripts(cdp: &Cdp, session: &str) {
    let binding = json!({ "name": "belljarSignal", "executionContextName": WORLD });
    cdp.tell(session, "Runtime.addBinding", binding);
    let script = json!({ "source": *SCRIPTS, "worldName": WORLD, "runImmediately": true });
    cdp.tell(session, "Page.addScriptToEvaluateOnNewDocument", script);
}

#[derive(Default)]
pub struct Frames(HashMap<String, Frame>);

#[derive(Default)]
struct Frame {
    parent: Option<String>,
    world: Option<World>,
    /// The world of its parent that knows which element holds it.
    adopted_by: Option<String>,
}

#[derive(Clone)]
pub struct World {
    pub session: String,
    /// Unique only in its process.
    number: Value,
    id: String,
}

impl Frames {
    /// Whether a frame has got a new document.
    pub fn hear(&mut self, Message { session_id: session, method, params, .. }: &Message) -> bool {
        match method.as_str() {
            "Page.frameAttached" => {
                let frame = self.0.entry(text(&params["frameId"]).into()).or_default();
                frame.parent = Some(text(&params["parentFrameId"]).into());
            }
            // Otherwise it has only moved to another process.
            "Page.frameDetached" if params["reason"] == "remove" => {
                self.0.remove(text(&params["frameId"]));
            }
            "Runtime.executionContextCreated" if params["context"]["name"] == WORLD => {
                let context = &params["context"];
                let frame = self.0.entry(text(&context["auxData"]["frameId"]).into()).or_default();
                let (number, id) = (context["id"].clone(), text(&context["uniqueId"]).into());
                frame.world = Some(World { session: session.clone(), number, id });
                return true;
            }
            "Runtime.executionContextDestroyed" => {
                self.lose(|world| params["executionContextUniqueId"] == *world.id);
            }
            "Runtime.executionContextsCleared" => self.lose_session(session),
            _ => {}
        }
        false
    }

    pub fn lose_session(&mut self, session: &str) {
        self.lose(|world| world.session == session);
    }

    fn lose(&mut self, is_lost: impl Fn(&World) -> bool) {
        for frame in self.0.values_mut() {
            frame.world.take_if(|world| is_lost(world));
        }
    }

    pub fn keep_only(&mut self, main: &str) {
        self.0.retain(|id, _| id == main);
    }

    pub fn world(&self, frame: &str) -> Option<World> {
        self.0.get(frame)?.world.clone()
    }

    pub fn parent(&self, frame: &str) -> Option<String> {
        self.0.get(frame)?.parent.clone()
    }

    pub fn sessions(&self) -> HashSet<String> {
        self.0.values().flat_map(|frame| &frame.world).map(|world| world.session.clone()).collect()
    }

    /// All below the main frame that have a document.
    pub fn children(&self) -> Vec<String> {
        let live = self.0.iter().filter(|(_, it)| it.parent.is_some() && it.world.is_some());
        live.map(|(id, _)| id.clone()).collect()
    }
}

/// What a script answers.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Done(Value),
    /// The selector matches nothing in this frame.
    Nothing,
    /// The selector goes on in one of its frames.
    Within {
        frame: Option<String>,
        rest: String,
    },
    NotYet(String),
    Failed(String),
}

impl World {
    pub fn evaluate(&self, cdp: &Cdp, code: &str) -> impl Future<Output = Result<Value>> + use<> {
        let params =
            json!({ "expression": code, "uniqueContextId": self.id, "awaitPromise": true });
        cdp.call(&self.session, "Runtime.evaluate", params)
    }
}

pub fn decode<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value)
        .map_err(|error| Error::failed(format_args!("the page's answer is malformed: {error}")))
}

impl Call {
    /// Calls the script's function `name` in `frame`, once.
    pub async fn ask(&self, frame: &str, name: &str, arguments: Value) -> Result<Answer> {
        let loading = || Answer::NotYet("the page is still loading".into());
        let Some(world) = self.world(frame).await? else { return Ok(loading()) };
        let code = format!("belljar.call({name:?}, ...{arguments})");
        match world.evaluate(&self.chromium.cdp, &code).await {
            Ok(reply) => match reply["result"]["value"].as_str() {
                Some(answer) => serde_json::from_str(answer).map_err(Error::failed),
                // The scripts are missing from a document that allows none of its own.
                None => {
                    world.evaluate(&self.chromium.cdp, &SCRIPTS).await.ok();
                    Ok(loading())
                }
            },
            // Its document has gone.
            Err(error) if error.code == Code::Refused => Ok(loading()),
            Err(error) => Err(error),
        }
    }

    /// As [`ask`](Self::ask) in the main frame, but tries until there is an answer.
    pub async fn read<T: DeserializeOwned>(&self, name: &str, arguments: Value) -> Result<T> {
        self.read_in(&self.tab.id, name, arguments).await
    }

    pub async fn read_in<T: DeserializeOwned>(
        &self,
        frame: &str,
        name: &str,
        arguments: Value,
    ) -> Result<T> {
        let found = self.retry(async || match self.ask(frame, name, arguments.clone()).await? {
            Answer::Done(value) => Ok(Ok(value)),
            Answer::NotYet(reason) => Ok(Err(reason)),
            Answer::Failed(cause) => Err(Error::refused(cause)),
            Answer::Nothing | Answer::Within { .. } => Err(Error::failed("an unasked answer")),
        });
        decode(found.await?)
    }

    async fn world(&self, frame: &str) -> Result<Option<World>> {
        self.tab.fault()?;
        let known = || self.tab.frames.borrow().world(frame);
        if known().is_none() && frame == self.tab.id {
            // Its event precedes the answer.
            let params = json!({ "frameId": frame, "worldName": WORLD });
            self.page("Page.createIsolatedWorld", params).await.ok();
        }
        Ok(known())
    }

    /// Tells each document which of its elements holds which frame.
    pub async fn introduce_frames(&self) {
        let children = self.tab.frames.borrow().children();
        join_all(children.iter().map(|frame| timeout(FRAME_PATIENCE, self.introduce(frame)))).await;
    }

    async fn introduce(&self, frame: &str) -> Option<()> {
        let world = {
            let frames = self.tab.frames.borrow();
            let world = frames.world(&frames.parent(frame)?)?;
            (frames.0.get(frame)?.adopted_by.as_ref() != Some(&world.id)).then_some(world)?
        };
        let call = |method, params| self.chromium.cdp.call(&world.session, method, params);
        let owner = call("DOM.getFrameOwner", json!({ "frameId": frame })).await.ok()?;
        let node =
            json!({ "backendNodeId": owner["backendNodeId"], "executionContextId": world.number });
        let element = call("DOM.resolveNode", node).await.ok()?;
        let adopt = json!({
            "objectId": element["object"]["objectId"],
            "functionDeclaration": "function (id) { belljar.adopt(this, id) }",
            "arguments": [{ "value": frame }],
        });
        call("Runtime.callFunctionOn", adopt).await.ok()?;
        self.tab.frames.borrow_mut().0.get_mut(frame)?.adopted_by = Some(world.id);
        Some(())
    }
}
