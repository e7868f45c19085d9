//! Documents and web pages as Markdown. Parsers meet hostile files, so each conversion has a process
//! of its own, with bounds on its time, memory and output.

mod formats;
mod html;
mod notebook;
mod office;
mod pdf;
mod source;
mod tables;

use std::{
    io::{self, Read, Write},
    os::unix::process::ExitStatusExt,
    panic,
    process::Stdio,
    rc::Rc,
    time::Duration,
};

use belljar_protocol::{
    Code, Error, Reply, Result, Serves,
    companion::CONVERT,
    convert::{ConvertDocument, ConvertToMarkdown, Document, Parts, Source},
    wire,
};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncWriteExt, process::Command, sync::Semaphore, time::timeout};

use crate::routes::Routes;

/// Below the time after which AIO's clients give up on a call.
const MAX_TIME: Duration = Duration::from_secs(55);
const MAX_MEMORY: u64 = 1 << 30;
const MAX_MARKDOWN: usize = 16 << 20;

static WORKERS: Semaphore = Semaphore::const_new(4);

#[derive(Serialize, Deserialize)]
enum Job {
    Load(Source, Parts),
    Html { html: String, address: String },
}

pub fn register(routes: &mut Routes) {
    routes.json(&Rc::new(()), async |_, call: ConvertToMarkdown| {
        let document = run(Job::Load(call.source()?, Parts::default())).await?;
        Ok(Reply::ok(document.markdown).with_hint(document.warning))
    });
    routes.json(&Rc::new(()), async |_, call: ConvertDocument| {
        run(Job::Load(Source::File(call.path), call.parts)).await.map(Reply::ok)
    });
}

/// Relative links are resolved against `address`, the page's URL.
pub async fn html_to_markdown(html: String, address: String) -> Result<String> {
    Ok(run(Job::Html { html, address }).await?.markdown)
}

async fn run(job: Job) -> Result<Document> {
    let _turn = WORKERS.acquire().await.map_err(Error::failed)?;
    let mut command = Command::new("/proc/self/exe");
    command.arg(CONVERT).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut worker = crate::start::aside(move || command.kill_on_drop(true).spawn())
        .await
        .map_err(|error| Error::failed(format_args!("the converter cannot start: {error}")))?;
    let mut input = worker.stdin.take().expect("piped");
    let ended = timeout(MAX_TIME, async {
        // If it has died, its output says why.
        input.write_all(&wire::to_json(&job)).await.ok();
        drop((input, job));
        worker.wait_with_output().await
    });
    let ended = ended.await.map_err(|_| {
        Error::refused(format_args!("the conversion was stopped after {} s", MAX_TIME.as_secs()))
    })?;
    let ended = ended.map_err(Error::failed)?;
    let said = String::from_utf8_lossy(&ended.stderr);
    match serde_json::from_slice::<Result<Document>>(&ended.stdout) {
        // The guest tells a process there why its connection was refused.
        Ok(result) => result.map_err(|error| {
            let reason = said.lines().find_map(|line| line.strip_prefix("belljar: "));
            reason.map_or(error, Error::refused)
        }),
        Err(_) if said.contains("memory allocation of") => Err(Error::new(
            Code::TooLarge,
            format_args!("the conversion needs more memory than its {} GiB", MAX_MEMORY >> 30),
        )),
        Err(_) if said.contains("overflowed its stack") => {
            Err(Error::refused("the document is nested too deeply to be read"))
        }
        Err(_) if ended.status.signal() == Some(Signal::KILL.as_raw()) => Err(Error::new(
            Code::TooLarge,
            "the converter was killed, most likely at the sandbox's memory limit (limits.memory)",
        )),
        Err(_) => Err(Error::refused(format_args!("the converter crashed ({})", ended.status))),
    }
}

/// Reads a job from standard input, and writes its result to standard output.
pub fn work() -> io::Result<()> {
    let limit = getrlimit(Resource::Data).current.unwrap_or(u64::MAX).min(MAX_MEMORY);
    setrlimit(Resource::Data, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let job: Job = serde_json::from_slice(&input)?;
    drop(input);

    panic::set_hook(Box::new(|_| {}));
    let result = panic::catch_unwind(|| match job {
        Job::Load(source, parts) => formats::convert(&source::load(source)?, &parts),
        Job::Html { html, address } => html::convert(&html, Some(&address)),
    });
    let result = match result {
        Ok(Ok(document)) if document.markdown.len() > MAX_MARKDOWN => Err(Error::new(
            Code::TooLarge,
            format_args!(
                "the Markdown is over {} MiB; the editor's `view` can read a range of pages or rows",
                MAX_MARKDOWN >> 20
            ),
        )),
        Ok(result) => result,
        Err(_) => Err(Error::refused("the document is damaged, or in a form that cannot be read")),
    };
    io::stdout().write_all(&wire::to_json(&result))?;
    io::stdout().flush()
}
