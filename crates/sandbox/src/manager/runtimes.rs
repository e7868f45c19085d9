//! Which runtime a sandbox gets, and what users are told of each.

use std::{fs, path::Path};

use belljar_protocol::{
    Error, Result,
    places::Places,
    runtime::{Capability, RuntimeInfo, RuntimeKind},
    sandbox::SandboxSpec,
    wire,
};
use belljar_store::SandboxRecord;

use super::{Manager, runtime_of};
use crate::{
    Check, Finding, network,
    project::{Project, digest},
    runtime::{Driver, NATIVE, host, needs},
};

/// In a project's folder in the state: the runtime and image of its last run, unless that was
/// on `native`.
const LAST_USED: &str = "runtime.json";
const NOT_OFFERED: &str = "host has no isolation, so a server offers it only if its settings have \
    [runtimes.host] with kind = \"host\", or make it the default";

impl Manager {
    /// Those that may be chosen, the default first.
    pub fn runtimes(&self) -> Vec<RuntimeInfo> {
        let mut all = self.0.runtimes.describe();
        all.retain(|runtime| self.offers(&runtime.name, runtime.kind));
        all.extend(self.machines().iter().flatten().map(|machine| {
            RuntimeInfo::new(machine.name(), RuntimeKind::Remote, |it| RuntimeKind::Remote.has(it))
        }));
        all.sort_by_key(|it| (it.name != self.settings().sandbox.runtime, it.name != NATIVE));
        all
    }

    /// Where this machine enforces less than the defaults ask for, on the native runtime.
    pub fn shortfalls(&self) -> Vec<String> {
        self.0.runtimes.native.warnings()
    }

    /// What this machine supports, short of starting a sandbox. Only the default runtime can fail.
    pub fn examine(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for RuntimeInfo { name, .. } in self.runtimes() {
            let is_default = name == self.settings().sandbox.runtime;
            let found =
                self.0.runtimes.get(&name).map(|it| it.examine(self.home(), &self.0.protected));
            findings.extend(found.into_iter().flatten().map(|finding| match finding.check {
                Check::Bad if !is_default => Finding { check: Check::Limited, ..finding },
                _ => finding,
            }));
        }
        findings.push(network::examine(self.settings()));
        findings.push(crate::components::examine(self.home()));
        findings.extend(self.settings().server.keyless.then(|| {
            let detail = "KEYLESS: whoever reaches the server's port can use the default sandbox";
            let remedy = "unset BELLJAR_KEYLESS and server.keyless once your clients send the key";
            Finding::lacking("API key", Check::Limited, detail, remedy)
        }));
        findings
    }

    /// Where the sandbox's workload finds its folders.
    pub fn places(&self, id: &str) -> Result<Places> {
        match self.machine_of(id)? {
            Some(_) => Ok(Places::default()),
            None => self.places_of(&self.record(id)?),
        }
    }

    pub(crate) fn places_of(&self, record: &SandboxRecord) -> Result<Places> {
        Ok(self.places_on(self.driver(&record.spec)?, record))
    }

    pub(super) fn places_on(&self, driver: &dyn Driver, record: &SandboxRecord) -> Places {
        if driver.kind() != RuntimeKind::Host {
            return Places::default();
        }
        let (folder, project) = (self.folder(&record.id), record.spec.workspace.as_deref());
        let shared =
            record.shared_home().map(|project| Project::of(self.home(), project, None).folder);
        let home = shared.as_ref().unwrap_or(&folder).join("home");
        host::places(&folder, project, &home, self.home().components())
    }

    /// Whether a new sandbox with `spec` would have `capability`.
    pub(crate) fn would_have(&self, spec: &SandboxSpec, capability: Capability) -> Result<bool> {
        if self.machine_for(spec)?.is_some() {
            return Ok(RuntimeKind::Remote.has(capability));
        }
        Ok(self.driver_named(self.runtime_asked_by(spec))?.has(capability))
    }

    /// For a spec that is not admitted yet, and so may name none.
    pub(crate) fn runtime_asked_by<'a>(&'a self, spec: &'a SandboxSpec) -> &'a str {
        spec.runtime.as_ref().unwrap_or(&self.settings().sandbox.runtime)
    }

    /// The error's list of choices has the paired machines too.
    fn driver_named(&self, name: &str) -> Result<&dyn Driver> {
        self.0.runtimes.get(name).map_err(|mut error| {
            for machine in self.machines().iter().flatten() {
                error.message.extend([", ", machine.name()]);
            }
            error
        })
    }

