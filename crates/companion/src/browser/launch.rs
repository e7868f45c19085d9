//! Finds Chromium, prepares its profile and starts its process.

use std::{
    env,
    ffi::{CString, OsStr, OsString},
    fs::{self, File},
    io,
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, fs::symlink},
    },
    path::{Path, PathBuf},
};

use belljar_linux::spawn::Spawn;
use belljar_protocol::{Error, Result, browser::EXECUTABLES, places};
use futures_util::{StreamExt, stream::FuturesUnordered};
use rustix::{
    io::retry_on_intr,
    process::{
        Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process_group,
        pidfd_open, waitid, waitpid,
    },
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::unix::pipe,
    task::{spawn_blocking, spawn_local},
};

use super::downloads;
use crate::desktop::Display;

/// In the profile, and first on Chromium's `PATH`: stand-ins for the programs by which a `mailto:`
/// link would start another browser, with none of these settings.
const OPENERS: &str = "Openers";
/// AIO's. If it is taken, Chromium chooses another.
const USUAL_PORT: u16 = 9222;

const FLAGS: &[&str] = &[
    "--remote-debugging-pipe",
    // No connection of its own. Chromium refuses port 1, so those that have no switch never begin.
    "--component-updater=url-source=http://127.0.0.1:1/",
    "--gcm-checkin-url=http://127.0.0.1:1/",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-client-side-phishing-detection",
    "--disable-component-extensions-with-background-pages",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-domain-reliability",
    "--disable-field-trial-config",
    "--disable-sync",
    "--metrics-recording-only",
    "--no-pings",
    // One process less to start.
    "--enable-features=NetworkServiceInProcess2",
    // What a sandbox lacks: UDP, a graphics card, a key ring, and perhaps shared memory.
    "--disable-quic",
    "--disable-gpu",
    "--enable-unsafe-swiftshader",
    "--password-store=basic",
    "--disable-dev-shm-usage",
    // Nothing that holds an action up or waits for a person.
    "--allow-pre-commit-input",
    "--disable-auto-reload",
    "--disable-back-forward-cache",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-hang-monitor",
    "--disable-ipc-flooding-protection",
    "--disable-popup-blocking",
    "--disable-prompt-on-repost",
    "--disable-renderer-backgrounding",
    "--disable-search-engine-choice-screen",
    "--disable-smooth-scrolling",
    "--hide-crash-restore-bubble",
    "--no-default-browser-check",
    "--no-first-run",
];

const DISABLED_FEATURES: &[&str] = &[
    // These call home.
    "AimEnabled",
    "AutofillServerCommunication",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PreconnectToSearch",
    "Translate",
    // These load or show something other than what was asked for.
    "HttpsUpgrades",
    "PaintHolding",
    "Prerender2",
    // These cost a renderer at the start, or a new frame at each navigation.
    "InitialWebUI",
    "PreloadTopChromeWebUI",
    "RenderDocument",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxFullPopup",
    "WebUIOmniboxPopup",
];

/// What a restart may choose in place of the variables.
#[derive(Default, Clone)]
pub struct Choices {
    pub locale: Option<String>,
    pub file_dialogs: Option<bool>,
}

impl Choices {
    pub fn locale(&self) -> Option<String> {
        self.locale.clone().or_else(|| variable("BROWSER_LANG"))
    }
}

/// In the home folder, so that logins outlast a stop of the sandbox.
pub fn profile() -> PathBuf {
    Path::new(places::home()).join(".local/state/belljar/browser")
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn executable() -> Result<&'static Path> {
    let found = EXECUTABLES.iter().map(Path::new).find(|path| path.is_file());
    found.ok_or_else(|| Error::missing_component("browser"))
}

/// Chromium, which leads a group of its helpers.
pub struct Process(Pid);

pub struct Launched {
    pub process: Process,
    pub commands: pipe::Sender,
    pub messages: pipe::Receiver,
    pub log: pipe::Receiver,
}

impl Process {
    /// Whether it ended of its own accord, as when its last window is closed.
    pub async fn ended_well(&self) -> bool {
        let pid = self.0;
        // It is left unreaped until its helpers are ended, so that its id stays their group's.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        spawn_blocking(move || retry_on_intr(|| waitid(WaitId::Pid(pid), options).map(drop)))
            .await
            .ok();
        self.kill();
        matches!(waitpid(Some(pid), WaitOptions::empty()), Ok(Some((_, status))) if status.exit_status() == Some(0))
    }

