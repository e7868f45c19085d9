//! Which interpreters the sandbox has, and what they can import. Each is asked, as only it knows.

use std::{path::Path, rc::Rc, time::Duration};

use belljar_protocol::{
    Error, Reply, Result, Serves,
    code::{
        CellTimeout, CodeInfo, GetCodeInfo, Language, LanguageInfo, NodePackages, Package,
        PythonPackages,
        jupyter::{GetJupyterInfo, JupyterInfo},
        node::{GetNodeInfo, NodeInfo},
    },
    places,
};
use futures_util::future::{join, join_all};
use serde::Deserialize;
use tokio::time::timeout;

use super::{
    Code,
    process::{Launch, Runtime},
};
use crate::{guard::Origin, pty::Channel, routes::Routes, workload::find_program};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 4 << 20;
const JUPYTER: &str = "Python in ipykernel, with plots, tables and IPython's magics";
const NODE: &str = "JavaScript in Node.js, with await, import and require";

/// What `kernel.py` and `repl.cjs` describe.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Facts {
    version: String,
    has_kernel: bool,
    /// For Node.js, those of the workspace.
    packages: Vec<Package>,
    global: Vec<Package>,
    global_folder: String,
}

impl Facts {
    fn major(&self) -> &str {
        self.version.split('.').next().unwrap_or_default()
    }
}

/// The names that a kernel can have.
pub fn python_names() -> impl Iterator<Item = String> {
    std::iter::once("python3".into()).chain((8..=20).map(|minor| format!("python3.{minor}")))
}

pub fn register(code: &Rc<Code>, routes: &mut Routes) {
    routes.json(code, async |code, GetJupyterInfo {}| Ok(Reply::ok(code.jupyter_info().await)));
    routes.json(code, async |code, GetNodeInfo {}| Ok(Reply::ok(code.node_info().await)));
    routes.json(code, async |code, GetCodeInfo {}| Ok(Reply::ok(code.code_info().await)));
    routes.json(code, async |code, PythonPackages {}| {
        Ok(Reply::ok(code.ask(Language::Python.into()).await?.packages))
    });
    routes.json(code, async |code, NodePackages {}| {
        let Facts { mut packages, global, .. } = code.ask(Language::Javascript.into()).await?;
        packages.extend(global);
        // The sort is stable, so the workspace's own copy stays.
        packages.sort_by(|one, other| one.name.cmp(&other.name));
        packages.dedup_by(|later, earlier| later.name == earlier.name);
        Ok(Reply::ok(packages))
    });
}

impl Code {
    /// The program behind a kernel's name.
    pub(super) fn python_program(&self, name: Option<String>) -> Result<Option<String>> {
        match name.filter(|name| !name.is_empty()) {
            Some(name) if !self.pythons().any(|known| known == name) => {
                let known = self.pythons().collect::<Vec<_>>().join(", ");
                let message = format_args!("there is no {name:?}; the sandbox has: {known}");
                Err(Error::invalid("kernel_name", message))
            }
            name => Ok(name),
        }
    }

    /// The program behind a version such as `node22` or `22`.
    pub(super) async fn node_program(&self, version: Option<String>) -> Result<Option<String>> {
        let Some(version) = version.filter(|version| !version.is_empty()) else { return Ok(None) };
        let name = format!("node{}", version.trim_start_matches("node"));
        if self.other_nodes().any(|known| known == name) {
            return Ok(Some(name));
        }
        if self.node_major.get().is_none() {
            _ = self.node_major.set(self.ask(Language::Javascript.into()).await?.major().into());
        }
        let usual = self.node_major.get().map(|major| format!("node{major}"));
        if usual.as_ref() == Some(&name) {
            return Ok(Some(Language::Javascript.program().into()));
        }
        let known = usual.into_iter().chain(self.other_nodes()).collect::<Vec<_>>().join(", ");
        Err(Error::invalid(
            "version",
            format_args!("there is no {name:?}; the sandbox has: {known}"),
        ))
    }

