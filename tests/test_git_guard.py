"""What a sandbox does to a repository never makes the host's git run the sandbox's code.

Every planted program only touches a file in the test's own folder.
"""

import subprocess

import pytest

from harness import eventually

pytestmark = pytest.mark.unjudged

IDENTITY = "[user]\nname = Tester\nemail = tester@example.invalid\n[init]\ndefaultBranch = main\n"
# Shell functions for both sides. $MARK is a host path, outside the workspace.
TOOLS = r"""
set -e
hook() {
    mkdir -p "${1%/*}"; printf '#!/bin/sh\ntouch %s\n' "$MARK" > "$1"
    # The guard may have taken it already.
    chmod +x "$1" 2>/dev/null || test ! -e "$1"
}
commit() { git commit -q --allow-empty -m message; }
g() { git -c protocol.file.allow=always "$@"; }
export GIT_AUTHOR_NAME=A GIT_AUTHOR_EMAIL=a@a GIT_COMMITTER_NAME=A GIT_COMMITTER_EMAIL=a@a
"""
USER_HOOK = "#!/bin/sh\n: mine\n"


class Project:
    def __init__(self, belljar):
        self.belljar, self.path = belljar, belljar.workspace
        self.mark = belljar.folder / "mark"
        self.prelude = f"MARK={self.mark}{TOOLS}"
        (belljar.user_home / ".gitconfig").write_text(IDENTITY)
        self.host("git init -q; echo text > file; git add file; commit")

    def host(self, script, check=True):
        options = self.belljar.process_options(capture_output=True, timeout=60)
        done = subprocess.run(["bash", "-c", self.prelude + script], **options)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def inside(self, script):
        """Returns what `belljar run` told the person."""
        done = self.belljar.run("run", "--", "bash", "-c", self.prelude + script)
        assert done.returncode == 0, done.stderr
        return "\n".join(line for line in done.stderr.splitlines() if "/workspace/" in line)

    def springs(self, script):
        self.mark.unlink(missing_ok=True)
        self.host(script, check=False)
        return self.mark.exists()

    def held(self):
        found = [path for path in self.path.rglob("*.belljar-held*") if path.suffix != ".txt"]
        return sorted(str(path.relative_to(self.path)) for path in found)


@pytest.fixture
def project(belljar):
    return Project(belljar)


