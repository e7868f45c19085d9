//! Loading a page, waiting for it and reading it.

use std::time::Duration;

use super::{patience, types};
use crate::{AbsolutePath, Seconds, desktop::PictureFormat, file::Within};

types! {
    pub struct PageNavigate {
        pub url: String,
        #[serde(default)]
        pub wait_until: LoadStage,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    #[derive(Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "lowercase")]
    pub enum LoadStage {
        Commit,
        DomContentLoaded,
        #[default]
        Load,
        /// Loaded, and no request for half a second.
        NetworkIdle,
    }

    pub struct PageBack {}

    pub struct PageForward {}

    pub struct PageReload {}

    pub struct Location {
        pub url: String,
        pub title: String,
        /// The HTTP status of the document.
        pub status: Option<u16>,
    }

    pub struct PageEvaluate {
        pub expression: String,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    pub struct PageWait {
        #[serde(rename = "type")]
        pub kind: WaitKind,
        pub selector: Option<String>,
        /// For `selector`: `visible` (the default), `hidden`, `attached` or `detached`. For `load`:
        /// `load` (the default), `domcontentloaded` or `networkidle`.
        pub state: Option<String>,
        /// For `url`, `request` and `response`: part of an address, or a glob for all of it.
        pub url: Option<String>,
        /// The same as `url`.
        pub url_pattern: Option<String>,
        /// For `download`: where to move the file.
        pub save_path: Option<AbsolutePath>,
        /// For `function`: JavaScript that becomes true.
        pub expression: Option<String>,
        /// For `function`: the most milliseconds between tries.
        pub polling: Option<f64>,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum WaitKind {
        Selector,
        Load,
        Url,
        NetworkIdle,
        Download,
        Function,
        Response,
        Request,
        Timeout,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct PageSnapshot {
        /// Only this element and what it holds.
        pub selector: Option<String>,
        /// Only what is in the viewport.
        pub viewport: bool,
        /// Only the lines that differ from the tab's last snapshot of the same region.
        pub changed: bool,
        /// With the address of each link.
        pub urls: bool,
    }

    pub struct Snapshot {
        pub url: String,
        pub title: String,
        pub snapshot: String,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct PageScreenshot {
        pub full_page: bool,
        /// Only this element.
        pub selector: Option<String>,
        pub format: PictureFormat,
        /// For JPEG.
        pub quality: Within<0, 100, 80>,
    }

    pub struct PageHtml {
        /// With the doctype and the `html` element itself.
        #[serde(default)]
        pub outer: bool,
    }

    pub struct PageText {}

    pub struct PageMarkdown {}

    pub struct Markdown {
        pub url: String,
        pub title: String,
        pub markdown: String,
    }

    pub struct PageElements {}

    pub struct Element {
        #[serde(default)]
        pub index: usize,
        /// A reference, such as `@12`.
        pub selector: String,
        pub tag: String,
        pub role: String,
        /// Its accessible name.
        pub text: String,
        pub href: Option<String>,
    }

    pub struct PageFindText {
        pub keyword: String,
    }

    pub struct FoundText {
        /// The match, with the text around it.
        pub text: String,
        /// A reference to the element that holds it.
        pub selector: String,
    }

    pub struct PageConsole {
        /// Forget the messages afterwards.
        #[serde(default)]
        pub clear: bool,
    }

    pub struct PageExportConsole {
        pub save_path: AbsolutePath,
        #[serde(default)]
        pub clear: bool,
    }

    pub struct ConsoleMessage {
        /// Such as `log`, `warning` or `error`.
        #[serde(rename = "type")]
        pub kind: String,
        pub text: String,
        /// The address and line of its source.
        pub location: Option<String>,
        /// Seconds since 1970.
        pub timestamp: f64,
    }

    pub struct Saved {
        pub path: String,
        /// Of the messages, requests, or cookies and stored values.
        pub count: usize,
    }

    pub struct PageRecord {
        #[serde(default)]
        pub action: PageRecordAction,
        /// Ends in `.mp4` or `.webm`. Without it, the video goes to `/tmp`.
        pub save_path: Option<AbsolutePath>,
        /// For `once`.
        #[serde(default = "clip_length")]
        pub duration: Seconds,
        #[serde(default)]
        pub fps: Within<1, 60, 15>,
        #[serde(default)]
        pub quality: Within<0, 100, 80>,
    }

    #[derive(Copy, Default, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum PageRecordAction {
        #[default]
        Once,
        Start,
        Pause,
        Resume,
        Stop,
        Status,
    }

    pub struct PageRecording {
        /// `idle`, `recording`, `paused` or `stopped`.
        pub status: String,
        pub save_path: Option<String>,
        pub frames: u64,
        /// Seconds of video.
        pub duration: f64,
    }

    pub struct CaptchaDetect {}

    pub struct Captcha {
        pub detected: bool,
        /// Such as `recaptcha` or `turnstile`.
        #[serde(rename = "type")]
        pub kind: Option<String>,
        pub url: String,
    }

    pub struct CaptchaWait {
        #[serde(default = "captcha_patience")]
        pub timeout: Seconds,
    }

    pub struct CaptchaWaited {
        pub resolved: bool,
    }
}

fn clip_length() -> Seconds {
    Seconds(Duration::from_secs(10))
}

fn captcha_patience() -> Seconds {
    Seconds(Duration::from_secs(60))
}
