"""Drafts, apply, forks and templates."""

import json
import os
import random
import re
import subprocess

import pytest

from harness import Sandbox
from trees import get, history, post, snapshot, texts, write

LINES = "".join(f"line {number}\n" for number in range(20))
TAG = "Signature: 8a477f597d28d172789f06886806bc55"
GIT = "git -c user.name=a -c user.email=a@b"

pytestmark = pytest.mark.unjudged


def project(belljar, files):
    write(belljar.workspace, files)
    belljar.own(belljar.workspace)
    return belljar.workspace


def ok(belljar, *args):
    done = belljar.run(*args)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_draft(belljar, script, *options):
    """The id of the draft that the script leaves."""
    done = belljar.run("run", "--draft", *options, "--", "sh", "-ec", script)
    assert done.returncode == 0, done.stderr
    return re.search(r"belljar apply (\w+) --diff", done.stderr)[1]


def on_host(belljar, script):
    options = belljar.process_options(stdout=subprocess.PIPE)
    return subprocess.run(["sh", "-ec", script], check=True, **options).stdout


def draft_of(server, **spec):
    return server.create(workspace=str(server.belljar.workspace), draft=True, **spec)


def fork(sandbox, **body):
    return Sandbox(sandbox.server, post(sandbox, "fork", **body)["id"])


def changed(answer):
    return {entry["path"]: entry["change"] for entry in answer["paths"]}


def test_a_run_leaves_a_draft_to_review_apply_and_undo(each_user):
    root = project(each_user, {"a": "old\n", "gone/x": "x", "deep/er/kept": "k", "deep/er/b": "b"})
    before = snapshot(root)
    script = "echo new >a; rm -r gone; chmod 755 deep/er/b; ln -s a link; echo 1 >.envrc"
    draft = run_draft(each_user, script)
    assert snapshot(root) == before
    assert "(draft)" in ok(each_user, "ls")
    assert "-old\n+new\n" in ok(each_user, "apply", draft, "--diff")
    assert "Would apply" in ok(each_user, "apply", "-n")
    assert snapshot(root) == before
    assert "not applied" in each_user.run("rm", draft).stderr

    assert "read it first: .envrc" in ok(each_user, "apply", draft)
    after = snapshot(root)
    assert {path.stat().st_uid for path in root.rglob("*")} == {each_user.uid}
    ok(each_user, "undo")
    assert snapshot(root) == before
    on_host(each_user, script)
    assert snapshot(root) == after


def test_an_undone_application_is_unapplied_again(belljar):
    root = project(belljar, {"a": "old"})
    draft = run_draft(belljar, "printf new >a")
    ok(belljar, "apply", draft)
    ok(belljar, "undo")
    assert belljar.run("rm", draft).returncode == 1
    ok(belljar, "apply", draft)
    ok(belljar, "rm", draft)
    assert texts(root) == {"a": "new"}


def test_a_path_whose_application_is_undone_is_unapplied_again(belljar):
    root = project(belljar, {"a": "old", "b": "old"})
    draft = run_draft(belljar, "printf new | tee a b")
    mistyped = belljar.run("apply", draft, "a", "bb")
    assert mistyped.returncode == 1 and 'has no "bb"' in mistyped.stderr
    ok(belljar, "apply", draft)
    ok(belljar, "undo", "b")
    assert belljar.run("rm", draft).returncode == 1
    write(root, {"a": "mine"})
    ok(belljar, "apply", draft)
    ok(belljar, "rm", draft)
    assert texts(root) == {"a": "mine", "b": "new"}


def test_a_run_that_changes_nothing_leaves_nothing(belljar):
    project(belljar, {"a": "a"})
    ok(belljar, "run", "--", "sh", "-c", "echo login >~/token")
    script = "cat a ~/token; touch a; echo planted >~/token; exit 3"
    done = belljar.run("run", "--draft", "--", "sh", "-c", script)
    assert (done.returncode, done.stdout) == (3, "alogin\n")
    assert "nothing to apply. It is deleted" in done.stderr
    assert ok(belljar, "ls", "-q") == ""
    assert ok(belljar, "run", "--", "sh", "-c", "cat ~/token") == "login\n"


