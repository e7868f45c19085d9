"""Each way to get Belljar, away from this checkout. Those that compile take many minutes."""

import os
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from harness import REPOSITORY

from . import debian, packages

pytestmark = pytest.mark.timeout(3 * 3600)

AS_A_USER = "useradd --create-home ada; runuser ada -s /bin/bash -- -euo pipefail /job"
APPARMOR_4 = """
    sed -i s/bookworm/trixie/ /etc/apt/sources.list
    apt-get update -qq
    apt-get install -qq --no-install-recommends apparmor
"""


@pytest.fixture
def root(tmp_path):
    """A new Debian system, with the main job at /job."""
    root = debian.copy(debian.minimal_root(), tmp_path / "root")
    (root / "job").write_text(packages.MAIN_JOB)
    yield root
    shutil.rmtree(root)


def test_the_archive(root):
    install = """
        apt-get update -qq; apt-get install -qq --no-install-recommends curl
        tar -xzf /packages/*.tar.gz --strip-components=1 -C /usr/local
    """
    debian.run(root, install + AS_A_USER, {packages.built(): "/packages"})
    licences = (root / "usr/local/share/doc/belljar/third-party-licences.txt").read_text()
    assert "\ntokio " in licences and "Permission is hereby granted" in licences


def test_the_deb_installs_and_leaves_nothing(root):
    script = f"""
        apt-get update -qq; apt-get install -qq --no-install-recommends curl /packages/*.deb
        {AS_A_USER}
        source /usr/share/bash-completion/completions/belljar; complete -p belljar
        test ! -e /etc/apparmor.d/belljar
        dpkg --purge belljar
        find /etc /usr -name '*belljar*' | tee /left
    """
    debian.run(root, script, {packages.built(): "/packages"})
    assert (root / "left").read_text() == ""


def test_apparmor_4_takes_the_packages_profile_and_the_one_that_doctor_offers(tmp_path):
    """The files in /proc stand in for Ubuntu's kernel. No profile is loaded."""
    root = debian.copy(debian.root_after(APPARMOR_4), tmp_path / "root")
    script = r"""
        parse() { apparmor_parser --skip-kernel-load --skip-cache --debug "$1"; }
        dpkg -i /packages/*.deb >/dev/null
        parse /etc/apparmor.d/belljar
        useradd --create-home ada; install -D /usr/bin/belljar '/opt/my tools/belljar'
        mount -t tmpfs none /proc/sys/kernel
        echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
        unshare --mount bash -c 'mount -t tmpfs none /proc/$$/attr
            echo unconfined >/proc/$$/attr/current
            HOME=~ada exec setpriv --reuid ada --regid ada --clear-groups "$0" doctor
        ' '/opt/my tools/belljar' >/said || true
        eval "$(sed -n 's/.*Remedy: \(echo .*\) | sudo tee .*apparmor.*/\1/p' /said)" >/offered
        parse /offered
        dpkg --remove belljar >/dev/null; test ! -e /etc/apparmor.d/belljar
    """
    parsed = debian.run(root, script, {packages.built(): "/packages"})
    assert parsed.count("userns") == 2, parsed
    offered = (root / "offered").read_text()
    assert '"/opt/my tools/belljar"' in offered and "profile belljar-" in offered
    shutil.rmtree(root)


def test_the_workflows_are_valid():
    workflows = list(REPOSITORY.glob(".github/workflows/*.yml"))
    assert workflows
    subprocess.run(["actionlint", *workflows], check=True)


def test_cargo_install_compiles_the_last_commit(root, tmp_path):
    source = ["--git", REPOSITORY.as_uri(), "--rev", git("rev-parse", "HEAD"), "belljar"]
    env = {name: value for name, value in os.environ.items() if name != "CARGO_TARGET_DIR"}
    install = ["cargo", "install", "--locked", "--root", root / "usr/local", *source]
    subprocess.run(install, cwd=tmp_path, env=env, check=True)
    (root / "job").write_text(f"PATH={root}/usr/local/bin:$PATH\n{packages.MAIN_JOB}")
    env = {"PATH": debian.ENV["PATH"], "HOME": str(tmp_path / "home")}
    subprocess.run(["bash", "-euo", "pipefail", root / "job"], env=env, check=True)


def git(*args):
    return subprocess.check_output(["git", "-C", REPOSITORY, *args], text=True).strip()


@pytest.fixture
def checkout(root):
    """Runs a script in a new clone on the new system.

    That has this machine's authorities and Rust toolchain, and its micromamba if it has one, so
    that nothing but package registries need be within reach.
    """
    git("clone", "--quiet", "--no-local", ".", root / "srv/belljar")
    authorities = root / "usr/local/share/ca-certificates"
    authorities.mkdir(parents=True)
    shutil.copy(ssl.get_default_verify_paths().cafile, authorities / "machine.crt")
    if micromamba := shutil.which("micromamba"):
        shutil.copy(micromamba, root / "usr/local/bin")
    toolchain = Path(subprocess.check_output(["rustc", "--print=sysroot"], text=True).strip())
    start = """
        bundle=/usr/local/share/ca-certificates/machine.crt
        export PIP_CERT=$bundle NODE_EXTRA_CA_CERTS=$bundle MAMBA_SSL_VERIFY=$bundle
        PATH=/opt/rust/bin:$PATH; cd /srv/belljar
    """
    return lambda script: debian.run(root, start + script, {toolchain: "/opt/rust"})


def test_the_scripts_get_what_a_build_needs(checkout):
    """The README's commands as far as they go without compiling Belljar."""
    script = """
        source scripts/setup.sh; need_rust; need_npm; need_venv
        cargo fetch --locked
        cargo check --locked --package belljar-linux
        cd console; npm ci --omit=dev; node build.mjs /tmp/console; ls /tmp/console
    """
    assert "index.html.gz" in checkout(script)


def test_the_readmes_two_commands_compile_start_and_pass(checkout):
    script = """
        exec 3< <(scripts/start --listen 0)
        read -r url <&3
        curl -fsS "$url" | grep /console/main-
        kill $!
        scripts/test
    """
    checkout(script)
