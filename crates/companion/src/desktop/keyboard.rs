//! Presses keys. A symbol that the keyboard lacks is put on an unused key for a moment.

use std::{
    collections::{HashMap, hash_map::Entry},
    time::Duration,
};

use belljar_protocol::Error;
use x11rb::connection::Connection;
use x11rb::protocol::{
    xproto::{ConnectionExt as _, KEY_PRESS_EVENT, KEY_RELEASE_EVENT, KeyButMask, Keycode, Keysym},
    xtest::ConnectionExt as _,
};

use super::{
    clipboard,
    keys::{CAPS_LOCK, INSERT, SHIFT},
    screen::{Result, Screen},
};

const PASTE_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
struct Key {
    code: Keycode,
    shifted: bool,
}

pub struct Keyboard<'a> {
    screen: &'a Screen,
    keys: HashMap<Keysym, Key>,
    unused: Vec<Keycode>,
    /// The symbols that are on the first of `unused`, in order.
    lent: Vec<Keysym>,
    /// How many of `unused` have been changed.
    changed: usize,
}

impl<'a> Keyboard<'a> {
    pub fn new(screen: &'a Screen) -> Result<Self> {
        // To toolkits, the lowest code stands for no key at all.
        let codes = 9..=Keycode::MAX;
        let map =
            screen.x.get_keyboard_mapping(*codes.start(), codes.len().try_into()?)?.reply()?;
        let rows = codes.zip(map.keysyms.chunks(map.keysyms_per_keycode.into()));
        let (mut keys, mut unused) = (HashMap::new(), Vec::new());
        for (code, symbols) in rows {
            if symbols.iter().all(|symbol| *symbol == x11rb::NO_SYMBOL) {
                unused.push(code);
            }
            for (symbol, shifted) in symbols.iter().zip([false, true]) {
                keys.entry(*symbol).or_insert(Key { code, shifted });
            }
        }
        Ok(Self { screen, keys, unused, lent: Vec::new(), changed: 0 })
    }

    pub fn type_text(&mut self, text: &[Keysym]) -> Result<()> {
        let held = self.screen.x.query_pointer(self.screen.root)?.reply()?.mask;
        let unlock = held.contains(KeyButMask::LOCK).then_some(CAPS_LOCK);
        let all = Vec::from_iter(unlock.iter().chain(text).chain(&unlock).copied());
        for (at, symbol) in all.iter().enumerate() {
            if !self.keys.contains_key(symbol) {
                self.lend(&all[at..])?;
            }
            self.chord(&[*symbol])?;
        }
        Ok(())
    }

    /// Returns once a program has taken the text.
    pub fn paste(&mut self, text: String) -> Result<()> {
        let taken = clipboard::offer(text)?;
        self.chord(&[SHIFT, INSERT])?;
        self.screen.x.flush()?;
        let unwanted = |_| Error::refused("nothing took the text; click a text field first");
        taken.recv_timeout(PASTE_PATIENCE).map_err(unwanted)?;
        self.screen.await_reading()
    }

    /// Presses the keys in order, and releases them in reverse.
    pub fn chord(&mut self, symbols: &[Keysym]) -> Result<()> {
        if symbols.iter().any(|symbol| !self.keys.contains_key(symbol)) {
            self.lend(symbols)?;
        }
        let mut codes = Vec::new();
        for symbol in symbols {
            let key = self.keys.get(symbol).ok_or("the keyboard has no unused key")?;
            codes.extend(self.codes(*key));
        }
        codes.iter().try_for_each(|code| self.send(KEY_PRESS_EVENT, *code))?;
        codes.iter().rev().try_for_each(|code| self.send(KEY_RELEASE_EVENT, *code))
    }

    pub fn hold(&self, symbol: Keysym, down: bool) -> Result<()> {
        let absent = || Error::invalid("key", "only a key of a US keyboard can be held");
        let event = if down { KEY_PRESS_EVENT } else { KEY_RELEASE_EVENT };
        let key = *self.keys.get(&symbol).ok_or_else(absent)?;
        self.codes(key).try_for_each(|code| self.send(event, code))
    }

    fn codes(&self, key: Key) -> impl Iterator<Item = Keycode> + use<> {
        let shift = self.keys.get(&SHIFT).filter(|_| key.shifted).map(|shift| shift.code);
        shift.into_iter().chain([key.code])
    }

    /// Finds keys for as many of the `coming` symbols as it can.
    fn lend(&mut self, coming: &[Keysym]) -> Result<()> {
        self.take_back()?;
        for &symbol in coming {
            let Some(&code) = self.unused.get(self.lent.len()) else { break };
            if let Entry::Vacant(absent) = self.keys.entry(symbol) {
                // Given alone, a capital would stand for its small letter.
                self.screen.x.change_keyboard_mapping(1, code, 2, &[symbol, symbol])?;
                absent.insert(Key { code, shifted: false });
                self.lent.push(symbol);
            }
        }
        self.changed = self.changed.max(self.lent.len());
        // Chromium hears of the change on a second connection, in the next turn of its loop.
        self.screen.await_reading().and_then(|()| self.screen.await_reading())
    }

    /// A program looks a key's symbol up only when it reads the event, so it must have done that.
    fn take_back(&mut self) -> Result<()> {
        if self.lent.is_empty() {
            return Ok(());
        }
        for symbol in self.lent.drain(..) {
            self.keys.remove(&symbol);
        }
        self.screen.await_reading()
    }

    fn send(&self, event: u8, code: Keycode) -> Result<()> {
        self.screen.x.xtest_fake_input(event, code, 0, x11rb::NONE, 0, 0, 0)?;
        Ok(())
    }
}

impl Drop for Keyboard<'_> {
    /// Xvnc needs the unused keys too, for what a person types.
    fn drop(&mut self) {
        self.take_back().ok();
        for code in &self.unused[..self.changed] {
            self.screen.x.change_keyboard_mapping(1, *code, 1, &[x11rb::NO_SYMBOL]).ok();
        }
    }
}
