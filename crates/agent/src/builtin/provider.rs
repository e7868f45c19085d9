//! Which model is meant, where it is served, and with which key.

use belljar_protocol::{Error, Result};
use belljar_sandbox::Manager;
use genai::{
    ModelIden, ServiceTarget,
    adapter::AdapterKind,
    resolver::{AuthData, Endpoint},
};
use reqwest::Url;

use super::choice::ModelChoice;

const OWN_KEY: &str = "BELLJAR_MODEL_KEY";

pub struct Provider {
    name: &'static str,
    protocol: AdapterKind,
    url: &'static str,
    /// Where its own clients look for another address, and what they add to that.
    url_variable: Option<(&'static str, &'static str)>,
    key_variables: &'static [&'static str],
    /// For someone who has set only the key.
    default_model: &'static str,
}

const PROVIDERS: [Provider; 4] = [
    Provider {
        name: "anthropic",
        protocol: AdapterKind::Anthropic,
        url: "https://api.anthropic.com/v1",
        url_variable: Some(("ANTHROPIC_BASE_URL", "/v1")),
        key_variables: &["ANTHROPIC_API_KEY"],
        default_model: "claude-sonnet-5",
    },
    Provider {
        name: "openai",
        protocol: AdapterKind::OpenAI,
        url: "https://api.openai.com/v1",
        url_variable: Some(("OPENAI_BASE_URL", "")),
        key_variables: &["OPENAI_API_KEY"],
        default_model: "gpt-5.5",
    },
    Provider {
        name: "gemini",
        protocol: AdapterKind::Gemini,
        url: "https://generativelanguage.googleapis.com/v1beta",
        url_variable: Some(("GOOGLE_GEMINI_BASE_URL", "/v1beta")),
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        default_model: "gemini-flash-latest",
    },
    Provider {
        name: "ollama",
        protocol: AdapterKind::OpenAI,
        url: "http://localhost:11434/v1",
        url_variable: None,
        key_variables: &[],
        default_model: "",
    },
];

pub struct Target {
    /// As `provider/name`.
    pub name: String,
    pub url: Url,
    /// Whether it is the provider's own service, or a gateway to that.
    pub is_official: bool,
    pub service: ServiceTarget,
}

/// Without a name, the model is the user's default. From now on the log never holds its key.
pub fn resolve(manager: &Manager, name: Option<&str>) -> Result<Target> {
    let ModelChoice { model: configured, url: own_url } = ModelChoice::current(manager)?;
    let by_key = || {
        let provider = PROVIDERS.iter().find(|provider| provider.key(manager).is_some())?;
        Some(format!("{}/{}", provider.name, provider.default_model))
    };
    let name = name.map(Into::into).or_else(|| configured.clone()).or_else(by_key).ok_or_else(|| {
        Error::invalid(
            "model",
            "none is set. Set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, or name one in \
             BELLJAR_MODEL, such as ollama/qwen3-coder",
        )
    })?;
    let (provider, model) = parse(&name)?;
    // They were meant for the configured provider, and must not go to another.
    let applies = configured.is_none_or(|own| own.starts_with(&format!("{}/", provider.name)));
    let own_url = own_url.filter(|_| applies);
    let is_official = own_url.is_none() && !provider.key_variables.is_empty();
    let key = match (variable(OWN_KEY).filter(|_| applies), &own_url) {
        (Some(key), _) => Some(key),
        (None, Some(url)) => manager.secret_for(OWN_KEY, url)?,
        (None, None) => provider.key(manager),
    };
    match &key {
        Some(key) => manager.register_secret(key),
        None if is_official => {
            let variable = provider.key_variables[0];
            return Err(Error::invalid("model", format_args!("{name} needs a key in {variable}")));
        }
        None => {}
    }

    let url = endpoint(&own_url.unwrap_or_else(|| provider.url()))?;
    let protocol = match AdapterKind::from_model(model) {
        // OpenAI's later models reason and call tools together only there.
        Ok(AdapterKind::OpenAIResp) if is_official && provider.name == "openai" => {
            AdapterKind::OpenAIResp
        }
        _ => provider.protocol,
    };
    let service = ServiceTarget {
        // The library speaks to the relay, which adds TLS.
        endpoint: Endpoint::from_owned(format!("http{}", &url.as_str()[url.scheme().len()..])),
        // The library insists on one, and servers without keys ignore it.
        auth: AuthData::from_single(key.unwrap_or_else(|| "none".into())),
        model: ModelIden::new(protocol, model.to_owned()),
    };
    Ok(Target { name, url, is_official, service })
}

/// Each provider that has a usual model, with that model.
pub fn default_models() -> impl Iterator<Item = (&'static str, &'static str)> {
    PROVIDERS.iter().map(|it| (it.name, it.default_model)).filter(|(_, model)| !model.is_empty())
}

impl Provider {
    fn key(&self, manager: &Manager) -> Option<String> {
        let stored = |name| {
            let value = manager.secret_for(name, &self.url());
            value.inspect_err(|error| tracing::warn!("{error}")).ok()?
        };
        self.key_variables.iter().find_map(|name| stored(*name).or_else(|| variable(name)))
    }

    fn url(&self) -> String {
        let moved =
            |(name, suffix)| Some(variable(name)?.trim_end_matches('/').to_owned() + suffix);
        self.url_variable.and_then(moved).unwrap_or_else(|| self.url.into())
    }
}

pub fn parse(name: &str) -> Result<(&'static Provider, &str)> {
    let found = name.split_once('/').and_then(|(provider, model)| {
        let provider = PROVIDERS.iter().find(|known| known.name == provider)?;
        // Gemini has the name in its URL.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let fits = provider.protocol != AdapterKind::Gemini || model.chars().all(is_plain);
        (fits && !model.is_empty()).then_some((provider, model))
    });
    found.ok_or_else(|| {
        let names = PROVIDERS.map(|provider| provider.name).join(", ");
        Error::invalid("model", format_args!("{name:?} is not PROVIDER/NAME with one of {names}"))
    })
}

/// With the final slash that the library needs.
pub fn endpoint(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| {
        Error::invalid("model", "its URL must be one such as http://localhost:8080/v1")
    })?;
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    Ok(url)
}

pub fn variable(name: &str) -> Option<String> {
    Some(belljar_sandbox::input::variable(name)?.trim().to_owned())
}
