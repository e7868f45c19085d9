//! The life of the X server and its window manager.

use std::{
    cell::{Cell, RefCell},
    env, fs, io,
    path::Path,
    process::Stdio,
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{Error, Result, desktop::Size};
use rustix::io::Errno;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::{Mutex, Notify},
    task::{spawn_blocking, spawn_local},
    time::{sleep, timeout},
};

use super::screen::Screen;

/// Where Xvnc speaks RFB. It opens no port.
pub const VNC_SOCKET: &str = "/run/desktop/vnc";
const COMPONENT: &str = "desktop";
const NOT_ON_HOST: &str =
    "the host runtime has no desktop, as every user of the machine could reach its display";
const FOLDER: &str = "/run/desktop";
const LOG: &str = "/run/desktop/log";
const WINDOW_RULES: &str = "/run/desktop/openbox.xml";

const DEFAULT_SIZE: Size = Size { width: 1280, height: 1024 };
/// Only to detect a hang.
const PATIENCE: Duration = Duration::from_secs(50);
/// How long it outlasts its last user and window, so that a restarting browser finds it there.
const LINGER: Duration = Duration::from_secs(3);

thread_local! {
    static RUNNING: Rc<Mutex<Option<Rc<Server>>>> = Rc::default();
    /// Outlasts the server, so that a chosen resolution does.
    static SIZE: Cell<Option<Size>> = const { Cell::new(None) };
}

/// Keeps the display running.
#[derive(Clone)]
pub struct Display(Rc<Server>);

struct Server {
    x: RefCell<Child>,
    window_manager: RefCell<Child>,
    released: Notify,
}

impl Display {
    /// The value of `DISPLAY`.
    pub const NAME: &str = belljar_protocol::desktop::DISPLAY;

    /// Starts the display unless it runs. It then takes clients.
    pub async fn ensure() -> Result<Self> {
        if crate::CONTAINED.get().is_some_and(|contained| contained.shares_machine) {
            return Err(Error::refused(NOT_ON_HOST));
        }
        let running = RUNNING.with(Rc::clone);
        let mut running = running.lock().await;
        if let Some(server) = running.as_ref().filter(|server| is_alive(&server.x)) {
            if !is_alive(&server.window_manager) {
                let started = start_window_manager().await?;
                server.window_manager.replace(started);
            }
            return Ok(Self(server.clone()));
        }
        *running = None;
        let server = Rc::new(Server::start(Self::size()?).await?);
        spawn_local(stop_when_idle(server.clone()));
        Ok(Self(running.insert(server).clone()))
    }

    /// Whether `error` says that there can be none, as when the component is not installed.
    pub fn is_missing(error: &Error) -> bool {
        error.message == Error::missing_component(COMPONENT).message || error.message == NOT_ON_HOST
    }

    /// The resolution that it has, or will start with.
    pub fn size() -> Result<Size> {
        let side = |name, default| match env::var(name) {
            Err(_) => Ok(default),
            Ok(text) => {
                text.trim().parse().ok().filter(|n| (320..=8192).contains(n)).ok_or_else(|| {
                    Error::refused(format_args!("{name} is {text:?}, not 320 to 8192 pixels"))
                })
            }
        };
        match SIZE.get() {
            Some(size) => Ok(size),
            None => Ok(Size {
                width: side("DISPLAY_WIDTH", DEFAULT_SIZE.width)?,
                height: side("DISPLAY_HEIGHT", DEFAULT_SIZE.height)?,
            }),
        }
    }

    pub(super) async fn resize(&self, size: Size) -> Result<()> {
        self.on_screen(move |screen| screen.resize(size)).await?;
        SIZE.set(Some(size));
        Ok(())
    }

    /// Does blocking `work` with a connection of its own.
    pub(super) async fn on_screen<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Screen) -> super::screen::Result<T> + Send + 'static,
    ) -> Result<T> {
        on_screen(work).await
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.0.released.notify_one();
    }
}

async fn on_screen<T: Send + 'static>(
    work: impl FnOnce(&Screen) -> super::screen::Result<T> + Send + 'static,
) -> Result<T> {
    let done = timeout(PATIENCE, spawn_blocking(|| work(&Screen::connect()?))).await;
    let done = done.map_err(|_| Error::failed("the display did not answer in time"))?;
    done.map_err(Error::failed)?.map_err(|error| match error.downcast::<Error>() {
        Ok(ours) => *ours,
        Err(error) => Error::failed(format_args!("the display failed: {error}")),
    })
}

