//! The screen on which the browser runs, and the ways in for people and for other drivers.

use std::{fmt, num::NonZeroU16};

use http::{HeaderMap, HeaderName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    AbsolutePath, Guarded, Reply, Seconds, Subject, Touch, keys::types_text, operation::operations,
};

operations! {
    /// Describe the browser and its screen, and tell where to connect to them.
    "desktop.info": GetBrowserInfo => BrowserInfo, Reads, Json;
    /// Take a picture of the whole screen.
    "desktop.screenshot": TakeScreenshot => (), Reads, Download;
    /// Use the mouse or the keyboard, or wait.
    "desktop.action": PerformAction => Performed, Changes, Json, Post "/v1/browser/actions";
    /// Change the screen's resolution.
    "desktop.configure": ConfigureDisplay => (), Changes, Json, Post "/v1/browser/config";
    /// Start or stop a video of the whole screen, or ask about it.
    "desktop.record": RecordDisplay => Recording, Changes, Json, Post "/v1/display/record";
    /// Connect to the browser's DevTools server, which speaks HTTP. Its bytes flow both ways.
    "desktop.cdp": ConnectDevTools => (), Changes, Duplex;
    /// Connect to the screen's VNC server. Its bytes flow both ways.
    "desktop.vnc": ConnectVnc => (), Changes, Duplex;
}

/// The value of `DISPLAY` that leads to the screen.
pub const DISPLAY: &str = ":99";

/// In pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ScreenSize")]
pub struct Size {
    pub width: u16,
    pub height: u16,
}

impl Size {
    /// Where a screenshot's answer has it.
    const HEADERS: [&str; 4] =
        ["x-screen-width", "x-screen-height", "x-image-width", "x-image-height"];

    pub fn to_headers(self) -> HeaderMap {
        let sides = [self.width, self.height].into_iter().cycle().map(Into::into);
        Self::HEADERS.map(HeaderName::from_static).into_iter().zip(sides).collect()
    }

    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let side = |index: usize| headers.get(Self::HEADERS[index])?.to_str().ok()?.parse().ok();
        Some(Self { width: side(0)?, height: side(1)? })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetBrowserInfo {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BrowserInfo {
    pub user_agent: String,
    /// The WebSocket for Playwright or Puppeteer.
    pub cdp_url: String,
    /// The page on which a person watches or takes over.
    pub vnc_url: String,
    /// The screen.
    pub viewport: Size,
    /// The part of it that shows the page.
    pub page_viewport: Option<Size>,
    /// The value of `DISPLAY` for programs in the sandbox.
    pub display: String,
    /// The WebSocket for programs in the sandbox.
    pub inner_cdp_url: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TakeScreenshot {
    #[serde(default)]
    pub format: PictureFormat,
    /// Of a JPEG, from 0 to 100. 80 by default.
    pub quality: Option<u8>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum PictureFormat {
    #[default]
    Png,
    Jpg,
    Jpeg,
}

impl PictureFormat {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpg | Self::Jpeg => "image/jpeg",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PerformAction {
    pub action_type: ActionType,
    /// Screen pixels, for MOVE_TO, DRAG_TO and the clicks, which by default happen in place.
    pub x: Option<f64>,
    pub y: Option<f64>,
    /// For MOVE_REL and DRAG_REL.
    pub x_offset: Option<f64>,
    pub y_offset: Option<f64>,
    /// For CLICK, MOUSE_DOWN and MOUSE_UP.
    pub button: Option<Button>,
    /// For CLICK: 1 to 3.
    pub num_clicks: Option<u8>,
    /// For SCROLL: notches of the wheel to the right.
    pub dx: Option<i32>,
    /// For SCROLL: notches of the wheel up. Negative is down.
    pub dy: Option<i32>,
    /// For TYPING.
    pub text: Option<String>,
    /// For TYPING: whether text beyond ASCII is pasted. True by default.
    pub use_clipboard: Option<bool>,
    /// For PRESS, KEY_DOWN and KEY_UP: a character, or a name such as `enter`.
    pub key: Option<String>,
    /// For HOTKEY, such as `["ctrl", "l"]`.
    pub keys: Option<Vec<String>>,
    /// For WAIT, in seconds.
    pub duration: Option<Seconds>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[schemars(inline)]
pub enum ActionType {
    MoveTo,
    MoveRel,
    Click,
    MouseDown,
    MouseUp,
    RightClick,
    DoubleClick,
    DragTo,
    DragRel,
    Scroll,
    Typing,
    Press,
    KeyDown,
    KeyUp,
    Hotkey,
    Wait,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Button {
    Left,
    Right,
    Middle,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Performed {
    /// Always `success`.
    pub status: String,
    pub action_performed: ActionType,
}

/// AIO repeats an action's `data` beside it.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct PerformedReply {
    #[serde(flatten)]
    reply: Reply<Performed>,
    #[serde(flatten)]
    again: Performed,
}

impl PerformedReply {
    pub fn new(action_performed: ActionType, hint: Option<String>) -> Self {
        let again = Performed { status: "success".into(), action_performed };
        Self { reply: Reply::ok(again.clone()).with_hint(hint), again }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConfigureDisplay {
    /// One of the usual sizes from 640x480 to 1920x1200.
    pub resolution: Option<Size>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RecordDisplay {
    pub action: RecordingAction,
    /// MP4, or WebM if it ends in `.webm`. By default a new file in `/tmp/recordings`.
    pub save_path: Option<AbsolutePath>,
    /// From 1 to 30. 5 by default.
    pub fps: Option<u32>,
    /// From 0, which is lossless, to 51. 28 by default.
    pub crf: Option<u8>,
    /// Seconds after which it stops by itself. 600 by default.
    pub max_duration: Option<Seconds>,
    /// The screen is scaled to this. Given one side, the other follows.
    pub width: Option<NonZeroU16>,
    pub height: Option<NonZeroU16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum RecordingAction {
    Start,
    Stop,
    Status,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "DisplayRecording")]
pub struct Recording {
    pub status: RecordingStatus,
    pub save_path: Option<AbsolutePath>,
    /// In seconds.
    pub duration: f64,
    pub file_size_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum RecordingStatus {
    #[default]
    Idle,
    Recording,
    Stopped,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConnectDevTools {
    /// What will be asked for, such as `/json/list`. It is for the log.
    pub path: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConnectVnc {}

impl Guarded for GetBrowserInfo {}
impl Guarded for TakeScreenshot {}
// A connection can last for hours, in which the user's own edits must not count as its changes.
crate::subject::no_step!(ConfigureDisplay, ConnectDevTools, ConnectVnc);

impl Guarded for PerformAction {
    fn is_step(&self) -> bool {
        self.action_type != ActionType::Wait
    }

    /// Keys are left out as text is, since one by one they can spell a password.
    fn summary(&self) -> Value {
        let key = self.key.clone().filter(|key| !types_text(key));
        let keys = self.keys.clone().filter(|keys| !types_text(&keys.join("+")));
        let mut summary = serde_json::json!(Self { text: None, key, keys, ..*self });
        summary["length"] = self.text.as_ref().map(|text| text.chars().count()).into();
        summary.as_object_mut().expect("it is a struct").retain(|_, value| !value.is_null());
        summary
    }
}

impl Guarded for RecordDisplay {
    fn subject(&self) -> Subject<'_> {
        match self.save_path.as_ref().filter(|_| self.action == RecordingAction::Start) {
            Some(path) => Subject::Files(vec![(Touch::Write, path.to_string())]),
            None => Subject::Nothing,
        }
    }

    fn is_step(&self) -> bool {
        self.action != RecordingAction::Status
    }
}
