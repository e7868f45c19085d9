//! What a person would do with the pointer and the keyboard.

use serde_json::Value;

use super::{patience, types};
use crate::{AbsolutePath, Seconds, file::Within};

types! {
    /// One of `selector`, `index`, or `x` with `y` says where.
    pub struct PageClick {
        /// A snapshot's reference such as `@12`, CSS, XPath, `text=...` or `role=...`.
        pub selector: Option<String>,
        /// A position in the list of the page's elements.
        pub index: Option<usize>,
        /// CSS pixels from the left of the viewport.
        pub x: Option<f64>,
        pub y: Option<f64>,
        #[serde(default)]
        pub button: PointerButton,
        #[serde(default)]
        pub click_count: Within<1, 10, 1>,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    #[derive(Copy, Default, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum PointerButton {
        #[default]
        Left,
        Right,
        Middle,
    }

    /// One of `selector`, `index`, or `x` with `y` says where.
    pub struct PageHover {
        pub selector: Option<String>,
        pub index: Option<usize>,
        pub x: Option<f64>,
        pub y: Option<f64>,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    pub struct PageFill {
        pub selector: Option<String>,
        pub index: Option<usize>,
        pub text: String,
        /// Add to the end of what the field holds.
        #[serde(default)]
        pub append: bool,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    pub struct PageFillForm {
        pub items: Vec<FormItem>,
        /// For all items together.
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    pub struct FormItem {
        pub selector: Option<String>,
        pub index: Option<usize>,
        /// Text for a field, an option's value or label for a list, or true or false for a box.
        #[serde(alias = "text", alias = "checked")]
        pub value: Value,
    }

    pub struct PageType {
        pub text: String,
        /// Milliseconds between keys.
        #[serde(default)]
        pub delay: f64,
    }

    pub struct PagePressKey {
        pub key: String,
    }

    pub struct PageHotKey {
        /// Pressed in this order, and released in the reverse.
        pub keys: Vec<String>,
    }

    /// One of `value`, `label` and `index` says which option.
    pub struct PageSelectOption {
        pub selector: String,
        /// An option's value or, failing that, its label.
        pub value: Option<String>,
        pub label: Option<String>,
        pub index: Option<usize>,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    pub struct PageCheck {
        pub selector: String,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    pub struct PageUncheck {
        pub selector: String,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    pub struct PageUploadFile {
        pub selector: String,
        pub files: Vec<AbsolutePath>,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    pub struct PageDialog {
        pub accept: bool,
        /// The answer to a `prompt`.
        pub text: Option<String>,
    }

    pub struct PageScroll {
        #[serde(default)]
        pub direction: PageDirection,
        /// CSS pixels.
        #[serde(default = "scroll_step")]
        pub amount: i32,
    }

    #[derive(Copy, Default, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum PageDirection {
        Up,
        #[default]
        Down,
        Left,
        Right,
    }

    pub struct PageScrollTo {
        #[serde(default)]
        pub x: i32,
        #[serde(default)]
        pub y: i32,
    }

    pub struct PageScrollToElement {
        pub selector: String,
        #[serde(default = "patience")]
        pub timeout: Seconds,
    }

    pub struct Acted {
        /// Of the tab that is current afterwards.
        pub url: String,
    }

    /// The position of what was scrolled, and how far it can go.
    pub struct Scrolled {
        pub x: i64,
        pub y: i64,
        pub max_x: i64,
        pub max_y: i64,
    }
}

fn scroll_step() -> i32 {
    300
}
