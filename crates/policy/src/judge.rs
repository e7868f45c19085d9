//! Applies the rules to what a command would do.

use belljar_protocol::verdict::{
    EffectKind, JudgedCommand, JudgedEffect, Judgement, Risk, Verdict,
};

use crate::{
    Policy,
    finding::{Cause, Effect, Finding, Stage, hazard},
    rule::{Fit, Rule},
    scope::{Place, Scope},
    text::shown,
};

/// The decision on one effect, or on a command that has none.
#[derive(Clone, Copy)]
struct Decision<'a> {
    verdict: Verdict,
    rule: Option<&'a Rule>,
    risk: Risk,
    finding: &'a Finding,
    effect: Option<&'a Effect>,
}

impl Decision<'_> {
    fn catch_all(&self) -> bool {
        self.rule.is_some_and(Rule::is_catch_all)
    }

    /// Of equal verdicts, the one that says most explains the whole.
    fn weight(&self) -> impl Ord + use<> {
        (self.verdict, !self.catch_all(), self.risk, self.rule.is_some())
    }
}

fn strictest<'a>(decisions: &[Decision<'a>]) -> Option<Decision<'a>> {
    decisions.iter().rev().max_by_key(|decision| decision.weight()).copied()
}

impl Policy {
    pub(crate) fn judge(
        &self,
        scope: &Scope,
        stage: Stage,
        findings: &[Finding],
        problem: Option<&str>,
    ) -> Judgement {
        let mut commands = Vec::with_capacity(findings.len());
        let mut all = Vec::new();
        for finding in findings {
            let decisions = self.decide(scope, stage, finding);
            let Some(worst) = strictest(&decisions) else { continue };
            let effects = decisions.iter().filter_map(|decision| {
                let effect = decision.effect?;
                let target = Some(shown(&effect.target)).filter(|target| !target.is_empty());
                Some(JudgedEffect { kind: effect.kind, target, verdict: decision.verdict })
            });
            commands.push(JudgedCommand {
                argv: finding.argv.iter().map(|word| shown(word)).collect(),
                verdict: worst.verdict,
                rule: worst.rule.map(|rule| rule.name.clone()),
                effects: effects.collect(),
            });
            all.extend(decisions);
        }
        let Some(worst) = strictest(&all) else { return Judgement::default() };
        let mut stopped = all.iter().filter(|decision| decision.verdict.stops());
        Judgement {
            verdict: worst.verdict,
            rule: worst.rule.map(|rule| rule.name.clone()),
            reason: reason(&worst, problem),
            risk: stopped.clone().map(|decision| decision.risk).max().unwrap_or_default(),
            catch_all: worst.verdict.stops() && stopped.all(Decision::catch_all),
            commands,
        }
    }

    fn decide<'a>(
        &'a self,
        scope: &Scope,
        stage: Stage,
        finding: &'a Finding,
    ) -> Vec<Decision<'a>> {
        let rules = self.rules.iter().map(|rule| (rule, rule.concerns(finding, scope, stage)));
        let rules: Vec<_> = rules.filter(|(_, fit)| *fit != Fit::No).collect();
        // The first rule that surely fits, and whether one before it might stop the command.
        let first = |fits: &dyn Fn(&Rule) -> Fit| {
            let mut doubtful = false;
            for (rule, concerns) in &rules {
                match fits(rule).min(*concerns) {
                    Fit::Yes => return (Some(*rule), doubtful),
                    Fit::Maybe => doubtful |= Verdict::from(rule.action).stops(),
                    Fit::No => {}
                }
            }
            (None, doubtful)
        };
        let decision = |rule: Option<&'a Rule>, effect, place, unseen: bool| {
            let verdict = rule.map_or(Verdict::Allow, |rule| rule.action.into());
            let risk = rule.and_then(|rule| rule.risk).unwrap_or_else(|| risk(effect, place));
            if unseen && verdict == Verdict::Allow && stage == Stage::Text && !self.off {
                Decision { verdict: Verdict::Defer, rule: None, risk, finding, effect }
            } else {
                Decision { verdict, rule, risk, finding, effect }
            }
        };
        let mut decisions = Vec::with_capacity(finding.effects.len() + 1);
        for effect in &finding.effects {
            let has_path = effect.kind.is_on_file() && !effect.target.is_empty();
            let place = has_path.then(|| scope.place(&effect.target));
            let is = |name| effect.kind == EffectKind::Hazard && effect.target == name;
            // A rule that allows everything was not written with unreadable text in mind.
            let skips_catch_all = is(hazard::UNPARSED) && !self.off;
            let (rule, doubtful) = first(&|rule| {
                let lenient = rule.is_catch_all() && !Verdict::from(rule.action).stops();
                if skips_catch_all && lenient {
                    Fit::No
                } else {
                    rule.decides(finding, effect, place, scope)
                }
            });
            let unseen = doubtful || is(hazard::UNSEEN_CODE) || finding.unseen;
            decisions.push(decision(rule, Some(effect), place, unseen));
        }
        if finding.effects.iter().all(|effect| effect.cause == Cause::Context) || finding.unseen {
            let (rule, doubtful) = first(&Rule::decides_bare_command);
            decisions.push(decision(rule, None, None, doubtful || finding.unseen));
        }
        decisions
    }
}

fn risk(effect: Option<&Effect>, place: Option<Place>) -> Risk {
    let contained = matches!(place, Some(Place::Workspace | Place::Scratch));
    match effect.map(|effect| effect.kind) {
        None | Some(EffectKind::Read | EffectKind::Create) => Risk::Low,
        Some(EffectKind::Write) if contained || place == Some(Place::WorkspaceRoot) => Risk::Low,
        Some(EffectKind::Delete) if contained => Risk::Medium,
        Some(EffectKind::Run | EffectKind::Network) => Risk::Medium,
        Some(EffectKind::Write | EffectKind::Delete | EffectKind::Hazard) => Risk::High,
    }
}

fn reason(decision: &Decision, problem: Option<&str>) -> String {
    if decision.verdict == Verdict::Allow {
        return String::new();
    }
    let subject = match decision.finding.argv.join(" ") {
        line if line.is_empty() => "This".into(),
        line => format!("`{}`", brief(&line)),
    };
    let Some(rule) = decision.rule else {
        return format!(
            "{subject} depends on values that its text does not show, so each process is judged \
             as it starts."
        );
    };
    let (kind, target) = decision
        .effect
        .map_or((EffectKind::Run, String::new()), |effect| (effect.kind, brief(&effect.target)));
    let does = match kind {
        EffectKind::Hazard if target == hazard::UNPARSED => {
            format!("cannot be checked ({}) and ", problem.unwrap_or("it does not parse"))
        }
        _ if target.is_empty() => String::new(),
        EffectKind::Hazard | EffectKind::Run => String::new(),
        EffectKind::Network => format!("connects to {target} and "),
        _ => format!("would {} {target} and ", kind.as_str()),
    };
    let (outcome, advice) = match decision.verdict {
        Verdict::Deny => ("is denied by", "Do not work around it; tell the user if it is needed."),
        _ => ("needs approval under", "Tell the user why it is needed, or do without it."),
    };
    let advice = rule.message.as_deref().unwrap_or(advice).trim_end();
    format!("{subject} {does}{outcome} the rule `{}`. {advice}", rule.name)
}

fn brief(text: &str) -> String {
    let cut = text.floor_char_boundary(200);
    shown(&text[..cut]) + if cut < text.len() { "…" } else { "" }
}
