//! The usual names of secrets, and the hosts that they are for.

use belljar_protocol::{Error, Result};

use super::{Origin, variable};

struct Known {
    names: &'static [&'static str],
    hosts: &'static [&'static str],
    /// The variable by which the provider's clients are pointed elsewhere.
    base_url: Option<&'static str>,
    /// Under which git signs in with it.
    git_user: Option<&'static str>,
}

const fn known(names: &'static [&'static str], hosts: &'static [&'static str]) -> Known {
    Known { names, hosts, base_url: None, git_user: None }
}

impl Known {
    const fn moved_by(self, variable: &'static str) -> Self {
        Self { base_url: Some(variable), ..self }
    }

    const fn for_git(self, user: &'static str) -> Self {
        Self { git_user: Some(user), ..self }
    }
}

const KNOWN: &[Known] = &[
    known(
        &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
        &["api.anthropic.com"],
    )
    .moved_by("ANTHROPIC_BASE_URL"),
    known(&["OPENAI_API_KEY", "CODEX_API_KEY"], &["api.openai.com"]).moved_by("OPENAI_BASE_URL"),
    known(&["GEMINI_API_KEY", "GOOGLE_API_KEY"], &["generativelanguage.googleapis.com"])
        .moved_by("GOOGLE_GEMINI_BASE_URL"),
    known(&["DEEPSEEK_API_KEY"], &["api.deepseek.com"]),
    known(&["GROQ_API_KEY"], &["api.groq.com"]),
    known(&["MISTRAL_API_KEY"], &["api.mistral.ai"]),
    known(&["OPENROUTER_API_KEY"], &["openrouter.ai"]),
    known(&["XAI_API_KEY"], &["api.x.ai"]),
    known(&["HF_TOKEN"], &["huggingface.co", "router.huggingface.co"]).for_git("user"),
    known(
        &["GITHUB_TOKEN", "GH_TOKEN"],
        &[
            "github.com",
            "api.github.com",
            "uploads.github.com",
            "raw.githubusercontent.com",
            "*.pkg.github.com",
            "ghcr.io",
        ],
    )
    .for_git("x-access-token"),
    known(&["SLACK_BOT_TOKEN"], &["slack.com"]),
    known(&["LINEAR_API_KEY"], &["api.linear.app"]),
    known(&["GITLAB_TOKEN"], &["gitlab.com"]).for_git("oauth2"),
    known(&["NPM_TOKEN", "NODE_AUTH_TOKEN"], &["registry.npmjs.org", "registry.yarnpkg.com"]),
    known(&["TWINE_PASSWORD", "UV_PUBLISH_TOKEN"], &["upload.pypi.org"]),
    known(&["CARGO_REGISTRY_TOKEN"], &["crates.io"]),
];

fn find(name: &str) -> Option<&'static Known> {
    // It checks the signatures of deliveries, and is sent nowhere.
    const SIGNING: &Known = &known(&[], &[]);
    let signs = name.ends_with("WEBHOOK_SECRET") || name.ends_with("SIGNING_SECRET");
    KNOWN.iter().find(|known| known.names.contains(&name)).or(signs.then_some(SIGNING))
}

pub fn is_known(name: &str) -> bool {
    find(name).is_some()
}

pub fn git_user(name: &str) -> Option<&'static str> {
    find(name)?.git_user
}

/// A key that is meant for a gateway must not go to the provider, so a base URL replaces its hosts.
pub fn hosts(name: &str) -> Result<Option<Vec<Origin>>> {
    let usual = |known: &Known| {
        known.hosts.iter().map(|host| host.parse().expect("the table is valid")).collect()
    };
    Ok(base_url(name)?.map(|moved| vec![moved.origin]).or_else(|| find(name).map(usual)))
}

/// Where this process's environment points the clients that use a secret.
pub struct BaseUrl {
    pub variable: &'static str,
    pub url: String,
    pub origin: Origin,
}

pub fn base_url(name: &str) -> Result<Option<BaseUrl>> {
    let Some(key) = find(name).and_then(|known| known.base_url) else { return Ok(None) };
    let Some(url) = variable(key) else { return Ok(None) };
    let origin = Origin::of_url(&url).map_err(|cause| Error::invalid(key, cause))?;
    Ok(Some(BaseUrl { variable: key, url, origin }))
}

#[test]
fn the_table_is_valid() {
    for host in KNOWN.iter().flat_map(|known| known.hosts) {
        assert_eq!(host.parse::<Origin>().unwrap().to_string(), *host);
    }
}
