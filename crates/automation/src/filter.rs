//! Whether an event starts a run.

use std::collections::BTreeMap;

use belljar_protocol::{Error, Result};
use serde_json::Value;

use crate::{
    Definition, Source, Trigger,
    definition::COLLABORATORS,
    event::{Event, is_variable, texts, unknown},
};

pub fn check(field: &str, conditions: &BTreeMap<String, Value>) -> Result<()> {
    for (name, wanted) in conditions {
        if !is_variable(name) {
            return Err(Error::invalid(field, unknown(name)));
        } else if wanted.is_object() || texts(wanted).is_empty() {
            let cause = "expected a value or a list of values; write a path as payload.a.b";
            return Err(Error::invalid(format!("{field}.{name}"), cause));
        }
    }
    Ok(())
}

/// Why the event starts nothing. `has_thread` is whether this automation has run in its thread.
pub fn objection(definition: &Definition, event: &Event, has_thread: bool) -> Option<String> {
    let trigger = &definition.trigger;
    let mention = trigger.mention.as_deref().unwrap_or("@belljar");
    let follows_up = has_thread && event.is_comment && definition.prompt.is_some();
    let needs_mention =
        (event.is_comment || event.alters_comment) && trigger.source != Source::Slack;
    if !definition.enabled {
        Some("the automation is not enabled".into())
    } else if event.is_own {
        Some("Belljar itself caused this event".into())
    } else if !follows_up && let Some(reason) = mismatch(trigger, event) {
        Some(reason)
    } else if needs_mention && !mentions(&event.text, mention) {
        Some(format!("the comment does not mention {mention}"))
    } else if event.by_bot && !is_named(trigger, event) {
        Some(format!("{} is a bot that `users` does not name", event.sender))
    } else if !is_admitted(trigger, event) && !admits_collaborators(trigger) {
        Some(format!("{} is not in `users`", event.sender))
    } else {
        None
    }
}

fn mismatch(trigger: &Trigger, event: &Event) -> Option<String> {
    let kind = event.name.split('.').next().unwrap_or_default();
    let is_wanted = match (trigger.events.as_slice(), trigger.source) {
        // Or else a collaborator who deletes a stranger's comment would have it carried out.
        (events, _) if event.alters_comment => events.contains(&event.name),
        ([], Source::Slack) => ["app_mention", "message.im"].contains(&&*event.name),
        ([], _) => true,
        (events, _) => events.iter().any(|it| it == kind || is_like(it, &event.name)),
    };
    let holds = |(name, wanted): &(&String, &Value)| {
        let values = event.values(name);
        texts(wanted).iter().any(|pattern| values.iter().any(|value| is_like(pattern, value)))
    };
    if !is_wanted {
        Some(format!("{} is not in `events`", event.name))
    } else if let Some((name, wanted)) = trigger.r#match.iter().find(|it| !holds(it)) {
        Some(format!("{name} is not {wanted}"))
    } else {
        trigger.unless.iter().find(holds).map(|(name, unwanted)| format!("{name} is {unwanted}"))
    }
}

pub fn is_named(trigger: &Trigger, event: &Event) -> bool {
    let names = [&event.sender, &event.sender_id];
    let is_sender = |user: &String| names.iter().any(|name| user.eq_ignore_ascii_case(name));
    trigger.users.iter().any(|user| !user.is_empty() && is_sender(user))
}

/// Whether the sender may start a run, without asking GitHub.
pub fn is_admitted(trigger: &Trigger, event: &Event) -> bool {
    matches!(trigger.source, Source::Webhook | Source::Cron | Source::Manual)
        || trigger.users.iter().any(|user| user == "*")
        || is_named(trigger, event)
}

fn admits_collaborators(trigger: &Trigger) -> bool {
    trigger.source == Source::Github
        && (trigger.users.is_empty() || trigger.users.iter().any(|user| user == COLLABORATORS))
}

/// As a word of its own, and not in a quotation of an earlier comment.
fn mentions(text: &str, mention: &str) -> bool {
    let (text, mention) = (text.to_lowercase(), mention.to_lowercase());
    let joins = |c: char| c.is_alphanumeric() || "-_".contains(c);
    mention.is_empty()
        || text.lines().filter(|line| !line.trim_start().starts_with('>')).any(|line| {
            line.match_indices(&mention).any(|(at, _)| {
                !line[..at].ends_with(joins) && !line[at + mention.len()..].starts_with(joins)
            })
        })
}

/// `*` stands for any text.
fn is_like(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[test]
fn patterns_and_mentions_match_whole_things() {
    assert!(is_like("a", "a") && is_like("a*", "ab") && is_like("*b*d", "abcd"));
    assert!(!is_like("a", "ab") && !is_like("ab*b", "ab") && !is_like("*b*b", "ab"));
    assert!(mentions("Hi, @Belljar: look", "@belljar"));
    for text in ["@belljar-two", "me@belljar", "> @belljar look\nthanks"] {
        assert!(!mentions(text, "@belljar"), "{text}");
    }
}
