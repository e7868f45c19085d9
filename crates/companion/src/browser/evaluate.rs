//! Runs a caller's JavaScript in the page's own world.

use belljar_protocol::{Code, Error, Result};
use serde_json::{Value, json};
use tokio::time::timeout_at;

use super::{
    call::{Call, Finally},
    cdp::text,
    console::shown,
};

pub const NAVIGATED: &str = "the page navigated before the script had its result";

impl Call {
    pub async fn evaluate(&self, source: &str) -> Result<Value> {
        let before = self.before_input();
        let code = self.runnable(source).await?;
        let Ok(value) = timeout_at(self.deadline, self.run(&code)).await else {
            return Err(self.overdue().await);
        };
        let value = value?;
        self.settle(before).await?;
        Ok(value)
    }

    /// Code whose value is what `source` means: an object or function literal as an expression, and
    /// a function's body as a function. Only compiling decides that, so that nothing runs twice.
    pub async fn runnable(&self, source: &str) -> Result<String> {
        let source = source.trim();
        let compiles = async |code: &str| {
            let params = json!({ "expression": code, "sourceURL": "", "persistScript": false });
            let compiled = self.page("Runtime.compileScript", params).await?;
            Ok::<_, Error>(compiled["exceptionDetails"].is_null())
        };
        if ["{", "function", "async function"].iter().any(|start| source.starts_with(start)) {
            let expression = format!("({}\n)", source.trim_end_matches(';'));
            if compiles(&expression).await? {
                return Ok(expression);
            }
        }
        if source.contains("return") {
            // Compiling allows no `await` at the top, though running does.
            let unawaited = source.replace("await ", "");
            let body = format!("async () => {{{source}\n}}");
            if !compiles(&unawaited).await? && compiles(&body).await? {
                return Ok(body);
            }
        }
        Ok(source.into())
    }

    pub async fn run(&self, code: &str) -> Result<Value> {
        let checked = |reply: Result<Value>| {
            let mut reply = reply.map_err(|error| match error.code {
                Code::Refused
                    if error.message.contains("navigated") || error.message.contains("context") =>
                {
                    Error::refused(NAVIGATED)
                }
                _ => error,
            })?;
            match reply.get("exceptionDetails") {
                Some(details) => Err(Error::refused(format!(
                    "the script threw {}",
                    shown(&details["exception"])
                ))),
                None => Ok(reply["result"].take()),
            }
        };
        // As in a console: it may await, and declare a name again.
        let params = json!({
            "expression": code, "replMode": true, "awaitPromise": true, "userGesture": true,
        });
        let mut result = checked(self.page("Runtime.evaluate", params).await)?;
        let Some(object) = result.get("objectId").cloned() else {
            return Ok(match result["type"].as_str() {
                Some("bigint") => text(&result["unserializableValue"]).trim_end_matches('n').into(),
                _ if result["unserializableValue"] == "-0" => 0.into(),
                _ => result.get_mut("value").map(Value::take).unwrap_or_default(),
            });
        };
        let _released = Finally(|| {
            let params = json!({ "objectId": object });
            self.chromium.cdp.tell(&self.tab.session, "Runtime.releaseObject", params);
        });
        let params = json!({
            "objectId": object, "functionDeclaration": include_str!("scripts/value.js"),
            "awaitPromise": true, "userGesture": true,
        });
        let json = checked(self.page("Runtime.callFunctionOn", params).await)?;
        serde_json::from_str(text(&json["value"]))
            .map_err(|error| Error::refused(format_args!("the result is not usable JSON: {error}")))
    }
}
