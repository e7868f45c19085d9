//! Offers text for pasting. In X, whoever copied must hand the text to each program that asks.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use x11rb::{
    CURRENT_TIME, NONE,
    connection::Connection,
    protocol::{
        Event,
        xproto::{
            Atom, AtomEnum, ConnectionExt as _, CreateWindowAux, EventMask, PropMode,
            SELECTION_NOTIFY_EVENT, SelectionNotifyEvent, SelectionRequestEvent, WindowClass,
        },
    },
    wrapper::ConnectionExt as _,
};

use super::screen::{Result, Screen};

/// Shift+Insert pastes the first in browsers, and the second in terminals.
const SELECTIONS: [&str; 2] = ["CLIPBOARD", "PRIMARY"];

struct Offer {
    screen: Screen,
    text: String,
    /// The request for the list of formats, and then the formats.
    targets: [Atom; 3],
    taken: Sender<()>,
}

/// The offer stands until something else is copied. The receiver hears each time that it is taken.
pub fn offer(text: String) -> Result<Receiver<()>> {
    let screen = Screen::connect()?;
    let (x, window, plain) = (&screen.x, screen.x.generate_id()?, CreateWindowAux::new());
    x.create_window(0, window, screen.root, 0, 0, 1, 1, 0, WindowClass::INPUT_ONLY, 0, &plain)?;
    for selection in SELECTIONS {
        x.set_selection_owner(window, screen.atom(selection)?, CURRENT_TIME)?.check()?;
    }
    let (list, utf8) = (screen.atom("TARGETS")?, screen.atom("UTF8_STRING")?);
    let targets = [list, utf8, screen.atom("text/plain;charset=utf-8")?];
    let (taken, hears) = mpsc::channel();
    thread::Builder::new().spawn(move || Offer { screen, text, targets, taken }.stand())?;
    Ok(hears)
}

impl Offer {
    fn stand(&self) -> Result<()> {
        let mut owned = SELECTIONS.len();
        while owned > 0 {
            match self.screen.x.wait_for_event()? {
                Event::SelectionRequest(request) => self.answer(request)?,
                Event::SelectionClear(_) => owned -= 1,
                _ => {}
            }
        }
        Ok(())
    }

    fn answer(&self, request: SelectionRequestEvent) -> Result<()> {
        let SelectionRequestEvent { time, requestor, selection, target, mut property, .. } =
            request;
        let (x, [list, formats @ ..], mode) = (&self.screen.x, self.targets, PropMode::REPLACE);
        if target == list {
            x.change_property32(mode, requestor, property, AtomEnum::ATOM, &self.targets)?;
        } else if formats.contains(&target) {
            x.change_property8(mode, requestor, property, target, self.text.as_bytes())?;
        } else {
            property = NONE;
        }
        let (response_type, sequence) = (SELECTION_NOTIFY_EVENT, 0);
        let done = SelectionNotifyEvent {
            response_type,
            sequence,
            time,
            requestor,
            selection,
            target,
            property,
        };
        x.send_event(false, requestor, EventMask::NO_EVENT, done)?;
        x.flush()?;
        // Xvnc itself asks too, for its viewers.
        let is_server = requestor & !x.setup().resource_id_mask == 0;
        if formats.contains(&target) && !is_server {
            self.taken.send(()).ok();
        }
        Ok(())
    }
}
