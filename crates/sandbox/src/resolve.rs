//! Checks what a creator asks for, and fills in the rest from the settings.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    env, fs,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use belljar_protocol::{
    AbsolutePath, ByteSize, Error, GUEST_STATE, Result, WORKSPACE,
    sandbox::{Limits, Mount, PolicyChoice, SandboxSpec, Volume},
};

use crate::{Home, Settings, guard::policies, home::resolve_existing, network::Access};

const MAX_LABELS: usize = 64;
const MAX_LABEL_LENGTH: usize = 1024;
const MAX_MOUNTS: usize = 64;
/// Half of what the kernel lets a program start with, at its usual stack limit.
const MAX_ENV_BYTES: usize = 1 << 20;
/// The kernel's limit for one `NAME=value`.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 2;

/// Host folders that no sandbox may see whole.
#[derive(Debug, Default)]
pub struct Protected {
    /// The user's home; parts of it may be mounted.
    pub homes: Vec<PathBuf>,
    /// Belljar's state and settings; no part of them may.
    pub own: Vec<PathBuf>,
}

impl Protected {
    pub fn find(home: &Home) -> Self {
        // `$HOME` can be set to anything, and under sudo it is not the person's.
        let users =
            [Some(rustix::process::geteuid().as_raw().to_string()), env::var("SUDO_UID").ok()];
        let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
        let listed = accounts.lines().filter_map(|line| {
            let fields: Vec<_> = line.split(':').collect();
            users
                .contains(&Some((*fields.get(2)?).to_owned()))
                .then_some(PathBuf::from(fields.get(5)?))
        });
        let homes = env::home_dir().into_iter().chain(listed).map(|home| resolve_existing(&home));
        let own = [home.state(), home.config(), home.components()];
        Self { homes: homes.collect(), own: own.map(PathBuf::from).into() }
    }

    /// Why `path`, which has no links, may not be shown.
    pub fn objection(&self, path: &Path) -> Option<String> {
        let inside = |folder: &&PathBuf| folder.starts_with(path);
        let contains = |what: &str, folder: &Path| match folder == path {
            true => format!("{} is {what}", path.display()),
            false => format!("{} contains {what} ({})", path.display(), folder.display()),
        };
        if let Some(home) = self.homes.iter().find(inside) {
            Some(contains("your home folder", home))
        } else if let Some(own) = self.own.iter().find(inside) {
            Some(contains("Belljar's state or settings", own))
        } else {
            let own = self.own.iter().find(|own| path.starts_with(own))?;
            Some(format!(
                "{} is inside Belljar's state or settings ({})",
                path.display(),
                own.display()
            ))
        }
    }

    fn source(&self, field: &str, path: &Path) -> Result<PathBuf> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::invalid(field, format_args!("{}: {cause}", path.display()))
        };
        let resolved = path.canonicalize().map_err(|error| invalid(&error))?;
        if resolved.to_str().is_none() {
            return Err(invalid(&"the path is not UTF-8"));
        }
        match self.objection(&resolved) {
            Some(reason) => Err(Error::invalid(
                field,
                format!("{reason}, which a sandbox may not see; choose a project's own folder"),
            )),
            None => Ok(resolved),
        }
    }

    /// It must have no link in it, as a workload could change where that leads before it is read.
    pub fn admit_upload(&self, folder: &Path) -> Result<()> {
        let is_plain = self.source("upload", folder)? == folder && folder.is_dir();
        let cause = || format!("{} is not a folder, or leads through a link", folder.display());
        is_plain.then_some(()).ok_or_else(|| Error::invalid("upload", cause()))
    }

    /// Checks `spec` and resolves its host paths, which are then stored. A stored path is never
    /// resolved again, as a workload may have turned part of it into a link.
    pub fn admit(&self, mut spec: SandboxSpec) -> Result<SandboxSpec> {
        if let Some(workspace) = &mut spec.workspace {
            *workspace = self.source("workspace", workspace)?;
            if !workspace.is_dir() {
                return Err(Error::invalid(
                    "workspace",
                    format!("{} is not a folder", workspace.display()),
                ));
            }
        }
        for mount in &mut spec.mounts {
            mount.source = self.source("mounts", &mount.source)?;
        }
        if spec.labels.len() > MAX_LABELS {
            return Err(Error::invalid("labels", format!("there are more than {MAX_LABELS}")));
        }
        for (name, value) in &spec.labels {
            if name.is_empty() || name.contains('=') || name.len() + value.len() > MAX_LABEL_LENGTH
            {
                let rule = format!(
                    "a label has a name without \"=\", and at most {MAX_LABEL_LENGTH} bytes"
                );
                return Err(Error::invalid("labels", rule));
            }
        }
        if let Some(name) = spec.secrets.iter().find(|name| spec.env.contains_key(*name)) {
            return Err(Error::invalid(
                "env",
                format!("{name} is a secret too; give it only once"),
            ));
        }
        if spec.lifetime.is_some_and(|lifetime| lifetime.0.is_zero()) {
            return Err(Error::invalid(
                "lifetime",
                "it must be more than 0; leave it out for no end",
            ));
        }
        Ok(spec)
    }
}

