//! `belljar.toml`.

use std::{
    collections::BTreeMap,
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    time::Duration,
};

use belljar_policy::network::Destination;
use belljar_protocol::{
    ByteSize, Code, Error, Result, Span,
    conversation::{self, Mode},
    format::{Version, Versioned},
    sandbox::{Limits, Mount, Network, Volume},
};
use serde::Deserialize;

use crate::{
    Home,
    runtime::{NATIVE, RuntimeSettings},
};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub version: Version,
    pub sandbox: SandboxSettings,
    /// By name.
    pub runtimes: BTreeMap<String, RuntimeSettings>,
    /// This process takes requests from others, who get only the runtimes that the user offers.
    #[serde(skip)]
    pub serves: bool,
    pub server: ServerSettings,
    pub peers: PeerSettings,
    pub checkpoints: CheckpointSettings,
    pub agent: AgentSettings,
    /// By name.
    pub agents: BTreeMap<String, OtherAgent>,
    pub automations: AutomationSettings,
    pub budget: Budget,
    pub log: LogSettings,
}

/// What every sandbox gets, unless its creator says otherwise.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    pub runtime: String,
    pub image: Option<String>,
    pub policy: String,
    pub unattended: bool,
    pub approval_timeout: Span,
    pub network: Option<Network>,
    pub upstream_proxy: Option<String>,
    pub no_proxy: Vec<String>,
    pub proxy_only: Vec<String>,
    pub shell: String,
    pub idle_timeout: Span,
    pub max_sessions: usize,
    pub disable: Vec<String>,
    pub toolchains: bool,
    pub share_covered_proc: Option<bool>,
    pub pass_env: Vec<String>,
    pub secrets: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub limits: Limits,
    pub mounts: Vec<Mount>,
    pub volumes: Vec<Volume>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    pub listen: SocketAddr,
    pub projects: Option<PathBuf>,
    pub keyless: bool,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub trusted_proxies: Vec<String>,
    pub jwt_public_key: Option<String>,
    pub ticket_lifetime: Span,
    pub requests_per_minute: u32,
    pub failed_sign_ins_per_minute: u32,
    pub preview_url: Option<String>,
    pub editor_idle_timeout: Span,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointSettings {
    pub enabled: bool,
    pub exclude: Vec<String>,
    pub max_size: ByteSize,
    pub budget: ByteSize,
}

impl Default for CheckpointSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            exclude: Vec::new(),
            max_size: ByteSize(10 << 30),
            budget: ByteSize(10 << 30),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    pub model: Option<String>,
    pub model_url: Option<String>,
    pub mode: Mode,
    pub context_tokens: u64,
    pub max_steps: u64,
    pub max_cost: Option<f64>,
    pub max_time: Option<Span>,
    /// By `provider/name`.
    pub prices: BTreeMap<String, Prices>,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self {
            model: None,
            model_url: None,
            mode: Mode::Tools,
            context_tokens: 128_000,
            max_steps: 500,
            max_cost: None,
            max_time: None,
            prices: BTreeMap::new(),
        }
    }
}

impl AgentSettings {
    pub fn budget(&self) -> conversation::Budget {
        conversation::Budget {
            steps: Some(self.max_steps),
            cost: self.max_cost,
            time: self.max_time,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AutomationSettings {
    pub concurrency: NonZeroUsize,
    pub max_queued: usize,
    pub keep: Span,
    pub public_url: Option<String>,
    pub github_url: String,
    pub github_api_url: String,
    pub slack_api_url: String,
    pub linear_api_url: String,
}

impl Default for AutomationSettings {
    fn default() -> Self {
        Self {
            concurrency: NonZeroUsize::new(4).expect("it is not 0"),
            max_queued: 10_000,
            keep: Span(Duration::from_hours(14 * 24)),
            public_url: None,
            github_url: "https://github.com".into(),
            github_api_url: "https://api.github.com".into(),
            slack_api_url: "https://slack.com/api".into(),
            linear_api_url: "https://api.linear.app/graphql".into(),
        }
    }
}

/// US dollars for a million tokens. Those of the cache cost as other input unless they are given.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

/// A program that speaks ACP, to be run in sandboxes.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OtherAgent {
    pub command: Vec<String>,
    pub mode: Option<String>,
    pub secrets: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub state: Option<String>,
    pub model_variable: Option<String>,
}

/// What paired machines may use of this one.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PeerSettings {
    pub listen: Option<SocketAddr>,
    pub runtimes: Vec<String>,
    pub secrets: Vec<String>,
    pub agents: Vec<String>,
    pub network: Vec<Destination>,
}

/// When no further sandbox is started.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub memory: Option<ByteSize>,
    pub disk: Option<ByteSize>,
    pub keep_free_memory: ByteSize,
    pub keep_free_disk: ByteSize,
    pub sandboxes: usize,
    pub conversations: usize,
}

