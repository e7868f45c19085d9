//! A component's folder while it is filled from the registries. Sandboxes see it only when whole.

use std::{
    env,
    fs::{self, Permissions},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use belljar_linux::{Result, Step};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{
    Progress,
    node::NODE,
    system::{self, Program, on_path, run},
    work_folder,
};
use crate::disk;

/// Every sandbox has this one, whatever is on the user's `PATH`.
const PYTHON: &str = "/usr/bin/python3";
const VENV: Program =
    Program { names: &[PYTHON], apt: "python3-venv", dnf: "python3", pacman: "python" };
const CURL: Program = Program { names: &["curl"], apt: "curl", dnf: "curl", pacman: "curl" };

pub struct Staging<'a> {
    root: &'a Path,
    name: &'a str,
    pub folder: PathBuf,
    progress: Progress<'a>,
}

impl<'a> Staging<'a> {
    /// The caller has its turn for `name`, so what is found here was left by a killed process.
    pub fn new(root: &'a Path, name: &'a str, progress: Progress<'a>) -> Result<Self> {
        let folder = work_folder(root, name).join("new");
        let made = disk::remove(&folder).and_then(|()| fs::create_dir(&folder));
        made.step(|| format!("make {}", folder.display()))?;
        Ok(Self { root, name, folder, progress })
    }

    /// Where sandboxes will see the folder.
    pub fn inside(&self) -> String {
        format!("{}/{}", belljar_protocol::COMPONENTS, self.name)
    }

    /// Installers read settings and modules from their current folder, which must not be a workspace.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.folder);
        command
    }

    pub fn write(&self, path: &str, content: &str) -> Result<()> {
        let written = self.place(path).and_then(|file| fs::write(file, content));
        written.step(|| format!("write {path}"))
    }

    pub fn link(&self, path: &str, target: &str) -> Result<()> {
        self.place(path).and_then(|link| symlink(target, link)).step(|| format!("link {path}"))
    }

    /// Makes the folders that lead to `path`.
    fn place(&self, path: &str) -> io::Result<PathBuf> {
        let place = self.folder.join(path);
        fs::create_dir_all(place.parent().unwrap_or(&self.folder)).map(|()| place)
    }

    /// Makes the folder a virtual environment of the system's Python, with `bin/python`.
    pub fn pip(&self, requirements: &[&str]) -> Result<()> {
        let mut probe = self.command(PYTHON);
        let probe = probe.args(["-I", "-c", "import ensurepip"]).stderr(Stdio::null()).status();
        if !probe.is_ok_and(|status| status.success()) {
            system::install(self.root, &[&VENV], self.progress)?;
        }
        run(self.command(PYTHON).args(["-I", "-m", "venv"]).arg(&self.folder))?;
        let mut pip = self.command(self.folder.join("bin/python"));
        pip.args(["-I", "-m", "pip", "install", "--disable-pip-version-check", "--no-user"]);
        run(pip.arg("--prefer-binary").args(requirements))
    }

    /// Installs into `node_modules`. The packages' own scripts do not run: this is the host.
    pub fn npm(&self, packages: &[&str]) -> Result<()> {
        if on_path("npm").is_none() {
            NODE.install_in(self.root, false, self.progress)?;
        }
        let mut path = self.root.join(NODE.name).join("bin:").into_os_string();
        path.extend(env::var_os("PATH"));
        let mut npm = self.command("npm");
        npm.env("PATH", path).args(["install", "--ignore-scripts", "--no-audit", "--no-fund"]);
        run(npm.args(["--save-exact", "--prefix"]).arg(&self.folder).args(packages))
    }

    /// Makes the folder an environment of conda-forge's packages; `None` without a client for it.
    pub fn conda(&self, packages: &[&str]) -> Option<Result<()>> {
        let client = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)?;
        let mut create = Command::new(&client);
        // Copied, since a hard link would share its mode with the client's cache.
        create.current_dir(self.root).args(["create", "--yes", "--copy", "--override-channels"]);
        create.args(["--channel", "conda-forge", "--prefix"]).arg(&self.folder);
        if client.ends_with("micromamba") {
            create.args(["--relocate-prefix", &self.inside()]);
        }
        // Micromamba refuses a folder that exists.
        let cleared = fs::remove_dir(&self.folder).step(|| "clear the folder");
        Some(cleared.and_then(|()| run(create.args(packages))))
    }

    /// Unpacks the one folder in a `.tar.gz` from its makers as `into`, if it has that `sha256`.
    pub fn archive(&self, url: &str, sha256: &str, into: &str) -> Result<()> {
        const FILE: &str = "download.tar.gz";
        const SUM: &str = "download.sha256";
        if on_path("curl").is_none() {
            system::install(self.root, &[&CURL], self.progress)?;
        }
        (self.progress)(&format!("downloading {url}"));
        let mut curl = self.command("curl");
        curl.args(["--fail", "--location", "--proto", "=https", "--retry", "3", "--progress-bar"]);
        run(curl.args(["--output", FILE, url]))?;
        self.write(SUM, &format!("{sha256}  {FILE}\n"))?;
        run(self.command("sha256sum").args(["--check", "--strict", "--quiet", SUM]))?;
        fs::create_dir_all(self.folder.join(into)).step(|| format!("make {into}"))?;
        let mut tar = self.command("tar");
        run(tar.args(["-xzf", FILE, "--no-same-owner", "--strip-components=1", "-C", into]))?;
        let remove = |file| fs::remove_file(self.folder.join(file));
        [FILE, SUM].into_iter().try_for_each(remove).step(|| "remove the download")
    }

    /// Puts the folder in its place in one step. What was there is dropped with `self`.
    pub fn publish(self) -> Result<()> {
        let place = self.root.join(self.name);
        self.relocate().step(|| "rewrite the scripts' paths")?;
        run(self.command("chmod").args(["-R", "a+rX,go-w", "."]))?;
        // The stamp must not reach the disk before the files that it vouches for.
        let synced = fs::File::open(&self.folder).map(rustix::fs::syncfs);
        synced.and_then(|synced| Ok(synced?)).step(|| "write the files to the disk")?;
        let flags = if place.exists() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        renameat_with(CWD, &self.folder, CWD, &place, flags)
            .step(|| format!("move it to {}", place.display()))
    }

    /// Scripts in `bin` name their interpreter by the path at which they were installed.
    fn relocate(&self) -> io::Result<()> {
        let staged = self.folder.to_string_lossy();
        for script in disk::children(&self.folder.join("bin")).filter(|path| !path.is_symlink()) {
            let Ok(text) = fs::read_to_string(&script) else { continue };
            if text.contains(&*staged) {
                fs::set_permissions(&script, Permissions::from_mode(0o755))?;
                fs::write(&script, text.replace(&*staged, &self.inside()))?;
            }
        }
        Ok(())
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        _ = disk::remove(&self.folder);
    }
}

/// What stands for this machine's processor, of x86-64 and 64-bit Arm.
pub fn processor(x86_64: &'static str, aarch64: &'static str) -> &'static str {
    match env::consts::ARCH {
        "x86_64" => x86_64,
        "aarch64" => aarch64,
        other => other,
    }
}
