//! `belljar image`.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use belljar_protocol::ByteSize;
use belljar_sandbox::{ImageInfo, Manager};

use crate::{listing, progress, terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Fetch images from their registries, or bring them up to date, and print their ids
    Pull {
        /// Such as python:3.12-slim
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Add the images in what `docker save` wrote, or in an OCI layout, and print their names
    Load {
        /// A tar file, also with gzip or zstd, or a folder [default: standard input]
        archive: Option<PathBuf>,
        /// Name its only image this
        #[arg(long)]
        name: Option<String>,
    },
    /// List images
    #[command(visible_alias = "list")]
    Ls {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove images; sandboxes and templates keep theirs
    Rm {
        /// Names or ids
        #[arg(required = true)]
        images: Vec<String>,
    },
}

pub async fn run(manager: &Manager, command: Command) -> Result<()> {
    let mut out = io::stdout();
    match command {
        Command::Pull { names } => {
            for name in names {
                let image =
                    progress::of_creation(manager, manager.pull_image(name.parse()?)).await?;
                writeln!(out, "{}", image.id)?;
            }
        }
        Command::Load { archive, name } => {
            let archive = match archive.filter(|path| path.as_os_str() != "-") {
                Some(path) => File::open(&path).with_context(|| path.display().to_string())?,
                None if io::stdin().is_terminal() => bail!("name an archive, or pipe one in"),
                None => io::stdin().as_fd().try_clone_to_owned()?.into(),
            };
            for loaded in
                manager.load_images(archive, name.map(|name| name.parse()).transpose()?)?
            {
                if loaded.names.is_empty() {
                    writeln!(out, "{}", loaded.image.id)?;
                }
                loaded.names.iter().try_for_each(|name| writeln!(out, "{name}"))?;
            }
        }
        Command::Ls { json: true } => terminal::write_json(&mut out, &manager.images())?,
        Command::Ls { json: false } => {
            let heading = ["NAME", "ID", "SIZE", "LAST USED", "USERS"];
            listing::table(&mut out, heading, manager.images().iter().flat_map(rows))?;
        }
        Command::Rm { images } => {
            for image in images {
                if let Some(left) = manager.remove_image(&image)?.filter(|it| it.names.is_empty()) {
                    let users = left.used_by.join(", ");
                    terminal::tell(format_args!("the files of {image} stay for: {users}"));
                }
            }
        }
    }
    Ok(())
}

fn rows(image: &ImageInfo) -> Vec<[String; 5]> {
    let names = image.names.iter().map(String::as_str).chain(image.names.is_empty().then_some("-"));
    let row = |name: &str| {
        let (size, age) = (ByteSize(image.bytes).rounded(), listing::age(image.used_at) + " ago");
        [name.into(), image.id.short().into(), size, age, image.used_by.len().to_string()]
    };
    names.map(row).collect()
}
