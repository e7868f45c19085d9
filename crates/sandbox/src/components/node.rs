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
        let sha256 = processor(
            "c7a10d6816da8eaaa7534dd73c71c6e2b2c391dbbf845e364902d156615dd1b8",
            "cc8bc82b2dd0b595c3b95a4c3c9c8c350907cff011afbdee3d1379e812e1e3e3",
        );
        staging.archive(&format!("https://nodejs.org/dist/v{VERSION}/{file}"), sha256, ".")
    })
}