def test_a_draft_has_the_project_as_it_was_with_its_times(each_user):
    root = project(each_user, {"src/a": "a", "ro/b": "b"})
    on_host(
        each_user,
        r"""ln src/a hard; ln -s src/a soft; mkfifo pipe; mkdir empty; truncate -s 5M sparse
        echo end >>sparse; echo x >"$(printf 'odd\377')"; touch -hd 2001-02-03T04:05:06.7 * src/a
        chmod 555 ro; chmod 750 .""",
    )
    script = r"find . -mindepth 1 ! -name 'odd*' -printf '%p %M %T@ %l\n' | sort; stat -c %a ."
    script += "; cat sparse odd* hard | cksum"
    expected = on_host(each_user, script)
    draft = draft_of(each_user.serve())
    write(root, {"src/a": "the host's", "later": ""})
    assert draft.sh(script) == expected
    assert draft.sh(f"cat {root}/src/a") == "a"
    draft.sh("touch hard src/a sparse")
    assert post(draft, "apply")["changes"]["paths"] == []


def test_drafts_merge_with_the_user_and_each_other(belljar):
    root = project(belljar, {"text": LINES, "both": "base\n", "binary": "\0\n" + LINES, "d/x": "x"})
    server = belljar.serve()
    one, two = draft_of(server), draft_of(server)
    one.sh("sed -i 's/line 1$/one/' text binary; echo one >both; echo 1 >first")
    two.sh("sed -i 's/line 9$/two/' text binary; echo two >both; rm -r d")
    write(root, {"text": LINES + "user\n", "d/mine": "mine"})

    assert post(one, "apply")["merged"] == ["text"]
    applied = post(two, "apply")
    assert (applied["merged"], applied["conflicts"]) == (["text"], ["binary", "both"])
    merged = LINES.replace("line 1\n", "one\n").replace("line 9\n", "two\n") + "user\n"
    found = texts(root)
    assert "two" not in found.pop("binary")
    assert found == {"text": merged, "both": "one\n", "first": "1\n", "d/mine": "mine"}

    assert server.http.delete(one.api_path).status_code == 200
    assert server.http.delete(two.api_path).status_code == 409
    assert post(two, "apply", force=True, paths=["both"])["conflicts"] == []
    assert (root / "both").read_text() == "two\n"
    assert post(two, "apply")["conflicts"] == ["binary"]


def test_apply_takes_single_paths_and_can_be_repeated(belljar):
    root = project(belljar, {"a": "1", "b": "1"})
    draft = draft_of(belljar.serve())
    draft.sh("printf 2 >a; printf 2 >b; mkdir -p n/m; printf 2 >n/m/c; printf 2 >n/d")
    post(draft, "apply", paths=["a", "n/m/c"])
    assert texts(root) == {"a": "2", "b": "1", "n/m/c": "2"}
    write(root, {"n/m/c": "user"})
    draft.sh("printf 1 >a")
    assert post(draft, "apply")["conflicts"] == []
    assert texts(root) == {"a": "1", "b": "2", "n/m/c": "user", "n/d": "2"}


def test_a_draft_has_its_own_history(each_user):
    root = project(each_user, {"a/b/c/deep": "deep", "a/b/other": "other", "top": "top"})
    draft = draft_of(each_user.serve())
    listing = "find . -type f | sort | xargs grep ."
    start = draft.sh(listing)
    draft.sh("echo more >>a/b/c/deep")
    assert changed(get(draft, "diff")) == {"a/b/c/deep": "modified"}
    draft.stop()
    draft.sh("rm -r a/b; mkdir -p a/b/c; mv a moved")
    assert changed(get(draft, "diff"))["a/b/other"] == "deleted"
    post(draft, "undo")
    assert draft.sh("cat a/b/c/deep a/b/other") == "deepmore\nother"
    draft.sh("rm -r a/b; mkdir -p a/b/c")
    assert changed(get(draft, "diff")) == {"a/b/c/deep": "deleted", "a/b/other": "deleted"}
    post(draft, "rollback", checkpoint="start")
    assert draft.sh(listing) == start
    assert texts(root) == {"a/b/c/deep": "deep", "a/b/other": "other", "top": "top"}
    assert draft.server.http.delete(draft.api_path).status_code == 200


@pytest.mark.parametrize("seed", range(3))
def test_the_project_ends_up_as_its_draft_whatever_was_done(belljar, seed):
    rng = random.Random(seed)
    project(belljar, {f"{a}/{b}/{c}": a + b + c for a in "abc" for b in "abc" for c in "abc"})
    draft = draft_of(belljar.serve())
    view = "find . -printf '%p %M %l\\n' | sort; find . -type f | sort | xargs -r cksum"
    commands = ["rm -rf {0}", "mkdir -p {0}", "echo {2} >>{0}", "mv -T {0} {1}", "chmod 700 {0}"]
    commands += ["cp -aT {0} {1}", "rm -rf {0}; echo {2} >{0}", "ln -sT nowhere {0}"]
    for number in range(40):
        paths = ["/".join(rng.choices("abcd", k=rng.randint(1, 3))) for _ in range(2)]
        draft.sh(rng.choice(commands).format(*paths, number) + "; true")
        match rng.choice(["stop", "fork", "undo", "apply", *"----"]):
            case "stop":
                draft.stop()
            case "fork":
                draft = fork(draft)
            case "undo":
                draft.server.http.post(f"{draft.api_path}/undo")
            case "apply":
                assert post(draft, "apply")["conflicts"] == []
                assert on_host(belljar, view) == draft.sh(view)
    post(draft, "apply")
    assert on_host(belljar, view) == draft.sh(view)


