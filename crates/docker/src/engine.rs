//! A connection to an engine, and what that engine can do.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use belljar_protocol::{Error, Result};
use bollard::{
    API_DEFAULT_VERSION, Docker,
    models::{SystemInfo, SystemInfoCgroupDriverEnum, SystemInfoCgroupVersionEnum, SystemVersion},
};
use tokio::time::timeout;

use crate::{Flavor, cannot};

/// Podman may first copy a whole image, to give it other owners.
const REQUEST_SECONDS: u64 = 600;
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Engine {
    pub(crate) client: Docker,
    pub socket: PathBuf,
    pub facts: Facts,
}

#[derive(Debug)]
pub struct Facts {
    pub flavor: Flavor,
    pub version: String,
    /// As images name it.
    pub architecture: String,
    /// Whether a container's root is an ordinary user of this machine.
    pub rootless: bool,
    /// Whether it runs as root, but shifts containers' ids.
    pub remaps_users: bool,
    pub selinux: bool,
    pub cores: u32,
    pub limits_memory: bool,
    pub limits_cpus: bool,
    pub limits_processes: bool,
    /// Those that a container can be given.
    pub oci_runtimes: Vec<String>,
}

impl Engine {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let step = format!("reach the engine at {}", socket.display());
        let failed =
            |cause: &dyn std::fmt::Display| Error::unavailable(format!("cannot {step}: {cause}"));
        let owner = socket.metadata().map_err(|error| failed(&error))?.uid();
        let greet = async {
            let path = socket.to_string_lossy();
            let client = Docker::connect_with_unix(&path, REQUEST_SECONDS, API_DEFAULT_VERSION)?;
            let client = client.negotiate_version().await?;
            let (version, info) = tokio::try_join!(client.version(), client.info())?;
            Ok(Self { client, socket: socket.into(), facts: Facts::new(version, info, owner) })
        };
        let greeted = timeout(GREETING_TIMEOUT, greet).await;
        greeted.map_err(|_| failed(&"it does not answer"))?.map_err(|cause| cannot(&step, cause))
    }
}

impl Facts {
    fn new(version: SystemVersion, info: SystemInfo, socket_owner: u32) -> Self {
        let is_podman = version.components.iter().flatten().any(|it| it.name.contains("Podman"));
        let number = version.version.unwrap_or_default();
        let options = info.security_options.unwrap_or_default();
        let has = |name| options.iter().any(|option| option.split(',').any(|it| it == name));
        // Podman 4 does not say so. Docker Desktop shares this user's files as its root's.
        let rootless = has("name=rootless")
            || is_podman && number.starts_with("4.") && socket_owner != 0
            || info.operating_system.as_deref() == Some("Docker Desktop");
        // Podman reports what the kernel has, and then ignores the limits that it may not set.
        let has_cgroups = info.cgroup_driver != Some(SystemInfoCgroupDriverEnum::NONE)
            && !(is_podman
                && rootless
                && (info.cgroup_version != Some(SystemInfoCgroupVersionEnum::_2)
                    || info.cgroup_driver != Some(SystemInfoCgroupDriverEnum::SYSTEMD)));
        let mut oci_runtimes: Vec<_> = match is_podman {
            // It ignores a container's choice.
            true => info.default_runtime.into_iter().collect(),
            false => info.runtimes.unwrap_or_default().into_keys().collect(),
        };
        oci_runtimes.sort();
        Self {
            flavor: if is_podman { Flavor::Podman } else { Flavor::Docker },
            version: number,
            architecture: version.arch.unwrap_or_default(),
            rootless,
            remaps_users: has("name=userns"),
            selinux: has("name=selinux"),
            cores: info.ncpu.and_then(|cores| cores.try_into().ok()).unwrap_or(1),
            limits_memory: has_cgroups && info.memory_limit == Some(true),
            limits_cpus: has_cgroups && info.cpu_cfs_quota == Some(true),
            limits_processes: has_cgroups && info.pids_limit == Some(true),
            oci_runtimes,
        }
    }
}
