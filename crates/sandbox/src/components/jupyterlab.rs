//! JupyterLab, in a virtual environment. Its notebooks run on the sandbox's own Python.

use belljar_linux::Result;
use serde_json::json;

use super::{Component, Files, kernel::KERNEL, staging::Staging};

const VERSION: &str = "4.5.11";
const SERVERS: &[&str] = &["jupyter-server==2.21.3", "jupyterlab-server==2.29.0"];

pub const JUPYTERLAB: Component = Component {
    name: "jupyterlab",
    purpose: "JupyterLab, at /jupyter",
    usual: true,
    needs: &[&KERNEL],
    programs: &[],
    files: Some(Files { version: VERSION, install }),
};

fn install(staging: &Staging<'_>) -> Result<()> {
    staging.pip(&[&[format!("jupyterlab=={VERSION}").as_str()], SERVERS].concat())?;

    // Found from Jupyter's own `{prefix}`, as the host runtime has the components elsewhere.
    let packages = format!("/{}/lib/python%d.%d/site-packages", KERNEL.name);
    let launch = format!(
        "import sys; del sys.path[0]; components = sys.argv.pop(1).rpartition('/')[0]; \
         sys.path.append(components + '{packages}' % sys.version_info[:2]); \
         from ipykernel.kernelapp import launch_new_instance; launch_new_instance()"
    );
    let kernel = json!({
        // Jupyter would replace a first word of `python3` by its own.
        "argv": ["env", "python3", "-c", launch, "{prefix}", "-f", "{connection_file}"],
        "display_name": "Python 3",
        "language": "python",
    });
    staging.write("share/jupyter/kernels/python3/kernel.json", &kernel.to_string())?;

    let quiet = json!({
        "@jupyterlab/apputils-extension:notification":
            { "checkForUpdates": false, "fetchNews": "false" },
    });
    staging.write("share/jupyter/lab/settings/overrides.json", &quiet.to_string())
}
