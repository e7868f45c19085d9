//! Checks on a container whose engine follows links when it mounts. The image chooses those links,
//! and so does an earlier workload.
//!
//! The arguments after `contained` are the guest's public path, and then the expected mount points.

use std::{
    env,
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::{fs::MetadataExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
};

use belljar_linux::mount_table;
use belljar_protocol::{AbsolutePath, Error, Result};
use rustix::fs::{PROC_SUPER_MAGIC, statfs};

/// The engine starts the guest by a secret name, which /proc would tell the workload. This starts
/// it again by its public one, and returns only if that has been done or has failed.
pub fn shed_secret_name() -> io::Result<()> {
    let arguments: Vec<_> = env::args_os().collect();
    let Some(public) = arguments.get(2).filter(|public| **public != arguments[0]) else {
        return Ok(());
    };
    let file = File::open(public)?;
    let (found, own) = (file.metadata()?, fs::metadata(&arguments[0])?);
    if (found.dev(), found.ino()) != (own.dev(), own.ino())
        || statfs("/proc/self/fd")?.f_type != PROC_SUPER_MAGIC
    {
        let cause = format!("a link in the container leads a mount over {}", public.display());
        return Err(io::Error::other(cause));
    }
    let mut again = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
    Err(again.arg0(public).args(&arguments[1..]).exec())
}

/// The guest watches host folders at these paths. A workload can have another path to them.
pub fn check_mounts(host_folders: &[AbsolutePath]) -> Result<()> {
    let mut expected: Vec<_> = env::args_os().skip(3).map(PathBuf::from).collect();
    if expected.is_empty() || host_folders.is_empty() {
        return Ok(());
    }
    let table = mount_table::read().map_err(Error::unavailable)?;
    let refuse = |how, path: &Path| {
        let path = path.display();
        Err(Error::refused(format_args!("a link in the container leads a mount {how} {path}")))
    };
    if let Some(moved) = host_folders.iter().find(|it| table.iter().all(|at| at.point != ***it)) {
        return refuse("away from", moved);
    }
    for point in table.iter().map(|mounted| &mounted.point) {
        if let Some(at) = expected.iter().position(|it| it == point) {
            expected.swap_remove(at);
        } else if host_folders.iter().any(|folder| point.starts_with(&**folder)) {
            return refuse("over", point);
        }
    }
    Ok(())
}
