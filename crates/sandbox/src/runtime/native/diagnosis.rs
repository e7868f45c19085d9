//! What this machine supports, and the remedy for what it lacks.

use std::{fs, os::unix::ffi::OsStrExt};

use belljar_protocol::Error;

use super::{
    Native, limits,
    toolchains::{Host, Toolchains},
};
use crate::{Home, resolve::Protected};

/// Processes are counted per user namespace from 5.14, and root needs idmapped overlay layers.
const OLDEST_KERNEL: (u32, u32) = (5, 14);
const OLDEST_KERNEL_FOR_ROOT: (u32, u32) = (5, 19);

/// Each setting, the value that turns user namespaces off for ordinary users, and one that does not.
const NAMESPACE_SWITCHES: &[(&str, &str, &str)] =
    &[("user.max_user_namespaces", "0", "15000"), ("kernel.unprivileged_userns_clone", "0", "1")];

const APPARMOR_PROFILE: &str = include_str!("../../../../../packaging/belljar.apparmor");
const CONTAINER_REMEDY: &str = "in a container, add --security-opt seccomp=unconfined \
    --security-opt systempaths=unconfined --security-opt apparmor=unconfined; or, to make the \
    container the only boundary, choose the runtime `host` with BELLJAR_RUNTIME=host";
pub const SHARED_PROCESSES: &str = "this container covers parts of /proc, so a sandbox sees the \
    command lines of the processes beside it and cannot nest another; --security-opt \
    systempaths=unconfined mends both";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Good,
    /// Sandboxes start, with less than they could have.
    Limited,
    /// Sandboxes cannot start.
    Bad,
}

#[derive(Debug, Clone)]
pub struct Finding {
    pub topic: &'static str,
    pub check: Check,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn good(topic: &'static str, detail: impl Into<String>) -> Self {
        Self { topic, check: Check::Good, detail: detail.into(), remedy: None }
    }

    pub fn lacking(
        topic: &'static str,
        check: Check,
        detail: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { topic, check, detail: detail.into(), remedy: Some(remedy.into()) }
    }
}

impl Native {
    pub(super) fn findings(&self, home: &Home, protected: &Protected) -> Vec<Finding> {
        let cgroup = self.claim_cgroup();
        let controller = |topic, present: bool, without: &str| match (present, cgroup.unified) {
            (true, unified) => {
                Finding::good(topic, if unified { "cgroup v2" } else { "cgroup v1" })
            }
            (false, _) => Finding::lacking(topic, Check::Limited, without, limits::remedy(cgroup)),
        };
        let toolchains = Toolchains::find(&Host::this(), protected, None, &[]);
        let shown: Vec<_> =
            toolchains.views.iter().map(|view| view.path.display().to_string()).collect();
        let mut findings = vec![
            kernel(),
            user_namespaces(),
            state_filesystem(home),
            controller(
                "memory limit",
                cgroup.memory.is_some(),
                "no delegated cgroup; the default holds per process, and --memory is refused",
            ),
            controller(
                "processor limit",
                cgroup.cpu.is_some(),
                "no delegated cgroup; --cpus is refused",
            ),
            Finding::good(
                "toolchains",
                if shown.is_empty() { "the system's".into() } else { shown.join(", ") },
            ),
        ];
        if self.shares_processes {
            let limited = Finding::good("processes", SHARED_PROCESSES);
            findings.push(Finding { check: Check::Limited, ..limited });
        }
        findings
    }
}

/// The kernel then mounts no other `/proc` in a user namespace.
pub fn proc_is_covered() -> bool {
    // It has folders for these that are always empty, and do not count.
    let harmless = ["autofs", "binfmt_misc", "nfsd", "xenfs"];
    belljar_linux::mount_table::read().unwrap_or_default().iter().any(|mount| {
        mount.point.parent().is_some_and(|parent| parent.starts_with("/proc"))
            && !harmless.contains(&mount.filesystem.as_str())
    })
}

