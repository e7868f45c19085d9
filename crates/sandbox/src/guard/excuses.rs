//! Why a process may start though the policy would ask about it. Each stands in the log as the rule.

use belljar_protocol::{companion, guard::Process, verdict::Verdict};

pub const AGENT_PROGRAM: &str = "agent-program";
pub const APPROVED_COMMAND: &str = "approved-command";
pub const HELPER_PROGRAM: &str = "helper-program";
pub const SERVICE_PROGRAM: &str = "service-program";

/// Whether an excuse can lift `verdict`. `service` says that a service started the process.
pub fn can_excuse(verdict: Verdict, process: &Process, service: bool) -> bool {
    // A conversion only reads, and its call was judged, so it runs under `read-only` too.
    let converts = service
        && is_companion(&process.program)
        && process.argv.get(1..).is_some_and(|rest| rest == [companion::CONVERT]);
    verdict == Verdict::Ask || verdict.stops() && converts
}

/// Whether a process that the log shows under `rule` would start in spite of `verdict`.
pub fn is_excused(process: &Process, rule: &str, verdict: Verdict) -> bool {
    [AGENT_PROGRAM, APPROVED_COMMAND, HELPER_PROGRAM, SERVICE_PROGRAM].contains(&rule)
        && can_excuse(verdict, process, rule == SERVICE_PROGRAM)
}

pub fn is_companion(program: &str) -> bool {
    program.strip_prefix("/memfd:").is_some_and(|name| name.starts_with(companion::NAME))
}
