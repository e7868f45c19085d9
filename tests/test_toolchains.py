"""The user's own programs work inside, without what is kept beside them."""

import os
import subprocess
import zipfile
from pathlib import Path

from inside import put, sh

SCRIPT = "#!/bin/sh\necho {}\n"


def on_path(belljar, *folders):
    entries = [str(belljar.folder / folder) for folder in folders]
    return {"PATH": ":".join([*entries, belljar.env["PATH"]])}


def test_cargo_tests_a_crate(belljar):
    real_home = Path.home()
    env = {
        "PATH": os.environ["PATH"],
        "CARGO_HOME": os.environ.get("CARGO_HOME", str(real_home / ".cargo")),
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(real_home / ".rustup")),
    }
    # Belljar's own build has put memchr in cargo's cache.
    manifest = '[package]\nname = "a"\nedition = "2024"\n[dependencies]\nmemchr = "2"\n'
    put(belljar, "projects/main/Cargo.toml", manifest)
    test = "#[test] fn finds() { assert_eq!(memchr::memchr(b'b', b\"ab\"), Some(1)); }"
    put(belljar, "projects/main/src/lib.rs", test)
    result = belljar.run("run", "--", "cargo", "test", "--offline", env=env)
    assert result.returncode == 0, result.stderr
    assert "test finds ... ok" in result.stdout


def test_credentials_beside_a_toolchain_are_hidden(each_user):
    put(each_user, "home/.cargo/bin/tool", SCRIPT.format("cargo"), 0o755)
    put(each_user, "home/.nvm/versions/node/v1/bin/nodetool", SCRIPT.format("nvm"), 0o755)
    put(each_user, "home/conda/bin/condatool", SCRIPT.format("conda"), 0o755)
    put(each_user, "home/conda/conda-meta/history", "")
    for name in (
        ".cargo/credentials.toml",
        ".cargo/credentials.toml.bak",
        ".nvm/versions/node/v1/etc/npmrc",
        "conda/.condarc",
        "conda/envs/a/pip.conf",
        "conda/envs/a/conda-meta/state",
        "conda/etc/conda/activate.d/env_vars.sh",
        ".local/share/uv/credentials/credentials.toml",
        ".npmrc",
    ):
        put(each_user, f"home/{name}", "s3cret")
    settings = '[build]\njobs = 3\n[registry]\ntoken = "s3cret"\n[http]\nproxy = "a:s3cret@b"\n'
    put(each_user, "home/.cargo/config.toml", settings)
    env = on_path(each_user, "home/.cargo/bin", "home/.nvm/versions/node/v1/bin", "home/conda/bin")

    assert sh(each_user, "tool; nodetool; condatool", env=env).split() == ["cargo", "nvm", "conda"]
    assert sh(each_user, f"grep -r s3cret {each_user.user_home} || true", env=env) == ""
    assert "jobs = 3" in sh(each_user, 'cat "$CARGO_HOME/config.toml"', env=env)


def test_a_login_after_the_start_stays_hidden(each_user):
    put(each_user, "home/.cargo/bin/tool", "", 0o755)
    sandbox = each_user.run("create", env=on_path(each_user, "home/.cargo/bin")).stdout.strip()
    credentials = put(each_user, "home/.cargo/credentials.toml", "s3cret")
    assert each_user.run("exec", sandbox, "test", "-d", credentials.parent).returncode == 0
    assert each_user.run("exec", sandbox, "test", "-e", credentials).returncode == 1


def test_changes_to_a_toolchain_stay_inside(each_user):
    tool = put(each_user, "home/.pyenv/bin/tool", SCRIPT.format("host"), 0o755)
    env = on_path(each_user, "home/.pyenv/bin")
    sh(each_user, f"sed -i s/host/changed/ {tool}", env=env)
    assert sh(each_user, "tool", env=env) == "changed\n"
    assert tool.read_text() == SCRIPT.format("host")


def test_other_folders_on_path_show_no_more_than_they_need(each_user):
    put(each_user, "home/tools/bin/tool", '#!/bin/sh\ncat "${0%/*}/../lib/data"\n', 0o755)
    put(each_user, "home/tools/lib/data", "library\n")
    put(each_user, "home/.local/share/app/v1/app", SCRIPT.format("linked"), 0o755)
    put(each_user, "home/.local/bin/plain", SCRIPT.format("plain"), 0o755)
    for name in ("tools/notes", ".local/share/keyrings/login", ".local/share/app/v1/token", "key"):
        put(each_user, f"home/{name}", "s3cret")
    local = each_user.user_home / ".local"
    (local / "share/app/current").symlink_to("v1")
    (local / "bin/app").symlink_to("../share/app/current/app")
    (local / "bin/key").symlink_to(each_user.user_home / "key")
    env = on_path(each_user, "home/tools/bin", "home/.local/bin", "home")

    assert sh(each_user, "tool; app; plain", env=env).split() == ["library", "linked", "plain"]
    assert sh(each_user, f"grep -Rs s3cret {each_user.user_home} || true", env=env) == ""


