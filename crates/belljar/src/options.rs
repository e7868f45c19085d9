//! The flags that describe a sandbox, shared by the commands that make one.

use std::{
    collections::BTreeMap,
    env,
    num::NonZeroU16,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use belljar_protocol::{
    ByteSize,
    network::Published,
    sandbox::{Limits, Mount, Network, PolicyChoice, Repository, SandboxSpec, Volume},
};

use crate::env_file;

#[derive(clap::Args)]
#[command(next_help_heading = "Sandbox")]
pub struct SandboxOptions {
    /// A profile (dev, strict, read-only, off), a named policy or a policy file [default: dev]
    #[arg(short, long, visible_alias = "profile", value_name = "FILE|NAME", value_parser = policy)]
    policy: Option<PolicyChoice>,
    /// Where it runs: native, docker, podman, kubernetes, host, or a name of yours [default: native]
    #[arg(long, value_name = "NAME")]
    runtime: Option<String>,
    /// An OCI image in place of this machine's programs, such as python:3.12-slim
    #[arg(long)]
    image: Option<String>,
    /// Work on a private copy of the project, for `belljar apply` to bring back
    #[arg(long)]
    pub draft: bool,
    /// Start with a copy of this folder, without what the policy hides
    #[arg(long, value_name = "DIR", conflicts_with_all = ["draft", "clone"])]
    upload: Option<PathBuf>,
    /// Start with a clone of this git repository
    #[arg(long, value_name = "URL[#REVISION]", conflicts_with = "draft")]
    clone: Option<String>,
    /// The stored secret that holds a token for --clone; the sandbox itself cannot use it
    #[arg(long, value_name = "NAME", requires = "clone")]
    clone_secret: Option<String>,
    /// Start with the home and packages of a saved template
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
    /// Deny at once whatever would need approval
    #[arg(long)]
    unattended: bool,
    #[command(flatten)]
    variables: Variables,
    /// Let it use a stored secret, or a well-known key from your environment, without seeing it
    #[arg(long = "secret", value_name = "NAME")]
    secrets: Vec<String>,
    /// Show a host file or folder, read-only unless ":rw" follows
    #[arg(short, long = "mount", value_name = "SOURCE[:TARGET][:ro|rw]", value_parser = mount)]
    mounts: Vec<Mount>,
    /// Mount a named folder that sandboxes share, writable unless ":ro" follows
    #[arg(short, long = "volume", value_name = "NAME:TARGET[:ro|rw]", value_parser = volume)]
    volumes: Vec<Volume>,
    /// What the sandbox can reach: none, allow-list or public [default: as the policy says]
    #[arg(long, value_name = "MODE", value_parser = network)]
    network: Option<Network>,
    /// Make a port of the host's loopback answer at localhost inside
    #[arg(long = "host-port", value_name = "PORT", value_parser = port)]
    host_ports: Vec<NonZeroU16>,
    /// Make a port inside answer on the host's loopback
    #[arg(long, value_name = "[HOST_PORT:]PORT", value_parser = published)]
    publish: Vec<Published>,
    /// Lend your SSH agent and known hosts; the keys stay outside, and each use is recorded
    #[arg(long)]
    ssh_agent: bool,
    /// Memory of all processes together [default: half of the machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Processor time, in cores [default: a fair share]
    #[arg(long, value_name = "CORES")]
    cpus: Option<f64>,
    /// Processes and threads [default: 4096]
    #[arg(long, value_name = "COUNT")]
    processes: Option<u64>,
    /// The size of /tmp [default: half of the memory]
    #[arg(long, value_name = "SIZE")]
    scratch: Option<ByteSize>,
    /// The most that it writes to a disk [default: nine tenths of what is free]
    #[arg(long, value_name = "SIZE")]
    disk: Option<ByteSize>,
    /// Leave paths out of checkpoints, in the syntax of .gitignore
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Switch capabilities, operations or tools off, such as browser or file.delete
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    disable: Vec<String>,
    /// A label to find the sandbox by
    #[arg(short, long = "label", value_name = "NAME=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Variables {
    /// Set a variable; a name alone passes the host's value
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Set the variables in a file of NAME=VALUE lines
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
}

impl SandboxOptions {
    pub fn into_spec(self, workspace: Option<PathBuf>) -> Result<SandboxSpec> {
        let Self { memory, cpus, processes, scratch, disk, .. } = self;
        let plain = |path: PathBuf| {
            path.canonicalize().with_context(|| format!("--upload {}", path.display()))
        };
        let repository = self.clone.map(|text| {
            let (url, revision) =
                text.split_once('#').map_or((&*text, None), |(url, it)| (url, Some(it)));
            Repository {
                url: url.into(),
                revision: revision.map(Into::into),
                secret: self.clone_secret,
            }
        });
        Ok(SandboxSpec {
            upload: self.upload.map(plain).transpose()?,
            repository,
            env: self.variables.read(workspace.as_deref())?,
            workspace,
            runtime: self.runtime,
            image: self.image,
            draft: self.draft,
            template: self.template,
            policy: self.policy,
            unattended: self.unattended.then_some(true),
            network: self.network,
            host_ports: self.host_ports,
            publish: self.publish,
            ssh_agent: self.ssh_agent,
            secrets: self.secrets,
            limits: Limits { memory, cpus, processes, scratch, disk },
            labels: self.labels.into_iter().collect(),
            mounts: self.mounts,
            volumes: self.volumes,
            exclude: self.exclude,
            disable: self.disable,
            ..SandboxSpec::default()
        })
    }
}

impl Variables {
    pub fn read(&self, workspace: Option<&Path>) -> Result<BTreeMap<String, String>> {
        let mut variables = BTreeMap::new();
        for path in &self.env_file {
            variables.extend(
                env_file::read(path, workspace).with_context(|| path.display().to_string())?,
            );
        }
        for entry in &self.env {
            let (name, value) = match entry.split_once('=') {
                Some((name, value)) => (name, value.to_owned()),
                None => {
                    (entry.as_str(), env::var(entry).with_context(|| format!("--env {entry}"))?)
                }
            };
            variables.insert(name.to_owned(), value);
        }
        Ok(variables)
    }
}

pub fn label(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// A word is a name. Whatever has a slash or a dot is a file, whose links are left as they are.
pub fn policy(text: &str) -> Result<PolicyChoice> {
    let is_file = text.contains(['/', '.']);
    Ok(PolicyChoice::Named(if is_file {
        path::absolute(text)?.display().to_string()
    } else {
        text.into()
    }))
}

fn network(text: &str) -> Result<Network> {
    Ok(serde_json::from_value(text.into())?)
}

fn port(text: &str) -> Result<NonZeroU16> {
    text.parse().ok().with_context(|| format!("{text:?} is not a port from 1 to 65535"))
}

fn published(text: &str) -> Result<Published> {
    Ok(match text.split_once(':') {
        Some((host, own)) => Published { host_port: Some(port(host)?), port: port(own)? },
        None => Published { host_port: None, port: port(text)? },
    })
}

/// Splits off a final `:ro` or `:rw`, and tells whether it asks for writing.
fn access(text: &str) -> (&str, Option<bool>) {
    match text.rsplit_once(':') {
        Some((rest, "rw")) => (rest, Some(true)),
        Some((rest, "ro")) => (rest, Some(false)),
        _ => (text, None),
    }
}

fn mount(text: &str) -> Result<Mount> {
    let (paths, writable) = access(text);
    let (source, target) = match paths.rsplit_once(':') {
        Some((source, target)) => (path::absolute(source)?, target.into()),
        None if paths.contains("..") => (paths.into(), Path::new(paths).canonicalize()?),
        None => (path::absolute(paths)?, path::absolute(paths)?),
    };
    let target = target.to_string_lossy().parse().map_err(anyhow::Error::msg)?;
    Ok(Mount { source, target, writable: writable.unwrap_or(false) })
}

fn volume(text: &str) -> Result<Volume> {
    let (rest, writable) = access(text);
    let Some((name, target)) = rest.split_once(':') else { bail!("expected NAME:TARGET") };
    if name.contains('/') {
        bail!("a volume has a name, not a path; for a host folder use --mount");
    }
    Ok(Volume {
        name: name.into(),
        target: target.parse().map_err(anyhow::Error::msg)?,
        read_only: writable == Some(false),
    })
}