def test_writes_through_a_mapping_are_applied(belljar):
    root = project(belljar, {"d/mapped": "aaaa"})
    draft = draft_of(belljar.serve())
    code = "import mmap; f = open('d/mapped', 'r+b'); mmap.mmap(f.fileno(), 0)[:2] = b'bb'"
    draft.sh(f'python3 -c "{code}"')
    post(draft, "apply")
    assert texts(root) == {"d/mapped": "bbaa"}


def test_drafts_share_a_base_and_copy_no_content(belljar):
    root = project(belljar, {"large": os.urandom(1 << 20).hex(), "small": "1"})
    server = belljar.serve()
    drafts = [draft_of(server), draft_of(server)]
    drafts.append(fork(drafts[0]))
    for draft in drafts:
        draft.sh("echo >new; chmod 600 large")
        folder = belljar.home / "sandboxes" / draft.id / "history"
        assert sum(path.lstat().st_size for path in folder.iterdir()) < 100_000
    assert len(list(belljar.home.glob("bases/*"))) == 1

    write(root, {"small": "2"})
    later = draft_of(server)
    assert (drafts[0].sh("cat small"), later.sh("cat small")) == ("1", "2")
    assert [path.stat().st_nlink for path in belljar.home.glob("bases/*/files/large")] == [2, 2]
    for draft in drafts:
        server.http.delete(draft.api_path, params={"force": True}).raise_for_status()
    assert "a base that no draft has" in ok(belljar, "gc")
    assert len(list(belljar.home.glob("bases/*"))) == 1
    assert later.sh("cat large") == (root / "large").read_text()


def test_a_draft_outlives_the_history_of_its_project(belljar):
    root = project(belljar, {"a": "old"})
    draft = run_draft(belljar, "printf new >a")
    subprocess.run(["rm", "-r", belljar.home / "history"], check=True)
    ok(belljar, "gc", "--unused-for", "0s")
    assert "-old" in ok(belljar, "apply", draft, "--diff")
    ok(belljar, "apply", draft)
    assert texts(root) == {"a": "new"}


def test_hidden_mounted_and_cached_paths_are_never_applied(belljar):
    files = {".env": "s3cret", "target/CACHEDIR.TAG": TAG, "target/out": "host", "data/x": "x"}
    root = project(belljar, files)
    volume = {"name": "data", "target": "/workspace/data"}
    draft = draft_of(belljar.serve(), policy={"extends": "off", "hide": [".env"]}, volumes=[volume])
    assert draft.sh("cat .env; ls -A target data; true") == "data:\n"
    assert not list(belljar.home.glob("bases/*/files/.env"))
    draft.sh("mkdir target; echo draft >target/out; echo y >data/x; printf n >new; : >.env || true")
    post(draft, "apply")
    assert texts(root) == files | {"new": "n"}
    assert "cache folders: target" in belljar.run("run", "--draft", "--", "true").stderr


@pytest.mark.parametrize("then", ["true", "git gc -q"])
def test_commits_arrive_under_the_drafts_name(belljar, then):
    root = project(belljar, {"a": "1\n"})
    on_host(belljar, f"git init -qb main; git add .; {GIT} commit -qm first")
    before = snapshot(root / ".git")
    draft = run_draft(
        belljar,
        f"""echo 2 >a; {GIT} commit -qam second; {then}; git config core.pager ./x
        echo true >.git/hooks/pre-commit; echo /x >.git/objects/info/alternates""",
    )
    assert f"refs/drafts/{draft}/main" in ok(belljar, "apply", draft)
    after = snapshot(root / ".git")
    assert before.items() <= after.items()
    added = re.compile(rb"\./(refs/drafts|objects/(pack|[0-9a-f]{2}))(/|$)")
    assert [path for path in after.keys() - before.keys() if not added.match(path)] == []
    assert on_host(belljar, f"git log --format=%s drafts/{draft}/main") == "second\nfirst\n"

    on_host(belljar, "git pack-refs --all")
    ok(belljar, "exec", draft, "--", "sh", "-c", f"{GIT} commit -q --allow-empty -m third")
    assert belljar.run("rm", draft).returncode == 1
    ok(belljar, "apply", draft)
    ok(belljar, "undo")
    assert (root / "a").read_text() == "1\n"
    assert on_host(belljar, f"git fsck; git log -1 --format=%s drafts/{draft}/main") == "third\n"


