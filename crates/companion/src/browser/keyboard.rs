//! Keys, as a US keyboard sends them.

use std::time::Duration;

use belljar_protocol::{Error, Result};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::call::Call;

const ALT: u8 = 1;
const CONTROL: u8 = 2;
const META: u8 = 4;
const SHIFT: u8 = 8;

/// Each key's name, its virtual key code, and other names for it.
const NAMED: &[(&str, u32, &[&str])] = &[
    ("Alt", 18, &["option", "altleft"]),
    ("ArrowDown", 40, &["down"]),
    ("ArrowLeft", 37, &["left"]),
    ("ArrowRight", 39, &["right"]),
    ("ArrowUp", 38, &["up"]),
    ("Backspace", 8, &[]),
    ("CapsLock", 20, &[]),
    ("ContextMenu", 93, &[]),
    ("Control", 17, &["ctrl", "controlleft", "controlormeta"]),
    ("Delete", 46, &["del"]),
    ("End", 35, &[]),
    ("Enter", 13, &["return", "numpadenter", "\n", "\r"]),
    ("Escape", 27, &["esc"]),
    ("Home", 36, &[]),
    ("Insert", 45, &[]),
    ("Meta", 91, &["cmd", "command", "metaleft", "super", "win"]),
    ("PageDown", 34, &["pgdn"]),
    ("PageUp", 33, &["pgup"]),
    ("Shift", 16, &["shiftleft"]),
    ("Tab", 9, &["\t"]),
];

/// Each key's code, its virtual key code, and what it types without and with Shift.
const SYMBOLS: &[(&str, u32, char, char)] = &[
    ("Backquote", 192, '`', '~'),
    ("Backslash", 220, '\\', '|'),
    ("BracketLeft", 219, '[', '{'),
    ("BracketRight", 221, ']', '}'),
    ("Comma", 188, ',', '<'),
    ("Equal", 187, '=', '+'),
    ("Minus", 189, '-', '_'),
    ("Period", 190, '.', '>'),
    ("Quote", 222, '\'', '"'),
    ("Semicolon", 186, ';', ':'),
    ("Slash", 191, '/', '?'),
    ("Space", 32, ' ', ' '),
];

#[derive(Debug, PartialEq)]
struct Key {
    key: String,
    code: String,
    number: u32,
    text: Option<char>,
}

fn character_keys() -> impl Iterator<Item = (String, u32, char, char)> {
    let letters = ('A'..='Z').map(|c| (format!("Key{c}"), c.into(), c.to_ascii_lowercase(), c));
    let digits = ('0'..='9').zip(")!@#$%^&*(".chars());
    let digits = digits.map(|(c, shifted)| (format!("Digit{c}"), c.into(), c, shifted));
    let symbols =
        SYMBOLS.iter().map(|&(code, number, c, shifted)| (code.into(), number, c, shifted));
    letters.chain(digits).chain(symbols)
}

impl Key {
    fn named(name: &str, shift: bool) -> Option<Self> {
        let lower = name.to_lowercase();
        let is_it = |key: &str| key.eq_ignore_ascii_case(name);
        if let Some(&(key, number, _)) =
            NAMED.iter().find(|(key, _, others)| is_it(key) || others.contains(&lower.as_str()))
        {
            let side = if modifier(key) == 0 { "" } else { "Left" };
            let text = (key == "Enter").then_some('\r');
            return Some(Self { key: key.into(), code: format!("{key}{side}"), number, text });
        }
        if let Some(Ok(nth @ 1..=24)) = lower.strip_prefix('f').map(str::parse::<u32>) {
            let key = format!("F{nth}");
            return Some(Self { code: key.clone(), key, number: 111 + nth, text: None });
        }
        let only = name.parse::<char>().ok();
        let typing = |code, number, c: char| Self { key: c.into(), code, number, text: Some(c) };
        let on_keyboard = character_keys().find_map(|(code, number, plain, shifted)| {
            let is_plain = is_it(&code) || only == Some(plain);
            let typed = if is_plain && !shift { plain } else { shifted };
            (is_plain || only == Some(shifted)).then(|| typing(code, number, typed))
        });
        on_keyboard.or_else(|| only.map(|c| typing(String::new(), 0, c)))
    }