    /// Returns once one of its zygotes has ended. Chromium forks all its pages from those, and
    /// neither replaces one nor exits.
    pub async fn zygote_ended(&self) {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.as_raw_pid()));
        let lists = threads.into_iter().flatten().flatten().map(|it| it.path().join("children"));
        let children: String = lists.filter_map(|list| fs::read_to_string(list).ok()).collect();
        let watch = |pid: &str| {
            let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
            let pid =
                Pid::from_raw(pid.parse().ok()?).filter(|_| line.contains("--type=zygote"))?;
            // Only its readiness is used, which any descriptor has.
            pipe::Receiver::from_owned_fd_unchecked(pidfd_open(pid, PidfdFlags::NONBLOCK).ok()?)
                .ok()
        };
        let zygotes = Vec::from_iter(children.split_whitespace().filter_map(watch));
        let mut ends = FuturesUnordered::from_iter(zygotes.iter().map(pipe::Receiver::readable));
        if ends.next().await.is_none() {
            std::future::pending::<()>().await;
        }
    }

    pub fn kill(&self) {
        kill_process_group(self.0, Signal::KILL).ok();
    }
}

pub async fn start(program: &'static Path, choices: Choices, headed: bool) -> Result<Launched> {
    let arguments = arguments(&choices, headed)?;
    let start =
        move || prepare_profile(&choices).and_then(|()| spawn(program, &arguments, &choices));
    crate::start::aside(start)
        .await
        .map_err(|error| Error::failed(format_args!("the browser cannot start: {error}")))
}

fn arguments(choices: &Choices, headed: bool) -> Result<Vec<String>> {
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT)).is_ok();
    let size = Display::size()?;
    let mut all = Vec::from_iter(FLAGS.iter().map(|&flag| flag.to_owned()));
    all.push(format!("--user-data-dir={}", profile().display()));
    all.push(format!("--remote-debugging-port={}", if free { USUAL_PORT } else { 0 }));
    all.push(format!("--window-size={},{}", size.width, size.height));
    match headed {
        true => all.extend(["--window-position=0,0".into(), "--ozone-platform=x11".into()]),
        false => all.extend(["--headless".into(), format!("--screen-info={{{size}}}")]),
    }
    if crate::CONTAINED.get().is_some() {
        // Its own sandbox needs a user namespace. The second flag spares the bar that says so.
        all.extend(["--no-sandbox".into(), "--test-type".into()]);
        all.extend(variable("http_proxy").map(|proxy| format!("--proxy-server={proxy}")));
    }
    all.extend(choices.locale().map(|locale| format!("--accept-lang={locale}")));
    all.extend(variable("BROWSER_USER_AGENT").map(|agent| format!("--user-agent={agent}")));

    let extra = shlex::split(&variable("BROWSER_EXTRA_ARGS").unwrap_or_default());
    let mut disabled = DISABLED_FEATURES.join(",");
    for word in extra.ok_or_else(|| Error::refused("BROWSER_EXTRA_ARGS has an unclosed quote"))? {
        // Chromium heeds only the last such flag.
        match word.strip_prefix("--disable-features=") {
            Some(more) => disabled = format!("{disabled},{more}"),
            None => all.push(word),
        }
    }
    all.extend([format!("--disable-features={disabled}"), "about:blank".into()]);
    Ok(all)
}

fn prepare_profile(choices: &Choices) -> io::Result<()> {
    let profile = profile();
    fs::create_dir_all(profile.join("Default"))?;
    fs::remove_dir_all(downloads::staging()).ok();
    // The process id in an old lock may by now be another program's.
    for lock in ["SingletonCookie", "SingletonLock", "SingletonSocket"] {
        fs::remove_file(profile.join(lock)).ok();
    }
    fs::create_dir_all(profile.join(OPENERS))?;
    for opener in ["xdg-email", "xdg-open"] {
        symlink("/bin/false", profile.join(OPENERS).join(opener)).ok();
    }
    let preferences = json!({
        "alternate_error_pages": { "enabled": false },
        "autofill": { "credit_card_enabled": false, "profile_enabled": false },
        "browser": { "custom_chrome_frame": true, "enable_spellchecking": false },
        "certificates": { "ca_certificates": added_authorities() },
        "credentials_enable_service": false,
        "download": { "default_directory": downloads::folder(), "prompt_for_download": false },
        "net": { "network_prediction_options": 2 },
        "newtab_page_location_override": "about:blank",
        "plugins": { "always_open_pdf_externally": true },
        "printing": { "enabled": false },
        "profile": { "exit_type": "Normal", "password_manager_leak_detection": false },
        "safebrowsing": { "enabled": false },
        "search": { "suggest_enabled": false },
        "signin": { "allowed": false, "allowed_on_next_startup": false },
        "spellcheck": { "dictionaries": [], "dictionary": "" },
        "translate": { "enabled": false },
    });
    let file_dialogs = choices.file_dialogs.or_else(|| {
        let allowed = variable("BROWSER_ALLOW_FILE_SELECTION_DIALOGS")?.to_lowercase();
        Some(!["0", "false", "no", "off"].contains(&allowed.as_str()))
    });
    let templates = variable("DNS_OVER_HTTPS_TEMPLATES");
    let state = json!({
        "dns_over_https": {
            "mode": if templates.is_some() { "secure" } else { "off" },
            "templates": templates.unwrap_or_default(),
        },
        "select_file_dialogs": { "allowed": file_dialogs.unwrap_or(true) },
    });
    merge_into(profile.join("Default/Preferences"), preferences)?;
    merge_into(profile.join("Local State"), state)
}