def test_a_link_in_the_workspace_cannot_widen_the_view(each_user):
    private = put(each_user, "home/private/run", "s3cret", 0o755)
    (each_user.workspace / "bin").symlink_to(private.parent)
    env = on_path(each_user, "projects/main/bin")
    assert sh(each_user, f"cat {private} bin/run 2>/dev/null || true", env=env) == ""


def test_a_link_in_a_writable_mount_cannot_widen_the_view(belljar):
    private = put(belljar, "home/private/run", "s3cret", 0o755)
    tools = belljar.mkdir("home/tools")
    (tools / "link").symlink_to(private)
    env, script = on_path(belljar, "home/tools"), f"cat {private} 2>/dev/null || true"
    assert sh(belljar, script, "--mount", f"{tools}:/tools:rw", env=env) == ""


def test_another_projects_virtual_environment_cannot_widen_the_view(belljar):
    private = put(belljar, "home/private/key", "s3cret")
    put(belljar, "projects/other/.venv/pyvenv.cfg", "")
    put(belljar, "projects/other/.venv/bin/tool", SCRIPT.format("tool"), 0o755)
    (belljar.projects / "other/.venv/lib").symlink_to(private.parent)
    env = on_path(belljar, "projects/other/.venv/bin")
    assert sh(belljar, f"tool; cat {private} 2>/dev/null || true", env=env) == "tool\n"


def test_a_git_from_the_workspace_never_runs_on_the_host(belljar):
    mark = belljar.folder / "ran"
    put(belljar, "projects/main/.venv/bin/git", f"#!/bin/sh\ntouch {mark}\n", 0o755)
    sh(belljar, "true", env=on_path(belljar, "projects/main/.venv/bin"))
    assert not mark.exists()


def test_a_virtual_environment_from_the_host_works(each_user):
    subprocess.run(["python3", "-m", "venv", ".venv"], check=True, **each_user.process_options())
    assert f"{each_user.workspace}/.venv/lib" in sh(each_user, ".venv/bin/pip --version")


def test_pip_installs_land_inside_and_last(each_user):
    with zipfile.ZipFile(each_user.workspace / "jarred-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("jarred.py", "def main(): print('from pip')")
        info = "jarred-1.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: jarred\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\njarred = jarred:main\n")
        wheel.writestr(f"{info}/RECORD", "")
    sh(each_user, "pip install --no-index ./*.whl")
    assert sh(each_user, "jarred") == "from pip\n"
    host = subprocess.run(["python3", "-c", "import jarred"], **each_user.process_options())
    assert host.returncode == 1
    assert each_user.run("run", "--fresh", "jarred").returncode == 127


def test_global_npm_installs_land_inside(each_user):
    manifest = '{"name": "jarred", "version": "1.0.0", "bin": "cli.js"}'
    put(each_user, "projects/main/package.json", manifest)
    put(each_user, "projects/main/cli.js", "#!/usr/bin/env node\nconsole.log('from npm')")
    env = {"PATH": os.environ["PATH"]}
    sh(each_user, "npm pack && npm install -g --offline ./jarred-1.0.0.tgz", env=env)
    assert sh(each_user, "jarred", env=env) == "from npm\n"
    host = subprocess.run(["sh", "-c", "command -v jarred"], **each_user.process_options(env))
    assert host.returncode != 0


def test_the_git_identity_passes_and_nothing_else_of_its_settings(each_user):
    settings = '[user]\nname = "Zoë \\"Z\\" Li"\n[include]\npath = more\n[github]\ntoken = s3cret\n'
    put(each_user, "home/.gitconfig", settings)
    put(each_user, "home/more", "[user]\nemail = zoe@example.org\n")
    script = "git init -q; git commit -q --allow-empty -m x; git log --format='%an %ae'"
    assert sh(each_user, script) == 'Zoë "Z" Li zoe@example.org\n'
    assert "s3cret" not in sh(each_user, "git config --list")


def test_toolchains_can_be_switched_off(belljar):
    put(belljar, "home/.pyenv/bin/tool", SCRIPT.format("host"), 0o755)
    belljar.configure("[sandbox]\ntoolchains = false")
    assert belljar.run("run", "tool", env=on_path(belljar, "home/.pyenv/bin")).returncode == 127