    pub(crate) fn driver(&self, spec: &SandboxSpec) -> Result<&dyn Driver> {
        self.0.runtimes.get(runtime_of(spec))
    }

    /// `field` is what asks for `capability`.
    pub(crate) fn require(
        &self,
        spec: &SandboxSpec,
        capability: Capability,
        field: &str,
    ) -> Result<()> {
        needs::require(runtime_of(spec), self.driver(spec)?, capability, field)
    }

    /// Fills in the default runtime and image. An empty image is none.
    pub(super) fn choose_runtime(&self, spec: &mut SandboxSpec) -> Result<()> {
        let defaults = &self.settings().sandbox;
        let name = spec.runtime.get_or_insert_with(|| defaults.runtime.clone());
        let driver = self.driver_named(name)?;
        if !self.offers(name, driver.kind()) {
            return Err(Error::invalid("runtime", NOT_OFFERED));
        }
        let usual = defaults.image.clone().filter(|_| driver.has(Capability::Image));
        spec.image = spec.image.take().or(usual).filter(|image| !image.is_empty());
        if spec.template.is_some() {
            self.require(spec, Capability::Drafts, "template")?;
        }
        if spec.draft { self.require(spec, Capability::Drafts, "draft") } else { Ok(()) }
    }

    /// A server's callers get no `host` by way of a sandbox that a command or an earlier server made.
    pub(super) fn require_offered(&self, id: &str) -> Result<()> {
        if self.runs(id) || !self.settings().serves {
            return Ok(());
        }
        let spec = self.record(id)?.spec;
        match self.driver(&spec) {
            Ok(driver) if !self.offers(runtime_of(&spec), driver.kind()) => {
                Err(Error::refused(format_args!("sandbox {id} is out of reach: {NOT_OFFERED}")))
            }
            _ => Ok(()),
        }
    }

    fn offers(&self, name: &str, kind: RuntimeKind) -> bool {
        let settings = self.settings();
        kind != RuntimeKind::Host
            || !settings.serves
            || settings.sandbox.runtime == name
            || settings.runtimes.contains_key(name)
    }

    /// Has [`Self::spec_to_restore`] know where a project's run was.
    pub(super) fn note_runtime(&self, record: &SandboxRecord) {
        let (Some(project), spec) = (record.shared_home(), &record.spec) else { return };
        let kept = Project::of(self.home(), project, None);
        let file = kept.folder.join(LAST_USED);
        match (runtime_of(spec), &spec.image) {
            (NATIVE, _) => fs::remove_file(file),
            used => kept.make(project).and_then(|()| fs::write(file, wire::to_json(&used))),
        }
        .ok();
    }

    /// For a sandbox that is started only to change a project's files: on the runtime that the
    /// project has been on, as the default may not work on this machine, or mount no project.
    pub(crate) fn spec_to_restore(&self, project: &Path) -> Result<SandboxSpec> {
        let noted = fs::read(Project::of(self.home(), project, None).folder.join(LAST_USED));
        let noted = noted.ok().and_then(|json| serde_json::from_slice(&json).ok());
        let mounting = (self.store().sandboxes(None)?.into_iter())
            .filter(|record| record.spec.mounted().is_some_and(|it| it == project))
            .map(|record| (runtime_of(&record.spec).to_owned(), record.spec.image));
        let defaults = &self.settings().sandbox;
        let fits = |(name, _): &(String, Option<String>)| {
            let driver = self.0.runtimes.get(name);
            driver.is_ok_and(|it| it.has(Capability::Project) && self.offers(name, it.kind()))
        };
        let usual = (defaults.runtime.clone(), None);
        let (runtime, image) = (noted.into_iter().chain(mounting).chain([usual]))
            .find(fits)
            .unwrap_or((NATIVE.into(), None));
        // It runs no program, so it needs no image there.
        let image = if runtime == NATIVE { Some(String::new()) } else { image };
        let (runtime, workspace) = (Some(runtime), Some(project.into()));
        Ok(SandboxSpec { runtime, image, workspace, ..SandboxSpec::default() })
    }
}

/// Of a server's default sandbox: one for each workspace, runtime and image.
pub fn default_id(spec: &SandboxSpec) -> String {
    let workspace = spec.workspace.as_deref().map(digest);
    let place = (runtime_of(spec) != NATIVE || spec.image.is_some()).then(|| {
        digest(format!("{} {}", runtime_of(spec), spec.image.as_deref().unwrap_or("")).as_ref())
    });
    [Some("default".into()), workspace, place].into_iter().flatten().collect::<Vec<_>>().join("-")
}
