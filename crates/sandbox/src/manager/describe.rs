//! What callers are told of sandboxes.

use belljar_protocol::{
    Result,
    sandbox::{Labels, SandboxInfo, State},
};
use belljar_store::{Role, SandboxRecord};

use super::{Manager, runtime_of};
use crate::{guard::policies, network, runtime::Driver};

impl Manager {
    pub fn list(&self, labels: &Labels) -> Result<Vec<SandboxInfo>> {
        let wanted = |record: &&SandboxRecord| {
            !record.expired()
                && labels.iter().all(|(name, value)| record.spec.labels.get(name) == Some(value))
        };
        let records = self.store().sandboxes(None)?;
        let described =
            records.iter().filter(wanted).map(|record| (record.role, self.describe(record)));
        let exists = |(role, info): (Role, SandboxInfo)| {
            (role == Role::Lasting || role == Role::Run && info.state == State::Running)
                .then_some(info)
        };
        Ok(described.filter_map(exists).collect())
    }

    pub fn inspect(&self, id: &str) -> Result<SandboxInfo> {
        Ok(self.describe(&self.record(id)?))
    }

    pub(super) fn describe(&self, record: &SandboxRecord) -> SandboxInfo {
        let SandboxRecord { id, spec, .. } = record;
        if let Some(info) = self.far_info(id) {
            return info;
        }
        let asked = spec.limits.or(self.settings().sandbox.limits);
        let driver = self.driver(spec).ok();
        SandboxInfo {
            id: id.clone(),
            state: if self.is_running(id) { State::Running } else { State::Stopped },
            created_at: record.created_at,
            expires_at: record.expires_at(),
            workspace: spec.workspace.clone(),
            upload: spec.upload.clone(),
            draft: spec.draft,
            runtime: runtime_of(spec).into(),
            runtime_kind: driver.map(Driver::kind),
            image: spec.image.clone(),
            policy: policies::chosen(spec.policy.as_ref(), self.settings()),
            network: network::mode(spec, self.settings()).unwrap_or_default(),
            host_ports: spec.host_ports.clone(),
            publish: spec.publish.clone(),
            ssh_agent: spec.ssh_agent,
            disable: spec.disable.clone(),
            secrets: spec.secrets.clone(),
            agent: spec.agent.clone(),
            labels: spec.labels.clone(),
            limits: driver.map_or(asked, |driver| driver.limits(asked)),
            mounts: spec.mounts.clone(),
            volumes: spec.volumes.clone(),
            warnings: driver.map(Driver::warnings).unwrap_or_default(),
        }
    }
}
