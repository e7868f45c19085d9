//! The X display on which the browser runs: its pictures, its mouse and keyboard, and its viewers.

mod action;
mod clipboard;
mod display;
pub mod encoder;
mod keyboard;
mod keys;
mod mouse;
mod picture;
mod recording;
mod screen;

use std::{net::Ipv4Addr, rc::Rc, sync::Arc, time::Duration};

use belljar_protocol::{
    Code, Error, Reply, Result, Serves,
    desktop::{
        BrowserInfo, ConfigureDisplay, ConnectDevTools, ConnectVnc, GetBrowserInfo, PerformAction,
        PerformedReply, TakeScreenshot,
    },
    network::{Outlet, Socket, Traffic, carry},
    wire::{self, Body},
};
use http::Response;
use tokio::{
    net::{TcpStream, UnixStream},
    sync::Mutex,
    task::spawn_local,
    time::{sleep, timeout},
};

pub use self::display::Display;
use self::{action::Action, recording::Recorder};
use crate::{
    browser::{Awake, Browser},
    routes::Routes,
};

/// Only to detect a hang.
const LONGEST_TURN: Duration = Duration::from_mins(5);

pub struct Desktop {
    browser: Rc<Browser>,
    /// The DevTools path, which is new at each start, of the last browser that was seen on screen.
    shown: Mutex<String>,
    recorder: Recorder,
    /// Held during an action, so that the events of two never mix.
    hands: Arc<Mutex<()>>,
}

/// Keeps the display and the browser on it running.
struct Seat {
    display: Display,
    browser: Awake,
}

impl Desktop {
    pub fn new(browser: Rc<Browser>) -> Self {
        Self {
            browser,
            shown: Mutex::default(),
            recorder: Recorder::default(),
            hands: Arc::default(),
        }
    }

    pub fn register(self: Rc<Self>, routes: &mut Routes) {
        routes.json(&self, async |this, GetBrowserInfo {}| this.describe().await);
        routes.streaming(&self, async |this, call, _| this.screenshot(call).await);
        routes.streaming(&self, async |this, call, _| this.perform(call).await);
        routes.json(&self, async |this, call| this.configure(call).await.map(Reply::ok));
        routes.json(&self, async |this, call| this.recorder.serve(this, call).await.map(Reply::ok));
        routes.streaming(&self, async |this, ConnectVnc {}, input| {
            let seat = this.seat().await?;
            let socket = UnixStream::connect(display::VNC_SOCKET).await.map_err(Error::failed)?;
            Ok(relay(seat, socket, input))
        });
        routes.streaming(&self, async |this, ConnectDevTools { .. }, input| {
            let browser = this.browser.ensure().await?;
            let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, browser.endpoint().0)).await;
            let socket = socket.map_err(Error::failed)?;
            socket.set_nodelay(true).ok();
            Ok(relay(browser, socket, input))
        });
    }

    async fn seat(&self) -> Result<Seat> {
        let (display, browser) = (Display::ensure().await?, self.browser.ensure().await?);
        let mut shown = self.shown.lock().await;
        // A browser takes commands before its window is drawn or has the keyboard.
        if *shown != browser.endpoint().1 {
            display.on_screen(screen::Screen::await_focus).await?;
            browser.await_drawing().await;
            *shown = browser.endpoint().1.into();
        }
        Ok(Seat { display, browser })
    }

    /// Only the server knows how it is reached, so the addresses are paths below its routes.
    async fn describe(&self) -> Result<Reply<BrowserInfo>> {
        let browser = match self.seat().await {
            Ok(seat) => seat.browser,
            // It then runs without a window.
            Err(error) if Display::is_missing(&error) => self.browser.ensure().await?,
            Err(error) => return Err(error),
        };
        let (port, path) = browser.endpoint();
        let info = BrowserInfo {
            user_agent: browser.user_agent().await?,
            cdp_url: format!("/cdp{path}"),
            vnc_url: "/vnc/index.html".into(),
            viewport: Display::size()?,
            page_viewport: browser.page_size().await,
            display: Display::NAME.into(),
            inner_cdp_url: format!("ws://127.0.0.1:{port}{path}"),
        };
        Ok(Reply::ok(info).with_hint(browser.take_notes()))
    }

    async fn screenshot(&self, call: TakeScreenshot) -> Result<Response<Body>> {
        let TakeScreenshot { format, quality } = call;
        if quality.is_some_and(|quality| quality > 100) {
            return Err(Error::invalid("quality", "expected 0 to 100"));
        }
        let seat = self.seat().await?;
        let take = move |screen: &screen::Screen| {
            Ok((picture::take(screen, format, quality)?, screen.size))
        };
        let (file, size) = seat.display.on_screen(take).await?;
        let mut answer = wire::response(format.media_type(), wire::full(file));
        answer.headers_mut().extend(size.to_headers());
        Ok(answer)
    }

    async fn perform(&self, call: PerformAction) -> Result<Response<Body>> {
        let hint = match Action::read(&call)? {
            Action::Wait(duration) => {
                sleep(duration).await;
                None
            }
            Action::Input(input) => {
                let seat = self.seat().await?;
                let turn = timeout(LONGEST_TURN, self.hands.clone().lock_owned()).await;
                let turn = turn.map_err(|_| Error::refused("an earlier action has not ended"))?;
                // The thread outlives a call that has given up on it, so it holds the turn itself.
                let send = move |screen: &_| {
                    let _turn = turn;
                    input.send(screen)
                };
                seat.display.on_screen(send).await?;
                seat.browser.take_notes()
            }
        };
        Ok(wire::json_response(&PerformedReply::new(call.action_type, hint)))
    }

    async fn configure(&self, call: ConfigureDisplay) -> Result<()> {
        let Some(size) = call.resolution else { return Ok(()) };
        if self.recorder.is_running().await && size != Display::size()? {
            let cause = "the screen is being recorded; stop that before changing its resolution";
            return Err(Error::new(Code::Conflict, cause));
        }
        Display::ensure().await?.resize(size).await
    }
}

/// The answer to a call whose bytes lead to `socket`. `held` lasts as long as the connection.
fn relay(
    held: impl Sized + 'static,
    mut socket: impl Socket + 'static,
    input: Body,
) -> Response<Body> {
    let (output, body) = Outlet::new();
    spawn_local(async move {
        carry(&mut socket, input, output, &mut Traffic::default()).await;
        drop(held);
    });
    wire::response("application/octet-stream", body)
}
