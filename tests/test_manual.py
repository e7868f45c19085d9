"""The manual's examples, links and claims. CONTRIBUTING.md says how to write an example."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from reportlab.pdfgen.canvas import Canvas

import manual
from automating import doing
from harness import BINARY, REPOSITORY, SYSTEM_PATH
from inside import put
from scripted_model import ScriptedModel

# An example finds no other program, so one that would install or manage something cannot.
PROGRAMS = "cat chmod cp curl echo git grep jq ls make mkdir mkfifo mv node openssl rm sh touch"
PROJECT = {
    "Makefile": "test:\n\t@echo passed\n",
    "app/Makefile": "test:\n\t@echo passed\n",
    ".env": "MADE_UP=1\n",
    "notes.md": "# Notes\n",
    "sales.csv": "month,total\n1,10\n2,30\n",
    "login.html": "<label>Email <input></label><button>Sign in</button>",
    "team-skills/review/SKILL.md": "Read the diff.\n",
}
SHELL_START = """
set -eo pipefail
mkfifo ~/ready
stop_server() { [ -z "$server" ] || { kill "$server"; wait "$server"; }; }
trap stop_server EXIT
# A server goes on, as if in another terminal.
belljar() {
    [ "$1" = serve ] || { command belljar "$@"; return; }
    stop_server
    (exec belljar "$@" >~/ready) &
    server=$!
    read -r <~/ready
}
# An error status fails, and a stream is left after a moment.
curl() {
    [[ " $* " = *" -N "* ]] || { command curl --fail-with-body "$@"; return; }
    command curl --fail-with-body --max-time 1 "$@" || [ $? = 28 ]
}
gh() { echo made-up-token; }
"""
PYTHON_START = """
import os
from agent_sandbox import Sandbox

