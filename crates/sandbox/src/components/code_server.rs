//! VS Code for the browser. From either source, `bin/node` runs `share/code-server`.

use belljar_linux::Result;

use super::{
    Component, Files, node,
    staging::{Staging, processor},
};

const VERSION: &str = "4.114.0";
const RELEASES: &str = "https://github.com/coder/code-server/releases/download";

pub const CODE_SERVER: Component = Component {
    name: "code-server",
    purpose: "VS Code, at /code-server/",
    usual: true,
    needs: &[],
    programs: &[],
    files: Some(Files { version: VERSION, install }),
};

fn install(staging: &Staging<'_>) -> Result<()> {
    let (editor, node) = (format!("code-server={VERSION}"), format!("nodejs={}", node::VERSION));
    staging.conda(&[&editor, &node]).unwrap_or_else(|| {
        let file = format!("code-server-{VERSION}-linux-{}.tar.gz", processor("amd64", "arm64"));
        let sha256 = processor(
            "97e4e828e2252ec261b6cb427eb6f1cd16196aea4ca346d6d2d1a34c9c246d86",
            "ea917040a25881503ad314700b946f76b3bce9110c350b1f1cbbba6b8433ad47",
        );
        staging.archive(&format!("{RELEASES}/v{VERSION}/{file}"), sha256, "share/code-server")?;
        staging.link("bin/node", "../share/code-server/lib/node")
    })
}
