//! Shell text in a sandbox: an automation's command, and Belljar's own steps.

use belljar_protocol::{
    Error, Result, Seconds,
    bash::{BashExec, BashOutput, CommandStatus},
};
use belljar_sandbox::redacted;

use super::Job;
use crate::template::render;

/// Of each stream.
const MAX_OUTPUT: usize = 16_000;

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
        let ran = self.attend(self.execute(self.sandbox(), command, &env)).await?;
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
        match self.attend(self.execute(sandbox, script, env)).await? {
            Ran { code: Some(0), stdout, .. } => Ok(stdout.trim().into()),
            Ran { stderr, .. } => {
                Err(Error::failed(format_args!("cannot {what}: {}", stderr.trim())))
            }
        }
    }

    async fn execute(&self, sandbox: &str, command: &str, env: &[(&str, String)]) -> Result<Ran> {
        let limit = Seconds(self.time_limit().0);
        let exec = BashExec {
            command: command.into(),
            session_id: None,
            exec_dir: None,
            env: env.iter().map(|(name, value)| ((*name).into(), Some(value.clone()))).collect(),
            async_mode: false,
            timeout: None,
            hard_timeout: Some(limit),
            max_output_length: MAX_OUTPUT as u64,
        };
        let first = self.manager.call(sandbox, exec).await?.data;
        let (mut stdout, mut stderr) =
            (first.stdout.unwrap_or_default(), first.stderr.unwrap_or_default());
        let (mut info, mut offset, mut stderr_offset) =
            (first.command, first.offset, first.stderr_offset);
        // The call answers early when a person is asked.
        while info.status == CommandStatus::Running {
            let read = BashOutput {
                session_id: first.session_id.clone(),
                command_id: Some(info.command_id),
                offset,
                stderr_offset,
                wait: true,
                wait_timeout: limit,
            };
            let more = self.manager.call(sandbox, read).await?.data;
            for (kept, added) in [(&mut stdout, &more.stdout), (&mut stderr, &more.stderr)] {
                kept.push_str(added);
                kept.drain(..kept.ceil_char_boundary(kept.len().saturating_sub(MAX_OUTPUT)));
            }
            (offset, stderr_offset) = (more.offset, more.stderr_offset);
            info = more.command.ok_or_else(|| Error::failed("the sandbox lost the command"))?;
        }
        let timed_out = info.status == CommandStatus::TimedOut;
        Ok(Ran { stdout, stderr, code: info.exit_code, timed_out })
    }
}
