//! The screen, for models that act on what they see.

use belljar_protocol::{
    Operation, Result,
    desktop::{GetBrowserInfo, PerformAction, PictureFormat, TakeScreenshot},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Outcome, Sandbox,
    catalog::{Catalog, Nothing},
};

pub fn add_tools(tools: &mut Catalog) {
    tools.add(
        "browser_get_info",
        "Tell the screen's size, the browser's CDP address, and the page on Belljar's server \
         where a person can take over.",
        &[GetBrowserInfo::INFO],
        describe,
    );
    tools.add(
        "browser_gui_screenshot",
        "Take a picture of the whole screen, with the browser's tabs and any other windows.",
        &[TakeScreenshot::INFO],
        screenshot,
    );
    tools.add(
        "browser_gui_execute_action",
        "Use the mouse or keyboard, at the coordinates of browser_gui_screenshot.",
        &[PerformAction::INFO],
        perform,
    );
    tools.alias("sandbox_get_browser_info", "browser_get_info");
    tools.alias("sandbox_browser_screenshot", "browser_gui_screenshot");
    tools.alias("sandbox_browser_execute_action", "browser_gui_execute_action");
}

#[derive(Deserialize, JsonSchema)]
struct Perform {
    action: PerformAction,
}

/// A model is given paths, and no ticket, which would stay in its conversation.
async fn describe(sandbox: Sandbox, call: GetBrowserInfo) -> Result<Outcome> {
    let mut reply = sandbox.call(call).await?;
    for path in [&mut reply.data.cdp_url, &mut reply.data.vnc_url] {
        *path = format!("/s/{}{path}", sandbox.id);
    }
    Ok(reply.into())
}

async fn screenshot(sandbox: Sandbox, _: Nothing) -> Result<Outcome> {
    sandbox.picture(TakeScreenshot { format: PictureFormat::Png, quality: None }).await
}

async fn perform(sandbox: Sandbox, Perform { action }: Perform) -> Result<Outcome> {
    Ok(sandbox.call(action).await?.into())
}
