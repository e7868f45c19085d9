"""Helpers for tests that look at a sandbox from the inside, or at what it leaves on the host."""

import os
import textwrap
from pathlib import Path


def sh(belljar, script, *flags, **options):
    """Runs `script` with `belljar run`, requires success, and returns its standard output."""
    result = belljar.run("run", *flags, "--", "bash", "-ec", textwrap.dedent(script), **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def python(belljar, script, *flags, **options):
    result = belljar.run("run", *flags, "--", "python3", "-c", textwrap.dedent(script), **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def refusal(belljar, *args, **options):
    """The message of a command that must fail."""
    result = belljar.run(*args, **options)
    assert result.returncode != 0, result.stdout
    return result.stderr


def put(belljar, name, text, mode=0o644):
    """Writes a file of the installation's user, relative to its folder."""
    path = belljar.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    belljar.own(belljar.folder / Path(name).parts[0])
    return path


def processes_with(word):
    """The host's live processes that have `word` as an argument."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if word.encode() in (entry / "cmdline").read_bytes().split(b"\0"):
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def cgroups_of(sandbox_id):
    return [
        folder
        for folder, _, _ in os.walk("/sys/fs/cgroup")
        if Path(folder).name.startswith(f"belljar-{sandbox_id}-")
    ]


def unique_seconds():
    """An argument for `sleep` by which its process can be found."""
    return f"900.{int.from_bytes(os.urandom(4))}"
