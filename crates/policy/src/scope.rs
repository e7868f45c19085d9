//! Where a command runs, and what kind of place each path is.

use std::collections::BTreeMap;

use belljar_protocol::{HOME, WORKSPACE};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::{HOLES, NAME, OPEN, UNKNOWN, WILDCARDS, any_of, base_name, wildcard};

const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
const CACHES: &str = ".cache|.cache/*|.npm|.npm/*|.cargo/registry*|.cargo/git*|.gradle/caches*|\
    .m2/repository*|go/pkg*|.pnpm-store*|.yarn/cache*|.ccache*|tmp/*";
/// Home folders whose content logs in somewhere or starts by itself.
const GUARDED: &str = ".ssh/*|.gnupg/*|.aws/*|.kube/*|.config/autostart*|.config/systemd*";
const SECRET_PATHS: &str = "*/.ssh|*/.ssh/*|*/.aws|*/.aws/*|*/.gnupg|*/.gnupg/*|*/.kube|*/.kube/*|\
    */.azure|*/.azure/*|*/.docker|*/.docker/config.json|*/.config/gcloud*|*/.config/gh|\
    */.config/gh/*|*/.password-store*|*/.local/share/keyrings*|*/.mozilla*|*/.config/*chrom*|\
    /etc|/etc/shadow*|/etc/gshadow*|/etc/passwd|/etc/ssh|/etc/ssh/*key|/etc/ssl/private*|\
    /proc/*/environ|*/run/secrets*|/root|/home";
const SECRET_NAMES: &str = ".env|.env.*|*.env|.envrc|id_rsa*|id_dsa*|id_ecdsa*|id_ed25519*|*.pem|\
    *.key|*.p12|*.pfx|*.jks|*.keystore|*.kdbx|.netrc|.npmrc|.pypirc|.pgpass|.my.cnf|.vault-token|\
    .git-credentials|credentials|credentials.*|.credentials.*|secrets.y*ml|secrets.json|\
    service-account*.json|*.tfstate|kubeconfig|.*_history|wallet.dat";
const PUBLIC_NAMES: &str = "*.pub|known_hosts|*.example|*.sample|*.template|*cert*.pem|ca.pem|\
    *chain.pem|*public*";

/// What is known about the sandbox when a command is judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    /// The workspace under each of its paths, then writable mounts and volumes.
    pub workspaces: Vec<String>,
    /// More folders that are private to the sandbox and where installs land.
    pub own: Vec<String>,
    /// Whether the system's folders are an image's, and so the sandbox's own.
    pub image: bool,
    pub home: String,
    /// The working folder. `None` stands for any shell: text is then allowed only if it would be
    /// in every folder and with any variables.
    pub folder: Option<String>,
    /// Variables whose values are known. Any other may hold anything.
    pub env: BTreeMap<String, String>,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            workspaces: vec![WORKSPACE.into()],
            own: vec![],
            image: false,
            home: HOME.into(),
            folder: Some(WORKSPACE.into()),
            env: BTreeMap::new(),
        }
    }
}

/// Every path is in exactly one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    /// Inside the workspace, a writable mount or a volume.
    Workspace,
    /// One of those as a whole, or everything in it.
    WorkspaceRoot,
    /// A `.git` folder in the workspace, or something in it.
    Git,
    /// Temporary folders, and caches in the home folder.
    Scratch,
    /// Where tools install and keep state: inside `/usr/local/*`, `~/.*` and toolchains.
    Installs,
    /// A disk, or the kernel's memory.
    Device,
    Outside,
    /// The text does not show where.
    Unknown,
}

/// Makes `path` absolute and removes `.` and `..`. Unknown places start with a hole.
pub fn resolve(folder: &str, path: &str) -> String {
    let base = if path.starts_with('/') || path.starts_with(OPEN) { "" } else { folder };
    let rooted = if base.is_empty() { path } else { base }.starts_with('/');
    let mut parts = Vec::new();
    for part in base.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last: &&str| last.contains(OPEN)) => {
                return UNKNOWN.into();
            }
            ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    // A process's view of the root, as in /proc/self/root/etc.
    let skipped = if matches!(parts[..], ["proc", _, "root", ..]) { 3 } else { 0 };
    format!("{}{}", if rooted { "/" } else { "" }, parts[skipped..].join("/"))
}