def test_work_that_only_a_tag_or_an_older_stash_holds_is_kept(belljar):
    project(belljar, {"a": "1\n"})
    on_host(belljar, f"git init -qb main; git add .; {GIT} commit -qm first; git tag old")
    on_host(belljar, f"echo mine >a; {GIT} stash -q")
    script = f"""git checkout -q --detach; echo tagged >a; {GIT} commit -qam x
        {GIT} tag -am x v1; git checkout -q main"""
    ok(belljar, "apply", run_draft(belljar, script))
    script = f"for text in older newer; do echo $text >a; {GIT} stash -q; done"
    ok(belljar, "apply", run_draft(belljar, script))
    shown = "git for-each-ref --format='%(refname):a' refs/drafts | xargs -n1 git show | sort"
    assert on_host(belljar, f"git tag; {shown}") == "old\nnewer\nolder\ntagged\n"


def test_a_folder_of_the_project_can_be_renamed(each_user):
    root = project(each_user, {"src/a": "a", "src/deep/er/b": "b", "lib/c": "c", "busy/x/y": "y"})
    on_host(each_user, "ln -s a src/link; mkdir src/empty; chmod 750 src; chmod 555 src/deep")
    on_host(each_user, f"git init -q; git add .; {GIT} commit -qm first")
    volume = {"name": "data", "target": "/workspace/busy/x/data"}
    draft = draft_of(each_user.serve(), volumes=[volume])
    view = "find {} -printf '%P %M %T@ %l\\n' | sort"
    start = draft.sh(view.format("src"))
    draft.sh("git mv src moved")
    assert draft.sh(view.format("moved")) == start
    post(draft, "undo")
    assert draft.sh("git status -s; cat src/deep/er/b") == "b"

    rename = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])'"
    draft.sh(f"echo new >lib/d; {rename} {root}/lib/ {root}/src/lib")
    # One with a mount in it cannot, and stays whole.
    assert (
        draft.sh(f"{rename} busy free 2>/dev/null || cat busy/x/y; ls -A") == "y.git\nbusy\nsrc\n"
    )
    applied = changed(post(draft, "apply")["changes"])
    assert applied.keys() == {"lib/", "lib/c", "src/lib/", "src/lib/c", "src/lib/d"}


def test_the_git_guard_judges_what_is_applied(belljar):
    root = project(belljar, {"hooks/README": ""})
    on_host(belljar, "git init -q; git config core.hooksPath hooks")
    script = """echo true >hooks/pre-commit; chmod +x hooks/pre-commit; git init -q new
        git -C new config core.pager ./x; cp hooks/pre-commit new/.git/hooks"""
    applied = json.loads(ok(belljar, "apply", "--json", run_draft(belljar, script)))
    assert applied["notices"]
    assert not (root / "hooks/pre-commit").exists()
    assert not (root / "new/.git/hooks/pre-commit").exists()
    assert "pager" not in (root / "new/.git/config").read_text()


def test_a_read_only_draft_is_mounted_so(belljar):
    project(belljar, {"a": "a"})
    mounts = ok(belljar, "run", "--draft", "--policy", "read-only", "--", "cat", "/proc/mounts")
    assert " /workspace overlay ro," in mounts


def test_apply_writes_through_no_link(belljar):
    root, outside = project(belljar, {"d/x": "x"}), belljar.mkdir("outside")
    draft = run_draft(belljar, "echo new >d/y")
    on_host(belljar, f"rm -r d; ln -s {outside} d")
    done = belljar.run("apply", draft)
    assert (done.returncode, list(outside.iterdir())) == (1, [])
    assert "Conflict" in done.stdout
    assert (root / "d").is_symlink()


