//! The browser's pages, under the names and with the arguments that AIO's clients know.

use belljar_protocol::{Operation, Reply, Result, browser::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Outcome, Sandbox,
    catalog::{Catalog, Nothing, parse},
};

/// Seconds that an action waits for its element. A model would sooner hear why it cannot be done.
const PATIENCE: u64 = 10;
/// The most characters of a page that one call gives a model.
const LONGEST: usize = 50_000;

pub fn add_tools(tools: &mut Catalog) {
    add_readers(tools);
    add_actions(tools);
    add_tabs(tools);
    tools.alias("browser_vision_screen_click", "browser_click");
    tools.alias("browser_vision_screen_capture", "browser_screenshot");
}

fn add_readers(tools: &mut Catalog) {
    tools.add(
        "browser_snapshot",
        "Show the page: its visible text, and its controls as [@12 button Save]. Give a reference \
         such as \"@12\" as any tool's `selector`. After an action, ask only for what `changed`.",
        &[PageSnapshot::INFO],
        snapshot,
    );
    tools.add(
        "browser_screenshot",
        "Take a picture of the page.",
        &[PageScreenshot::INFO],
        screenshot,
    );
    tools.add(
        "browser_get_text",
        "Read the page's text.",
        &[PageText::INFO],
        |on: Sandbox, _: Nothing| async move {
            let Reply { data, hint, .. } = on.call(PageText {}).await?;
            Ok(page(&data, hint))
        },
    );
    tools.add(
        "browser_get_markdown",
        "Read the page's main content as Markdown.",
        &[PageMarkdown::INFO],
        |on: Sandbox, _: Nothing| async move {
            let Reply { data, hint, .. } = on.call(PageMarkdown {}).await?;
            Ok(page(&data.markdown, hint))
        },
    );
    tools.add(
        "browser_get_clickable_elements",
        "List the page's controls, each with the `index` that actions take.",
        &[PageElements::INFO],
        |on, _: Nothing| elements(on, |it| Some(format!("[{}] {} {}", it.index, it.role, it.text))),
    );
    tools.add(
        "browser_read_links",
        "List the page's links with their addresses.",
        &[PageElements::INFO],
        |on, _: Nothing| elements(on, |it| Some(format!("{} <{}>", it.text, it.href.as_ref()?))),
    );
    tools.add_operation::<DownloadsList>(
        "browser_get_download_list",
        "List the downloads. They are saved in the workspace's Downloads.",
    );
}

fn add_actions(tools: &mut Catalog) {
    let open = "Load a page. Then see it with browser_snapshot.";
    tools.add("browser_navigate", open, &[PageNavigate::INFO], |on, it: Address| {
        forward::<PageNavigate>(on, json!(it))
    });
    tools.add_operation::<PageBack>("browser_go_back", "Go back one page.");
    tools.add_operation::<PageForward>("browser_go_forward", "Go forward one page.");
    let click = "Click an element, or a point of browser_screenshot.";
    tools.add("browser_click", click, &[PageClick::INFO], |on, it: Pointer| {
        act::<PageClick>(on, json!(it))
    });
    let hover = "Move the pointer over an element.";
    tools.add("browser_hover", hover, &[PageHover::INFO], |on, it: Target| {
        act::<PageHover>(on, json!(it))
    });
    let fill = "Put text in a field.";
    tools.add("browser_form_input_fill", fill, &[PageFill::INFO], |on, it: Entry| {
        let Entry { target: Target { selector, index }, value, clear } = it;
        let append = clear == Some(false);
        act::<PageFill>(
            on,
            json!({ "selector": selector, "index": index, "text": value, "append": append }),
        )
    });
    let form = "Set several fields, lists and boxes in one call.";
    tools.add("browser_fill_form", form, &[PageFillForm::INFO], |on, it: Form| {
        act::<PageFillForm>(on, json!(it))
    });
    let select = "Choose an option of a <select>.";
    tools.add("browser_select", select, &[PageSelectOption::INFO], choose);
    tools.add_operation::<PagePressKey>(
        "browser_press_key",
        "Press a key where the focus is, such as Enter, ArrowDown or Control+a.",
    );
    tools.add("browser_scroll", "Scroll the page.", &[PageScroll::INFO], |on, it: Distance| {
        forward::<PageScroll>(on, json!({ "amount": it.amount.unwrap_or(i32::MAX) }))
    });
    let upload = "Give files of the sandbox to a file field or an upload button.";
    tools.add("browser_upload_file", upload, &[PageUploadFile::INFO], |on, it: Upload| {
        act::<PageUploadFile>(on, json!(it))
    });
    tools.add_operation::<PageDialog>("browser_dialog", "Answer a confirm or prompt dialog.");
    tools.add_operation::<PageWait>(
        "browser_wait",
        "Wait for an element, an address, a request, a download or a condition.",
    );
    let evaluate = "Run JavaScript in the page, and get its result.";
    tools.add(
        "browser_evaluate",
        evaluate,
        &[PageEvaluate::INFO],
        |on: Sandbox, it: Script| async move {
            let call: PageEvaluate = parse(json!({ "expression": it.script }))?;
            let Reply { data, hint, .. } = on.call(call).await?;
            Ok(page(&data.to_string(), hint))
        },
    );
}