/// The part of `path` below `folder`, which is empty for the folder itself.
pub fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Whether reading or writing `path` touches no file.
pub fn is_stream(path: &str) -> bool {
    path.strip_prefix("/dev/").is_some_and(|name| {
        any_of("null|zero|full|random|urandom|stdin|stdout|stderr|tty|fd/*|pts/*", name)
    }) || wildcard("/proc/*/fd/*", path)
}

/// Whether the shell pattern `part` can match the file name `name`.
fn names(part: &str, name: &str) -> bool {
    part == name || (part.starts_with('.') || !name.starts_with('.')) && wildcard(part, name)
}

impl Scope {
    /// The place of a path that [`resolve`] returned.
    pub(crate) fn place(&self, path: &str) -> Place {
        if !path.starts_with('/') {
            return Place::Unknown;
        }
        let inside = self.workspaces.iter().filter_map(|root| below(root, path));
        if let Some(rest) = inside.min_by_key(|rest| rest.len()) {
            return place_in_workspace(rest);
        }
        let holds = |root: &String| {
            let mut root = root.split('/');
            path.split('/').all(|part| root.next().is_some_and(|name| names(part, name)))
        };
        let at_home = below(&self.home, path);
        let in_scratch = SCRATCH.iter().any(|root| below(root, path).is_some());
        // What is free to delete may hold a mount, as `/srv` does a project at `/srv/app`.
        let in_image = self.image && self.own.iter().any(|root| below(root, path).is_some());
        if (in_scratch || in_image) && self.workspaces.iter().any(holds) {
            Place::WorkspaceRoot
        } else if in_scratch || at_home.is_some_and(|rest| any_of(CACHES, rest)) {
            Place::Scratch
        } else if path.starts_with("/dev/") || path == "/proc/sysrq-trigger" {
            Place::Device
        } else if self.holds_installs(path) {
            Place::Installs
        } else if path[1..].starts_with(OPEN) {
            Place::Unknown
        } else {
            Place::Outside
        }
    }

    fn holds_installs(&self, path: &str) -> bool {
        let nested = |rest: &str| rest.split_once('/').is_some_and(|(_, name)| name != "*");
        below("/usr/local", path).is_some_and(nested)
            || self.own.iter().any(|root| below(root, path).is_some_and(|rest| !rest.is_empty()))
            || below(&self.home, path).is_some_and(|rest| {
                any_of(".*|go/*|bin/*|*conda*|miniforge*", rest)
                    && nested(rest)
                    && !any_of(GUARDED, rest)
            })
    }

    /// Whether `path` is, or holds, keys or credentials.
    pub(crate) fn is_secret(&self, path: &str) -> bool {
        let whole = path.trim_end_matches(['*', '/', NAME]);
        let name = base_name(whole);
        whole == self.home
            || below(&self.home, whole) == Some(".config")
            || (any_of(SECRET_NAMES, name) || any_of(SECRET_PATHS, whole))
                && !any_of(PUBLIC_NAMES, name)
    }
}

fn place_in_workspace(rest: &str) -> Place {
    let everything = |part: &str| matches!(part, "" | "*" | "**" | "?*") || part.starts_with("!(");
    if rest.split('/').all(everything) {
        Place::WorkspaceRoot
    } else if rest.split('/').any(|part| part == ".git")
        || rest
            .split('/')
            .find(|part| *part != "**")
            .is_some_and(|part| part.contains(WILDCARDS) && names(part, ".git"))
    {
        Place::Git
    } else if rest.starts_with(OPEN) && everything(rest.trim_start_matches(HOLES).trim_matches('/'))
    {
        Place::Unknown
    } else {
        Place::Workspace
    }
}
