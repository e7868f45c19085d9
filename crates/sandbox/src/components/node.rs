//! Node.js, for components that need a newer one than systems have. It is `bin/node`.

use belljar_linux::Result;

use super::{
    Component, Files,
    staging::{Staging, processor},
};

pub const VERSION: &str = "22.22.3";

pub const NODE: Component = Component {
    name: "node",
    purpose: "Node.js, for the components that need it",
    usual: false,
    needs: &[],
    programs: &[],
    files: Some(Files { version: VERSION, install }),
};

fn install(staging: &Staging<'_>) -> Result<()> {
    staging.conda(&[&format!("nodejs={VERSION}")]).unwrap_or_else(|| {
        let file = format!("node-v{VERSION}-linux-{}.tar.gz", processor("x64", "arm64"));
        staging.archive(&format!("https://nodejs.org/dist/v{VERSION}/{file}"), ".")
    })
}