    fn event(&self, is_down: bool, modifiers: u8) -> Value {
        // A shortcut types nothing.
        let text = self.text.filter(|_| is_down && modifiers & !SHIFT == 0);
        let kind = match (is_down, text) {
            (false, _) => "keyUp",
            (true, Some(_)) => "keyDown",
            (true, None) => "rawKeyDown",
        };
        json!({
            "type": kind, "key": self.key, "code": self.code, "windowsVirtualKeyCode": self.number,
            "modifiers": modifiers, "text": text.map(String::from).unwrap_or_default(),
        })
    }
}

fn modifier(key: &str) -> u8 {
    match key {
        "Alt" => ALT,
        "Control" => CONTROL,
        "Meta" => META,
        "Shift" => SHIFT,
        _ => 0,
    }
}

/// The keys of `Control+Shift+a`, or of `Control++`.
pub fn chord(text: &str) -> Vec<&str> {
    match text.strip_suffix('+') {
        Some(rest) => rest.split('+').filter(|key| !key.is_empty()).chain(["+"]).collect(),
        None => text.split('+').collect(),
    }
}

impl Call {
    /// Presses the keys in order, and releases them in the reverse.
    pub async fn keys(&self, names: &[&str]) -> Result<()> {
        let (mut modifiers, mut downs, mut ups) = (0, Vec::new(), Vec::new());
        for name in names {
            let key = Key::named(name, modifiers & SHIFT != 0).ok_or_else(|| {
                let cause = "is no key; use one character, or a name such as Enter or ArrowDown";
                Error::invalid("key", format_args!("{name:?} {cause}"))
            })?;
            ups.insert(0, key.event(false, modifiers));
            modifiers |= modifier(&key.key);
            downs.push(key.event(true, modifiers));
        }
        let events = downs.into_iter().chain(ups);
        let sent = Vec::from_iter(events.map(|event| self.page("Input.dispatchKeyEvent", event)));
        try_join_all(sent).await.map(drop)
    }

    pub async fn press_keys(&self, names: &[&str]) -> Result<()> {
        if names.is_empty() {
            return Err(Error::invalid("keys", "give at least one key"));
        }
        let before = self.before_input();
        self.keys(names).await?;
        self.catch_up().await;
        self.settle(before).await
    }

    pub async fn type_text(&self, text: &str, delay: Duration) -> Result<()> {
        let before = self.before_input();
        for (at, character) in text.replace("\r\n", "\n").chars().enumerate() {
            if at > 0 && !delay.is_zero() {
                sleep(delay).await;
            }
            if character.is_ascii() {
                self.keys(&[&character.to_string()]).await?;
            } else {
                self.page("Input.insertText", json!({ "text": character })).await?;
            }
        }
        self.catch_up().await;
        self.settle(before).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_known_by_any_of_their_names() {
        let key = |name, shift| Key::named(name, shift).map(|key| (key.key, key.code));
        assert_eq!(key("ctrl", false), Some(("Control".into(), "ControlLeft".into())));
        assert_eq!(key("KeyA", false), Some(("a".into(), "KeyA".into())));
        assert_eq!(key("1", true), Some(("!".into(), "Digit1".into())));
        assert_eq!(key("f", false), Some(("f".into(), "KeyF".into())));
        assert_eq!(key("f5", false), Some(("F5".into(), "F5".into())));
        assert_eq!(key("Entr", false), None);
    }

    #[test]
    fn a_chord_can_end_in_a_plus() {
        assert_eq!(chord("Control+Shift+a"), ["Control", "Shift", "a"]);
        assert_eq!(chord("Control++"), ["Control", "+"]);
        assert_eq!(chord("+"), ["+"]);
    }
}
