//! Whether an approval of some text extends to a process that it started.

use belljar_protocol::verdict::{JudgedCommand, JudgedEffect, Judgement};

use crate::text::{base_name, wildcard};

/// Whether all that stops `process` was part of the `approved` text, so that nobody need be asked
/// again. A denial is never covered.
pub fn covers(approved: &Judgement, process: &Judgement) -> bool {
    let shown = || approved.commands.iter().filter(|command| command.verdict.stops());
    let mut stopped = process.commands.iter().filter(|command| command.verdict.stops());
    process.verdict != crate::Verdict::Deny
        && stopped.all(|command| {
            let same = shown().any(|approved| same_words(approved, command));
            let mut effects =
                command.effects.iter().filter(|effect| effect.verdict.stops()).peekable();
            (same || effects.peek().is_some())
                && effects.all(|effect| {
                    if effect.kind.is_on_file() && effect.target.is_some() {
                        shown()
                            .flat_map(|command| &command.effects)
                            .any(|own| includes(own, effect))
                    } else {
                        same
                    }
                })
        })
}

fn fits(pattern: &str, text: &str) -> bool {
    pattern == text || wildcard(&pattern.replace('…', "*"), text)
}

/// A glob or an unknown word may have become any number of arguments.
fn same_words(approved: &JudgedCommand, process: &JudgedCommand) -> bool {
    let (Some((own_name, patterns)), Some((name, words))) =
        (approved.argv.split_first(), process.argv.split_first())
    else {
        return approved.argv == process.argv;
    };
    let open = |pattern: &String| pattern.contains(['…', '*', '?', '[']);
    base_name(own_name) == base_name(name)
        && words.iter().all(|word| patterns.iter().any(|pattern| fits(pattern, word)))
        && patterns.iter().all(|pattern| open(pattern) || words.contains(pattern))
}

fn includes(approved: &JudgedEffect, effect: &JudgedEffect) -> bool {
    let (Some(pattern), Some(path)) = (&approved.target, &effect.target) else { return false };
    approved.kind == effect.kind
        && (approved.verdict.stops() || pattern == path)
        && (fits(pattern, path) || fits(&format!("{pattern}/*"), path))
}
