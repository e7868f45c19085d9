//! The operations on a session's commands.

use std::{path::Path, rc::Rc, time::Duration};

use belljar_protocol::{
    Error, Operation, Reply, Result,
    guard::Pass,
    places,
    shell::*,
    wire::{self, Body},
};
use http::Response;
use tokio::time::timeout;

use super::{
    Shells,
    command::{Command, KEPT_WHOLE, Order},
    observe::{self, advice, fetch_advice, settle},
    resolve_folder,
    session::{Keyboard, Session},
};
use crate::guard::{Action, Caller, joined};

/// Characters of output in a reply: by default, and at most.
const TRUNCATED: u64 = 30_000;
const UNTRUNCATED: u64 = 16 << 20;
/// The most that one call of `output` returns.
const MAX_FETCH: usize = 2 << 20;
const MAX_FETCH_LINES: usize = 20_000;
/// How long `write` waits to see the effect of its keys, and for room on the terminal.
const REACTION: Duration = Duration::from_millis(300);
const ROOM: Duration = Duration::from_secs(2);

impl Shells {
    pub(super) async fn exec(
        self: &Rc<Self>,
        call: ShellExec,
        action: Rc<Action>,
    ) -> Result<Response<Body>> {
        if call.command.contains('\0') {
            return Err(Error::invalid(
                "command",
                "a shell command cannot contain a NUL character",
            ));
        }
        let folder =
            call.exec_dir.as_ref().map(|path| resolve_folder(path, call.preserve_symlinks));
        let (folder, ignored) = match folder.transpose() {
            Ok(folder) => (folder, None),
            Err(error) if call.strict => return Err(error),
            Err(error) => {
                (None, Some(format!("{error}. The command ran in the session's folder.")))
            }
        };
        if let Some(id) = call.id.as_ref().filter(|_| call.create)
            && self.table()?.find(id).is_err()
        {
            self.create_session(ShellCreateSession { id: call.id.clone(), ..Default::default() })
                .await?;
        }
        let hard_timeout = call.hard_timeout.map(|limit| limit.0).filter(|limit| !limit.is_zero());
        let sessionless = call.id.is_none();
        let order = Order { text: call.command, folder, hard_timeout, sessionless, action };
        let (caller, (session, command)) = match self.repeated(call.id.as_deref(), &order)? {
            Some(first) => (first.1.action.join(&order.action), first),
            None => (Caller::FIRST, self.start(call.id.as_deref(), order).await?),
        };
        let followed = call.as_events.then(|| (session.clone(), command.clone()));
        let answer = async move {
            let progress = if call.async_mode {
                session.progress(Some(&command), false)
            } else {
                let silence =
                    call.no_change_timeout.map_or(session.silence_limit.get(), |limit| limit.0);
                settle(&session, Some(&command), caller, call.timeout.map(|limit| limit.0), silence)
                    .await
            };
            let most = if call.truncate { TRUNCATED } else { UNTRUNCATED };
            let (output, cut) = observe::output(&session, &command, most).await;
            let cut = cut.map(|offset| fetch_advice(&session, &command, offset));
            let hint = joined([ignored, advice(&session, Some(&command), &progress), cut]);
            let result = ShellCommandResult {
                session_id: session.id.clone(),
                command: command.text.clone(),
                command_number: command.number,
                progress,
                output,
                console: vec![command.record()],
            };
            Ok(wire::json_response(&Reply::ok(result).with_hint(hint)))
        };
        match followed {
            Some((session, command)) => {
                Ok(self.events(ShellExec::INFO, &session.id, Some(command), answer))
            }
            None => answer.await,
        }
    }

    async fn start(
        &self,
        id: Option<&str>,
        mut order: Order,
    ) -> Result<(Rc<Session>, Rc<Command>)> {
        let session = match id {
            Some(id) => self.table()?.claim(id)?,
            None => {
                let folder = order.folder.take().unwrap_or(places::workspace().into());
                self.table()?.create(None, folder, false)?
            }
        };
        match session.run(order).await {
            Err(error) if id.is_none() => Err(self.abandon(&session, error).await),
            started => Ok((session, started?)),
        }
    }

    /// The command that `order` repeats while that waits for approval. As a session's latest
    /// command, it has the variables that a new one would have.
    fn repeated(
        &self,
        id: Option<&str>,
        order: &Order,
    ) -> Result<Option<(Rc<Session>, Rc<Command>)>> {
        let first = |session: &Rc<Session>| {
            let command = session.latest().filter(|command| command.can_be_joined())?;
            let began_in = command.folder.as_deref().unwrap_or(&command.shell_folder);
            let same_folder = match (id, order.folder.as_deref()) {
                (Some(_), None) => true,
                (_, folder) => folder.unwrap_or(Path::new(places::workspace())) == began_in,
            };
            let fits =
                same_folder && command.text == order.text && (id.is_some() || command.sessionless);
            (fits && session.keyboard() != Keyboard::Ended).then(|| (session.clone(), command))
        };
        let table = self.table()?;
        Ok(match id {
            Some(id) => first(&table.find(id)?),
            None => table.all().find_map(first),
        })
    }

