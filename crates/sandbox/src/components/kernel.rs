//! The packages behind Python cells. They run on the sandbox's own Python, so each version that a
//! sandbox is likely to have gets a copy.

use std::{path::Path, process::Stdio};

use belljar_linux::Result;
use belljar_protocol::code::KERNEL_COMPONENT;

use super::{
    Component, Files,
    staging::Staging,
    system::{on_path, run},
};

const VERSION: &str = "7.4.0";
/// An older Python gets the last versions that support it.
const PACKAGES: &[&str] = &["ipykernel<=7.4.0", "matplotlib<=3.11.2", "pandas<=3.1.2"];

pub const KERNEL: Component = Component {
    name: KERNEL_COMPONENT,
    purpose: "ipykernel, matplotlib and pandas, for Python cells",
    usual: true,
    needs: &[],
    programs: &[],
    files: Some(Files { version: VERSION, install }),
};

fn install(staging: &Staging<'_>) -> Result<()> {
    staging.pip(PACKAGES)?;
    // Sandboxes are shown the toolchains on the user's PATH, where pyenv or conda may come first.
    let Some(python) = on_path("python3") else { return Ok(()) };
    let library =
        version(staging, &python).map(|it| staging.folder.join(format!("lib/python{it}")));
    let Some(library) = library.filter(|library| !library.exists()) else { return Ok(()) };
    let mut pip = staging.command(python);
    pip.args(["-I", "-m", "pip", "install", "--disable-pip-version-check", "--no-user"]);
    pip.args(["--prefer-binary", "--no-warn-conflicts", "--target"]);
    run(pip.arg(library.join("site-packages")).args(PACKAGES))
}

/// Such as `3.12`; `None` for a Python that has no pip.
fn version(staging: &Staging<'_>, python: &Path) -> Option<String> {
    const ASK: &str = "import pip, sys; print(*sys.version_info[:2], sep='.', end='')";
    let answer =
        staging.command(python).args(["-I", "-c", ASK]).stdin(Stdio::null()).output().ok()?;
    String::from_utf8(answer.stdout).ok().filter(|_| answer.status.success())
}
