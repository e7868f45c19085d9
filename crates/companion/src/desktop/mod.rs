//! The X display on which the browser runs: its pictures, its mouse and keyboard, and its viewers.

mod action;
mod display;
#[allow(dead_code)]
pub mod encoder;
mod keyboard;
mod keys;
mod mouse;
mod picture;
mod recording;
mod screen;

use std::rc::Rc;

use belljar_protocol::{
    Code, Error, Reply, Result,
    desktop::{ConfigureDisplay, ConnectVnc, PerformAction, PerformedReply, TakeScreenshot},
    network::{Outlet, Socket, Traffic, carry},
    wire::{self, Body},
};
use http::Response;
use tokio::{net::UnixStream, sync::Mutex, task::spawn_local, time::sleep};

pub use self::display::Display;
use self::{action::Action, recording::Recorder};
use crate::routes::Routes;

#[derive(Default)]
pub struct Desktop {
    recorder: Recorder,
    /// Held during an action, so that the events of two never mix.
    hands: Mutex<()>,
}

/// Keeps the display and the browser on it running.
struct Seat {
    display: Display,
}

impl Desktop {
    pub fn register(self: Rc<Self>, routes: &mut Routes) {
        routes.streaming(&self, async |this, call, _| this.screenshot(call).await);
        routes.streaming(&self, async |this, call, _| this.perform(call).await);
        routes.json(&self, async |this, call| this.configure(call).await.map(Reply::ok));
        routes.json(&self, async |this, call| this.recorder.serve(this, call).await.map(Reply::ok));
        routes.streaming(&self, async |this, ConnectVnc {}, input| {
            let seat = this.seat().await?;
            let socket = UnixStream::connect(display::VNC_SOCKET).await.map_err(Error::failed)?;
            Ok(relay(seat, socket, input))
        });
    }

    async fn seat(&self) -> Result<Seat> {
        Ok(Seat { display: Display::ensure().await? })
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
        match Action::read(&call)? {
            Action::Wait(duration) => sleep(duration).await,
            Action::Input(input) => {
                let _alone = self.hands.lock().await;
                self.seat().await?.display.on_screen(|screen| input.send(screen)).await?;
            }
        }
        Ok(wire::json_response(&PerformedReply::new(call.action_type, None)))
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

/// The answer to a call whose bytes lead to `socket`.
fn relay(seat: Seat, mut socket: impl Socket + 'static, input: Body) -> Response<Body> {
    let (output, body) = Outlet::new();
    spawn_local(async move {
        carry(&mut socket, input, output, &mut Traffic::default()).await;
        drop(seat);
    });
    wire::response("application/octet-stream", body)
}
