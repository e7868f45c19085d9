//! The mouse and keyboard actions: checked whole, then carried out.

use std::time::Duration;

use belljar_protocol::{
    Error, Result,
    desktop::{ActionType, Button, PerformAction},
};
use x11rb::{protocol::xproto::Keysym, wrapper::ConnectionExt as _};

use super::{
    keyboard::Keyboard,
    keys,
    mouse::{Mouse, Place},
    screen::{self, Screen},
};

const MAX_TEXT: usize = 5000;
const MAX_KEYS: usize = 8;
const MAX_NOTCHES: u32 = 1000;
const MAX_WAIT: Duration = Duration::from_secs(600);

pub enum Action {
    Input(Input),
    Wait(Duration),
}

pub enum Input {
    Move(Place),
    Click(Place, Button, u8),
    HoldButton(Button, bool),
    Drag(Place),
    Scroll(i32, i32),
    Type(Vec<Keysym>),
    /// The text, and the keys that follow it.
    Paste(String, Vec<Keysym>),
    Chord(Vec<Keysym>),
    HoldKey(Keysym, bool),
}

impl Action {
    pub fn read(call: &PerformAction) -> Result<Self> {
        let here = Place::At(call.x, call.y);
        let at = || Ok::<_, Error>(Place::At(Some(given("x", call.x)?), Some(given("y", call.y)?)));
        let offset = || {
            let (x, y) = (given("x_offset", call.x_offset)?, given("y_offset", call.y_offset)?);
            Ok::<_, Error>(Place::Offset((x, y)))
        };
        let key = || given("key", call.key.as_deref());
        let button = call.button.unwrap_or(Button::Left);
        Ok(Self::Input(match call.action_type {
            ActionType::MoveTo => Input::Move(at()?),
            ActionType::MoveRel => Input::Move(offset()?),
            ActionType::Click => match call.num_clicks.unwrap_or(1) {
                times @ 1..=3 => Input::Click(here, button, times),
                _ => return Err(Error::invalid("num_clicks", "expected 1, 2 or 3")),
            },
            ActionType::RightClick => Input::Click(here, Button::Right, 1),
            ActionType::DoubleClick => Input::Click(here, Button::Left, 2),
            ActionType::MouseDown => Input::HoldButton(button, true),
            ActionType::MouseUp => Input::HoldButton(button, false),
            ActionType::DragTo => Input::Drag(at()?),
            ActionType::DragRel => Input::Drag(offset()?),
            ActionType::Scroll => Input::Scroll(notches("dx", call.dx)?, notches("dy", call.dy)?),
            ActionType::Typing => typing(given("text", call.text.as_deref())?, call.use_clipboard)?,
            ActionType::Press => Input::Chord(chord("key", &parts(key()?))?),
            ActionType::KeyDown => Input::HoldKey(symbol("key", key()?)?, true),
            ActionType::KeyUp => Input::HoldKey(symbol("key", key()?)?, false),
            ActionType::Hotkey => Input::Chord(chord("keys", given("keys", call.keys.as_ref())?)?),
            ActionType::Wait => match given("duration", call.duration)?.0 {
                duration if duration <= MAX_WAIT => return Ok(Self::Wait(duration)),
                _ => return Err(at_most("duration", MAX_WAIT.as_secs(), "seconds")),
            },
        }))
    }
}

impl Input {
    /// Returns once the X server has sent the events on.
    pub fn send(self, screen: &Screen) -> screen::Result<()> {
        let mouse = Mouse(screen);
        let done = match self {
            Self::Move(place) => mouse.move_to(place),
            Self::Click(place, button, times) => {
                mouse.move_to(place).and_then(|()| mouse.click(button, times))
            }
            Self::HoldButton(button, down) => mouse.hold(button, down),
            Self::Drag(place) => mouse.drag(place),
            Self::Scroll(dx, dy) => mouse.scroll(dx, dy),
            Self::Type(text) => Keyboard::new(screen)?.type_text(&text),
            Self::Paste(text, keys) => {
                let mut keyboard = Keyboard::new(screen)?;
                keyboard.paste(text).and_then(|()| keyboard.type_text(&keys))
            }
            Self::Chord(keys) => Keyboard::new(screen)?.chord(&keys),
            Self::HoldKey(key, down) => Keyboard::new(screen)?.hold(key, down),
        };
        screen.x.sync()?;
        done
    }
}

fn given<T>(field: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid(field, "this action needs it"))
}

fn at_most(field: &str, limit: impl std::fmt::Display, unit: &str) -> Error {
    Error::invalid(field, format_args!("expected at most {limit} {unit}"))
}

fn notches(field: &str, count: Option<i32>) -> Result<i32> {
    let count = Some(count.unwrap_or(0)).filter(|count| count.unsigned_abs() <= MAX_NOTCHES);
    count.ok_or_else(|| at_most(field, MAX_NOTCHES, "notches of the wheel, either way"))
}

fn typing(text: &str, use_clipboard: Option<bool>) -> Result<Input> {
    let text = text.replace("\r\n", "\n");
    let mut keys = symbols(&text)?;
    if text.is_ascii() || use_clipboard == Some(false) {
        return Ok(Input::Type(keys));
    }
    // One paste only: a program may read the clipboard again after a second has replaced it.
    let pasted = text.trim_end_matches(['\n', '\r', '\t']);
    Ok(Input::Paste(pasted.into(), keys.split_off(pasted.chars().count())))
}

fn symbols(text: &str) -> Result<Vec<Keysym>> {
    let untypable = |character: char| {
        Error::invalid("text", format_args!("no key types {}", character.escape_unicode()))
    };
    match text.chars().count() {
        0 => Err(Error::invalid("text", "it is empty")),
        1..=MAX_TEXT => text
            .chars()
            .map(|character| keys::of_character(character).ok_or_else(|| untypable(character)))
            .collect(),
        _ => Err(at_most("text", MAX_TEXT, "characters")),
    }
}

/// The keys of a combination such as `ctrl+c`, of which the last may be `+` itself.
fn parts(joined: &str) -> Vec<&str> {
    match joined.strip_suffix("++") {
        Some(held) => held.split('+').chain(["+"]).collect(),
        None if joined == "+" => vec![joined],
        None => joined.split('+').collect(),
    }
}

fn chord(field: &str, names: &[impl AsRef<str>]) -> Result<Vec<Keysym>> {
    match names {
        [] => Err(Error::invalid(field, "it is empty")),
        [name] => Ok(vec![symbol(field, name.as_ref())?]),
        _ if names.len() > MAX_KEYS => Err(at_most(field, MAX_KEYS, "keys")),
        // Ctrl+C, as people write it, has no Shift.
        _ => names.iter().map(|name| symbol(field, &name.as_ref().to_ascii_lowercase())).collect(),
    }
}

fn symbol(field: &str, name: &str) -> Result<Keysym> {
    keys::of_name(name).ok_or_else(|| {
        let cause = format_args!(
            "{name:?} is not a key; give one character, or a name such as enter, ctrl, pagedown or f5"
        );
        Error::invalid(field, cause)
    })
}
