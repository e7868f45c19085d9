use std::{
    io::{self, Write},
    time::Instant,
};

use anyhow::{Result, ensure};
use belljar_protocol::{
    frame::{self, Control, Frame},
    process::ProcessRun,
    runtime::{RuntimeInfo, RuntimeKind, TABLE},
    sandbox::{SandboxInfo, SandboxSpec},
};
use belljar_sandbox::{Check, Finding, Manager};
use futures_util::TryStreamExt;

pub async fn run(manager: &Manager) -> Result<u8> {
    let examiner = manager.clone();
    let mut findings = tokio::task::spawn_blocking(move || examiner.examine()).await?;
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
    capabilities(&mut out, &manager.runtimes())?;
    Ok(findings.iter().any(|finding| finding.check == Check::Bad).into())
}

/// A column for each runtime, the default first.
fn capabilities(out: &mut impl Write, runtimes: &[RuntimeInfo]) -> io::Result<()> {
    let first = TABLE.iter().map(|row| row.name.len()).max().unwrap_or(0);
    writeln!(out)?;
    let mut line = |name: &str, cell: &dyn Fn(&RuntimeInfo) -> String| {
        let cells = runtimes.iter().map(|it| format!("{:1$}", cell(it), it.name.len().max(3)));
        writeln!(out, "{name:first$}  {}", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    line("RUNTIME", &|runtime| runtime.name.clone())?;
    TABLE.iter().try_for_each(|row| {
        line(row.name, &|it| {
            if it.capabilities.contains(&row.capability) { "yes" } else { "no" }.into()
        })
    })
}

/// Starts a real sandbox and runs the configured shell in it.
async fn trial(manager: &Manager) -> Result<Finding> {
    let began = Instant::now();
    let SandboxInfo { id, runtime, runtime_kind, image, .. } =
        manager.create_for_run(SandboxSpec::default(), false).await?;
    // These always have one, if only from the runtime's own settings.
    let is_container = matches!(runtime_kind, Some(RuntimeKind::Docker | RuntimeKind::Kubernetes));
    // In an image without bash, the guest makes do with `sh`.
    let shell = match manager.settings().sandbox.shell.as_str() {
        "bash" if image.is_some() || is_container => "sh",
        shell => shell,
    };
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
    Ok(Finding::good(
        "sandbox",
        format!("started and ran {shell} in {} ms, on {runtime}", took.as_millis()),
    ))
}
