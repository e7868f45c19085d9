//! Builds what the binary embeds: the console, and the guest and its companion as static
//! executables, which run in any image.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

const CONSOLE: &str = "../../console";
const PACKAGES: [&str; 3] = ["package.json", "package-lock.json", ".npmrc"];
const SOURCES: [&str; 3] = ["build.mjs", "tsconfig.json", "src"];

fn main() {
    let variable = |name| env::var(name).expect("cargo sets it");
    let target = variable("TARGET");
    let profile = if variable("PROFILE") == "release" { "guest" } else { "guest-dev" };
    // Above `<profile>/build/<package>/out`, so that checks, builds and tests share one build.
    let out = PathBuf::from(variable("OUT_DIR"));
    let folder = out.ancestors().nth(4).unwrap_or(&out).join("embedded");

    let files = console(&folder.join("console"))
        .unwrap_or_else(|error| panic!("the console did not build: {error}"));
    fs::write(out.join("console.rs"), files).expect("OUT_DIR can be written");

    let status = Command::new(variable("CARGO"))
        .args([
            "build",
            "--locked",
            "--package",
            "belljar-guest",
            "--package",
            "belljar-companion",
            "--target",
            &target,
            "--profile",
            profile,
        ])
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // At a fixed address the guest needs no relocations, so sandboxes share more of its pages.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be started");
    assert!(
        status.success(),
        "the guest did not build; it needs a static C library (libc6-dev or glibc-static)"
    );

    println!("cargo::rustc-env=BELLJAR_EMBEDDED={}", folder.join(target).join(profile).display());
    let crates = ["../companion", "../guest", "../linux", "../protocol"];
    for input in crates.into_iter().chain(["../../Cargo.toml", "../../Cargo.lock"]) {
        println!("cargo::rerun-if-changed={input}");
    }
}

/// Builds a copy in `folder`, so that the source tree stays as it is. Returns its files, as Rust.
fn console(folder: &Path) -> io::Result<String> {
    fs::create_dir_all(folder)?;
    // A check and a build can run at once.
    let lock = fs::File::create(folder.join("lock"))?;
    lock.lock()?;
    let (installed, built) = (folder.join("installed"), folder.join("built"));
    for (inputs, stale) in [(PACKAGES, vec![&installed, &built]), (SOURCES, vec![&built])] {
        for input in inputs {
            println!("cargo::rerun-if-changed={CONSOLE}/{input}");
            if mirror(&Path::new(CONSOLE).join(input), &folder.join(input))? {
                stale.iter().for_each(|stamp| _ = fs::remove_file(stamp));
            }
        }
    }
    let install = ["npm", "ci", "--omit=dev", "--prefer-offline"];
    for (stamp, command) in [(installed, &install[..]), (built, &["node", "build.mjs", "dist"])] {
        if !stamp.exists() {
            run(command, folder)?;
            fs::write(stamp, "")?;
        }
    }
    let mut files = String::new();
    for entry in fs::read_dir(folder.join("dist"))? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default();
        files += &format!("({name:?}, include_bytes!({path:?})),");
    }
    Ok(format!("&[{files}]"))
}

/// Copies the files that differ, and tells whether any did.
fn mirror(from: &Path, to: &Path) -> io::Result<bool> {
    if from.is_dir() {
        fs::create_dir_all(to)?;
        let mut old = fs::read_dir(to)?.flatten();
        let is_outdated = old.any(|entry| !from.join(entry.file_name()).exists());
        if is_outdated {
            fs::remove_dir_all(to).and_then(|()| fs::create_dir(to))?;
        }
        return fs::read_dir(from)?.try_fold(is_outdated, |changed, entry| {
            let name = entry?.file_name();
            Ok(mirror(&from.join(&name), &to.join(&name))? || changed)
        });
    }
    let named = |error| io::Error::other(format!("{}: {error}", from.display()));
    let content = fs::read(from).map_err(named)?;
    if fs::read(to).is_ok_and(|old| old == content) {
        return Ok(false);
    }
    fs::write(to, content).map(|()| true)
}

fn run(command: &[&str], folder: &Path) -> io::Result<()> {
    let status = Command::new(command[0]).args(&command[1..]).current_dir(folder).status();
    let problem = match status {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => format!("`{}` failed ({status})", command.join(" ")),
        Err(error) => format!("cannot start `{}` ({error})", command[0]),
    };
    Err(io::Error::other(format!("{problem}; it needs Node.js 18 or later, with npm")))
}
