//! Where an engine listens.

use std::{
    env, fmt,
    path::{Path, PathBuf},
};

use belljar_protocol::{Error, Result};

const DOCKER_SOCKET: &str = "/var/run/docker.sock";
const PODMAN_SOCKET: &str = "/run/podman/podman.sock";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    Docker,
    Podman,
}

impl Flavor {
    /// The one that its own command line would use. It need not exist.
    pub fn socket(self) -> Result<PathBuf> {
        let [system, own] = self.usual_sockets();
        let host = match self {
            Self::Docker => bollard::context::resolve_host("").map_err(Error::unavailable)?,
            Self::Podman => env::var("CONTAINER_HOST").unwrap_or_default(),
        };
        let is_rootless = match self {
            _ if !host.is_empty() => return parse_host(&host),
            Self::Docker => !system.exists() && own.exists(),
            Self::Podman => !rustix::process::geteuid().is_root(),
        };
        Ok(if is_rootless { own } else { system })
    }

    /// The machine's, and this user's rootless one.
    pub fn usual_sockets(self) -> [PathBuf; 2] {
        let named = env::var_os("XDG_RUNTIME_DIR").filter(|folder| !folder.is_empty());
        let usual = || format!("/run/user/{}", rustix::process::geteuid().as_raw()).into();
        let folder = PathBuf::from(named.unwrap_or_else(usual));
        match self {
            Self::Docker => [DOCKER_SOCKET.into(), folder.join("docker.sock")],
            Self::Podman => [PODMAN_SOCKET.into(), folder.join("podman/podman.sock")],
        }
    }

    /// For a socket that does not answer.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Docker => {
                "start Docker and join the group `docker`, or name its socket in DOCKER_HOST"
            }
            Self::Podman => {
                "run `systemctl --user enable --now podman.socket` (as root, without --user), or \
                 name its socket in CONTAINER_HOST"
            }
        }
    }
}

impl fmt::Display for Flavor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}

/// An absolute path, with or without `unix://`.
pub fn parse_host(host: &str) -> Result<PathBuf> {
    let path = Path::new(host.strip_prefix("unix://").unwrap_or(host));
    if path.is_absolute() {
        return Ok(path.into());
    }
    Err(Error::unavailable(format_args!(
        "the engine's address {host:?} is not a Unix socket's absolute path; forward it to one, as \
         with `ssh -L /path/engine.sock:{DOCKER_SOCKET} HOST`"
    )))
}
