//! Memory and processor limits, on cgroup v1 and v2. Groups are made only below our own.

use std::{
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use crate::{Result, Step, mount_table, scope};

/// On v2 a group that limits its children holds no process, so owners move into this child.
const OWNER_GROUP: &str = "belljar-owner";
const PERIOD_MICROSECONDS: f64 = 100_000.0;

/// A folder in each hierarchy that we can write; on v2 they are the same folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Cgroup {
    pub unified: bool,
    pub memory: Option<PathBuf>,
    pub cpu: Option<PathBuf>,
}

impl Cgroup {
    /// As [`Self::delegated`], but asks systemd if there is none, which takes milliseconds.
    pub fn claim() -> Self {
        let present = Self::delegated();
        if present.memory.is_none() && scope::enter() { Self::delegated() } else { present }
    }

    /// The group below which this process may make others. Empty if none is delegated to it.
    pub fn delegated() -> Self {
        let mounts = mount_table::read().unwrap_or_default();
        // An ordinary user's workload owns its group's files, and can mount them. Only this option
        // keeps it from raising its own limits.
        let holds = |mount: &&mount_table::Mounted| {
            mount.filesystem != "cgroup2"
                || mount.options.split(',').any(|option| option == "nsdelegate")
                || rustix::process::geteuid().is_root()
        };
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own = |filesystem: &str, controller: &str| {
            let names = |list: &str| list.split(',').any(|name| name == controller);
            let path = memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                names(controllers).then_some(Path::new(path))
            })?;
            mounts
                .iter()
                .filter(|mount| mount.filesystem == filesystem)
                .filter(holds)
                .filter(|mount| controller.is_empty() || names(&mount.options))
                .filter_map(|mount| Some(mount.point.join(path.strip_prefix(&mount.root).ok()?)))
                .find(|folder| access(folder, Access::WRITE_OK).is_ok())
        };
        match (own("cgroup", "memory"), own("cgroup", "cpu")) {
            (None, None) => own("cgroup2", "").and_then(take_over).unwrap_or_default(),
            (memory, cpu) => Self { unified: false, memory, cpu },
        }
    }

    /// The child called `name`, which need not exist.
    pub fn child(&self, name: &str) -> Self {
        let join = |folder: &Option<PathBuf>| folder.as_ref().map(|folder| folder.join(name));
        Self { unified: self.unified, memory: join(&self.memory), cpu: join(&self.cpu) }
    }

    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.memory.iter().chain(self.cpu.iter().filter(|cpu| Some(*cpu) != self.memory.as_ref()))
    }

    /// Makes the group. A limit is left out where its controller is absent.
    pub fn create(&self, memory: u64, cpus: Option<f64>) -> Result<()> {
        for folder in self.folders() {
            fs::create_dir(folder).step(|| format!("make the cgroup {}", folder.display()))?;
        }
        if let Some(folder) = &self.memory {
            if self.unified {
                // Groups that the workload made would keep this one from being removed.
                set(folder, "cgroup.max.descendants", 0)?;
            }
            let (limit, swap, swap_value) = match self.unified {
                true => ("memory.max", "memory.swap.max", 0),
                false => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", memory),
            };
            set(folder, limit, memory)?;
            // The file is absent where the kernel does not account for swap.
            if folder.join(swap).exists() {
                set(folder, swap, swap_value)?;
            }
        }
        if let (Some(folder), Some(cpus)) = (&self.cpu, cpus) {
            // Both versions default to this period.
            let quota = (cpus * PERIOD_MICROSECONDS).round();
            set(folder, if self.unified { "cpu.max" } else { "cpu.cfs_quota_us" }, quota)?;
        }
        Ok(())
    }

    /// Bytes that the kernel cannot reclaim without swap: anonymous and shared memory.
    pub fn memory_in_use(&self) -> Option<u64> {
        let counted = if self.unified { ["anon", "shmem"] } else { ["total_rss", "total_shmem"] };
        let statistics = fs::read_to_string(self.memory.as_ref()?.join("memory.stat")).ok()?;
        let rows = statistics.lines().filter_map(|line| line.split_once(' '));
        rows.filter(|(name, _)| counted.contains(name))
            .map(|(_, bytes)| bytes.parse::<u64>().ok())
            .sum()
    }

    /// Removes the group, which must hold no process.
    pub fn remove(&self) -> Result<()> {
        self.folders().try_for_each(|folder| match fs::remove_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.step(|| format!("remove the cgroup {}", folder.display())),
        })
    }
}

/// Turns on the controllers for the children of a v2 group, if the group is ours alone.
fn take_over(mut folder: PathBuf) -> Option<Cgroup> {
    if folder.ends_with(OWNER_GROUP) {
        folder.pop();
    }
    let words = |file: &str| -> Vec<String> {
        let text = fs::read_to_string(folder.join(file)).unwrap_or_default();
        text.split_whitespace().map(str::to_owned).collect()
    };
    if words("cgroup.procs") == [std::process::id().to_string()] {
        fs::create_dir_all(folder.join(OWNER_GROUP)).ok()?;
        set(&folder.join(OWNER_GROUP), "cgroup.procs", 0).ok()?;
        for controller in ["+memory", "+cpu"] {
            // One that was not delegated stays off, which the next lines see.
            set(&folder, "cgroup.subtree_control", controller).ok();
        }
    }
    // A group that still holds processes can have only "threaded" controllers on, which do not do.
    let enabled = words("cgroup.subtree_control");
    let with =
        |controller: &str| enabled.iter().any(|name| name == controller).then(|| folder.clone());
    Some(Cgroup { unified: true, memory: Some(with("memory")?), cpu: with("cpu") })
}

pub(crate) fn set(folder: &Path, file: &str, value: impl Display) -> Result<()> {
    let path = folder.join(file);
    fs::write(&path, value.to_string()).step(|| format!("write {value} to {}", path.display()))
}
