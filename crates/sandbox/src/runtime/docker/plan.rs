//! A sandbox as a container's description.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use belljar_docker::{Engine, Facts, Flavor, Limits, Mount, Source, Spec, User};
use belljar_linux::mount_table;
use belljar_protocol::{
    AIO_HOME, COMPONENTS, Error, GUEST_STATE, HOME, Result, USER_ID, WORKSPACE, sandbox, wire,
};
use rustix::process::{getegid, geteuid};

use super::{
    DockerSettings,
    claim::{Claim, Claims},
    injection,
};
use crate::{
    Home,
    home::resolve_existing,
    runtime::{Launch, contained, native::InForce},
    unavailable,
};

/// The workload of a root that has no project. By convention, no account has this id.
const NOBODY_IN_PARTICULAR: User = User::both(65532);
/// A cgroup counts them with the workload's processes.
const GUEST_THREADS: u64 = 20;
/// A project that lies in or around one of these does not appear at its host path.
const RESERVED: &[&str] = &["/dev", "/etc", AIO_HOME, "/proc", "/sys"];
/// The folder of a sandbox's that its state volume stands for.
pub const STATE: &str = "state";

pub struct Plan {
    pub name: String,
    pub spec: Spec,
    /// The guest's comes first.
    pub volumes: Vec<Claim>,
    /// The one that every sandbox has to itself.
    pub state_volume: String,
    /// No error may show it.
    pub secret_name: String,
    /// Of what was chosen. Defaults are left out, as they move with the machine's memory.
    pub fingerprint: String,
}

impl Plan {
    pub fn new(
        launch: &Launch<'_>,
        settings: &DockerSettings,
        engine: &Engine,
        home: &Home,
    ) -> Result<Self> {
        let (claims, secret_name) = (Claims::new(home)?, injection::secret_name(home)?);
        let (resolved, facts) = (launch.resolved, &engine.facts);
        check_oci_runtime(settings, facts)?;
        let state = launch.folder.join(STATE);
        let own_workspace = (launch.own_workspace(), WORKSPACE.into(), resolved.writable_workspace);
        let agents = launch.agent_folders().into_iter().map(|(from, to)| (from, to, true));
        let shared = resolved.volumes.iter().map(|volume| {
            (launch.volumes.join(&volume.name), volume.target.to_path_buf(), !volume.read_only)
        });
        let own = [(&state, GUEST_STATE), (&launch.storage.home, HOME)];
        let own = own.map(|(folder, target)| (folder.clone(), PathBuf::from(target), true));
        let own = own.into_iter().filter(|it| resolved.targets().all(|taken| **taken != *it.1));

        let (mut mounts, mut volumes) = (host_mounts(launch, engine)?, vec![claims.of_guest()]);
        mounts.push(injection::mount(&volumes[0], false));
        let workspace = resolved.workspace.is_none().then_some(own_workspace);
        for (folder, target, writable) in own.chain(workspace).chain(agents).chain(shared) {
            let volume = claims.volume_for(&folder)?;
            mounts.push(Mount { source: Source::Volume(volume.name.clone()), target, writable });
            volumes.push(volume);
        }
        // Made ahead, so that a running sandbox sees what is installed later.
        if std::fs::create_dir_all(launch.components).is_ok() {
            let source = Source::Host(launch.components.into());
            mounts.push(Mount { source, target: COMPONENTS.into(), writable: false });
        }
        mounts.extend(
            resolved.workspace.iter().flat_map(|path| alias(path, &mounts)).collect::<Vec<_>>(),
        );

        let limits = InForce::new(resolved.limits);
        let tmpfs = [("/tmp", limits.scratch), ("/run", limits.run_folder())].into_iter();
        let tmpfs =
            tmpfs.filter(|(folder, _)| mounts.iter().all(|it| it.target != Path::new(folder)));
        let Claim { name, labels } = claims.of_sandbox(launch.id)?;
        let spec = Spec {
            labels,
            hostname: "belljar".into(),
            argv: command_line(&secret_name, &mounts)?,
            // The image's own folders are root's.
            default_env: [("NPM_CONFIG_PREFIX".into(), format!("{HOME}/.local"))].into(),
            user: user(resolved.workspace.as_deref(), facts)?,
            tmpfs: tmpfs.map(|(folder, bytes)| (folder.into(), bytes)).collect(),
            mounts,
            shared_memory: limits.shared_memory(),
            limits: enforced(&resolved.limits, facts)?,
            read_only: settings.read_only,
            oci_runtime: settings.oci_runtime.clone(),
        };
        let chosen = (
            &spec.argv,
            &spec.mounts,
            spec.user,
            spec.read_only,
            &spec.oci_runtime,
            resolved.limits,
        );
        let fingerprint = blake3::hash(&wire::to_json(&chosen)).to_string();
        let state_volume = claims.volume_for(&state)?.name;
        Ok(Self { name, spec, volumes, state_volume, secret_name, fingerprint })
    }

    /// The innermost mount that `path` is at or in.
    pub fn mount_of(&self, path: &Path) -> Option<&Mount> {
        let around = self.spec.mounts.iter().filter(|mount| path.starts_with(&mount.target));
        around.max_by_key(|mount| mount.target.as_os_str().len())
    }
}

/// It ends with the mount points. The guest refuses any other in a host folder.
fn command_line(secret_name: &str, mounts: &[Mount]) -> Result<Vec<String>> {
    let program = format!("{}/{secret_name}", injection::FOLDER);
    let mut argv = vec![program, contained::ARGUMENT.into(), injection::GUEST.into()];
    let table = mount_table::read().map_err(unavailable)?;
    for Mount { source, target, writable } in mounts {
        argv.push(target.display().to_string());
        if let (Source::Host(folder), true) = (source, writable) {
            let below = table.iter().filter_map(|it| it.point.strip_prefix(folder).ok());
            let below = below.filter(|path| !path.as_os_str().is_empty());
            argv.extend(below.map(|path| target.join(path).display().to_string()));
        }
    }
    Ok(argv)
}

