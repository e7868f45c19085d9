//! Moves the pointer and presses its buttons.

use std::{
    thread,
    time::{Duration, Instant},
};

use belljar_protocol::{
    Error,
    desktop::{Button, Size},
};
use x11rb::protocol::{
    xproto::{BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT, ConnectionExt as _, MOTION_NOTIFY_EVENT},
    xtest::ConnectionExt as _,
};

use super::screen::{PATIENCE, Result, Screen};

/// Programs see a drag only in movement that takes some time.
const DRAG_STEPS: u8 = 12;
const DRAG_STEP_MS: u32 = 15;
const WHEEL_UP_DOWN: (u8, u8) = (4, 5);
const WHEEL_RIGHT_LEFT: (u8, u8) = (7, 6);

pub type Point = (f64, f64);

#[derive(Clone, Copy)]
pub enum Place {
    /// An absent coordinate stays as it is.
    At(Option<f64>, Option<f64>),
    /// From where the pointer is, up to the screen's edge.
    Offset(Point),
}

pub struct Mouse<'a>(pub &'a Screen);

impl Mouse<'_> {
    pub fn move_to(&self, place: Place) -> Result<()> {
        self.jump(self.locate(place)?, 0)
    }

    pub fn click(&self, button: Button, times: u8) -> Result<()> {
        self.repeat(number(button), times.into())?;
        self.await_release(button)
    }

    pub fn hold(&self, button: Button, down: bool) -> Result<()> {
        if down {
            return self.send(BUTTON_PRESS_EVENT, number(button), 0);
        }
        self.send(BUTTON_RELEASE_EVENT, number(button), 0)?;
        self.await_release(button)
    }

    pub fn drag(&self, place: Place) -> Result<()> {
        let (from, to) = (self.position()?, self.locate(place)?);
        self.hold(Button::Left, true)?;
        // The last step repeats, so that what lies there sees the pointer before the drop.
        for step in (1..=DRAG_STEPS).chain([DRAG_STEPS]) {
            let part = f64::from(step) / f64::from(DRAG_STEPS);
            let between = |from: f64, to: f64| from + (to - from) * part;
            self.jump((between(from.0, to.0), between(from.1, to.1)), DRAG_STEP_MS)?;
        }
        self.send(BUTTON_RELEASE_EVENT, number(Button::Left), DRAG_STEP_MS * 4)?;
        self.await_release(Button::Left)
    }

    /// In notches of the wheel, to the right and up.
    pub fn scroll(&self, dx: i32, dy: i32) -> Result<()> {
        for (notches, (positive, negative)) in [(dx, WHEEL_RIGHT_LEFT), (dy, WHEEL_UP_DOWN)] {
            self.repeat(if notches > 0 { positive } else { negative }, notches.unsigned_abs())?;
        }
        Ok(())
    }

    /// The window manager holds the pointer's events back at each press, until it has seen to the
    /// focus. Keys sent meanwhile would overtake the click. X tells of no event when that is over.
    fn await_release(&self, button: Button) -> Result<()> {
        let (bit, deadline) = (0x80u16 << number(button), Instant::now() + PATIENCE);
        while u16::from(self.0.x.query_pointer(self.0.root)?.reply()?.mask) & bit != 0 {
            if Instant::now() > deadline {
                return Err("a program holds the mouse".into());
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn locate(&self, place: Place) -> Result<Point> {
        let (now, size @ Size { width, height }) = (self.position()?, self.0.size);
        let inside = |field, value: f64, side: u16| match (0.0..=side.into()).contains(&value) {
            true => Ok(value),
            false => Err(Error::invalid(field, format_args!("{value} is off the {size} screen"))),
        };
        let (x, y) = match place {
            Place::At(x, y) => {
                (inside("x", x.unwrap_or(now.0), width)?, inside("y", y.unwrap_or(now.1), height)?)
            }
            Place::Offset((x, y)) => (now.0 + x, now.1 + y),
        };
        Ok((x.clamp(0.0, (width - 1).into()), y.clamp(0.0, (height - 1).into())))
    }

    fn position(&self) -> Result<Point> {
        let pointer = self.0.x.query_pointer(self.0.root)?.reply()?;
        Ok((pointer.root_x.into(), pointer.root_y.into()))
    }

    #[expect(clippy::cast_possible_truncation, reason = "the point is on the screen")]
    fn jump(&self, (x, y): Point, delay: u32) -> Result<()> {
        let (x, y) = (x.round() as i16, y.round() as i16);
        self.0.x.xtest_fake_input(MOTION_NOTIFY_EVENT, 0, delay, self.0.root, x, y, 0)?;
        Ok(())
    }

    fn repeat(&self, button: u8, times: u32) -> Result<()> {
        for _ in 0..times {
            // Chromium takes presses within one millisecond for the same press.
            self.send(BUTTON_PRESS_EVENT, button, 2)?;
            self.send(BUTTON_RELEASE_EVENT, button, 0)?;
        }
        Ok(())
    }

    /// The server waits `delay` milliseconds first.
    fn send(&self, event: u8, button: u8, delay: u32) -> Result<()> {
        self.0.x.xtest_fake_input(event, button, delay, x11rb::NONE, 0, 0, 0)?;
        Ok(())
    }
}

fn number(button: Button) -> u8 {
    match button {
        Button::Left => 1,
        Button::Middle => 2,
        Button::Right => 3,
    }
}
