//! A connection to the X server. Every call blocks.

use std::{
    os::unix::net::UnixStream,
    time::{Duration, Instant},
};

use belljar_protocol::{Error, desktop::Size};
use rustix::event::{PollFd, PollFlags, poll};
use x11rb::{
    connection::Connection,
    protocol::{
        Event,
        randr::{ConnectionExt as _, Rotation},
        xproto::{
            Atom, AtomEnum, ChangeWindowAttributesAux, ClientMessageEvent, ConnectionExt as _,
            EventMask, ImageFormat, Window,
        },
    },
    rust_connection::{DefaultStream, RustConnection},
};

pub const SOCKET: &str = "/tmp/.X11-unix/X99";
/// How long a busy program may take to read its events.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// What a program that answers no ping is given instead.
const GRACE: Duration = Duration::from_millis(100);

/// The error may be an [`Error`] for the caller, or else is X's own.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub struct Screen {
    pub x: RustConnection,
    pub root: Window,
    pub size: Size,
}

impl Screen {
    pub fn connect() -> Result<Self> {
        let (stream, _) = DefaultStream::from_unix_stream(UnixStream::connect(SOCKET)?)?;
        let x = RustConnection::connect_to_stream(stream, 0)?;
        let screen = &x.setup().roots[0];
        let size = Size { width: screen.width_in_pixels, height: screen.height_in_pixels };
        Ok(Self { root: screen.root, size, x })
    }

    /// Row by row: blue, green, red and an unused byte.
    pub fn pixels(&self) -> Result<Vec<u8>> {
        let Size { width, height } = self.size;
        let image = self.x.get_image(ImageFormat::Z_PIXMAP, self.root, 0, 0, width, height, !0)?;
        Ok(image.reply()?.data)
    }

    pub fn resize(&self, wanted: Size) -> Result<()> {
        // The server words its answers by the version that a client has asked for.
        self.x.randr_query_version(1, 1)?.reply()?;
        let info = self.x.randr_get_screen_info(self.root)?.reply()?;
        let sizes = info.sizes.iter().map(|size| Size { width: size.width, height: size.height });
        let Some(index) = sizes.clone().position(|size| size == wanted) else {
            let offered = sizes.map(|size| size.to_string()).collect::<Vec<_>>().join(", ");
            let cause = format_args!("{wanted} is not one of {offered}");
            return Err(Error::invalid("resolution", cause).into());
        };
        let (since, index) = (info.config_timestamp, index.try_into()?);
        let change =
            self.x.randr_set_screen_config(self.root, 0, since, index, Rotation::ROTATE0, 0)?;
        match change.reply()?.status.into() {
            0u8 => Ok(()),
            status => Err(format!("it refused the resolution with status {status}").into()),
        }
    }

    pub fn has_windows(&self) -> Result<bool> {
        Ok(!self.property(self.root, "_NET_CLIENT_LIST")?.is_empty())
    }

    /// Waits a while for a window to have the keyboard, as none has just after the browser's start.
    pub fn await_focus(&self) -> Result<()> {
        self.listen(self.root, EventMask::PROPERTY_CHANGE)?;
        let deadline = Instant::now() + PATIENCE;
        while self.focused()?.is_none() && self.next_event(deadline)?.is_some() {}
        Ok(())
    }

    /// Returns once the program that has the keyboard has read all events that were sent so far.
    pub fn await_reading(&self) -> Result<()> {
        let (protocols, ping) = (self.atom("WM_PROTOCOLS")?, self.atom("_NET_WM_PING")?);
        let answers = |window: &Window| {
            self.listen(*window, EventMask::STRUCTURE_NOTIFY).is_ok()
                && self.property(*window, "WM_PROTOCOLS").is_ok_and(|all| all.contains(&ping))
        };
        let Some(window) = self.focused()?.filter(answers) else {
            std::thread::sleep(GRACE);
            return Ok(());
        };
        self.listen(self.root, EventMask::SUBSTRUCTURE_NOTIFY)?;
        // The time comes back unchanged, and so tells this ping from others.
        let mark = [ping, self.x.generate_id()?, window, 0, 0];
        let message = ClientMessageEvent::new(32, window, protocols, mark);
        self.x.send_event(false, window, EventMask::NO_EVENT, message)?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.next_event(deadline)? {
                Some(Event::ClientMessage(pong)) if pong.data.as_data32() == mark => return Ok(()),
                Some(Event::DestroyNotify(gone)) if gone.window == window => return Ok(()),
                Some(_) => {}
                None => return Err("the window that has the keyboard reads no input".into()),
            }
        }
    }

    fn focused(&self) -> Result<Option<Window>> {
        let active = self.property(self.root, "_NET_ACTIVE_WINDOW")?;
        Ok(active.into_iter().find(|window| *window != x11rb::NONE))
    }

    fn listen(&self, window: Window, events: EventMask) -> Result<()> {
        let change = ChangeWindowAttributesAux::new().event_mask(events);
        Ok(self.x.change_window_attributes(window, &change)?.check()?)
    }

    fn next_event(&self, deadline: Instant) -> Result<Option<Event>> {
        self.x.flush()?;
        loop {
            if let Some(event) = self.x.poll_for_event()? {
                return Ok(Some(event));
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(None);
            };
            // After a signal, the loop tries again.
            _ = poll(&mut [PollFd::new(self.x.stream(), PollFlags::IN)], Some(&left.try_into()?));
        }
    }

    fn property(&self, window: Window, name: &str) -> Result<Vec<u32>> {
        let found = self.x.get_property(false, window, self.atom(name)?, AtomEnum::ANY, 0, 1024)?;
        Ok(found.reply()?.value32().into_iter().flatten().collect())
    }

    pub fn atom(&self, name: &str) -> Result<Atom> {
        Ok(self.x.intern_atom(false, name.as_bytes())?.reply()?.atom)
    }
}
