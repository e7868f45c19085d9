//! `shell.attach`: a client's connection to a session's terminal.

use std::rc::Rc;

use belljar_protocol::{
    Result,
    frame::{self, Control, Frame},
    guard::Pass,
    shell::ShellAttach,
    wire::{self, Body},
};
use futures_util::StreamExt;
use http::Response;

use super::{display::Update, session::Session};

pub async fn attach(
    session: Rc<Session>,
    call: &ShellAttach,
    input: Body,
    pass: Option<Pass>,
) -> Result<Response<Body>> {
    if let Some(size) = call.size {
        session.resize(size);
    }
    let resumed = call.session_id.is_some();
    let attached = Frame::Control(Control::Attached { session_id: session.id.clone(), resumed });
    let (viewer, replay) = {
        let mut display = session.display.borrow_mut();
        let replay = (call.replay && resumed).then(|| display.screen.replay());
        (display.add_viewer(), replay.or(call.replay.then(Vec::new)))
    };
    session.open_keyboard().await?;

    let (frames, body) = frame::channel();
    tokio::task::spawn_local(async move {
        let output = async {
            frames.send(attached).await.ok()?;
            if let Some(replay) = replay {
                frames.send(Frame::Replay(replay.into())).await.ok()?;
            }
            loop {
                match viewer.next(&session.display).await {
                    Update::Output(bytes) => frames.send(Frame::Output(bytes)).await.ok()?,
                    Update::Exit(code) => {
                        return frames.send(Frame::Control(Control::Exit(code))).await.ok();
                    }
                }
            }
        };
        let input = async {
            take_input(&session, input, pass).await;
            // A client that has nothing more to say may still watch.
            std::future::pending::<()>().await;
        };
        tokio::select! {
            _ = output => {}
            () = input => {}
            () = frames.closed() => {}
        }
        drop(viewer);
        session.display.borrow_mut().screen.rest();
    });
    Ok(wire::response("application/octet-stream", body))
}

async fn take_input(session: &Rc<Session>, input: Body, pass: Option<Pass>) -> Option<()> {
    let mut frames = frame::read(input);
    loop {
        match frames.next().await?.ok()? {
            Frame::Input(mut keys) => {
                session.used_at.set(jiff::Timestamp::now());
                while !keys.is_empty() {
                    keys = keys.slice(session.type_keys(&keys, pass).await.ok()?..);
                }
            }
            Frame::Control(Control::Resize(size)) => session.resize(size),
            _ => {}
        }
    }
}
