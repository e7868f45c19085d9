//! The `host` runtime: plain processes, for a machine or container that is itself the boundary.

use std::{
    collections::BTreeMap,
    env,
    ffi::CString,
    fs::{self, File},
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
};

use belljar_linux::{Step, spawn::Spawn};
use belljar_protocol::{
    COMPONENTS, Error, HOME, Result, control::Contained, places::Places, runtime::RuntimeKind,
    sandbox::Limits,
};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};
use tokio::{net::UnixStream, runtime::Handle};

use super::{
    Driver, Launch, Running, Started, contained,
    native::{self, GuestProcess, Toolchains},
};
use crate::{Finding, GuestExecutable, Home, disk, resolve::Protected, unavailable};

pub const NO_ISOLATION: &str = "NO ISOLATION: on the host runtime, programs can read and change \
    all that this user can, Belljar's keys and log included";

pub struct Host(pub &'static GuestExecutable, pub Home);

/// `home` is where another runtime would keep it. That one's files may have another owner.
pub fn places(folder: &Path, project: Option<&Path>, home: &Path, components: &Path) -> Places {
    let text = |path: &Path| path.display().to_string();
    Places {
        workspace: text(project.unwrap_or(&folder.join("workspace"))),
        home: text(&home.with_file_name("host-home")),
        state: text(&folder.join("guest")),
        run: text(&folder.join("run")),
        components: text(components),
    }
}

impl Driver for Host {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Host
    }

    fn limits(&self, asked: Limits) -> Limits {
        asked
    }

    fn warnings(&self) -> Vec<String> {
        vec![NO_ISOLATION.into()]
    }

    fn examine(&self, _: &Home, _: &Protected) -> Vec<Finding> {
        vec![Finding { check: native::Check::Limited, ..Finding::good("host", NO_ISOLATION) }]
    }

    fn start(&self, launch: &Launch<'_>) -> Result<Started> {
        check(launch)?;
        let places = launch.places;
        let (warden, mut stream) = make_folders(places)
            .and_then(|()| spawn(self.0.load(&self.1).map_err(io::Error::other)?, places))
            .step(|| "start the guest")
            .map_err(unavailable)?;
        let watch =
            || GuestProcess::new(pidfd_open(warden, PidfdFlags::empty())?, launch.folder.into());
        // The warden then ends what is below it.
        let process = Box::new(watch().map_err(Error::unavailable)?.ending_by(Signal::TERM));

        let (places, files) = (places.clone(), BTreeMap::new());
        let contained = Contained { places, files, exec_gate: true, shares_machine: true };
        let mut config = contained::config_for(launch, contained);
        for (name, value) in toolchain_variables(launch) {
            config.env.entry(name).or_insert(value);
        }
        for (name, value) in launch.agent.iter().flat_map(|agent| &agent.env) {
            if config.env.get(name) == Some(value) {
                config.env.insert(name.clone(), at_own_home(value, launch.places));
            }
        }
        let greeted = native::record_guest(launch.folder, warden).map_err(unavailable);
        let greet = |()| Handle::current().block_on(contained::greet(&mut stream, &config));
        if let Err(error) = greeted.and_then(greet) {
            Handle::current().block_on(process.end());
            return Err(error);
        }
        let (stream, cgroup) = (Box::new(stream), Default::default());
        Ok(Started { process, stream, cgroup, private_folders: Vec::new() })
    }
}

fn check(launch: &Launch<'_>) -> Result<()> {
    let has_component = launch.agent.is_some_and(|agent| agent.programs().is_some());
    let (field, cause) = if !launch.resolved.writable_workspace {
        ("policy", "cannot make the workspace read-only".into())
    } else if !launch.resolved.network.publish.is_empty() {
        ("publish", "cannot publish: its ports are on the machine's loopback as they are".into())
    } else if has_component && launch.components != Path::new(COMPONENTS) {
        ("agent", format!("runs it only from {COMPONENTS}; set BELLJAR_COMPONENTS={COMPONENTS}"))
    } else {
        return Ok(());
    };
    Err(Error::invalid(field, format!("the runtime host {cause}")))
}

fn make_folders(places: &Places) -> io::Result<()> {
    disk::remove(places.run.as_ref())?;
    [&places.workspace, &places.home, &places.state, &places.run]
        .into_iter()
        .try_for_each(fs::create_dir_all)
}

fn spawn(executable: &OwnedFd, places: &Places) -> io::Result<(Pid, UnixStream)> {
    let (ours, theirs) = super::socket_pair()?;
    ours.set_nonblocking(true)?;
    let stream = UnixStream::from_std(ours)?;
    let log = File::create(places.in_run("guest.log"))?;
    // To the guest, these are an image's variables.
    let env = ["PATH", "LANG", "LC_ALL"]
        .map(|name| CString::new(format!("{name}={}", env::var(name).ok()?)).ok());
    let program = format!("/proc/self/fd/{}", executable.as_raw_fd());
    let warden = Spawn {
        program: Path::new(&program),
        argv: &["belljar-guest".as_ref(), "warden".as_ref()],
        env: &Vec::from_iter(env.into_iter().flatten()),
        folder: Path::new("/"),
        descriptors: &[(theirs.as_fd(), 0), (theirs.as_fd(), 1), (log.as_fd(), 2)],
        terminal: None,
        subreaper: false,
        limits: &[],
    };
    Ok((warden.start()?, stream))
}

/// Version managers look under `$HOME`, which is not the user's.
fn toolchain_variables(launch: &Launch<'_>) -> impl Iterator<Item = (String, String)> {
    let moved = |(name, value): (String, String)| match value == format!("{HOME}/.local") {
        true => (name, at_own_home(&value, launch.places)),
        false => (name, value),
    };
    Toolchains::of(launch).env.into_iter().map(moved)
}

/// The usual home of a sandbox is missing here, or is somebody's.
fn at_own_home(value: &str, places: &Places) -> String {
    match value.strip_prefix(HOME).filter(|rest| rest.starts_with('/')) {
        Some(rest) => format!("{}{rest}", places.home),
        None => value.into(),
    }
}