def test_an_unapplied_draft_is_deleted_only_by_force(belljar):
    project(belljar, {"a": "a"})
    server = belljar.serve()
    labels = {"team": "a"}
    worked, untouched = draft_of(server, labels=labels), draft_of(server, labels=labels)
    worked.sh("echo work >a")
    server.kill()
    ok(belljar, "gc", "--unused-for", "0s")
    server.start()
    refused = server.http.delete("/api/sandboxes", params={"label": "team=a"})
    assert refused.status_code == 409
    assert worked.id in refused.text
    assert server.http.get(untouched.api_path).status_code == 404
    assert worked.sh("cat a") == "work\n"
    forced = server.http.delete("/api/sandboxes", params={"label": "team=a", "force": True})
    assert forced.json() == {"deleted": [worked.id]}


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"draft": True}, "draft"),
        ({"draft": True, "workspace": "main", "lifetime": "1h"}, "lifetime"),
        ({"template": "../sandboxes"}, "template"),
        ({"template": "missing"}, "template"),
    ],
)
def test_bad_requests_name_their_field(server, spec, field):
    reply = server.http.post("/api/sandboxes", json=spec)
    assert reply.status_code in (400, 404, 422)
    assert field in reply.text


def test_a_fork_has_files_home_and_packages(each_user):
    outside = each_user.mkdir("outside")
    write(outside, {"secret": "s3cret"})
    source = each_user.serve().create(labels={"a": "1"})
    source.sh(
        f"""echo file >f; ln f g; ln -s {outside} out; mkfifo p; truncate -s 1G sparse; mkdir ro
        echo home >~/h; echo 'echo tool' >/usr/local/bin/tool; chmod +x /usr/local/bin/tool
        chmod 555 ro; rm -r /srv /mnt; mkdir /mnt; sleep 600 >/dev/null 2>&1 &"""
    )
    script = "stat -c '%n %A %h %s %y' f g out p sparse; stat -c %A ro; cat f ~/h; tool; ls / /mnt"
    expected = source.sh(script)
    copy = fork(source, labels={"b": "2"})
    assert copy.sh(script) == expected
    assert copy.sh("du -k sparse").startswith("0")
    assert copy.info()["labels"] == {"a": "1", "b": "2"}
    copy.sh("echo other | tee f ~/h /usr/local/bin/tool")
    assert source.sh(script) == expected
    assert source.sh("cat /proc/[0-9]*/comm").count("sleep") == 1


def test_a_fork_of_a_draft_goes_its_own_way(each_user):
    root = project(each_user, {"a": "a", "gone": "", "d/old": "old"})
    source = draft_of(each_user.serve())
    source.sh("rm -r gone d; mkdir d; printf new >d/new")
    copy = fork(source)
    source.sh("printf source >a")
    assert copy.sh("find . -type f | sort; cat a") == "./a\n./d/new\na"
    source.server.http.delete(source.api_path, params={"force": True}).raise_for_status()
    copy.sh("printf fork >b")
    assert [item["cause"] for item in history(copy)] == ["start", "step", "step"]
    post(copy, "apply")
    assert texts(root) == {"a": "a", "b": "fork", "d/new": "new"}


def test_a_fork_of_a_mounted_project_is_a_draft(belljar):
    root = project(belljar, {"a": "a"})
    source = ok(belljar, "create", "--workspace", ".").strip()
    ok(belljar, "exec", source, "--", "sh", "-c", "printf b >b; printf h >~/h")
    copy = ok(belljar, "fork", source).strip()
    assert ok(belljar, "exec", copy, "--", "sh", "-c", "cat a b ~/h; rm a") == "abh"
    assert texts(root) == {"a": "a", "b": "b"}
    assert "not a draft" in belljar.run("apply", source).stderr


def test_templates(each_user):
    project(each_user, {"project": ""})
    server = each_user.serve()
    source = server.create()
    source.sh("echo >own; echo home >~/h; echo package >/usr/local/share/p")
    ok(each_user, "template", "save", source.id, "ready")
    again = server.http.post("/api/templates", json={"sandbox": source.id, "name": "ready"})
    assert again.status_code == 409
    server.http.delete(source.api_path).raise_for_status()
    ok(each_user, "gc")
    assert ok(each_user, "template", "ls") == "ready\n"
    assert [item["name"] for item in server.http.get("/api/templates").json()["items"]] == ["ready"]

    script = "ls; cat ~/h /usr/local/share/p; echo changed >~/h"
    made = server.create(template="ready")
    assert made.sh(script) == "own\nhome\npackage\n"
    assert draft_of(server, template="ready").sh(script) == "project\nhome\npackage\n"
    ran = ok(each_user, "run", "--template", "ready", "--", "sh", "-c", script)
    assert ran == "project\nhome\npackage\n"

    server.http.delete("/api/templates/ready").raise_for_status()
    assert "no template" in each_user.run("template", "rm", "ready").stderr
    assert made.sh("cat ~/h") == "changed\n"