/// Whoever makes files that belong to the project's owner on the host.
fn user(project: Option<&Path>, facts: &Facts) -> Result<User> {
    Ok(match (facts.rootless, facts.flavor, project) {
        // Podman maps its user to any id, and Docker only to root.
        (true, Flavor::Podman, _) => User::both(USER_ID),
        (true, Flavor::Docker, _) => User::ROOT,
        _ if !geteuid().is_root() => User { uid: geteuid().as_raw(), gid: getegid().as_raw() },
        (false, _, None) => NOBODY_IN_PARTICULAR,
        (false, _, Some(project)) => {
            let found = project.metadata().map_err(|error| Error::invalid("workspace", error))?;
            User { uid: found.uid(), gid: found.gid() }
        }
    })
}

fn host_mounts(launch: &Launch<'_>, engine: &Engine) -> Result<Vec<Mount>> {
    let resolved = launch.resolved;
    let project = resolved.workspace.iter();
    let project =
        project.map(|it| ("workspace", it, Path::new(WORKSPACE), resolved.writable_workspace));
    let others = resolved.mounts.iter().map(|it| ("mounts", &it.source, &*it.target, it.writable));
    let usual = [Flavor::Docker, Flavor::Podman].into_iter().flat_map(Flavor::usual_sockets);
    let sockets: Vec<_> =
        usual.chain([engine.socket.clone()]).map(|it| resolve_existing(&it)).collect();
    let checked = |(field, source, target, writable): (_, &PathBuf, &Path, _)| {
        let invalid =
            |cause: String| Error::invalid(field, format!("{}: {cause}", source.display()));
        if let Some(socket) = sockets.iter().find(|socket| socket.starts_with(source)) {
            let socket = socket.display();
            return Err(invalid(format!("a sandbox may not have an engine's socket ({socket})")));
        }
        // The engine would follow a link that a workload has put in its place.
        if source.canonicalize().map_err(|error| invalid(error.to_string()))? != *source {
            return Err(invalid("part of the path has become a link".into()));
        }
        Ok(Mount { source: Source::Host(source.clone()), target: target.into(), writable })
    };
    let mut targets = resolved.targets();
    if let Some(target) =
        targets.find(|it| [injection::FOLDER, COMPONENTS].iter().any(|ours| it.starts_with(ours)))
    {
        let cause = format!("nothing can be mounted at {target}: the sandbox needs that path");
        return Err(Error::invalid("mounts", cause));
    }
    project.chain(others).map(checked).collect()
}

/// A project also appears at its host path, with all that is mounted in it.
fn alias(path: &Path, mounts: &[Mount]) -> Vec<Mount> {
    let targets = mounts.iter().map(|mount| &*mount.target);
    let mut needed = targets.chain(RESERVED.iter().map(Path::new));
    if needed
        .any(|ours| ours.starts_with(path) || path.starts_with(ours) && ours != Path::new(HOME))
        || ["/tmp", "/run"].iter().any(|ours| path == Path::new(ours))
    {
        return Vec::new();
    }
    let moved = |mount: &Mount| {
        let target = path.iter().chain(mount.target.strip_prefix(WORKSPACE).ok()?).collect();
        Some(Mount { target, ..mount.clone() })
    };
    mounts.iter().filter_map(moved).collect()
}

/// A default gives way where the engine cannot enforce it. What somebody asked for does not.
fn enforced(asked: &sandbox::Limits, facts: &Facts) -> Result<Limits> {
    let lacking = [
        ("memory", asked.memory.is_some() && !facts.limits_memory),
        ("cpus", asked.cpus.is_some() && !facts.limits_cpus),
        ("processes", asked.processes.is_some() && !facts.limits_processes),
    ];
    if let Some((field, _)) = lacking.iter().find(|(_, lacks)| *lacks) {
        let cause = format!(
            "it cannot be enforced, as no cgroup is delegated to the engine; {}",
            super::diagnosis::CGROUP_REMEDY
        );
        return Err(Error::invalid(format!("limits.{field}"), cause));
    }
    let limits = InForce::new(*asked);
    if facts.limits_memory {
        limits.check_scratch()?;
    }
    Ok(Limits {
        memory: facts.limits_memory.then_some(limits.memory),
        cpus: asked.cpus.map(|cpus| cpus.min(facts.cores.into())),
        processes: facts.limits_processes.then(|| limits.processes.saturating_add(GUEST_THREADS)),
    })
}

pub fn check_oci_runtime(settings: &DockerSettings, facts: &Facts) -> Result<()> {
    let Some(wanted) = settings.oci_runtime.as_ref().filter(|it| !facts.oci_runtimes.contains(it))
    else {
        return Ok(());
    };
    let remedy = match facts.flavor {
        // Docker 23 and later also start any shim of containerd's, and refuse one that is missing.
        Flavor::Docker if wanted.starts_with("io.containerd.") => return Ok(()),
        Flavor::Docker => "add it to `runtimes` in daemon.json".into(),
        Flavor::Podman => format!("start its service with `podman --runtime {wanted}`"),
    };
    Err(Error::unavailable(format_args!(
        "{} has no OCI runtime {wanted:?}, only {}; {remedy}",
        facts.flavor,
        facts.oci_runtimes.join(", ")
    )))
}