impl Server {
    async fn start(size: Size) -> Result<Self> {
        let unstarted = |cause| Error::failed(format_args!("the display cannot start: {cause}"));
        let log = prepare().map_err(|error| unstarted(error.to_string()))?;
        let mut command = Command::new("Xvnc");
        command.args([Display::NAME, "-geometry", &size.to_string(), "-depth", "24"]);
        // It writes a line there once it takes clients, and then needs no lock file.
        command.args(["-displayfd", "1", "-noreset", "-nolisten", "tcp", "-s", "0"]);
        // Loading Mesa for GLX would take three times as long as all the rest.
        command.args(["-extension", "GLX"]);
        command.args(["-rfbport", "-1", "-rfbunixpath", VNC_SOCKET, "-SecurityTypes", "None"]);
        command.args(["-AlwaysShared", "-AcceptSetDesktopSize=0", "-UseBlacklist=0"]);
        command.args(["-SendPrimary=0", "-desktop", "Belljar", "-Log", "*:stderr:0"]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
        let mut x = spawn(command).await?;

        let mut lines = BufReader::new(x.stdout.as_mut().expect("it is piped")).lines();
        let Ok(Ok(Some(_))) = timeout(PATIENCE, lines.next_line()).await else {
            let log = fs::read_to_string(LOG).unwrap_or_default();
            return Err(unstarted(format!("Xvnc said {:?}", log.trim())));
        };
        // Nothing waits for it: it adopts the windows that came first.
        let window_manager = start_window_manager().await?.into();
        Ok(Self { x: x.into(), window_manager, released: Notify::new() })
    }
}

fn prepare() -> io::Result<fs::File> {
    fs::create_dir_all(FOLDER)?;
    // An X server makes this only as root.
    fs::create_dir_all(Path::new(super::screen::SOCKET).parent().expect("it is absolute"))?;
    fs::write(WINDOW_RULES, include_str!("openbox.xml"))?;
    fs::File::create(LOG)
}

async fn start_window_manager() -> Result<Child> {
    let mut command = Command::new("openbox");
    command.args(["--sm-disable", "--config-file", WINDOW_RULES]);
    command.env("DISPLAY", Display::NAME).env("XDG_CACHE_HOME", FOLDER);
    // It would parse the locale's key sequences at its start, and again at each change to a key.
    command.env("XCOMPOSEFILE", "/dev/null");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    spawn(command).await
}

/// Starts a program of the desktop component, which ends when its `Child` is dropped.
pub(super) async fn spawn(mut command: Command) -> Result<Child> {
    let program = command.as_std().get_program().display().to_string();
    crate::start::aside(move || command.current_dir("/").kill_on_drop(true).spawn()).await.map_err(|error| {
        match Errno::from_io_error(&error) {
            Some(Errno::NOENT) => Error::missing_component(COMPONENT),
            // The gate's answer.
            Some(Errno::PERM) => Error::refused(format_args!(
                "the sandbox's policy does not let {program} start. The browser and the desktop \
                 need a profile that runs programs, such as dev, and do not work under read-only"
            )),
            _ => Error::failed(format_args!("{program} cannot start: {error}")),
        }
    })
}

fn is_alive(child: &RefCell<Child>) -> bool {
    matches!(child.borrow_mut().try_wait(), Ok(None))
}

async fn stop_when_idle(server: Rc<Server>) {
    // This task holds it, and so does `RUNNING` until it is replaced.
    let is_held = || Rc::strong_count(&server) > 2;
    while is_alive(&server.x) {
        if is_held() {
            server.released.notified().await;
        }
        sleep(LINGER).await;
        if is_held() || on_screen(|screen| screen.has_windows()).await.unwrap_or(false) {
            continue;
        }
        let running = RUNNING.with(Rc::clone);
        let mut running = running.lock().await;
        if !is_held() && running.take_if(|current| Rc::ptr_eq(current, &server)).is_some() {
            if let Some(Server { x, .. }) = Rc::into_inner(server) {
                // The next one cannot start until this one has let go of its socket.
                x.into_inner().kill().await.ok();
            }
            return;
        }
    }
}
