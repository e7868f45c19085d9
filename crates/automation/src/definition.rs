//! An automation as its file says it.

use std::{collections::BTreeMap, path::PathBuf};

use belljar_protocol::{
    Code, Error, Result,
    conversation::Budget,
    format::Version,
    sandbox::{PolicyChoice, SandboxSpec},
};
use belljar_sandbox::input;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Place, event::Event, filter, place::is_repository, schedule::Schedule, template};

pub const MAX_DEFINITION: usize = 256 << 10;
pub const COLLABORATORS: &str = "@collaborators";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "AutomationDefinition")]
pub struct Definition {
    /// The format of this file.
    #[serde(default)]
    pub version: Version,
    #[serde(default)]
    pub description: String,
    #[serde(default = "belljar_protocol::yes")]
    pub enabled: bool,
    pub trigger: Trigger,
    /// The agent's task, in which `{{ name }}` stands for a part of the event.
    pub prompt: Option<String>,
    /// Shell text to run in place of an agent. The event reaches it only through `env`.
    pub command: Option<String>,
    /// Variables for the command. Each value is a template.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    /// For each run. `time` is an hour unless the settings give one.
    #[serde(default)]
    pub budget: Budget,
    /// A folder on the host, of which each run gets a draft.
    pub project: Option<PathBuf>,
    /// To clone: `owner/name` on GitHub, a URL, or `none`. A GitHub event's own by default.
    pub repository: Option<String>,
    /// To check out, in place of the event's commit or the default branch.
    pub branch: Option<String>,
    /// A policy's name, or the policy itself.
    pub policy: Option<PolicyChoice>,
    #[serde(default)]
    pub sandbox: SandboxSpec,
    #[serde(default)]
    pub reply: Reply,
    #[serde(default)]
    pub tokens: Tokens,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    pub source: Source,
    /// Such as `issues.labeled`, or `issues` for all its actions.
    #[serde(default)]
    pub events: Vec<String>,
    /// By variable, the value or values that it must have. `*` stands for any text.
    #[serde(default)]
    pub r#match: BTreeMap<String, Value>,
    /// The same, for values that it must not have.
    #[serde(default)]
    pub unless: BTreeMap<String, Value>,
    /// What a comment on GitHub or Linear must contain; `@belljar` by default.
    pub mention: Option<String>,
    /// Who may start a run. `*` is anyone, and `@collaborators` those who can write the repository.
    #[serde(default)]
    pub users: Vec<String>,
    /// The name of the secret with which deliveries are signed.
    pub secret: Option<String>,
    /// Its deliveries come to `/hooks/HOOK`. The automation's name by default.
    pub hook: Option<String>,
    /// Five cron fields, or six with seconds first.
    pub schedule: Option<String>,
    /// Such as `Europe/Berlin`; UTC by default.
    pub timezone: Option<String>,
    #[serde(default)]
    pub missed: Missed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "TriggerSource")]
pub enum Source {
    Github,
    Slack,
    Linear,
    Webhook,
    Cron,
    Manual,
}

/// What becomes of the times that passed while no server ran.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    /// One run makes up for them all.
    #[default]
    Once,
    Skip,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "AutomationReply")]
pub struct Reply {
    pub r#as: Form,
    /// Where the event came from by default.
    pub to: Option<Place>,
    /// A template for a pull request's title and commit.
    pub title: Option<String>,
    pub only_failures: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ReplyForm")]
pub enum Form {
    #[default]
    Comment,
    Review,
    /// The changes as a pull request, and a comment that links to it.
    PullRequest,
    None,
}

/// The names of the secrets that hold the services' tokens.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tokens {
    pub github: String,
    pub slack: String,
    pub linear: String,
    /// For a repository that is given as a URL.
    pub git: Option<String>,
}

impl Default for Tokens {
    fn default() -> Self {
        Self {
            github: "GITHUB_TOKEN".into(),
            slack: "SLACK_BOT_TOKEN".into(),
            linear: "LINEAR_API_KEY".into(),
            git: None,
        }
    }
}

impl Trigger {
    /// The name of its signing secret, if it takes deliveries.
    pub fn secret(&self) -> Option<&str> {
        let usual = match self.source {
            Source::Github => "GITHUB_WEBHOOK_SECRET",
            Source::Slack => "SLACK_SIGNING_SECRET",
            Source::Linear => "LINEAR_WEBHOOK_SECRET",
            Source::Webhook => "WEBHOOK_SECRET",
            Source::Cron | Source::Manual => return None,
        };
        Some(self.secret.as_deref().unwrap_or(usual))
    }

