//! Makes an action a step: a checkpoint comes first, or else a person is asked.

use std::rc::Rc;

use belljar_protocol::{
    Code, Error, Info, Operation, Shape, Subject, bash,
    guard::{Pass, Process, Report},
    shell,
    wire::Body,
};
use http::Response;
use http_body_util::BodyExt;
use rustix::process::Pid;
use tokio::sync::oneshot;

use super::{Action, Guard};
use crate::tracker::{Kind, Plan, Step};

const INPUTS: &[&str] = &[bash::BashWrite::INFO.name, shell::ShellWrite::INFO.name];

/// What a call's step is named. A command has none, as it plans its own.
pub fn step_title(name: &str, subject: Subject<'_>) -> Option<String> {
    match subject {
        Subject::Script(_) | Subject::Cell(_) | Subject::Program(_) => None,
        Subject::Files(files) => {
            Some(files.iter().fold(name.to_owned(), |title, (_, path)| title + " " + path))
        }
        _ => Some(name.into()),
    }
}

/// Whether a call writes no file but those that its title names.
fn only_browses(name: &str) -> bool {
    matches!(name.split_once('.'), Some(("browser" | "desktop", what)) if what != "record")
}

impl Guard {
    /// Begins the step of a call that may change something, unless it runs a command.
    pub async fn before_call(
        self: &Rc<Self>,
        name: &str,
        title: Option<String>,
        pass: Option<Pass>,
    ) -> Result<Option<Step>, Error> {
        let number = pass.filter(|pass| pass.is_step).map(|pass| pass.action);
        let (Some(tracker), Some(title), Some(_)) = (self.tracker(), title, number) else {
            return Ok(None);
        };
        if INPUTS.contains(&name) {
            tracker.before_input().await;
            return Ok(None);
        }
        if name == shell::ShellAttach::INFO.name {
            // Each command typed there asks for itself.
            return Ok(tracker.begin(Plan::new(Kind::Program, number, "a terminal")).await.ok());
        }
        let action = Action::nameless(self);
        action.stand_for(pass);
        let kind = if title == name && only_browses(name) { Kind::Browse } else { Kind::Call };
        let begun = action.begin(Plan::new(kind, number, &title)).await;
        Ok(begun.map_err(|reason| Error::new(Code::Forbidden, reason))?.map(|(step, _)| step))
    }

    /// A duplex call's step lasts for as long as its answer.
    pub async fn after_call(
        &self,
        info: Info,
        step: Option<Step>,
        answer: Result<Response<Body>, Error>,
    ) -> Result<Response<Body>, Error> {
        if let Some(step) = step.filter(|_| info.shape == Shape::Duplex) {
            let (alive, over) = oneshot::channel::<()>();
            tokio::task::spawn_local(async move { drop((over.await, step)) });
            let keep = move |frame| {
                let _ = &alive;
                frame
            };
            return Ok(answer?.map(|body| body.map_frame(keep).boxed_unsync()));
        }
        if let Some(tracker) = self.tracker() {
            tracker.caught_up().await;
        }
        answer
    }
}

#[derive(Default)]
pub enum Stage {
    #[default]
    None,
    /// It has yet to pass [`Action::clearance`].
    Planned(Plan),
    /// `divides` tells whether the commands that it starts are steps too.
    Begun {
        _step: Step,
        divides: bool,
    },
    Ended,
}

impl Action {
    /// Begins a command's step, unless it has to wait for someone first.
    pub async fn plan(&self, kind: Kind, title: &str) {
        let Some(tracker) = self.guard.tracker() else { return };
        let plan = Plan::new(kind, self.number(), title);
        let begun = if self.is_held() { None } else { tracker.begin(plan.clone()).await.ok() };
        let begun = begun.map(|_step| Stage::Begun { _step, divides: kind == Kind::Program });
        self.stage.replace(begun.unwrap_or(Stage::Planned(plan)));
    }

    /// The error is the reason why the editor may not start.
    pub async fn begin_editing(&self, title: &str) -> Result<Option<Step>, String> {
        let begun = self.begin(Plan::new(Kind::Editor, self.number(), title)).await?;
        Ok(begun.map(|(step, _)| step))
    }

    pub(super) async fn begin_planned(&self) -> Result<(), String> {
        let plan = match &*self.stage.borrow() {
            Stage::Planned(plan) => plan.clone(),
            _ => return Ok(()),
        };
        let is_program = plan.kind == Kind::Program;
        if let Some((_step, saved)) = self.begin(plan).await? {
            // Whoever let it run without a checkpoint is not asked again for each of its commands.
            self.stage.replace(Stage::Begun { _step, divides: is_program && saved });
        }
        Ok(())
    }

    /// Also tells whether it got its checkpoint. The error is the reason why it may not begin.
    async fn begin(&self, plan: Plan) -> Result<Option<(Step, bool)>, String> {
        let Some(tracker) = self.guard.tracker() else { return Ok(None) };
        let error = match tracker.begin(plan.clone()).await {
            Ok(step) => return Ok(Some((step, true))),
            Err(error) => error,
        };
        let question = self.guard.ask(|ticket| Report::Unsaved {
            ticket,
            action: self.number(),
            subject: plan.title.clone(),
            reason: error.to_string(),
            waits: !plan.kind.is_call(),
        });
        self.decision(question).await?;
        Ok(Some((tracker.begin_unsaved(plan), false)))
    }

    /// For a process that the policy lets start.
    pub(super) async fn before_exec(&self, process: &Process) -> Result<(), String> {
        let divides = match *self.stage.borrow() {
            // Typed into a shell.
            Stage::None => self.number().is_some(),
            Stage::Begun { divides, .. } => divides,
            Stage::Planned(_) | Stage::Ended => false,
        };
        let plan = self
            .guard
            .tracker()
            .and_then(|tracker| tracker.executes(process, self.number(), divides));
        if let (Some(plan), Some(pid)) = (plan, Pid::from_raw(process.pid))
            && let Some((step, _)) = self.begin(plan).await?
        {
            step.follow(pid);
        }
        Ok(())
    }
}