/// A spec with the settings applied.
#[derive(Debug, Clone)]
pub struct Resolved {
    pub workspace: Option<PathBuf>,
    pub writable_workspace: bool,
    pub draft: bool,
    /// Whether the workspace began as a copy, which lacks the hidden paths.
    pub uploaded: bool,
    pub image: Option<String>,
    /// Only those that somebody asked for.
    pub limits: Limits,
    pub env: BTreeMap<String, String>,
    pub secrets: BTreeSet<String>,
    pub mounts: Vec<Mount>,
    pub volumes: Vec<Volume>,
    pub policy: PolicyChoice,
    /// `None` where nobody is there to approve.
    pub approval_timeout: Option<Duration>,
    pub network: Access,
    pub shell: String,
    pub idle_timeout: Option<Duration>,
}

impl Resolved {
    pub fn new(spec: &SandboxSpec, settings: &Settings, protected: &Protected) -> Result<Self> {
        let defaults = &settings.sandbox;
        // The home or the state may have moved since the spec was admitted.
        let stored = spec.workspace.iter().chain(spec.mounts.iter().map(|mount| &mount.source));
        if let Some(reason) = stored.filter_map(|path| protected.objection(path)).next() {
            return Err(Error::refused(format_args!("{reason}, which a sandbox may not see")));
        }

        let own_targets = spec.mounts.iter().map(|mount| &mount.target);
        let own_targets: Vec<_> =
            own_targets.chain(spec.volumes.iter().map(|volume| &volume.target)).collect();
        let mut mounts = spec.mounts.clone();
        for mount in defaults.mounts.iter().filter(|mount| !own_targets.contains(&&mount.target)) {
            mounts.push(Mount {
                source: protected.source("sandbox.mounts", &mount.source)?,
                ..mount.clone()
            });
        }
        let shared =
            defaults.volumes.iter().filter(|volume| !own_targets.contains(&&volume.target));
        let passed =
            defaults.pass_env.iter().filter_map(|name| Some((name.clone(), env::var(name).ok()?)));
        let idle_timeout = spec.idle_timeout.unwrap_or(defaults.idle_timeout).0;

        let resolved = Self {
            workspace: spec.workspace.clone(),
            writable_workspace: true,
            draft: spec.draft,
            uploaded: spec.upload.is_some(),
            image: spec.image.clone(),
            limits: spec.limits.or(defaults.limits),
            env: passed.chain(defaults.env.clone()).chain(spec.env.clone()).collect(),
            secrets: spec.secrets.iter().chain(&defaults.secrets).cloned().collect(),
            mounts,
            volumes: spec.volumes.iter().chain(shared).cloned().collect(),
            policy: policies::chosen(spec.policy.as_ref(), settings),
            approval_timeout: (!spec.unattended.unwrap_or(defaults.unattended))
                .then_some(defaults.approval_timeout.0),
            network: Access::new(spec, settings)?,
            shell: spec.shell.clone().unwrap_or_else(|| defaults.shell.clone()),
            idle_timeout: (!idle_timeout.is_zero()).then_some(idle_timeout),
        };
        resolved.check_targets()?;
        check_limits(&resolved.limits)?;
        check_env(&resolved.env)?;
        Ok(resolved)
    }

