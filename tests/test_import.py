"""Projects that reach a sandbox's own workspace by upload or by clone."""

import os

from services import REPO, TOKENS, Services, git
from trees import history


def test_an_upload_is_a_faithful_copy_without_what_is_hidden(server):
    belljar = server.belljar
    project, outside = belljar.mkdir("projects/uploaded"), belljar.mkdir("outside")
    (outside / "private").write_text("private\n")
    deep = project / ("d" * 120) / "é"
    for folder in deep, project / "empty", project / "secrets", project / "target":
        folder.mkdir(parents=True)
    for name in ["secrets/key", "target/CACHEDIR.TAG", "real.env", "run.sh", deep / ".env"]:
        (project / name).write_text("text\n")
    (deep / "large").write_bytes(bytes(3 << 20))
    (project / "run.sh").chmod(0o4755)
    (project / "out").symlink_to(outside)
    (project / ".env").symlink_to("real.env")
    os.mkfifo(project / "pipe")
    with server.create(upload="uploaded", policy={"hide": ["**/.env", "secrets/"]}) as sandbox:
        found = sandbox.sh("find . -mindepth 1 -printf '%f %y\\n' | sort").splitlines()
        assert set(found) == {f"{'d' * 120} d", "é d", "large f", "empty d", "out l", "run.sh f"}
        assert sandbox.sh("stat -c %a run.sh; cat d*/*/large | wc -c") == f"755\n{3 << 20}\n"
        assert sandbox.sh("readlink out; cat out/private 2>/dev/null; true") == f"{outside}\n"
        assert sandbox.info()["upload"] == str(project)
        sandbox.sh("rm run.sh")
        assert [it["cause"] for it in history(sandbox)] == ["start", "step"]
    assert (project / "run.sh").exists()


def test_hooks_and_a_read_only_policy_find_the_project_there(server):
    (server.belljar.mkdir("projects/hooked") / "f").write_text("there\n")
    with server.create(upload="hooked", env={"RUN_HOOK_INIT": "cat f >>seen"}) as sandbox:
        assert sandbox.sh("cat seen") == "there\n"
    with server.create(upload="hooked", policy="read-only") as sandbox:
        assert sandbox.sh("cat f; test -w f || echo read-only") == "there\nread-only\n"


def test_a_bad_upload_is_refused_and_leaves_nothing(install):
    belljar = install(settings='[checkpoints]\nmax_size = "1M"')
    (belljar.workspace / "large").write_bytes(bytes(2 << 20))
    for flags, reason in [
        (["--upload", "."], "more than 1M"),
        (["--upload", "large"], "not a folder"),
        (["--upload", belljar.user_home], "your home folder"),
        (["--upload", ".", "--workspace", "."], "only one of"),
        (["--clone", "file:///etc"], "http or https"),
        (["--clone", "https://example.test/a#--help"], "a branch"),
    ]:
        assert reason in belljar.run("create", *flags).stderr
    assert belljar.run("ls", "-q").stdout == ""
    assert belljar.serve().http.post("/api/sandboxes", json={"upload": "/usr"}).status_code == 422


def test_a_clone_uses_a_token_that_the_sandbox_never_has(belljar):
    with Services(belljar.mkdir("forge")) as forge:
        git(forge.clone, "push", "-q", forge.remote, "HEAD:refs/heads/other")
        url, secret = f"{forge.url}/{REPO}.git", ["secret", "set", "TOKEN", "--host", forge.url]
        assert belljar.run(*secret, input=TOKENS["GITHUB_TOKEN"]).returncode == 0
        script = "git branch --show-current; git remote get-url origin; git status -s; echo $TOKEN"
        token = ["--clone-secret", "TOKEN"]
        done = belljar.run("run", "--clone", f"{url}#other", *token, "--", "sh", "-c", script)
        assert done.stdout == f"other\n{url}\n\n", done.stderr
        assert "could not be cloned" in belljar.run("create", "--clone", url).stderr
        assert "absent" in belljar.run("create", "--clone", f"{url}#absent", *token).stderr
        assert belljar.run("ls", "-q").stdout == ""