/// Chromium has roots of its own and ignores the system's. This variable is set where the host adds
/// to those, as a company does. Each certificate is in base64.
fn added_authorities() -> Vec<String> {
    let bundle = variable("NODE_EXTRA_CA_CERTS").and_then(|path| fs::read_to_string(path).ok());
    let bodies = bundle.iter().flat_map(|text| text.split("-----BEGIN CERTIFICATE-----").skip(1));
    bodies.filter_map(|rest| Some(rest.split_once('-')?.0.split_whitespace().collect())).collect()
}

fn merge_into(file: PathBuf, settings: Value) -> io::Result<()> {
    fn merge(old: &mut Value, new: Value) {
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => {
                for (key, value) in new {
                    merge(old.entry(key).or_insert(Value::Null), value);
                }
            }
            (old, new) => *old = new,
        }
    }
    let mut all = serde_json::from_slice(&fs::read(&file).unwrap_or_default()).unwrap_or_default();
    merge(&mut all, settings);
    fs::write(file, all.to_string())
}

fn spawn(program: &Path, arguments: &[String], choices: &Choices) -> io::Result<Launched> {
    let language = variable("CHROME_UI_LANG").filter(|_| choices.locale.is_none());
    let language = language.or_else(|| choices.locale()).map(|name| name.replace('-', "_"));
    let path =
        format!("{}:{}", profile().join(OPENERS).display(), variable("PATH").unwrap_or_default());
    // Without keys, it shows a bar that says so. Without a bus address, it tries to start a bus.
    let mut set = vec![
        ("DBUS_SESSION_BUS_ADDRESS", "disabled:"),
        ("DISPLAY", Display::NAME),
        ("GOOGLE_API_KEY", "no"),
        ("GOOGLE_DEFAULT_CLIENT_ID", "no"),
        ("GOOGLE_DEFAULT_CLIENT_SECRET", "no"),
        ("PATH", &path),
    ];
    set.extend(language.as_deref().map(|language| ("LANGUAGE", language)));
    let kept = env::vars_os().filter(|(name, _)| set.iter().all(|(ours, _)| name != ours));
    let ours = set.iter().map(|(name, value)| (OsString::from(name), OsString::from(value)));
    let env = kept.chain(ours).map(|(name, value)| {
        CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()).map_err(io::Error::other)
    });

    let (their_commands, commands) = io::pipe()?;
    let (messages, their_messages) = io::pipe()?;
    let (log, their_log) = io::pipe()?;
    // Room for a picture, so that it does not come in many turns.
    rustix::pipe::fcntl_setpipe_size(&messages, 1 << 20).ok();
    let null = File::open("/dev/null")?;
    let argv = [program.as_os_str()].into_iter().chain(arguments.iter().map(OsStr::new));
    let pid = Spawn {
        program,
        argv: &Vec::from_iter(argv),
        env: &env.collect::<io::Result<Vec<_>>>()?,
        folder: Path::new("/"),
        descriptors: &[
            (null.as_fd(), 0),
            (their_log.as_fd(), 1),
            (their_log.as_fd(), 2),
            (their_commands.as_fd(), 3),
            (their_messages.as_fd(), 4),
        ],
        terminal: None,
        subreaper: false,
        limits: &[],
    }
    .start()?;
    Ok(Launched {
        process: Process(pid),
        commands: pipe::Sender::from_owned_fd(commands.into())?,
        messages: pipe::Receiver::from_owned_fd(messages.into())?,
        log: pipe::Receiver::from_owned_fd(log.into())?,
    })
}

/// The debugging port and the browser's path on it, which Chromium logs once it listens.
pub async fn endpoint(log: pipe::Receiver) -> Result<(u16, String)> {
    let (mut log, mut line, mut last) = (BufReader::new(log), Vec::new(), String::new());
    while log.read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
        let said = String::from_utf8_lossy(&line).trim().to_owned();
        let address = said.strip_prefix("DevTools listening on ws://");
        if let Some((host, path)) = address.and_then(|address| address.split_once('/'))
            && let Some(Ok(port)) = host.rsplit(':').next().map(str::parse)
        {
            spawn_local(async move { tokio::io::copy(&mut log, &mut tokio::io::sink()).await });
            return Ok((port, format!("/{path}")));
        }
        if !said.is_empty() && !last.contains("FATAL") {
            last = said;
        }
        line.clear();
    }
    Err(Error::failed(format_args!("the browser ended as it started, and said: {last}")))
}