/// A bound of 0 is none.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    pub max_size: ByteSize,
    pub max_age: Span,
    #[serde(deserialize_with = "crate::audit::collector_url")]
    pub otlp_endpoint: Option<reqwest::Url>,
    #[serde(deserialize_with = "crate::audit::collector_headers")]
    pub otlp_headers: http::HeaderMap,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            max_size: ByteSize(1 << 30),
            max_age: Span(Duration::from_hours(90 * 24)),
            otlp_endpoint: None,
            otlp_headers: http::HeaderMap::new(),
        }
    }
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self {
            runtime: NATIVE.into(),
            image: None,
            policy: "dev".into(),
            unattended: false,
            approval_timeout: Span(Duration::from_mins(10)),
            network: None,
            upstream_proxy: None,
            no_proxy: Vec::new(),
            proxy_only: Vec::new(),
            shell: "bash".into(),
            idle_timeout: Span(Duration::from_mins(30)),
            max_sessions: 128,
            disable: Vec::new(),
            toolchains: true,
            share_covered_proc: None,
            pass_env: Vec::new(),
            secrets: Vec::new(),
            env: BTreeMap::new(),
            limits: Limits::default(),
            mounts: Vec::new(),
            volumes: Vec::new(),
        }
    }
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            projects: None,
            keyless: false,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            tls_certificate: None,
            tls_key: None,
            trusted_proxies: Vec::new(),
            jwt_public_key: None,
            ticket_lifetime: Span(Duration::from_secs(30)),
            requests_per_minute: 1_200_000,
            failed_sign_ins_per_minute: 600,
            preview_url: None,
            editor_idle_timeout: Span(Duration::from_mins(10)),
        }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            memory: None,
            disk: None,
            keep_free_memory: ByteSize(256 << 20),
            keep_free_disk: ByteSize(256 << 20),
            sandboxes: 10_000,
            conversations: 10_000,
        }
    }
}

impl Settings {
    /// Every setting with its default, as `belljar init` writes it.
    pub const TEMPLATE: &str = include_str!("belljar.toml");

    pub fn load(home: &Home) -> Result<Self> {
        let path = home.settings_file();
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::new(Code::Invalid, format_args!("{}: {cause}", path.display()))
        };
        let settings: Self = match fs::read_to_string(&path) {
            Ok(text) => toml::from_str(&text).map_err(|error| {
                let too_new = toml::from_str(&text).ok().and_then(Versioned::too_new);
                too_new.map_or_else(|| invalid(&error), |cause| invalid(&cause))
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(invalid(&error)),
        }?;
        for (name, runtime) in &settings.runtimes {
            runtime.check_name(name).map_err(|cause| invalid(&cause))?;
        }
        Ok(settings)
    }
}

#[test]
fn the_template_states_the_real_defaults() {
    // A line is a default if it has no space after the `#`, and an example if it has `##`.
    let uncommented = |prefix: &str| -> Settings {
        let lines = Settings::TEMPLATE.lines().map(|line| match line.strip_prefix(prefix) {
            Some(setting) if setting.starts_with(char::is_alphabetic) => setting,
            _ => line,
        });
        toml::from_str(&lines.collect::<Vec<_>>().join("\n")).unwrap()
    };
    assert_eq!(uncommented("#"), Settings::default());
    assert!(uncommented("##").sandbox.limits.memory.is_some());
}
