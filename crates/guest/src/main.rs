//! All that runs inside a sandbox. It never knows keys, the database or other sandboxes.
//!
//! The guest is the sandbox's first process and has one thread for events; whatever may block on a
//! file runs on the blocking pool.

mod bash;
mod checks;
mod code;
mod companion;
mod contained;
mod context;
mod editors;
mod files;
mod git_guard;
mod guard;
mod handover;
mod hide;
mod hub;
mod image;
mod lifecycle;
mod limits;
mod network;
mod placement;
mod process_tree;
mod pty;
mod relay;
mod routes;
mod saved;
mod scratch;
mod service;
mod shell;
mod spool;
mod sudo;
mod tracker;
mod truncate;
mod usage;
mod warden;
mod workload;

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::AsFd,
    process::ExitCode,
};

use belljar_linux::{
    descriptors,
    jail::{Jail, Side},
    sparse,
};
use belljar_protocol::{
    Error, Result,
    control::{
        GIT_SETTINGS, GuestConfig, Startup,
        handover::{GIVE, TAKE},
    },
    wire,
};

fn main() -> ExitCode {
    if let Some(code) = sudo::main() {
        return code;
    }
    // Before Linux 6.4 rustix reads this from /proc, which an undumpable process may not do.
    std::hint::black_box(rustix::param::page_size());
    match std::env::args().nth(1).as_deref() {
        Some("contained") => return contained::main(),
        Some("warden") => {
            let ended = warden::main().inspect_err(|error| eprintln!("the warden failed: {error}"));
            return if ended.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        }
        Some(GIVE) => return handover::give(),
        Some(TAKE) => return handover::take(),
        _ => {}
    }
    match launch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(&Startup::Failed(error));
            ExitCode::FAILURE
        }
    }
}

/// Standard input is the stream to the owner.
fn launch() -> Result<()> {
    let read_instructions = || -> io::Result<(_, (Jail, Vec<String>))> {
        descriptors::close_inherited()?;
        let mut stream = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let instructions = Startup::decode(&mut stream)?;
        Ok((stream, instructions))
    };
    let (mut stream, (jail, hidden)) = read_instructions().map_err(Error::unavailable)?;
    jail.cgroup.memory.iter().for_each(|folder| limits::adopt_group(folder));
    match jail.enter(|| hide::start(&hidden)).map_err(Error::unavailable)? {
        Side::Launcher(first) => report(&Startup::Cloned(first.as_raw_pid())),
        Side::Inside(layers) => {
            if let Some(layers) = layers {
                tracker::LAYERS.get_or_init(|| layers);
            }
            image::set_root(jail.is_image);
            let needs_warden = jail.shares_processes;
            drop(jail);
            // Started from a descriptor, it would go by that number.
            rustix::thread::set_name(c"belljar-guest").ok();
            let config: GuestConfig = Startup::decode(&mut stream).map_err(Error::unavailable)?;
            fs::write(GIT_SETTINGS, &config.git_settings).map_err(Error::unavailable)?;
            if needs_warden {
                stream = warden::split(&config.host_folders, stream).map_err(Error::unavailable)?;
            }
            lifecycle::run(config, [&stream, &stream], || report(&Startup::Ready))?;
        }
    }
    Ok(())
}

/// One write, as the launcher and the guest share the pipe.
fn report(message: &Startup) {
    let mut line = wire::to_json(message);
    line.push(b'\n');
    io::stderr().write_all(&line).ok();
}
