//! What a sandbox needs on top of an image, which takes the place of the host's system folders.

use std::path::{Path, PathBuf};

use belljar_image::Image;
use belljar_linux::{
    jail::{Content, Entry, Kind, Mount},
    superuser::{self, PACKAGE_MANAGERS},
};
use belljar_protocol::{HOME, Result, USER, USER_ID, control::IMAGE_PATH, places::Places};

use super::{GuestExecutable, Launch, etc};
use crate::{
    Home,
    images::layer_name,
    network::trust::{self, Trust},
    runtime::environment::{self, SYSTEM_PATH, Variables},
    step,
};

/// Where package managers install. All of it is in the sandbox's own layer.
pub const SYSTEM: &[&str] = &[
    "/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/root", "/run",
    "/sbin", "/srv", "/usr", "/var",
];
/// These are real folders, whatever the image has there.
const OURS: &[&str] =
    &[".belljar", "dev", "home", "proc", "run", "sys", "tmp", "var/lib/belljar", "workspace"];
/// Ahead of the system's own programs on the usual `PATH`, and no package's place.
const LINKS: &str = "/usr/local/bin";
/// A distribution's would replace the image's `PATH` in login shells.
const PROFILE: &str = "for script in /etc/profile.d/*.sh; do\n\
    \x20   if [ -r \"$script\" ]; then . \"$script\"; fi\n\
    done\n\
    unset script\n";

pub struct Base {
    image: Image,
    sudo: PathBuf,
    pub trust: Trust,
}

/// What an image has at a path.
#[derive(PartialEq)]
enum Found {
    Nothing,
    Something,
    /// A link or file is on the way there.
    Detour,
}

impl Base {
    /// May pull the image. Blocks.
    pub fn prepare(
        launch: &Launch<'_>,
        name: &str,
        guest: &GuestExecutable,
        home: &Home,
    ) -> Result<Self> {
        let image = launch.images.for_sandbox(launch.folder, name)?;
        let has_roots = trust::SYSTEM_BUNDLES.iter().any(|path| image.has_file(path.as_ref()));
        let trust = launch.trust.for_image(has_roots);
        Ok(Self { image, sudo: step(guest.on_disk(home), "write the sandbox's sudo")?, trust })
    }

    pub fn variables(&self, launch: &Launch<'_>) -> Variables {
        let git = ("GIT_CONFIG_SYSTEM".into(), "/etc/gitconfig".into());
        let own = self.trust.env.iter().cloned().chain([git]).collect();
        let mut variables = environment::over_image(launch, &Places::default(), own);
        let mut images: Variables = self.image.env.iter().cloned().collect();
        let mut path = images.remove("PATH").unwrap_or(SYSTEM_PATH.into());
        if !path.split(':').any(|folder| folder == LINKS) {
            path = format!("{path}:{LINKS}");
        }
        variables.entry("PATH".into()).and_modify(|ours| *ours = ours.replace(IMAGE_PATH, &path));
        [("LANG".into(), "C.UTF-8".into())].into_iter().chain(images).chain(variables).collect()
    }

    pub fn entries(&self) -> Vec<Entry> {
        let has = |path: String| self.image.has_file(path.as_ref());
        let file = |path: &str, text: String| Entry::new(path, Content::File(text));
        let shell = if has("/bin/bash".into()) { "/bin/bash" } else { "/bin/sh" };
        let accounts = [
            ("etc/passwd", "root:x:0:0:root:/root:/bin/sh", format!("{USER_ID}::{HOME}:{shell}")),
            ("etc/group", "root:x:0:", String::new()),
        ];
        let mut entries = etc::of_machine();
        entries.push(file("etc/profile", PROFILE.into()));
        for (path, root, rest) in accounts {
            let listed = self.image.read(path).unwrap_or(root.into());
            entries.push(file(path, with_user(&listed, &format!("{USER}:x:{USER_ID}:{rest}"))));
        }

        let is_installed = |name: &&&str| {
            ["/usr/bin", "/sbin"].iter().any(|folder| has(format!("{folder}/{name}")))
                && !has(format!("{LINKS}/{name}"))
        };
        for name in PACKAGE_MANAGERS.iter().filter(is_installed).chain(&["sudo"]) {
            let link = Content::Link(superuser::PROGRAM.into());
            entries.push(Entry::new(Path::new(&LINKS[1..]).join(name), link));
        }
        if self.find("etc/apt/apt.conf.d".as_ref()) == Found::Something {
            // It would check that it has become `_apt`, and there is only one id.
            let mut settings = String::from("APT::Sandbox::User \"root\";\n");
            if self.trust.bundle.is_some() {
                settings += &format!("Acquire::https::CAInfo \"{}\";\n", trust::BUNDLE);
            }
            entries.push(file("etc/apt/apt.conf.d/00belljar", settings));
        }
        entries
    }

    pub fn sudo(&self) -> Mount {
        let kind = Kind::Bind { source: self.sudo.clone(), writable: false, as_owner: false };
        Mount { target: superuser::PROGRAM.into(), kind }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.find(path) == Found::Something
    }

    /// The root mount, and the entries that must wait until the image's links can be followed. In a
    /// layer, the folders above an entry would hide those links.
    pub fn root(&self, all: Vec<Entry>) -> (Kind, Vec<Entry>) {
        let (mut entries, mut later) = (Vec::new(), Vec::new());
        for entry in all {
            let is_ours = OURS.iter().any(|top| entry.path.starts_with(top));
            match if is_ours { Found::Nothing } else { self.find(&entry.path) } {
                Found::Something if entry.content == Content::Folder => {}
                Found::Detour => later.push(entry),
                _ => entries.push(entry),
            }
        }
        let (lower, layer) = (Some(self.image.files.clone()), layer_name(&self.image.id));
        (Kind::Layered { lower, as_owner: false, entries, layer }, later)
    }

    /// Follows no link, as that could lead anywhere on the host.
    fn find(&self, path: &Path) -> Found {
        let (mut place, mut is_folder) = (self.image.files.clone(), true);
        for name in path.strip_prefix("/").unwrap_or(path) {
            place.push(name);
            match is_folder.then(|| place.symlink_metadata()) {
                None => return Found::Detour,
                Some(Err(_)) => return Found::Nothing,
                Some(Ok(found)) => is_folder = found.is_dir(),
            }
        }
        Found::Something
    }
}

/// Adds the workload's line to a list of accounts, ahead of any other with its id.
fn with_user(listed: &str, ours: &str) -> String {
    let field = |line: &str, index| line.split(':').nth(index).map(String::from);
    let mut lines: Vec<_> =
        listed.lines().filter(|line| field(line, 0) != field(ours, 0)).collect();
    let rival = lines.iter().position(|line| field(line, 2) == field(ours, 2));
    lines.insert(rival.unwrap_or(lines.len()), ours);
    lines.join("\n") + "\n"
}

#[test]
fn the_workload_keeps_its_name_and_the_image_its_accounts() {
    let (root, node, ours) = ("root:x:0:", "node:x:1000:", "agent:x:1000:");
    assert_eq!(with_user(root, ours), format!("{root}\n{ours}\n"));
    let listed = format!("{root}\r\nagent:x:7:\r\n{node}\r\n");
    assert_eq!(with_user(&listed, ours), format!("{root}\n{ours}\n{node}\n"));
}