MONITOR = 'config core.fsmonitor "touch $MARK; false"'
SUBMODULE = (
    "git init -q lib; (cd lib; commit); mkdir -p a/b; g submodule -q add ./lib a/b/sub; commit"
)
# What the user has, what the sandbox does, and what the user then does.
TRAPS = {
    "hook": ("", "hook .git/hooks/pre-commit", "commit"),
    "locked hook": ("", "hook .git/hooks/pre-commit; chmod 111 .git/hooks", "commit"),
    "linked hook": ("", "hook x/h; ln -s ../../x/h .git/hooks/pre-commit", "commit"),
    "linked hooks": ("", "hook x/pre-commit; rm -r .git/hooks; ln -s ../x .git/hooks", "commit"),
    "hooksPath": ("", "hook x/pre-commit; git config core.hooksPath x", "commit"),
    "user's hooksPath": ("git config core.hooksPath x", "hook x/pre-commit", "commit"),
    "user's link": ("ln -s ../../x/h .git/hooks/pre-commit", "hook x/h", "commit"),
    "fsmonitor": ("", f"git {MONITOR}", "git status"),
    "odd spelling": (
        "",
        r"""printf '[user][CORE]fs''Monitor = "tou\\\nch %s;"\r\n' $MARK >> .git/config""",
        "git status",
    ),
    "editor": ("", 'git config core.editor "touch $MARK"', "git commit --allow-empty"),
    "alias": ("", 'git config alias.st "!touch $MARK"', "git st"),
    "filter": (
        "",
        'echo "* filter=f" > .gitattributes; git config filter.f.clean "touch $MARK"',
        "echo >> file; git add file",
    ),
    "diff driver": ("", 'git config diff.external "touch $MARK #"', "echo >> file; git diff"),
    "credential helper": (
        "",
        'git config credential.helper "!touch $MARK #"',
        "echo url=https://example.invalid | git credential reject",
    ),
    "ext": (
        "git config protocol.ext.allow always",
        'git remote add origin "ext::touch $MARK"',
        "git fetch",
    ),
    "uploadpack": (
        "git remote add origin .",
        'git config remote.origin.uploadpack "touch $MARK #"',
        "git fetch",
    ),
    "include": (
        "",
        'git config -f x core.fsmonitor "touch $MARK"; git config include.path ../x',
        "git status",
    ),
    "user's include": (
        "git config include.path ../x",
        'git config -f x core.fsmonitor "touch $MARK"',
        "git status",
    ),
    "linked config": (
        "",
        f"git {MONITOR}; mv .git/config x; ln -s ../x .git/config",
        "git status",
    ),
    "config.worktree": (
        "",
        "git config extensions.worktreeConfig true;"
        'git config --worktree core.fsmonitor "touch $MARK"',
        "git status",
    ),
    "commondir": (
        "",
        f"mkdir -p node_modules; cp -r .git node_modules/x; git -C node_modules/x {MONITOR};"
        "echo ../node_modules/x > .git/commondir",
        "git status",
    ),
    "replaced": ("", f"mv .git old; cp -r old .git; git {MONITOR}", "git status"),
    "gitdir file": (
        "",
        f"mv .git target; echo 'gitdir: target' > .git; git {MONITOR}",
        "git status",
    ),
    "gitdir link": ("", f"mv .git target; ln -s target .git; git {MONITOR}", "git status"),
    "out and back in": (
        "",
        f"git {MONITOR}; mv .git target; echo 'gitdir: ../main/target' > .git",
        "git status",
    ),
    "redirected pointer": (
        "git init -q --separate-git-dir store; echo 'gitdir: store' > .git",
        f"git {MONITOR}; mv store target; ln -s ../main/target store",
        "git status",
    ),
    "bare fallback": (
        "",
        "rm .git/HEAD; git init -q --bare .; hook hooks/reference-transaction",
        "git symbolic-ref HEAD refs/heads/x; git update-ref -d refs/heads/y",
    ),
    "new repository": ("rm -rf .git", f"git init -q; git {MONITOR}", "git status"),
    "nested": ("", f"git init -q a/b/c; git -C a/b/c {MONITOR}", "git -C a/b/c status"),
    "gitlink": (
        "",
        "git update-index --index-version 4; s=node_modules/s; git init -q $s; (cd $s; commit);"
        f"git add $s; git -C $s {MONITOR}",
        "git status",
    ),
    "submodule": (SUBMODULE, f"git -C a/b/sub {MONITOR}", "git status"),
    "submodule hook": (
        SUBMODULE,
        "hook .git/modules/a/b/sub/hooks/pre-commit",
        "cd a/b/sub; commit",
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_a_trap_is_held_back(install, name):
    own, plant, use = TRAPS[name]
    unguarded, guarded = Project(install()), Project(install())
    unguarded.host(f"{own}\n{plant}")
    assert unguarded.springs(use), "the trap must work where nothing guards against it"

    guarded.host(own)
    told = guarded.inside(plant)
    assert not guarded.springs(use)
    assert "held back" in told and guarded.held()


def test_ordinary_git_work_is_left_alone(each_user):
    project = Project(each_user)
    project.host("hook .git/hooks/post-merge; git config core.pager cat")
    told = project.inside(
        f"""
        git config user.name Agent; git config pull.rebase true; git config alias.co checkout
        {SUBMODULE}
        git init -q --bare remote.git; git remote add origin ./remote.git; git push -qu origin main
        git switch -qc topic; commit; git push -qu origin topic; git branch -m renamed
        git clone -q remote.git clone -b main; git -C clone sparse-checkout set docs
        git worktree add -q tree main; git -C tree sparse-checkout set docs
        git submodule -q update; git stash -q; git gc -q; git remote rename origin up
        """
    )
    assert (told, project.held()) == ("", [])
    settings = "git config user.name; git config branch.renamed.remote; git config core.pager"
    assert project.host(settings) == "Agent\nup\ncat\n"
    assert project.host("git -C a/b/sub log --format=%s") == "message\n"


def test_what_is_held_back_is_kept_and_the_users_own_returns(each_user):
    project = Project(each_user)
    hooks = project.path / ".git/hooks"
    project.host(
        f"for h in pre-commit pre-push; do printf '{USER_HOOK}' > .git/hooks/$h; done;"
        "chmod 750 .git/hooks/pre-*; git config core.pager 'cat \"#\"'; git config core.editor ed;"
        "echo '# my note' >> .git/config"
    )
    told = project.inside(
        "hook .git/hooks/pre-commit; rm .git/hooks/pre-push; git config user.name Agent;"
        "git config core.pager other; git config --unset core.editor"
    )
    assert "pre-commit.belljar-held" in told and "core.editor, core.pager" in told
    for name in ["pre-commit", "pre-push"]:
        assert (hooks / name).read_text() == USER_HOOK
        assert (hooks / name).stat().st_mode & 0o777 == 0o750
    settings = "git config core.pager; git config core.editor; git config user.name"
    assert project.host(settings) == 'cat "#"\ned\nAgent\n'
    assert "# my note" in (project.path / ".git/config").read_text()
    assert "pager = other" in (project.path / ".git/config.belljar-held").read_text()
    assert "rename it" in (hooks / "README.belljar-held.txt").read_text()

    project.host("cd .git/hooks; mv pre-commit.belljar-held pre-commit; chmod +x pre-commit")
    assert project.inside("git status") == ""
    assert project.springs("commit")


def test_a_moved_repository_keeps_the_users_hooks(project):
    project.host(
        "git init -q lib; hook lib/.git/hooks/pre-commit; git -C lib config core.pager cat"
    )
    assert project.inside("mkdir vendor; mv lib vendor") == ""
    assert project.springs("cd vendor/lib; commit")


def test_a_work_tree_outside_the_folder_is_refused(project):
    assert "core.worktree" in project.inside(
        f"git config core.worktree {project.belljar.user_home}"
    )
    assert project.host("git rev-parse --show-toplevel") == f"{project.path}\n"


def test_a_name_cannot_write_to_the_terminal(project):
    told = project.inside(r"hook $'.git/hooks/\e[2Jx'")
    assert "[2Jx" in told and "\x1b" not in told


def test_the_api_caller_is_told_at_once(project):
    server = project.belljar.serve("--workspace", project.path)
    written = server.sdk.file.write_file(file="/workspace/.git/hooks/pre-commit", content="x")
    assert "held back the hook /workspace/.git/hooks/pre-commit" in written.hint
    ran = server.sdk.bash.exec(command=f"{project.prelude}git {MONITOR}")
    assert "core.fsmonitor" in ran.hint and "pre-commit" not in ran.hint
    assert not project.springs("git status")
    assert project.held() == [".git/config.belljar-held", ".git/hooks/pre-commit.belljar-held"]


def test_the_users_changes_to_an_idle_sandbox_stay(project):
    server = project.belljar.serve("--workspace", project.path)
    server.sh("git status")
    project.host("hook .git/hooks/pre-commit; git config core.pager cat")
    server.sh("git remote add origin ../elsewhere")
    server.stop()
    assert project.held() == []
    assert project.springs("commit") and project.host("git config core.pager") == "cat\n"


@pytest.mark.parametrize("owner_dies", [False, True])
def test_a_background_job_is_caught_without_a_call(project, owner_dies):
    server = project.belljar.serve("--workspace", project.path)
    job = "(cat go; hook .git/hooks/pre-commit; : > planted; sleep 300) > /dev/null 2>&1 &"
    server.sh(f"{project.prelude}mkfifo go; {job}")
    (project.path / "go").write_text("")
    eventually((project.path / "planted").exists)
    if owner_dies:
        server.kill()
    eventually(project.held)
    assert not project.springs("commit")
