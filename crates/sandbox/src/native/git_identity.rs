//! The user's name and address for commits. Nothing else of git's settings passes into a sandbox.

use std::{
    io,
    path::Path,
    process::{Command, Stdio},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};

/// Git looks at the folder's repository, where a workload could have left a pipe to hang it.
const PATIENCE: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// The text of a sandbox's system-wide git settings.
pub fn settings(folder: &Path) -> String {
    // Files of other host users belong to `nobody` inside, which git would refuse.
    let mut text = String::from("[safe]\n\tdirectory = *\n[user]\n");
    for setting in String::from_utf8_lossy(&ask_git(folder).unwrap_or_default()).split('\0') {
        if let Some((key, value)) =
            setting.strip_prefix("user.").and_then(|rest| rest.split_once('\n'))
        {
            let quoted = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            text += &format!("\t{key} = \"{quoted}\"\n");
        }
    }
    text
}

/// The host's own git is asked, so that includes count, also those that depend on the folder.
fn ask_git(folder: &Path) -> io::Result<Vec<u8>> {
    let mut git = Command::new("git")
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