pub fn kernel() -> Finding {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let (major, minor) =
        if super::host_id().is_some() { OLDEST_KERNEL_FOR_ROOT } else { OLDEST_KERNEL };
    match version >= (major, minor) {
        true => Finding::good("kernel", release),
        false => Finding::lacking(
            "kernel",
            Check::Bad,
            format!("Linux {release} is too old"),
            format!("upgrade to Linux {major}.{minor} or later"),
        ),
    }
}

fn user_namespaces() -> Finding {
    const TOPIC: &str = "user namespaces";
    let is = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")))
            .is_ok_and(|text| text.trim() == value)
    };
    if let Some((name, off, on)) = NAMESPACE_SWITCHES.iter().find(|(name, off, _)| is(name, off)) {
        let remedy = format!(
            "echo {name}={on} | sudo tee /etc/sysctl.d/60-belljar.conf && sudo sysctl --system"
        );
        return Finding::lacking(TOPIC, Check::Bad, format!("{name} is {off}"), remedy);
    }
    let profile = fs::read_to_string("/proc/self/attr/current").unwrap_or_default();
    if is("kernel.apparmor_restrict_unprivileged_userns", "1")
        && profile.trim() == "unconfined"
        && super::host_id().is_none()
    {
        let (name, profile) = apparmor_profile();
        let profile = profile.replace('\'', r"'\''");
        let remedy = format!(
            "echo '{profile}' | sudo tee /etc/apparmor.d/{name} && \
             sudo apparmor_parser -r /etc/apparmor.d/{name}"
        );
        return Finding::lacking(TOPIC, Check::Bad, "AppArmor restricts them", remedy);
    }
    Finding::good(TOPIC, "no setting forbids them")
}

/// For this executable, on one line. It has a name of its own, so that it replaces no other copy's.
fn apparmor_profile() -> (String, String) {
    let rules = APPARMOR_PROFILE.lines().filter(|line| !line.starts_with('#'));
    let words: Vec<_> = rules.flat_map(str::split_whitespace).collect();
    let program = std::env::current_exe().unwrap_or_default();
    let name = format!("belljar-{:.8}", blake3::hash(program.as_os_str().as_bytes()).to_hex());
    let profile = words.join(" ").replace("profile belljar", &format!("profile {name}"));
    (name, profile.replace("/usr/bin/belljar", &program.to_string_lossy()))
}

const STATE_REMEDY: &str =
    "set BELLJAR_HOME to a folder on ext4, XFS, Btrfs or ZFS; in a container, that is a volume";

fn state_filesystem(home: &Home) -> Finding {
    let state = home.state().display();
    let mounts = belljar_linux::mount_table::read().unwrap_or_default();
    let holder = mounts.iter().filter(|mount| home.state().starts_with(&mount.point));
    let filesystem = holder
        .max_by_key(|mount| mount.point.as_os_str().len())
        .map_or("", |mount| &mount.filesystem);
    let detail = format!("{state} ({filesystem})");
    match ["overlay", "nfs", "cifs", "9p", "fuse", "vfat", "ecryptfs"]
        .iter()
        .any(|name| filesystem.starts_with(name))
    {
        true => Finding::lacking(
            "state",
            Check::Bad,
            detail + " cannot hold copy-on-write layers",
            STATE_REMEDY,
        ),
        false => Finding::good("state", detail),
    }
}

/// Adds what is likely to mend a failed start.
pub fn with_remedy(mut error: Error) -> Error {
    let says = |words: &str| error.message.contains(words);
    let remedy = if says("namespace") {
        user_namespaces().remedy.unwrap_or_else(|| {
            format!(
                "user namespaces must be allowed, and their number not used up; {CONTAINER_REMEDY}"
            )
        })
    } else if says("Landlock") {
        format!("a sandbox that shares a covered /proc needs that; {CONTAINER_REMEDY}")
    } else if says("mount /proc") {
        format!(
            "the kernel makes no new /proc while parts of this one are covered; {CONTAINER_REMEDY}"
        )
    } else if says("copy-on-write") {
        STATE_REMEDY.into()
    } else if says("map the owner") {
        "that filesystem has no idmapped mounts; start Belljar as the folder's owner, not as root"
            .into()
    } else {
        return error;
    };
    error.message += &format!(". Remedy: {remedy}");
    error
}