    fn check(&self) -> Result<()> {
        let is = |sources: &[Source]| sources.contains(&self.source);
        let (delivered, timed) = (self.secret().is_some(), is(&[Source::Cron]));
        let has_senders = is(&[Source::Github, Source::Slack, Source::Linear]);
        let has_comments = is(&[Source::Github, Source::Linear]);
        for (field, is_given, applies) in [
            ("events", !self.events.is_empty(), delivered),
            ("match", !self.r#match.is_empty(), delivered),
            ("unless", !self.unless.is_empty(), delivered),
            ("secret", self.secret.is_some(), delivered),
            ("hook", self.hook.is_some(), delivered),
            ("users", !self.users.is_empty(), has_senders),
            ("mention", self.mention.is_some(), has_comments),
            ("schedule", self.schedule.is_some(), timed),
            ("timezone", self.timezone.is_some(), timed),
            ("missed", self.missed != Missed::Once, timed),
        ] {
            let cause = "it does not apply to this source";
            require(applies || !is_given, &format!("trigger.{field}"), cause)?;
        }
        let cause = "name the events that start a run, such as issues.labeled or Issue.create";
        require(!has_comments || !self.events.is_empty(), "trigger.events", cause)?;
        let cause = "list the ids of those who may start a run, or \"*\" for anyone";
        let is_listed = !self.users.is_empty() && !self.users.iter().any(|it| it == COLLABORATORS);
        require(!is(&[Source::Slack, Source::Linear]) || is_listed, "trigger.users", cause)?;
        self.hook.as_deref().map(|hook| check_name("trigger.hook", hook)).transpose()?;
        filter::check("trigger.match", &self.r#match)?;
        filter::check("trigger.unless", &self.unless)?;
        Schedule::of(self).map(drop)
    }
}

impl Definition {
    pub fn from_yaml(text: &str) -> Result<Self> {
        if text.len() > MAX_DEFINITION {
            return Err(Error::new(Code::TooLarge, "an automation has at most 256 KiB"));
        }
        belljar_policy::from_yaml(text).map_err(|error| Error::new(Code::Invalid, error))
    }

    pub fn check(&self) -> Result<()> {
        self.trigger.check()?;
        self.check_task()?;
        let cause = "give `project` or `repository`, not both";
        require(self.project.is_none() || self.repository.is_none(), "project", cause)?;
        if let Some(repository) = self.repository.as_deref().filter(|it| *it != "none") {
            let is_url = reqwest::Url::parse(repository).is_ok_and(|url| {
                ["http", "https"].contains(&url.scheme()) && !url.authority().contains('@')
            });
            let cause = "expected owner/name, none, or an http or https URL without a password";
            require(is_url || is_repository(repository), "repository", cause)?;
        }
        require(self.branch.is_none() || self.clones(), "branch", "it needs a `repository`")?;
        let is_url =
            self.clones() && self.repository.as_deref().is_some_and(|it| !is_repository(it));
        let cause = "it is for a `repository` that is a URL; owner/name uses `tokens.github`";
        require(self.tokens.git.is_none() || is_url, "tokens.git", cause)?;
        let spec = &self.sandbox;
        require(spec.workspace.is_none() && !spec.draft, "sandbox.workspace", "use `project`")?;
        require(spec.policy.is_none(), "sandbox.policy", "use `policy`")?;
        let is_path = |policy: &_| matches!(policy, PolicyChoice::Named(it) if it.contains('/'));
        let cause = "give a policy's name, or the policy itself, not a path";
        require(!self.policy.as_ref().is_some_and(is_path), "policy", cause)?;

        let Reply { r#as, to, title, .. } = &self.reply;
        let is_from_github = self.trigger.source == Source::Github;
        let cause = "a review answers a GitHub event, in its own pull request";
        require(*r#as != Form::Review || is_from_github && to.is_none(), "reply.as", cause)?;
        let is_on_github = self.clones() && self.repository.as_deref().is_none_or(is_repository);
        let cause = "a pull request needs `repository: owner/name`";
        require(*r#as != Form::PullRequest || is_on_github, "reply.as", cause)?;
        title.iter().try_for_each(|title| template::check("reply.title", title))
    }

    fn check_task(&self) -> Result<()> {
        match (&self.prompt, &self.command) {
            (Some(prompt), None) => {
                require(!prompt.trim().is_empty(), "prompt", "it is empty")?;
                require(self.env.is_empty(), "env", "it is for a command; use `sandbox.env`")?;
                template::check("prompt", prompt)?;
            }
            (None, Some(command)) => {
                require(!command.trim().is_empty(), "command", "it is empty")?;
                let cause = "an event never becomes shell text; put {{ ... }} in `env`, and use \
                    \"$NAME\" here";
                require(!template::names_a_variable(command), "command", cause)?;
                let has_agent = self.agent.is_some() || self.model.is_some();
                require(!has_agent, "command", "it runs without an `agent` or `model`")?;
            }
            _ => return Err(Error::invalid("prompt", "give either `prompt` or `command`")),
        }
        for (name, value) in &self.env {
            let field = format!("env.{name}");
            require(!name.is_empty() && !name.contains(['=', '\0']), &field, "it is not a name")?;
            template::check(&field, value)?;
        }
        let Budget { steps, cost, time } = self.budget;
        let is_positive = steps != Some(0)
            && cost.is_none_or(|cost| cost.is_finite() && cost > 0.0)
            && time.is_none_or(|time| !time.0.is_zero());
        require(is_positive, "budget", "each limit must be more than 0")
    }

    /// Where the answer to `event` goes, if anywhere.
    pub(crate) fn place_for<'a>(&'a self, event: &'a Event) -> Option<&'a Place> {
        self.reply.to.as_ref().or(event.place.as_ref()).filter(|_| self.reply.r#as != Form::None)
    }

    pub(crate) fn clones(&self) -> bool {
        match &self.repository {
            Some(repository) => repository != "none",
            None => self.trigger.source == Source::Github && self.project.is_none(),
        }
    }
}

pub fn check_name(field: &str, name: &str) -> Result<()> {
    let is_name =
        input::is_name(name, "-_") && name.starts_with(|first: char| first.is_ascii_alphanumeric());
    require(is_name, field, "a name has up to 64 letters, digits, - and _")
}

fn require(holds: bool, field: &str, cause: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Error::invalid(field, cause))
}

#[test]
fn fuzz_a_refusal_gives_a_cause() {
    let seeds = [
        "trigger: { source: cron, schedule: '30 2 * * MON-FRI', timezone: Europe/Berlin }\ncommand: make\n",
        include_str!("../../../examples/automations/repair-check.yaml"),
    ];
    belljar_fuzz::text(&seeds, |text| {
        let checked = Definition::from_yaml(text).and_then(|definition| definition.check());
        assert!(checked.err().is_none_or(|error| !error.message.is_empty()));
    });
}
