//! The user's name and address for commits. Nothing else of git's settings passes into a sandbox.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};

/// Git looks at the folder's repository, where a workload could have left a pipe to hang it.
const PATIENCE: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// The text of a sandbox's system-wide git settings.
pub fn settings(folder: &Path, writable: &[&Path]) -> String {
    // Files of other host users belong to `nobody` inside, which git would refuse.
    let mut text = String::from("[safe]\n\tdirectory = *\n[user]\n");
    let found = find_git(writable).and_then(|git| ask_git(&git, folder).ok());
    for setting in String::from_utf8_lossy(&found.unwrap_or_default()).split('\0') {
        if let Some((key, value)) =
            setting.strip_prefix("user.").and_then(|rest| rest.split_once('\n'))
        {
            let quoted = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            text += &format!("\t{key} = \"{quoted}\"\n");
        }
    }
    text
}

/// It runs on the host, and `PATH` often leads into a project, as an active virtual environment's
/// does. So the system's comes first, and none counts that the workload could have put there.
fn find_git(writable: &[&Path]) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = ["/usr/bin", "/usr/local/bin"].map(PathBuf::from);
    let is_planted = |above: &Path| {
        above.canonicalize().is_ok_and(|real| writable.iter().any(|top| real.starts_with(top)))
    };
    (folders.into_iter().chain(env::split_paths(&path)).map(|folder| folder.join("git")))
        .find(|git| git.is_absolute() && git.is_file() && !git.ancestors().any(is_planted))
}

/// The host's own git is asked, so that includes count, also those that depend on the folder.
fn ask_git(git: &Path, folder: &Path) -> io::Result<Vec<u8>> {
    let mut git = Command::new(git)
        .args([
            "config",
            "--global",
            "--includes",
            "--null",
            "--get-regexp",
            r"^user\.(name|email)$",
        ])
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let output = git.stdout.as_ref().expect("it is piped");
    if retry_on_intr(|| poll(&mut [PollFd::new(output, PollFlags::IN)], Some(&PATIENCE))) != Ok(1) {
        git.kill()?;
    }
    Ok(git.wait_with_output()?.stdout)
}