fn add_tabs(tools: &mut Catalog) {
    tools.add_operation::<TabsCreate>("browser_new_tab", "Open a tab and go over to it.");
    tools.add_operation::<TabsList>("browser_tab_list", "List the tabs.");
    tools.add_operation::<TabsActivate>("browser_switch_tab", "Go over to another tab.");
    let close = "Close the current tab.";
    tools.add(
        "browser_close_tab",
        close,
        &[TabsClose::INFO],
        |on: Sandbox, _: Nothing| async move {
            let tabs = on.call(TabsList {}).await?.data;
            let index = tabs.iter().find(|tab| tab.is_active).map(|tab| tab.index);
            forward::<TabsClose>(on, json!({ "index": index })).await
        },
    );
    tools.add_operation::<BrowserClose>("browser_close", "Close the browser and all its tabs.");
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Address {
    url: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Target {
    /// A reference such as "@12", CSS, XPath or text=...
    selector: Option<String>,
    /// From browser_get_clickable_elements.
    index: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Pointer {
    #[serde(flatten)]
    target: Target,
    x: Option<f64>,
    y: Option<f64>,
    button: Option<PointerButton>,
    click_count: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Entry {
    #[serde(flatten)]
    target: Target,
    value: String,
    /// False adds to what the field holds.
    clear: Option<bool>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Form {
    items: Vec<FormItem>,
}

#[derive(Deserialize, JsonSchema)]
struct Choice {
    #[serde(flatten)]
    target: Target,
    /// The option's value or label.
    value: String,
}

#[derive(Deserialize, JsonSchema)]
struct Distance {
    /// Pixels down, or up if negative. Without it, to the end.
    amount: Option<i32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Upload {
    selector: String,
    /// Absolute paths.
    files: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Script {
    /// An expression, or a function to call.
    script: String,
}

#[derive(Deserialize, JsonSchema)]
struct Picture {
    #[serde(flatten)]
    target: Target,
    #[serde(default, rename = "fullPage", alias = "full_page")]
    full_page: bool,
}

async fn forward<O: Operation>(on: Sandbox, parameters: Value) -> Result<Outcome> {
    Ok(on.call_as::<Value>(parse::<O>(parameters)?).await?.into())
}

async fn act<O: Operation>(on: Sandbox, mut parameters: Value) -> Result<Outcome> {
    parameters["timeout"] = PATIENCE.into();
    forward::<O>(on, parameters).await
}

/// For operations that take no index.
fn selector(Target { selector, index }: Target) -> Option<String> {
    selector.or_else(|| Some(format!("index={}", index?)))
}

async fn choose(on: Sandbox, Choice { target, value }: Choice) -> Result<Outcome> {
    let selector = selector(target);
    act::<PageSelectOption>(on, json!({ "selector": selector, "value": value })).await
}

async fn snapshot(on: Sandbox, call: PageSnapshot) -> Result<Outcome> {
    let empty = if call.changed { "(nothing has changed)" } else { "(the page is empty)" };
    let Reply { data: Snapshot { url, title, snapshot }, hint, .. } = on.call(call).await?;
    let outline = if snapshot.is_empty() { empty } else { &snapshot };
    Ok(page(&format!("{title} <{url}>\n{outline}"), hint))
}

async fn screenshot(on: Sandbox, Picture { target, full_page }: Picture) -> Result<Outcome> {
    let selector = selector(target);
    on.picture(PageScreenshot { full_page, selector, ..Default::default() }).await
}

async fn elements(on: Sandbox, line: fn(&Element) -> Option<String>) -> Result<Outcome> {
    let Reply { data, hint, .. } = on.call(PageElements {}).await?;
    Ok(page(&Vec::from_iter(data.iter().filter_map(line)).join("\n"), hint))
}

/// As much of a page's text as a model is given.
fn page(text: &str, hint: Option<String>) -> Outcome {
    let outcome = match text.char_indices().nth(LONGEST) {
        None if text.is_empty() => Outcome::text("(nothing)"),
        None => Outcome::text(text),
        Some((end, _)) => Outcome::text(format!(
            "{}\n[{} more characters. browser_snapshot can show a `selector` or the `viewport`.]",
            &text[..end],
            text[end..].chars().count()
        )),
    };
    outcome.and_hint(hint)
}
