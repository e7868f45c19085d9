//! What a container is made of. Every one is confined alike: no network, capabilities or log.

use std::{collections::BTreeMap, path::PathBuf};

use belljar_protocol::{Error, Result};
use bollard::models::{
    self, ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, MountBindOptions,
    MountType, MountVolumeOptions,
};
use serde::Serialize;

use crate::{Facts, Flavor, Image, Labels, User};

/// Podman passes its own to every container, and they can hold a password.
const PROXY_VARIABLES: [&str; 4] = ["ftp_proxy", "http_proxy", "https_proxy", "no_proxy"];

#[derive(Debug, Clone)]
pub struct Spec {
    pub labels: Labels,
    pub hostname: String,
    /// It replaces the image's entry point. Its standard input ends with the first attachment.
    pub argv: Vec<String>,
    /// For those that the image does not set.
    pub default_env: BTreeMap<String, String>,
    pub user: User,
    pub mounts: Vec<Mount>,
    /// Folders in memory, with their sizes.
    pub tmpfs: BTreeMap<String, u64>,
    pub shared_memory: u64,
    pub limits: Limits,
    pub read_only: bool,
    pub oci_runtime: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub processes: Option<u64>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Mount {
    pub source: Source,
    pub target: PathBuf,
    pub writable: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub enum Source {
    /// A path on the engine's machine.
    Host(PathBuf),
    Volume(String),
}

impl Spec {
    pub(crate) fn request(&self, image: &Image, facts: &Facts) -> Result<ContainerCreateBody> {
        let mut env = self.default_env.clone();
        if facts.flavor == Flavor::Podman {
            let names = PROXY_VARIABLES.iter().flat_map(|it| [it.to_string(), it.to_uppercase()]);
            env.extend(names.map(|name| (name, String::new())));
        }
        env.retain(|name, _| !image.variables.contains(name));
        Ok(ContainerCreateBody {
            image: Some(image.id.clone()),
            labels: Some(self.labels.clone().into_iter().collect()),
            hostname: Some(self.hostname.clone()),
            entrypoint: Some(self.argv[..1].into()),
            cmd: Some(self.argv[1..].into()),
            env: Some(env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            working_dir: Some("/".into()),
            user: Some(format!("{}:{}", self.user.uid, self.user.gid)),
            attach_stdin: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            // The engine would run the image's check in the container, past its first process.
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..<_>::default() }),
            host_config: Some(self.host_config(facts)?),
            ..<_>::default()
        })
    }

    fn host_config(&self, facts: &Facts) -> Result<HostConfig> {
        let is_podman = facts.flavor == Flavor::Podman;
        let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        let mut security = vec!["no-new-privileges".to_owned()];
        // The alternative is to relabel the user's files.
        if facts.selinux && self.mounts.iter().any(|it| matches!(it.source, Source::Host(_))) {
            security.push("label=disable".into());
        }
        let User { uid, gid } = self.user;
        // They are the user's, as an older runc gives them the mode of the folder beneath.
        let own = if is_podman { "U,notmpcopyup".into() } else { format!("uid={uid},gid={gid}") };
        let tmpfs = self.tmpfs.iter().map(|(folder, bytes)| {
            (folder.clone(), format!("exec,nosuid,nodev,mode=1777,size={bytes},{own}"))
        });
        let userns_mode = match is_podman && facts.rootless {
            true => Some(format!("keep-id:uid={uid},gid={gid}")),
            false => facts.remaps_users.then(|| "host".into()),
        };
        let mounts = self.mounts.iter().map(|mount| mount.request(facts.flavor));
        #[expect(clippy::cast_possible_truncation, reason = "it saturates")]
        let quota = self.limits.cpus.map(|cpus| (cpus * 100_000.0) as i64);
        Ok(HostConfig {
            network_mode: Some("none".into()),
            ipc_mode: Some("private".into()),
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(security),
            userns_mode,
            init: Some(false),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            readonly_rootfs: Some(self.read_only),
            runtime: self.oci_runtime.clone(),
            mounts: Some(mounts.collect::<Result<_>>()?),
            tmpfs: Some(tmpfs.collect()),
            shm_size: Some(signed(self.shared_memory)),
            memory: self.limits.memory.map(signed),
            memory_swap: self.limits.memory.map(signed),
            cpu_period: quota.map(|_| 100_000),
            cpu_quota: quota,
            pids_limit: self.limits.processes.map(signed),
            ..<_>::default()
        })
    }
}

impl Mount {
    fn request(&self, flavor: Flavor) -> Result<models::Mount> {
        let (kind, source) = match &self.source {
            Source::Host(path) => (MountType::BIND, path.display().to_string()),
            Source::Volume(name) => (MountType::VOLUME, name.clone()),
        };
        let target = self.target.display().to_string();
        // It joins them into a list of options, unquoted.
        if flavor == Flavor::Podman
            && let Some(path) = [&source, &target].iter().find(|it| it.contains([',', '"', '\n']))
        {
            let cause =
                format!("Podman cannot mount {path:?}: it has a comma, quote or line break");
            return Err(Error::invalid("mounts", cause));
        }
        let is_bind = kind == MountType::BIND;
        Ok(models::Mount {
            typ: Some(kind),
            source: Some(source),
            target: Some(target),
            read_only: Some(!self.writable),
            // Many engines would leave the mounts below it writable.
            bind_options: (is_bind && !self.writable)
                .then(|| MountBindOptions { non_recursive: Some(true), ..<_>::default() }),
            volume_options: (!is_bind)
                .then(|| MountVolumeOptions { no_copy: Some(true), ..<_>::default() }),
            ..<_>::default()
        })
    }
}
