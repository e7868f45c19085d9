//! Builds the guest and its companion as static executables, which run in any image,
//! for `main.rs` to embed.

use std::{env, path::PathBuf, process::Command};

fn main() {
    let variable = |name| env::var(name).expect("cargo sets it");
    let target = variable("TARGET");
    let profile = if variable("PROFILE") == "release" { "guest" } else { "guest-dev" };
    // Above `<profile>/build/<package>/out`, so that checks, builds and tests share one build.
    let out = PathBuf::from(variable("OUT_DIR"));
    let folder = out.ancestors().nth(4).unwrap_or(&out).join("embedded");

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
