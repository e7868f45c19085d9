use std::{
    io::{self, Write},
    time::Instant,
};

use anyhow::{Result, ensure};
use belljar_protocol::{
    frame::{self, Control, Frame},
    process::ProcessRun,
    sandbox::SandboxSpec,
};
use belljar_sandbox::{Check, Finding, Manager};
use futures_util::TryStreamExt;

pub async fn run(manager: &Manager) -> Result<u8> {
    let mut findings = manager.examine();
    findings.push(trial(manager).await.unwrap_or_else(|error| Finding {
        topic: "sandbox",
        check: Check::Bad,
        detail: format!("{error:#}"),
        remedy: None,
    }));

    let mut out = io::stdout().lock();
    for Finding { topic, check, detail, remedy } in &findings {
        let mark = match check {
            Check::Good => "ok",
            Check::Limited => "limited",
            Check::Bad => "FAILED",
        };
        writeln!(out, "{mark:8} {topic:16} {detail}")?;
        if let Some(remedy) = remedy {
            writeln!(out, "{:25} Remedy: {remedy}", "")?;
        }
    }
    Ok(findings.iter().any(|finding| finding.check == Check::Bad).into())
}

/// Starts a real sandbox and runs the configured shell in it.
async fn trial(manager: &Manager) -> Result<Finding> {
    let began = Instant::now();
    let id = manager.create_for_run(SandboxSpec::default(), false).await?.id;
    let shell = &manager.settings().sandbox.shell;
    let argv = [shell, "-c", "exit 0"].map(Into::into).into();
    let process = ProcessRun { argv, env: Default::default(), folder: None, terminal: None };
    let (_open, input) = frame::channel();
    let output = async {
        anyhow::Ok(
            frame::read(manager.open(&id, process, Some(input)).await?.into_body())
                .try_collect::<Vec<_>>()
                .await?,
        )
    }
    .await;
    let took = began.elapsed();
    manager.finish(&id).await;
    ensure!(
        output?.contains(&Frame::Control(Control::Exit(0))),
        "it starts, but cannot run {shell}; install it, or set sandbox.shell"
    );
    Ok(Finding::good("sandbox", format!("started and ran {shell} in {} ms", took.as_millis())))
}
