//! Calls of third-party MCP servers' tools.

use belljar_policy::{Policy, Profile, Scope, Verdict};
use belljar_protocol::hub::CallTool;

fn call(server: &str, tool: &str) -> CallTool {
    let arguments = [("database".to_owned(), "prod".into())].into_iter().collect();
    CallTool { server: server.into(), tool: tool.into(), arguments }
}

#[test]
fn each_profile_has_a_verdict() {
    for (profile, verdict) in [
        (Profile::Dev, Verdict::Allow),
        (Profile::Strict, Verdict::Ask),
        (Profile::ReadOnly, Verdict::Deny),
        (Profile::Off, Verdict::Allow),
    ] {
        let judgement = Policy::profile(profile).judge_tool(&Scope::default(), &call("db", "sh"));
        assert_eq!(judgement.verdict, verdict, "{profile}");
    }
}

#[test]
fn rules_for_tools_and_for_programs_stay_apart() {
    let scope = Scope::default();
    for (conditions, on_tool, on_program) in [
        ("mcp_server: d*", true, false),
        ("mcp_server: db, mcp_tool: other", false, false),
        (r#"mcp_tool: '*', pattern: '"database":"prod"'"#, true, false),
        ("mcp_tool: '*', pattern: staging", false, false),
        ("mcp_tool: '*', command: query", false, false),
        ("command: '*query'", false, true),
        ("pattern: prod", false, true),
        ("stage: tool", true, false),
        ("command: '*'", true, true),
    ] {
        let text = format!("rules: [{{ name: mine, match: {{ {conditions} }}, action: deny }}]");
        let policy = Policy::from_yaml(&text).unwrap();
        let tool = policy.judge_tool(&scope, &call("db", "query"));
        let program = policy.judge_text(&scope, "query prod");
        let found = (tool.verdict.stops(), program.verdict.stops());
        assert_eq!(found, (on_tool, on_program), "{conditions}");
    }
}

#[test]
fn a_grant_for_a_tool_reaches_no_program() {
    let strict = Policy::profile(Profile::Strict);
    let judgement = strict.judge_tool(&Scope::default(), &call("db", "x/make"));
    assert_eq!(judgement.granted_programs(), ["mcp:db:x%2Fmake"]);
}
