//! What the desktop asks of the browser, which it shows.

use std::time::Duration;

use belljar_protocol::{Result, desktop::Size};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Awake,
    cdp::{BROWSER, text},
};

/// A page at a dialog or in a long script never answers, and the desktop must work all the same.
const PATIENCE: Duration = Duration::from_secs(5);

impl Awake {
    /// What has happened unasked since the last reply.
    pub fn take_notes(&self) -> Option<String> {
        self.0.memory.take_notes()
    }

    pub async fn user_agent(&self) -> Result<String> {
        let version = self.0.cdp.call(BROWSER, "Browser.getVersion", json!({})).await?;
        Ok(text(&version["userAgent"]).into())
    }

    pub async fn page_size(&self) -> Option<Size> {
        let expression = "({ width: innerWidth, height: innerHeight })";
        let params = json!({ "expression": expression, "returnByValue": true });
        let mut reply = self.ask_page("Runtime.evaluate", params).await?;
        serde_json::from_value(reply["result"]["value"].take()).ok()
    }

    pub async fn await_drawing(&self) {
        self.ask_page("Page.captureScreenshot", json!({ "format": "jpeg", "quality": 0 })).await;
    }

    async fn ask_page(&self, method: &str, params: Value) -> Option<Value> {
        let tab = self.0.current.borrow().clone()?;
        if tab.state.borrow().dialog.is_some() {
            return None;
        }
        timeout(PATIENCE, self.0.cdp.call(&tab.session, method, params)).await.ok()?.ok()
    }
}