    /// Where its mounts and volumes appear.
    pub fn targets(&self) -> impl Iterator<Item = &AbsolutePath> {
        let mounts = self.mounts.iter().map(|mount| &mount.target);
        mounts.chain(self.volumes.iter().map(|volume| &volume.target))
    }

    /// The host paths that its workload can change.
    pub fn writable(&self) -> Vec<&Path> {
        let mounts = self.mounts.iter().filter(|mount| mount.writable).map(|mount| &mount.source);
        self.workspace.iter().chain(mounts).map(PathBuf::as_path).collect()
    }

    pub fn make_read_only(&mut self) {
        self.writable_workspace = false;
        self.mounts.iter_mut().for_each(|mount| mount.writable = false);
        self.volumes.iter_mut().for_each(|volume| volume.read_only = true);
    }

    fn check_targets(&self) -> Result<()> {
        if self.mounts.len() + self.volumes.len() > MAX_MOUNTS {
            return Err(Error::invalid(
                "mounts",
                format!("there are more than {MAX_MOUNTS}, volumes included"),
            ));
        }
        for Volume { name, .. } in &self.volumes {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            if name.len() > 64
                || !name.starts_with(|c: char| c.is_ascii_alphanumeric())
                || !name.chars().all(allowed)
            {
                let rule = "up to 64 letters, digits, dots, dashes and underscores, with a letter or digit first";
                return Err(Error::invalid(
                    "volumes",
                    format!("{name:?} is not a volume's name: {rule}"),
                ));
            }
        }
        let mounts = self.mounts.iter().map(|mount| ("mounts", &mount.target));
        let mut seen = HashSet::new();
        for (field, target) in
            mounts.chain(self.volumes.iter().map(|volume| ("volumes", &volume.target)))
        {
            let repeated = !seen.insert(target.as_ref() as &Path);
            if let Some(reason) =
                target_objection(target).or(repeated.then_some("it is used twice"))
            {
                return Err(Error::invalid(
                    field,
                    format!("nothing can be mounted at {target}: {reason}"),
                ));
            }
        }
        Ok(())
    }
}

fn target_objection(target: &AbsolutePath) -> Option<&'static str> {
    if target.components().any(|part| part == Component::ParentDir) {
        Some("it contains \"..\"")
    } else if target.parent().is_none()
        || target.starts_with("/proc")
        || ["/dev", "/run", "/var/run"].iter().any(|ours| **target == *Path::new(ours))
        || target.starts_with(GUEST_STATE)
        || Path::new(GUEST_STATE).starts_with(&**target)
    {
        Some("the sandbox needs that path")
    } else {
        (**target == *Path::new(WORKSPACE)).then_some("give that folder as the workspace")
    }
}

fn check_limits(limits: &Limits) -> Result<()> {
    let at_least = |field: &str, enough: bool, least: &str| match enough {
        true => Ok(()),
        false => {
            Err(Error::invalid(format!("limits.{field}"), format!("it must be at least {least}")))
        }
    };
    at_least("memory", limits.memory.is_none_or(|memory| memory >= ByteSize(16 << 20)), "16M")?;
    at_least("cpus", limits.cpus.is_none_or(|cpus| cpus >= 0.01), "0.01")?;
    at_least("processes", limits.processes.is_none_or(|count| count >= 8), "8")?;
    at_least("disk", limits.disk.is_none_or(|size| size >= ByteSize(1 << 20)), "1M")?;
    at_least("scratch", limits.scratch.is_none_or(|size| size >= ByteSize(64 << 10)), "64K")
}

fn check_env(env: &BTreeMap<String, String>) -> Result<()> {
    let mut total = 0;
    for (name, value) in env {
        total += name.len() + value.len();
        let cause = if name.is_empty() || name.contains(['=', '\0']) {
            format!("{name:?} is not a variable's name")
        } else if value.contains('\0') {
            format!("the value of {name} contains a NUL character")
        } else if name.len() + value.len() > MAX_VARIABLE_BYTES {
            format!("{name} is longer than 128 KiB, the most that Linux passes to a program")
        } else if total > MAX_ENV_BYTES {
            "the variables are longer than 1 MiB together".into()
        } else {
            continue;
        };
        return Err(Error::invalid("env", cause));
    }
    Ok(())
}