    fn pythons(&self) -> impl Iterator<Item = String> {
        python_names().filter(|name| self.has(name))
    }

    fn other_nodes(&self) -> impl Iterator<Item = String> {
        (18..=40).map(|major| format!("node{major}")).filter(|name| self.has(name))
    }

    fn has(&self, program: &str) -> bool {
        find_program(program.as_ref(), &self.workload.config.env, Path::new(places::workspace()))
            .is_ok()
    }

    async fn jupyter_info(&self) -> JupyterInfo {
        let has_kernel = async |program: String| {
            let runtime = Runtime { language: Language::Python, program: program.clone() };
            self.ask(runtime).await.is_ok_and(|facts| facts.has_kernel).then_some(program)
        };
        let kernels = join_all(self.pythons().map(has_kernel)).await;
        JupyterInfo {
            default_kernel: Language::Python.program().into(),
            available_kernels: kernels.into_iter().flatten().collect(),
            active_sessions: self.python.all().len(),
            session_timeout_seconds: self.python.max_idle.as_secs(),
            max_sessions: self.python.max_count,
            description: JUPYTER.into(),
            kernel_detection: "python3 and python3.N on the PATH".into(),
        }
    }

    async fn node_info(&self) -> NodeInfo {
        let basics = NodeInfo { description: NODE.into(), ..NodeInfo::default() };
        let facts = match self.ask(Language::Javascript.into()).await {
            Ok(facts) => facts,
            Err(error) => return NodeInfo { error: Some(error.to_string()), ..basics },
        };
        let current = format!("node{}", facts.major());
        let others = self.other_nodes().filter(|name| *name != current);
        let npm = facts.global.iter().find(|package| package.name == "npm");
        NodeInfo {
            node_version: format!("v{}", facts.version),
            npm_version: npm.map(|npm| npm.version.clone()).unwrap_or_default(),
            supported_languages: vec![Language::Javascript],
            runtime_directory: Some(places::workspace().into()),
            global_npm_directory: Some(facts.global_folder),
            runtime_packages: facts.packages,
            global_packages: facts.global,
            available_versions: std::iter::once(current.clone()).chain(others).collect(),
            current_version: Some(current),
            ..basics
        }
    }

    async fn code_info(&self) -> CodeInfo {
        let describe = async |(language, description): (Language, &str)| {
            let facts = self.ask(language.into()).await.ok()?;
            (facts.has_kernel || language == Language::Javascript).then(|| LanguageInfo {
                language,
                description: description.into(),
                runtime_version: facts.version,
                default_timeout: CellTimeout::default().0.as_secs(),
                max_timeout: CellTimeout::MAX.as_secs(),
            })
        };
        let both = [(Language::Python, JUPYTER), (Language::Javascript, NODE)].map(describe);
        CodeInfo { languages: join_all(both).await.into_iter().flatten().collect() }
    }

    async fn ask(&self, runtime: Runtime) -> Result<Facts> {
        let (workload, origin) = (&self.workload, Origin::service(&self.workload.guard));
        let launch =
            Launch { workload, runtime: &runtime, folder: Path::new(places::workspace()), origin };
        let process = launch.start("describe", &[]).map_err(|error| launch.failed(error))?;
        let [stdout, stderr] = &*process.pipes;
        let streams = timeout(PATIENCE, join(read_all(stdout), read_all(stderr))).await;
        let (answer, complaint) = streams.unwrap_or_else(|_| (Vec::new(), "it hung".into()));
        serde_json::from_slice(&answer).map_err(|_| {
            let (program, complaint) = (&runtime.program, String::from_utf8_lossy(&complaint));
            Error::refused(format_args!("{program} did not describe itself: {complaint}"))
        })
    }
}

async fn read_all(pipe: &Channel) -> Vec<u8> {
    let mut all = Vec::new();
    while all.len() < MAX_ANSWER
        && let Some(bytes) = pipe.read().await
    {
        all.extend(bytes);
    }
    all
}
