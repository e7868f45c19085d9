//! Getting a repository into a run's sandbox, and its commits out.
//!
//! Only a *courier* can use the token: a short-lived sandbox that runs these scripts and nothing of
//! the repository's or the agent's. Bundles pass between the two, so a misled agent can neither push
//! to another branch nor call the forge's API.

use belljar_protocol::{
    Error, Result,
    file::{ChangePolicy, FileDownload, FileUpload},
    random_id,
    sandbox::SandboxSpec,
    wire,
};
use belljar_sandbox::{Courier, Manager};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Job;
use crate::{Definition, event::Event, place::is_repository};

/// Begins the name of each branch that Belljar pushes.
pub const OWN_BRANCHES: &str = "belljar/";

/// Policies count `~/tmp` as scratch. So is `~/.cache`, but that is often a volume that agents share.
const FETCH: &str = r#"set -e
git init -q --bare ~/tmp/belljar/repository
cd ~/tmp/belljar/repository
git fetch -q -- "$REMOTE" '+refs/heads/*:refs/heads/*' "+$REVISION:refs/belljar/base"
"#;
const PACK: &str = r#"git bundle create -q "$BUNDLE" --all
git rev-parse refs/belljar/base"#;
/// On a branch of the repository, a fork's commits would be run by its CI with its secrets.
const PUSH: &str = r#"if [ -z "$(git for-each-ref --count=1 --contains refs/belljar/base refs/heads refs/tags)" ]; then
    echo "it builds on a commit that is on no branch of the repository, such as a fork's" >&2
    false
fi
git fetch -q "$BUNDLE" HEAD
git push -q -- "$REMOTE" "FETCH_HEAD:refs/heads/$BRANCH""#;
/// The second time, what the agent has done is kept on top of what others have pushed.
const UNPACK: &str = r#"set -e
[ -d .git ] || { git init -q; git remote add origin "$URL"; }
git config user.name >/dev/null || git config --global user.name Belljar
git config user.email >/dev/null || git config --global user.email belljar@localhost
old=$(git rev-parse -q --verify refs/belljar/base || true)
git fetch -q --prune "$BUNDLE" '+refs/heads/*:refs/remotes/origin/*' '+refs/tags/*:refs/tags/*' \
    +refs/belljar/base:refs/belljar/base
rm "$BUNDLE"
pushed=$(git rev-parse -q --verify "refs/remotes/origin/$BRANCH" || true)
if [ -z "$old" ]; then
    git checkout -q -B "$BRANCH" "${pushed:-refs/belljar/base}"
elif [ -n "$pushed" ]; then
    git rebase -q --autostash "$pushed" || git rebase --abort
    git merge -q --autostash --no-edit -X theirs refs/belljar/base || git merge --abort
elif [ "$old" != "$(git rev-parse refs/belljar/base)" ]; then
    git rebase -q --autostash --onto refs/belljar/base "$old" ||
        { git rebase --abort; git checkout -q -f -B "$BRANCH" refs/belljar/base; }
fi"#;
const COMMIT: &str = r#"set -e
git add -A
git diff --cached --quiet || git commit -q --no-verify -m "$TITLE"
if [ -n "$(git rev-list -1 HEAD --not --remotes=origin refs/belljar/base)" ]; then
    mkdir -p ~/tmp/belljar
    git bundle create -q "$BUNDLE" HEAD --not --remotes=origin refs/belljar/base
    echo changed
fi"#;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkout {
    pub url: String,
    /// `owner/name`, if it is on GitHub.
    pub repository: Option<String>,
    pub revision: String,
    /// What that stood for when it was fetched.
    pub commit: Option<String>,
    /// The one that the agent works on, and that a pull request comes from.
    pub branch: String,
    /// The one that a pull request goes into. If absent, that of `pull` or the default.
    pub base: Option<String>,
    pub pull: Option<u64>,
}

impl Checkout {
    pub fn plan(
        manager: &Manager,
        definition: &Definition,
        event: &Event,
        automation: &str,
    ) -> Result<Option<Self>> {
        if !definition.clones() {
            return Ok(None);
        }
        let named = definition.repository.as_ref().unwrap_or(&event.repository);
        let repository = Some(named.clone()).filter(|named| is_repository(named));
        let site = manager.settings().automations.github_url.trim_end_matches('/');
        let url = match (&repository, &definition.repository) {
            (Some(repository), _) => format!("{site}/{repository}.git"),
            (None, Some(url)) => url.clone(),
            (None, None) => {
                let cause = "the event names none; give a payload, or set `repository`";
                return Err(Error::invalid("repository", cause));
            }
        };
        let (revision, base, pull) = match (&definition.branch, &event.revision) {
            (Some(branch), _) => (format!("refs/heads/{branch}"), Some(branch.clone()), None),
            (None, Some(revision)) if named.eq_ignore_ascii_case(&event.repository) => {
                let pull = event.number.filter(|_| event.is_pull_request);
                let base = Some(event.branch.clone()).filter(|it| pull.is_none() && !it.is_empty());
                (revision.clone(), base, pull)
            }
            _ => ("HEAD".into(), None, None),
        };
        let branch = format!("{OWN_BRANCHES}{automation}-{}", random_id(3));
        Ok(Some(Self { url, repository, revision, commit: None, branch, base, pull }))
    }
}