    pub(super) async fn view(self: &Rc<Self>, call: ShellView) -> Result<Response<Body>> {
        let session = self.table()?.find(&call.id)?;
        let command = session.latest();
        if !call.as_events {
            return Ok(wire::json_response(&describe(&session, command).await));
        }
        Ok(self.events(ShellView::INFO, &call.id, command.clone(), async move {
            let caller = session.action_of(command.as_deref()).follower();
            settle(&session, command.as_deref(), caller, None, Duration::ZERO).await;
            Ok(wire::json_response(&describe(&session, command).await))
        }))
    }

    pub(super) async fn wait(self: &Rc<Self>, call: ShellWait) -> Result<Reply<ShellProgress>> {
        let session = self.table()?.find(&call.id)?;
        let limit = call.max_wait_seconds.or(call.seconds).map_or(Duration::from_secs(30), |s| s.0);
        let caller = session.action_of(session.latest().as_deref()).follower();
        Ok(follow(&session, caller, limit).await)
    }

    pub(super) async fn write(
        self: &Rc<Self>,
        call: ShellWrite,
        pass: Option<Pass>,
    ) -> Result<Reply<ShellProgress>> {
        let session = self.table()?.claim(&call.id)?;
        let mut keys = call.input.into_bytes();
        if session.keyboard() == Keyboard::Held && !keys.contains(&3) {
            return Err(Error::refused(
                "the command has not started; it waits for approval. \"\\u0003\" withdraws it",
            ));
        }
        // Ctrl-C or Ctrl-D that comes just after its command ended must not reach the shell.
        let too_late =
            !session.is_busy() && !keys.is_empty() && keys.iter().all(|key| matches!(key, 3 | 4));
        keys.extend(call.press_enter.then_some(b'\r'));
        let mut sent = if too_late { keys.len() } else { 0 };
        while sent < keys.len() {
            session.written_to.set(session.claimed.get());
            sent +=
                timeout(ROOM, session.type_keys(&keys[sent..], pass)).await.map_err(|_| {
                    let total = keys.len();
                    Error::refused(format_args!(
                        "nothing reads the input: {sent} of {total} bytes were sent"
                    ))
                })??;
        }
        Ok(follow(&session, Caller::FIRST, REACTION).await)
    }

    pub(super) async fn output(
        self: &Rc<Self>,
        call: ShellOutput,
    ) -> Result<Reply<ShellOutputResult>> {
        let session = self.table()?.find(&call.id)?;
        let command = match call.command_number {
            Some(number) => session.history.borrow().find(number),
            None => session.history.borrow().latest(),
        };
        let command = command.ok_or_else(|| {
            Error::not_found(format_args!("no such command among the session's last {KEPT_WHOLE}"))
        })?;
        command.reported.set(command.outcome.get().is_some());
        let limit =
            |default: u64| usize::try_from(call.limit.unwrap_or(default)).unwrap_or(usize::MAX);
        let transcript = command.transcript.borrow();
        let (offset, output, lines) = match (call.offset, call.line) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("line", "give offset or line, not both"));
            }
            (_, Some(0)) => return Err(Error::invalid("line", "lines are counted from 1")),
            (_, Some(line)) => {
                let count = limit(1000).min(MAX_FETCH_LINES);
                let (offset, output, lines) = transcript.lines(line, count, MAX_FETCH);
                (offset, output, Some(lines))
            }
            (offset, None) => {
                // Room for any one character, so that a reader always gets on.
                let most = limit(TRUNCATED).clamp(4, MAX_FETCH);
                let (offset, output) = transcript.text(offset.unwrap_or(0), most);
                (offset, output, None)
            }
        };
        Ok(Reply::ok(ShellOutputResult {
            session_id: call.id,
            command_number: command.number,
            progress: session.progress(Some(&command), false),
            offset,
            next_offset: offset + output.len() as u64,
            output,
            total_bytes: transcript.len(),
            total_lines: transcript.line_count(),
            lines,
        }))
    }
}

async fn describe(session: &Session, command: Option<Rc<Command>>) -> Reply<ShellViewResult> {
    let waiting = session.waits_for_input().await;
    let progress = session.progress(command.as_deref(), waiting);
    let (output, cut) = match &command {
        Some(command) => {
            let (output, cut) = observe::output(session, command, TRUNCATED).await;
            (output, cut.map(|offset| fetch_advice(session, command, offset)))
        }
        None if session.typed_status.get().is_none() => (String::new(), None),
        None => (session.display.borrow_mut().screen.text(), None),
    };
    let hint = joined([advice(session, command.as_deref(), &progress), cut]);
    let result = ShellViewResult {
        session_id: session.id.clone(),
        command: command.map(|command| command.text.clone()),
        progress,
        output,
        console: session.history.borrow().console(),
    };
    Reply::ok(result).with_hint(hint)
}

/// Waits for the session's latest command.
async fn follow(session: &Session, caller: Caller, limit: Duration) -> Reply<ShellProgress> {
    let command = session.latest();
    let progress = settle(session, command.as_deref(), caller, Some(limit), Duration::ZERO).await;
    let hint = advice(session, command.as_deref(), &progress);
    Reply::ok(progress).with_hint(hint)
}
