//! JupyterLab, in a virtual environment.

use belljar_linux::Result;

use super::{Component, Files, staging::Staging};

const VERSION: &str = "4.5.11";
const SERVERS: &[&str] =
    &["jupyter-server==2.21.3", "jupyterlab-server==2.29.0", "ipykernel==7.4.0"];

pub const JUPYTERLAB: Component = Component {
    name: "jupyterlab",
    purpose: "JupyterLab, at /jupyter",
    usual: true,
    needs: &[],
    programs: &[],
    files: Some(Files { version: VERSION, install }),
};

fn install(staging: &Staging<'_>) -> Result<()> {
    staging.pip(&[&[format!("jupyterlab=={VERSION}").as_str()], SERVERS].concat())
}
