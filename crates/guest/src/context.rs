//! Describes the sandbox. Readiness probes ask often, so this only reads files and runs nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

use belljar_protocol::{
    Error, Reply, Serves, USER,
    code::KERNEL_COMPONENT,
    context::{
        ContextDetail, ContextReply, GetContext, Interpreter, Interpreters, System, Tool, ToolGroup,
    },
    observe::GetUsage,
    places, wire,
};

use crate::{
    code::python_names,
    routes::Routes,
    service::Service,
    usage,
    workload::{Workload, find_program},
};

type Env = BTreeMap<String, String>;

const TOOLS: &[(&str, &[&str])] = &[
    ("version control", &["git", "gh"]),
    ("packages", &["pip", "uv", "conda", "npm", "pnpm", "yarn"]),
    ("building", &["make", "cmake", "gcc", "clang", "cargo", "go", "java"]),
    ("text", &["rg", "grep", "sed", "awk", "jq", "vim", "nano"]),
    ("archives", &["tar", "zip", "unzip"]),
    ("network", &["curl", "wget"]),
];

pub struct Context {
    workload: Rc<Workload>,
}

impl Context {
    pub fn new(workload: Rc<Workload>) -> Rc<Self> {
        Rc::new(Self { workload })
    }
}

impl Service for Context {
    fn register(self: Rc<Self>, routes: &mut Routes) {
        routes.streaming(&self, async |this, _: GetContext, _| {
            let env = this.workload.config.env.clone();
            let reply = tokio::task::spawn_blocking(move || describe(&env));
            Ok(wire::json_response(&reply.await.map_err(Error::failed)?))
        });
        routes.json(&self, async |_, GetUsage { rows }| {
            let usage = tokio::task::spawn_blocking(move || usage::measure(rows));
            usage.await.map(Reply::ok).map_err(Error::failed)
        });
    }
}

fn describe(env: &Env) -> ContextReply {
    let detail = ContextDetail {
        system: System {
            os: "Linux".into(),
            os_version: distribution().unwrap_or_default(),
            arch: ARCH.into(),
            user: USER.into(),
            home_dir: places::workspace().into(),
            workspace: places::workspace().into(),
            timezone: timezone(env),
            occupied_ports: listening_ports().iter().map(u16::to_string).collect(),
        },
        runtime: Interpreters {
            python: interpreters(env, python_names().chain(["python".into()])),
            nodejs: interpreters(env, ["node", "nodejs"].map(String::from)),
        },
        utils: tools(env),
    };
    ContextReply {
        reply: Reply::ok(summary(&detail)),
        home_dir: places::workspace().into(),
        workspace: places::workspace().into(),
        version: env!("CARGO_PKG_VERSION").into(),
        detail,
    }
}

fn summary(ContextDetail { system, runtime, utils }: &ContextDetail) -> String {
    let interpreters = runtime.python.iter().chain(&runtime.nodejs).map(|one| {
        let version = one.ver.as_ref().map(|version| format!(" ({version})"));
        one.alias.join(" or ") + &version.unwrap_or_default()
    });
    let tools = utils.iter().flat_map(|group| &group.tools).map(|tool| &tool.name);
    let programs: Vec<_> = interpreters.chain(tools.cloned()).collect();
    let System { os, os_version, arch, user, workspace, timezone, occupied_ports, .. } = system;
    let ports = if occupied_ports.is_empty() { "none".into() } else { occupied_ports.join(", ") };
    format!(
        "System: {os} {arch} {os_version}\nUser: {user}\nWorkspace: {workspace}\n\
         Time zone: {timezone}\nListening ports: {ports}\nPrograms include: {}\n\
         Python kernel: {}",
        programs.join(", "),
        kernel()
    )
}

fn kernel() -> String {
    let library = Path::new(places::components()).join(KERNEL_COMPONENT).join("lib");
    let versions: Vec<_> = python_names().filter(|name| library.join(name).is_dir()).collect();
    match versions.is_empty() {
        true => Error::missing_component(KERNEL_COMPONENT).message,
        false => format!("ipykernel, matplotlib and pandas for {}", versions.join(", ")),
    }
}

fn distribution() -> Option<String> {
    let release = fs::read_to_string("/etc/os-release").ok()?;
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
    Some(name.trim_matches(['"', '\'']).into())
}

fn timezone(env: &Env) -> String {
    let linked = || Some(fs::read_link("/etc/localtime").ok()?.to_str()?.to_owned());
    let zone = env.get("TZ").cloned().or_else(linked).unwrap_or_else(|| "UTC".into());
    zone.rsplit("zoneinfo/").next().unwrap_or_default().trim_start_matches(':').into()
}

fn listening_ports() -> BTreeSet<u16> {
    const LISTEN: &str = "0A";
    let read = |name| fs::read_to_string(Path::new("/proc/net").join(name)).unwrap_or_default();
    let mut ports = BTreeSet::new();
    for (table, counts, none) in
        [("tcp", "sockstat", "TCP: inuse 0"), ("tcp6", "sockstat6", "TCP6: inuse 0")]
    {
        // Reading a table walks the whole machine's hash of connections, which takes milliseconds.
        if read(counts).contains(none) {
            continue;
        }
        ports.extend(read(table).lines().filter_map(|line| {
            let [_, local, _, LISTEN, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            u16::from_str_radix(local.rsplit(':').next()?, 16).ok()
        }));
    }
    ports
}

fn find(env: &Env, name: &str) -> Option<PathBuf> {
    find_program(name.as_ref(), env, Path::new(places::workspace())).ok()
}

/// One entry for each distinct file that `commands` lead to.
fn interpreters(env: &Env, commands: impl IntoIterator<Item = String>) -> Vec<Interpreter> {
    let mut found: Vec<(PathBuf, Interpreter)> = Vec::new();
    for command in commands {
        let Some(path) = find(env, &command) else { continue };
        let Ok(file) = path.canonicalize() else { continue };
        if let Some((_, known)) = found.iter_mut().find(|(other, _)| *other == file) {
            known.alias.push(command);
            continue;
        }
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let version = name.trim_start_matches(char::is_alphabetic);
        let named = version.contains('.').then(|| version.into());
        let ver = named.or_else(|| node_version(&file));
        let bin = path.to_string_lossy().into();
        found.push((file, Interpreter { ver, bin, alias: vec![command] }));
    }
    found.into_iter().map(|(_, interpreter)| interpreter).collect()
}

/// From the headers that come with Node.js.
fn node_version(program: &Path) -> Option<String> {
    let prefix = program.parent().filter(|_| program.ends_with("node"))?.parent()?;
    let header = fs::read_to_string(prefix.join("include/node/node_version.h")).ok()?;
    let part = |name| {
        let start = format!("#define NODE_{name}_VERSION ");
        header.lines().find_map(|line| line.strip_prefix(&start))
    };
    Some([part("MAJOR")?, part("MINOR")?, part("PATCH")?].join("."))
}

fn tools(env: &Env) -> Vec<ToolGroup> {
    let groups = TOOLS.iter().map(|&(category, names)| {
        let present = names.iter().filter(|name| find(env, name).is_some());
        let tools = present.map(|&name| Tool { name: name.into() }).collect();
        ToolGroup { category: category.into(), tools }
    });
    groups.filter(|group| !group.tools.is_empty()).collect()
}
