//! VS Code and JupyterLab: how each is started. They listen on Unix sockets and ask for no
//! password, as the server has checked whoever reaches them.

mod resident;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    rc::Rc,
};

use belljar_protocol::{
    editor::{ConnectEditor, ConnectLab},
    places,
};

use self::resident::{Recipe, Resident};
use crate::{routes::Routes, service::Service, workload::Workload};

const CODE_FLAGS: &[&str] = &[
    "--auth=none",
    "--disable-getting-started-override",
    // It would serve other ports' pages on the editor's origin.
    "--disable-proxy",
    "--disable-telemetry",
    "--disable-update-check",
    "--disable-workspace-trust",
];
/// By default, its search for ports would run a shell every two seconds, and fill the log.
const CODE_SETTINGS: &str = r#"{
  "chat.disableAIFeatures": true,
  "remote.autoForwardPortsSource": "output",
  "telemetry.telemetryLevel": "off",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "workbench.startupEditor": "none"
}
"#;
/// It would run yarn to learn a registry that it has no use for, and no setting stops that.
const LAB_MAIN: &str = "from jupyterlab import commands; \
    commands._yarn_config = lambda _: {'yarn config': {}}; \
    from jupyterlab import labapp; labapp.main()";
const LAB_FLAGS: &[&str] = &[
    // The workload may be root on the host, or in a container.
    "--allow-root",
    "--no-browser",
    "--LabApp.extension_manager=readonly",
    "--LanguageServerManager.autodetect=False",
    "--ServerApp.allow_remote_access=True",
    "--ServerApp.disable_check_xsrf=True",
    "--IdentityProvider.token=",
];

pub struct Editors {
    code: Rc<Resident>,
    lab: Rc<Resident>,
}

impl Editors {
    pub fn new(workload: &Rc<Workload>) -> Rc<Self> {
        Rc::new(Self {
            code: Resident::new(workload, "code-server", "/healthz"),
            lab: Resident::new(workload, "jupyterlab", "/api"),
        })
    }
}

impl Service for Editors {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        routes.with_pass(&self.code, async |code, call: ConnectEditor, input, pass| {
            seed_code_settings().ok();
            let folder = format!("{}/code-server", places::components());
            let own = [
                format!("{folder}/bin/node"),
                format!("{folder}/share/code-server"),
                format!("--socket={}", code.socket()),
                places::workspace().into(),
            ];
            let recipe = Recipe {
                argv: own.into_iter().chain(CODE_FLAGS.iter().map(|&flag| flag.into())).collect(),
                env: Vec::from_iter(call.port_url.map(|url| ("VSCODE_PROXY_URI".into(), url))),
                idle_timeout: call.idle_timeout.0,
            };
            code.connect(recipe, input, pass).await
        });
        routes.with_pass(&self.lab, async |lab, call: ConnectLab, input, pass| {
            let own = [
                format!("{}/jupyterlab/bin/python", places::components()),
                // Isolated, so that no module in the workspace stands in for one of its own.
                "-Ic".into(),
                LAB_MAIN.into(),
                format!("--ServerApp.sock={}", lab.socket()),
                format!("--ServerApp.root_dir={}", places::workspace()),
            ];
            let recipe = Recipe {
                argv: own.into_iter().chain(LAB_FLAGS.iter().map(|&flag| flag.into())).collect(),
                env: Vec::new(),
                idle_timeout: call.idle_timeout.0,
            };
            lab.connect(recipe, input, pass).await
        });
    }

    fn busy(&self) -> bool {
        self.code.is_awake() || self.lab.is_awake()
    }
}

/// Only if there are none, so the user's own changes stay.
fn seed_code_settings() -> io::Result<()> {
    let folder = Path::new(places::home()).join(".local/share/code-server/User");
    fs::create_dir_all(&folder)?;
    File::create_new(folder.join("settings.json"))?.write_all(CODE_SETTINGS.as_bytes())
}
