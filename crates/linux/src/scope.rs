//! Asks systemd for a cgroup of this process's own.
//!
//! A login session's cgroup is root's and a terminal's holds other processes, so neither can be
//! divided. Only systemd can move an ordinary user's process out of them.

use std::{
    fs, io,
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Command, Stdio},
};

/// Whether it moved. A process stays where someone has placed it on purpose: in a service, a
/// container or a group with limits.
pub fn enter() -> bool {
    is_in_a_plain_session().unwrap_or(false) && start_scope().unwrap_or(false)
}

fn is_in_a_plain_session() -> io::Result<bool> {
    let membership = fs::read_to_string("/proc/self/cgroup")?;
    let Some(group) = membership.trim_end().strip_prefix("0::/user.slice/") else {
        return Ok(false);
    };
    let folder = Path::new("/sys/fs/cgroup/user.slice").join(group);
    let is_limited =
        |file| fs::read_to_string(folder.join(file)).is_ok_and(|it| !it.starts_with("max"));
    Ok(group.ends_with(".scope") && !["memory.max", "cpu.max"].into_iter().any(is_limited))
}

fn start_scope() -> io::Result<bool> {
    let manager = if rustix::process::geteuid().is_root() { "--system" } else { "--user" };
    // A user's scopes end soon after their last session is empty. This stays behind in it, until
    // our end closes its pipe, so that `nohup belljar serve` outlasts a logout.
    let mut anchor = tool("cat").stdin(Stdio::piped()).process_group(0).spawn()?;

    let (pid, mut ask) = (process::id().to_string(), tool("busctl"));
    let unit = format!("belljar-{pid}.scope");
    ask.args([manager, "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"]);
    ask.args(["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"]);
    ask.args([&unit, "fail", "3", "PIDs", "au", "1", &pid, "Delegate", "b", "true"]);
    ask.args(["CollectMode", "s", "inactive-or-failed", "0"]);
    // The first call only queues the job. The second waits for it.
    let succeeds = |command: &mut Command| command.status().is_ok_and(|status| status.success());
    let moved = succeeds(&mut ask) && succeeds(tool("systemctl").args([manager, "start", &unit]));
    if moved {
        std::mem::forget(anchor);
    } else {
        anchor.wait()?;
    }
    Ok(moved)
}

/// Not from the user's `PATH`, which may lead into a workspace.
fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin").current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}
