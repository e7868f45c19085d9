//! The start of a guest that something else confines: a container, or nothing at all.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use belljar_linux::{Step, descriptors, gate, seccomp::Filter};
use belljar_protocol::{
    Error, Result,
    control::{Contained, GuestConfig, IMAGE_PATH, Startup},
};
use rustix::{
    process::{self, DumpableBehavior},
    stdio,
};

use crate::{lifecycle, placement};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn main() -> ExitCode {
    let renamed = placement::shed_secret_name();
    let taken = take_stream().inspect_err(|error| eprintln!("the guest cannot start: {error}"));
    let Ok((input, output)) = taken else { return ExitCode::FAILURE };
    let answer = |message: &Startup| _ = (&output).write_all(&Startup::encode(message));
    let serve = || {
        let mut config: GuestConfig = Startup::decode(&mut &input).map_err(Error::unavailable)?;
        renamed.map_err(Error::unavailable)?;
        placement::check_mounts(&config.host_folders)?;
        prepare(&mut config)?;
        lifecycle::run(config, [&input, &output], || answer(&Startup::Ready))
    };
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            answer(&Startup::Failed(error));
            ExitCode::FAILURE
        }
    }
}

/// Nothing that is printed by mistake then reaches the stream.
fn take_stream() -> io::Result<(File, File)> {
    descriptors::close_inherited()?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let input = stdio::stdin().try_clone_to_owned()?;
    let output = stdio::stdout().try_clone_to_owned()?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&nothing)?;
    stdio::dup2_stdout(&nothing)?;
    Ok((input.into(), output.into()))
}

fn prepare(config: &mut GuestConfig) -> Result<()> {
    let mut contained =
        config.contained.take().ok_or_else(|| Error::unavailable("the guest expected a jail"))?;
    contained.places.clone().adopt();
    rustix::thread::set_name(c"belljar-guest").ok();
    let git_settings = contained.places.in_run("gitconfig");
    contained.files.insert(git_settings.clone(), config.git_settings.clone());
    config.env.entry("GIT_CONFIG_SYSTEM".into()).or_insert(git_settings);
    add_image_variables(config);
    furnish(&mut contained).and_then(|()| confine(config)).map_err(Error::unavailable)?;
    check_gate(&contained)?;
    config.contained = Some(contained);
    Ok(())
}

fn add_image_variables(config: &mut GuestConfig) {
    let image_path = env::var("PATH").unwrap_or(SYSTEM_PATH.into());
    if let Some(path) = config.env.get_mut("PATH") {
        let entries = path.split(':').map(|it| if it == IMAGE_PATH { &image_path } else { it });
        *path = entries.collect::<Vec<_>>().join(":");
    }
    let own = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    // A kubelet tells every container where its API server is.
    let own = own.filter(|(name, _)| !name.starts_with("KUBERNETES_"));
    for (name, value) in own.chain([("LANG".into(), "C.UTF-8".into())]) {
        config.env.entry(name).or_insert(value);
    }
}

fn furnish(contained: &mut Contained) -> belljar_linux::Result<()> {
    for (path, text) in std::mem::take(&mut contained.files) {
        // The last start's workload may have left a pipe there.
        fs::remove_file(&path).ok();
        (Path::new(&path).parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::write(&path, text))
            .step(|| format!("write {path}"))?;
    }
    Ok(())
}

fn confine(config: &GuestConfig) -> belljar_linux::Result<()> {
    rustix::thread::set_no_new_privs(true).step(|| "give up gaining privileges")?;
    let files_belong_to_root = process::geteuid().is_root() && !config.host_folders.is_empty();
    Filter::sandbox(files_belong_to_root).install().step(|| "install the seccomp filter")
}

/// gVisor cannot gate.
fn check_gate(contained: &Contained) -> Result<()> {
    match contained.exec_gate.then(gate::probe) {
        Some(Err(error)) if error.raw_os_error() == Some(libc::EBUSY) => Err(Error::unavailable(
            "the exec gate cannot be set up below another seccomp listener, such as that of \
             another Belljar sandbox",
        )),
        Some(Err(error)) => Err(Error::unavailable(format_args!(
            "the exec gate cannot be set up, as this runtime's kernel lacks seccomp's user \
             notification ({error}); to do without it, set exec_gate = false for the runtime"
        ))),
        _ => Ok(()),
    }
}