url, key = "http://127.0.0.1:8080", os.environ["BELLJAR_API_KEY"]
client = Sandbox(base_url=url, headers={"Authorization": f"Bearer {key}"})
"""


def name(page):
    return str(page.relative_to(REPOSITORY))


def examples(page, *languages):
    return [it for it in manual.blocks(page) if it.language in languages and not it.needs]


def each_page(*languages):
    pages = [page for page in manual.PAGES if not languages or examples(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=name)


@functools.cache
def usage(*command):
    return subprocess.check_output([BINARY, *command, "--help"], text=True)


def make_project(belljar):
    """A home with a small repository, which is returned."""
    for folder in ("datasets", "out"):
        (belljar.user_home / folder).mkdir()
    put(belljar, "home/.gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
    for path, text in PROJECT.items():
        put(belljar, f"home/projects/app/{path}", text)
    project = belljar.user_home / "projects/app"
    shutil.copytree(REPOSITORY / "examples", project / "examples")
    with zipfile.ZipFile(project / "release.zip", "w") as archive:
        archive.writestr("release/SKILL.md", "Tag it.\n")
    report = Canvas(str(project / "report.pdf"))
    for number in range(3):
        report.drawString(100, 700, f"Page {number}")
        report.showPage()
    report.save()
    script = "git init -qb main && git add . && git commit -qm Start"
    subprocess.run(script, shell=True, check=True, **belljar.process_options(cwd=project))
    return project


def make_programs(belljar):
    folder = belljar.mkdir("programs")
    (folder / "belljar").symlink_to(BINARY)
    for program in PROGRAMS.split():
        found = shutil.which(program, path=SYSTEM_PATH) or shutil.which(program)
        (folder / program).symlink_to(found)
    return str(folder)


@pytest.mark.own_network
@each_page("sh", "bash", "console", "python")
def test_the_examples_run(belljar, page):
    project = make_project(belljar)
    for block in examples(page, "yaml"):
        if saved := re.match(r"# (\S+\.yaml)\n", block.text):
            (project / saved[1]).write_text(block.text)
    shell = examples(page, "sh", "bash", "console")
    script = "".join(block.script for block in shell)
    if program := "".join(block.text for block in examples(page, "python")):
        script += shlex.join([sys.executable, "-c", PYTHON_START + program])
    if ":8080" in script and "belljar serve" not in script:
        script = "belljar serve --workspace . --projects ~/projects\n" + script

    # A file, since the owners of lasting sandboxes would keep a pipe open.
    log = belljar.folder / "output"
    with ScriptedModel(doing("echo fixed >> notes.md", "Done.")) as model, log.open("a") as output:
        env = {"PATH": make_programs(belljar), "BELLJAR_NETWORK": None, **model.env()}
        env |= dict.fromkeys(["DOCKER_HOST", "CONTAINER_HOST"], f"unix://{belljar.folder}/none")
        options = belljar.process_options(env, cwd=project, stdout=output, stderr=output)
        command = [shutil.which("bash"), "-c", SHELL_START + script]
        code = subprocess.run(command, start_new_session=True, **options).returncode
    printed = log.read_text()
    assert code == 0, f"if it needs something outside, mark it as CONTRIBUTING.md says:\n{printed}"
    for line in (line for block in shell for line in block.output):
        assert re.search(line, printed), f"{line} is not in:\n{printed}"


@each_page("toml", "yaml")
def test_the_files_load(belljar, page):
    for block in examples(page, "toml", "yaml"):
        file = put(belljar, "example.yaml", block.text)
        belljar.configure(block.text if block.language == "toml" else "")
        if block.language == "toml":
            done = belljar.run("policy", "check", "true")
        elif re.search("^trigger:", block.text, re.M):
            done = belljar.run("automations", "add", file)
        else:
            done = belljar.run("policy", "check", "--json", "--policy", file, "cd")
        assert done.returncode == 0, block.text + done.stderr


@each_page()
def test_syntax_links_and_flags(page):
    for block in manual.blocks(page):
        if block.script:
            subprocess.run(["bash", "-n"], input=block.script, text=True, check=True)
        elif block.language == "js":
            check = ["node", "--check", "--input-type=module"]
            subprocess.run(check, input=block.text, text=True, check=True)
        elif block.language == "python":
            compile(block.text, page, "exec")
        elif parse := {"json": json.loads, "toml": tomllib.loads}.get(block.language):
            parse(block.text)
        else:
            assert block.needs or block.language in ("", "markdown", "yaml"), block.text

    for link in manual.links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in manual.anchors(target)), link

    for words in manual.commands(page):
        command = []
        while words and re.fullmatch("[a-z]+", words[0]) and "Commands:" in usage(*command):
            command.append(words.pop(0))
        for flag in re.findall(r"(?:^| )(--?[a-z][a-z-]*)", " ".join(words)):
            assert re.search(rf"{flag}(?![\w-])", usage(*command)), (command, flag)


def test_every_page_can_be_reached_from_the_readme():
    reached = [REPOSITORY / "README.md"]
    for page in reached:
        targets = {(page.parent / it.partition("#")[0]).resolve() for it in manual.links(page)}
        reached += targets.intersection(manual.PAGES).difference(reached)
    assert set(manual.PAGES) == set(reached)


def test_the_configuration_page_has_every_setting_and_variable():
    page = REPOSITORY / "docs/configuration.md"
    template = (REPOSITORY / "crates/sandbox/src/belljar.toml").read_text()
    shown = examples(page, "toml")[0].text
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(page.read_text().replace(shown, template))
    assert template in page.read_text(), "run this test with UPDATE_DOCS=1"
    source = "".join(file.read_text() for file in REPOSITORY.glob("crates/*/src/**/*.rs"))
    variables = set(re.findall(r'(?<!env!\()"(BELLJAR_[A-Z_]+)"', source))
    assert variables - set(re.findall(r"`(\w+)`", page.read_text())) == set()


def test_each_claim_of_the_threat_model_names_tests_that_exist():
    sources = [*REPOSITORY.glob("tests/**/*.py"), *REPOSITORY.glob("crates/**/*.rs")]
    source = "".join(file.read_text() for file in sources)
    tests = set(re.findall(r"(?:def (?=test_)|test\]\s+(?:async )?fn )(\w+)\(", source))
    page = (REPOSITORY / "docs/threat-model.md").read_text()
    claims = "".join(re.findall(r"\| Tests \|\n[|-]+\n((?:\|.*\n)+)", page)).splitlines()
    assert len(claims) > 30
    for claim in claims:
        named = set(re.findall("`(.*?)`", claim.split(" | ")[-1]))
        assert named and named <= tests, claim
