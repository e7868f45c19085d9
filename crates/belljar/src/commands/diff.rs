//! `belljar diff`.

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::Result;
use belljar_sandbox::{Manager, PatchStyle};

use crate::{
    changes::{self, Place},
    colour,
    terminal::{self, printable},
};

#[derive(clap::Args)]
pub struct Args {
    /// A step, or A..B for what differs between two checkpoints, or A.. for up to now [default: the
    /// last step]
    #[arg(value_name = "STEP")]
    step: Option<String>,
    /// Only what is at or below these paths
    #[arg(last = true)]
    paths: Vec<PathBuf>,
    /// All that the last run changed
    #[arg(long, conflicts_with = "step")]
    run: bool,
    /// All that an agent's last turn changed
    #[arg(long, conflicts_with_all = ["step", "run"])]
    turn: bool,
    /// List the paths, without their contents
    #[arg(long, visible_alias = "stat", group = "form")]
    summary: bool,
    /// Print a patch for `git apply`, with binary files
    #[arg(long, group = "form")]
    patch: bool,
    /// List the paths as JSON
    #[arg(long, group = "form")]
    json: bool,
    #[command(flatten)]
    place: Place,
}

pub async fn run(manager: &Manager, args: Args) -> Result<()> {
    let workspace = args.place.workspace(manager)?;
    let mut selection =
        changes::selection(&workspace, args.step.as_deref(), args.run, &args.paths)?;
    if args.turn {
        selection = changes::last_turn(manager, &workspace, selection).await?;
    }
    let mut timeline = manager.timeline(&workspace).await?;
    let mut out = BufWriter::new(io::stdout().lock());
    let blame = |error| changes::blame("STEP", error);
    if args.json {
        terminal::write_json(&mut out, &timeline.changes(&selection).map_err(blame)?)?;
    } else if args.summary {
        let changes = timeline.changes(&selection).map_err(blame)?;
        changes::list(&mut out, &changes, changes::WORDS, usize::MAX)?;
        writeln!(out, "{}", changes::counted(changes.counts))?;
    } else {
        show(&mut out, args.patch, |style, mut out| {
            Ok(timeline.write_patch(&selection, style, &mut out).map_err(blame)??)
        })?;
    }
    Ok(out.flush()?)
}

/// Has `write` make a diff for standard output.
pub fn show(
    out: &mut impl Write,
    for_git: bool,
    write: impl FnOnce(PatchStyle, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let style = if for_git { PatchStyle::ForGit } else { PatchStyle::ForPeople };
    let colour = terminal::likes_colour();
    match io::stdout().is_terminal() {
        true => write(style, &mut Shown { out, line: Vec::new(), in_hunk: false, colour }),
        false => write(style, out),
    }
}

/// Colours a diff, and keeps a file's content from steering the terminal.
struct Shown<W> {
    out: W,
    line: Vec<u8>,
    in_hunk: bool,
    colour: bool,
}

impl<W: Write> Write for Shown<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if self.line.pop_if(|last| *last == b'\n').is_some() {
                let line = String::from_utf8_lossy(&self.line);
                self.in_hunk = line.starts_with("@@") || self.in_hunk && !line.starts_with("diff ");
                let colour = match line.chars().next() {
                    _ if !self.in_hunk => colour::BOLD,
                    Some('@') => colour::CYAN,
                    Some('+') => colour::GREEN,
                    Some('-') => colour::RED,
                    _ => colour::PLAIN,
                };
                let text = line
                    .trim_end_matches('\r')
                    .split('\t')
                    .map(printable)
                    .collect::<Vec<_>>()
                    .join("\t");
                match self.colour {
                    true => writeln!(self.out, "{}", colour::paint(colour, &text))?,
                    false => writeln!(self.out, "{text}")?,
                }
                self.line.clear();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
