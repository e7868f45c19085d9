//! Shell text in a sandbox: an automation's command, and Belljar's own steps.

use std::time::Duration;

use belljar_protocol::{
    Code, Error, Result, Seconds,
    bash::{BashExec, BashOutput, BashOutputResult, CommandStatus},
};
use belljar_sandbox::redacted;
use tokio::time::sleep;

use super::Job;
use crate::template::render;

/// Of each stream.
const MAX_OUTPUT: usize = 16_000;
const RETRY: Duration = Duration::from_secs(1);
/// In a row, of reads from a machine that does answer.
const MAX_FAILURES: u32 = 3;

pub struct Ran {
    stdout: String,
    stderr: String,
    code: Option<i32>,
    timed_out: bool,
}

impl Job {
    pub(super) async fn run_command(&mut self, command: &str) -> Result<()> {
        let env = self.definition.env.iter().map(|(name, it)| (&**name, render(it, &self.event)));
        let env: Vec<_> = env.collect();
        let session = self.manager.machine_of(self.sandbox())?.map(|_| self.record.run.id.clone());
        let ran = self.attend(self.execute(self.sandbox(), command, &env, session)).await?;
        let output = [ran.stdout.trim_end(), ran.stderr.trim_end()].join("\n");
        self.save(|record| {
            record.run.answer = Some(redacted(&output.trim_matches('\n').to_owned()));
            record.run.exit_code = ran.code;
        })?;
        match ran.code.unwrap_or(-1) {
            _ if ran.timed_out => Err(Error::failed("the command used up its time")),
            0 => Ok(()),
            code => Err(Error::failed(format_args!("the command exited with code {code}"))),
        }
    }

    /// One of Belljar's own scripts, which must succeed. Returns its standard output.
    pub(super) async fn step(
        &self,
        what: &str,
        sandbox: &str,
        script: &str,
        env: &[(&str, String)],
    ) -> Result<String> {
        match self.attend(self.execute(sandbox, script, env, None)).await? {
            Ran { code: Some(0), stdout, .. } => Ok(stdout.trim().into()),
            Ran { stderr, .. } => {
                Err(Error::failed(format_args!("cannot {what}: {}", stderr.trim())))
            }
        }
    }

    /// With a `session` that has run nothing else, the command is found again if its answer is lost.
    async fn execute(
        &self,
        sandbox: &str,
        command: &str,
        env: &[(&str, String)],
        session: Option<String>,
    ) -> Result<Ran> {
        let limit = Seconds(self.time_limit().0);
        let exec = BashExec {
            command: command.into(),
            session_id: session.clone(),
            exec_dir: None,
            env: env.iter().map(|(name, value)| ((*name).into(), Some(value.clone()))).collect(),
            async_mode: false,
            timeout: None,
            hard_timeout: Some(limit),
            max_output_length: MAX_OUTPUT as u64,
        };
        let mut seen = match (self.manager.call(sandbox, exec).await.map(|it| it.data), session) {
            (Ok(first), _) => BashOutputResult {
                session_id: first.session_id,
                stdout: first.stdout.unwrap_or_default(),
                stderr: first.stderr.unwrap_or_default(),
                offset: first.offset,
                stderr_offset: first.stderr_offset,
                command: Some(first.command),
            },
            (Err(lost), Some(session_id)) if lost.code == Code::Failed => {
                let (stdout, stderr, offset, stderr_offset, command) = Default::default();
                let nothing =
                    BashOutputResult { session_id, stdout, stderr, offset, stderr_offset, command };
                self.read_on(sandbox, nothing).await.map_err(|_| lost)?
            }
            (Err(error), _) => return Err(error),
        };
        loop {
            let info = seen.command.as_ref();
            let info = info.ok_or_else(|| Error::failed("the sandbox lost the command"))?;
            // The call answers early when a person is asked.
            if info.status != CommandStatus::Running {
                let (code, timed_out) = (info.exit_code, info.status == CommandStatus::TimedOut);
                return Ok(Ran { stdout: seen.stdout, stderr: seen.stderr, code, timed_out });
            }
            seen = self.read_on(sandbox, seen).await?;
        }
    }

    /// Adds to `seen` the command's next output, or its end.
    async fn read_on(&self, sandbox: &str, seen: BashOutputResult) -> Result<BashOutputResult> {
        let read = BashOutput {
            session_id: seen.session_id,
            command_id: seen.command.map(|it| it.command_id),
            offset: seen.offset,
            stderr_offset: seen.stderr_offset,
            wait: true,
            wait_timeout: Seconds(self.time_limit().0),
        };
        let mut more = self.read_patiently(sandbox, read).await?;
        for (kept, earlier) in [(&mut more.stdout, seen.stdout), (&mut more.stderr, seen.stderr)] {
            kept.insert_str(0, &earlier);
            kept.drain(..kept.ceil_char_boundary(kept.len().saturating_sub(MAX_OUTPUT)));
        }
        Ok(more)
    }

    /// Waits for the link to the sandbox's machine. A read is safe to repeat.
    async fn read_patiently(&self, sandbox: &str, read: BashOutput) -> Result<BashOutputResult> {
        let mut failures = 0;
        loop {
            let error = match self.manager.call(sandbox, read.clone()).await {
                Ok(reply) => return Ok(reply.data),
                Err(error) if matches!(error.code, Code::Failed | Code::Unavailable) => error,
                Err(error) => return Err(error),
            };
            let Some(machine) = self.manager.machine_of(sandbox)? else { return Err(error) };
            failures = if machine.catch_up().await.is_ok() { failures + 1 } else { 0 };
            if failures == MAX_FAILURES {
                return Err(error);
            }
            sleep(RETRY).await;
        }
    }
}
