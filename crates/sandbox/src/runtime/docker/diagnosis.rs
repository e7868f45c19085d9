//! What `belljar doctor` says of an engine.

use belljar_docker::Facts;
use belljar_protocol::ARCHITECTURE;

use super::{Docker, DockerSettings, plan};
use crate::{Check, Finding, runtime::contained::UNGATED};

pub const CGROUP_REMEDY: &str =
    "a rootless one needs cgroup v2, with memory, cpu and pids delegated to its user by systemd";

impl Docker {
    pub(super) async fn findings(&self) -> Vec<Finding> {
        let lacking = |topic, check, detail: &dyn ToString, remedy| Finding {
            topic,
            check,
            detail: format!("{}: {}", self.name, detail.to_string()),
            remedy,
        };
        let good = |topic, detail: &str| Finding::good(topic, format!("{}: {detail}", self.name));
        // Most machines have neither engine, and want none.
        if self.settings == DockerSettings::default()
            && self.socket().is_ok_and(|socket| socket.try_exists().is_ok_and(|it| !it))
        {
            return Vec::new();
        }
        let reach = async { self.engine(&self.socket()?).await };
        let engine = match reach.await {
            Ok(engine) => engine,
            Err(error) => {
                let remedy = self.flavor.remedy().into();
                return vec![lacking("engine", Check::Bad, &error, Some(remedy))];
            }
        };
        let facts @ Facts { flavor, version, architecture, .. } = &engine.facts;
        let mode = if facts.rootless { "rootless" } else { "as root" };
        let summary = format!("{flavor} {version}, {mode}, at {}", engine.socket.display());
        let mut findings = vec![good("engine", &summary)];
        if architecture != ARCHITECTURE {
            let detail = format!("the engine's is {architecture}, and Belljar's {ARCHITECTURE}");
            findings.push(lacking("architecture", Check::Bad, &detail, None));
        }
        if let Err(error) = plan::check_oci_runtime(&self.settings, facts) {
            findings.push(lacking("OCI runtime", Check::Bad, &error, None));
        }
        findings.push(match shortfall(facts) {
            Some(detail) => lacking("limits", Check::Limited, &detail, Some(CGROUP_REMEDY.into())),
            None => good("limits", "memory, processors and processes"),
        });
        if !self.settings.exec_gate {
            findings.push(lacking("exec gate", Check::Limited, &UNGATED, None));
        }
        findings
    }
}

/// How the defaults are weaker on this engine, if they are.
pub fn shortfall(facts: &Facts) -> Option<String> {
    let all = [
        ("memory", facts.limits_memory),
        ("processors", facts.limits_cpus),
        ("processes", facts.limits_processes),
    ];
    let lacking: Vec<_> = all.iter().filter(|(_, has)| !has).map(|(name, _)| *name).collect();
    (!lacking.is_empty()).then(|| {
        format!("{} has no cgroup for {}, so only rlimits apply", facts.flavor, lacking.join(", "))
    })
}
