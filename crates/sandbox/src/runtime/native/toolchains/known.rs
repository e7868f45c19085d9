//! Where toolchain managers keep their files, and what among them is secret.

/// A folder that holds only a toolchain, and is shown whole.
pub struct Manager {
    /// Names the folder, and is set in the sandbox, whose home is elsewhere.
    pub variable: Option<&'static str>,
    /// Under the user's home, when the variable is not set.
    pub default: &'static str,
    /// A second folder that its programs need; the manager of that one then counts as in use.
    pub needs: Option<&'static str>,
}

const fn manager(variable: &'static str, default: &'static str) -> Manager {
    Manager { variable: Some(variable), default, needs: None }
}

const fn folder(default: &'static str) -> Manager {
    Manager { variable: None, default, needs: None }
}

pub const MANAGERS: &[Manager] = &[
    Manager { needs: Some(".rustup"), ..manager("CARGO_HOME", ".cargo") },
    manager("RUSTUP_HOME", ".rustup"),
    manager("PYENV_ROOT", ".pyenv"),
    manager("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    manager("UV_TOOL_DIR", ".local/share/uv/tools"),
    manager("NVM_DIR", ".nvm"),
    manager("FNM_DIR", ".local/share/fnm"),
    manager("VOLTA_HOME", ".volta"),
    manager("PNPM_HOME", ".local/share/pnpm"),
    manager("BUN_INSTALL", ".bun"),
    manager("NODENV_ROOT", ".nodenv"),
    manager("RBENV_ROOT", ".rbenv"),
    manager("GOENV_ROOT", ".goenv"),
    manager("ASDF_DATA_DIR", ".asdf"),
    manager("MISE_DATA_DIR", ".local/share/mise"),
    manager("SDKMAN_DIR", ".sdkman"),
    manager("ELAN_HOME", ".elan"),
    manager("OPAMROOT", ".opam"),
    manager("GOMODCACHE", "go/pkg/mod"),
    folder(".ghcup"),
    folder(".rvm"),
];

/// Used by programs that live elsewhere, so shown even when nothing on `PATH` leads into them.
pub const ALWAYS_SHOWN: &[&str] = &["CARGO_HOME", "GOMODCACHE", "UV_PYTHON_INSTALL_DIR"];

/// Variables that name a toolchain's folder. They pass if the sandbox shows that folder.
pub const FOLDER_VARIABLES: &[&str] = &["CONDA_PREFIX", "GOROOT", "JAVA_HOME", "VIRTUAL_ENV"];

/// Variables that choose among a manager's versions.
pub const VERSION_VARIABLES: &[&str] =
    &["CONDA_DEFAULT_ENV", "NODENV_VERSION", "PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN"];

/// What is shown beside a `bin` folder that no manager owns. The rest may be somebody's project.
pub const PREFIX_PARTS: &[&str] = &[
    "VERSION", "bin", "conf", "go.env", "include", "jmods", "lib", "lib64", "libexec", "pkg",
    "release", "share",
];

/// Hidden in each of [`SECRET_PLACES`], whether or not they exist yet.
pub const SECRETS: &[&str] = &[
    ".condarc",
    ".env",
    ".git",
    ".netrc",
    ".npmrc",
    "auth.json",
    "condarc",
    "condarc.d",
    "credentials",
    "credentials.toml",
    "npmrc",
    "pip.conf",
    "urls",
    "urls.txt",
];

/// Where conda's manual has people keep an environment's secret variables, from its top.
pub const CONDA_VARIABLES: &[&str] = &["conda-meta/state", "etc/conda/activate.d/env_vars.sh"];

/// Folders of a toolchain, from its top; `*` is every entry.
pub const SECRET_PLACES: &[&str] = &[
    "",
    "etc",
    "pkgs",
    "envs/*",
    "envs/*/etc",
    "versions/*",
    "versions/*/etc",
    "versions/node/*/etc",
    "installs/*/*",
    "installs/*/*/etc",
    "node-versions/*/installation/etc",
];