impl Job {
    pub(super) async fn check_out(&mut self) -> Result<()> {
        let Some(checkout) = self.record.checkout.clone() else { return Ok(()) };
        let (courier, env) = self.hire_courier(&checkout).await?;
        let what = format!("fetch {}", checkout.url);
        let commit = self.step(&what, &courier, &[FETCH, PACK].concat(), &env).await?;
        self.unless_cancelled(self.carry(&courier, self.sandbox())).await?;
        self.manager.delete(&courier, true).await?;
        let env = [
            ("URL", checkout.url.clone()),
            ("BRANCH", checkout.branch.clone()),
            ("BUNDLE", self.bundle(self.sandbox())?),
        ];
        self.step("check it out", self.sandbox(), UNPACK, &env).await?;
        self.save(|record| record.checkout = Some(Checkout { commit: Some(commit), ..checkout }))
    }

    /// Commits what is left, and pushes the run's branch, never by force. Returns whether the
    /// remote lacked anything.
    pub(super) async fn push(&self, checkout: &Checkout, title: &str) -> Result<bool> {
        let env = [("TITLE", title.into()), ("BUNDLE", self.bundle(self.sandbox())?)];
        if !self.step("commit", self.sandbox(), COMMIT, &env).await?.ends_with("changed") {
            return Ok(false);
        }
        let (courier, env) = self.hire_courier(checkout).await?;
        self.unless_cancelled(self.carry(self.sandbox(), &courier)).await?;
        let what = format!("push {}", checkout.branch);
        self.step(&what, &courier, &[FETCH, PUSH].concat(), &env).await.map(|_| true)
    }

    /// Returns its id, and the variables of its scripts.
    async fn hire_courier(&self, checkout: &Checkout) -> Result<(String, Vec<(&str, String)>)> {
        let tokens = &self.definition.tokens;
        let token = match &checkout.repository {
            // A public repository needs none.
            Some(_) => {
                Some(&tokens.github).filter(|it| self.manager.has_secret(it).unwrap_or(true))
            }
            None => tokens.git.as_ref(),
        };
        let mut base = SandboxSpec { labels: self.labels(), ..SandboxSpec::default() };
        // Where the run is, git is too. But the token does not leave this machine.
        if self.manager.machine_of(self.sandbox())?.is_none() {
            let run = self.manager.inspect(self.sandbox())?;
            (base.runtime, base.image) = (Some(run.runtime), Some(run.image.unwrap_or_default()));
        } else if self.manager.machine_for(&base)?.is_some() {
            (base.runtime, base.image) = (Some("native".into()), Some(String::new()));
        }
        let Courier { id, env } = self.manager.hire_courier(&checkout.url, token, base).await?;
        let own = [
            ("REVISION", checkout.revision.clone()),
            ("BRANCH", checkout.branch.clone()),
            ("BUNDLE", self.bundle(&id)?),
        ];
        Ok((id, env.into_iter().chain(own).collect()))
    }

    fn bundle(&self, sandbox: &str) -> Result<String> {
        Ok(format!("{}/tmp/belljar/bundle", self.manager.places(sandbox)?.home))
    }

    /// Streams the bundle from one sandbox to the other. The host does not read it.
    async fn carry(&self, from: &str, to: &str) -> Result<()> {
        let path = self.bundle(from)?.parse().map_err(Error::failed)?;
        let download = FileDownload { path, change_policy: ChangePolicy::Abort };
        let bytes = self.manager.open(from, download, None).await?.into_body();
        let upload = FileUpload { path: Some(self.bundle(to)?), name: None };
        let answer = self.manager.open(to, upload, Some(bytes)).await?.into_body();
        let answer: belljar_protocol::Reply<Value> = wire::read_json(answer).await?;
        let cause = || Error::failed(format_args!("cannot copy the commits: {}", answer.message));
        answer.success.then_some(()).ok_or_else(cause)
    }
}
