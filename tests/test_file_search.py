"""Searching by content and by name, and listing, through AIO's SDK."""

from datetime import datetime

import pytest
from agent_sandbox.core.api_error import ApiError

ROOT = "/workspace"


@pytest.fixture
def file(sandbox):
    sandbox.sh(
        r"""
        mkdir -p .git src/deep build .github
        printf 'build/\r\n*.log\r\n' > .gitignore
        printf '!kept.log\n' > src/.gitignore
        mkfifo src/deep/.gitignore src/pipe.py
        printf 'one\nneedle two\nthree\nNEEDLE four\nneedle five\n' > a.py
        printf '\357\273\277needle\r\nend\r\n' > src/b.rs
        printf 'needle\0' > src/binary
        echo needle | tee src/deep/c.py build/d.py .github/e.yml x.log > src/kept.log
        ln -s .. src/loop
        """
    )
    return sandbox.sdk.file


def short(paths):
    return [path.removeprefix(f"{ROOT}/") for path in paths]


def grep(file, pattern="needle", **options):
    found = file.grep_files(path=ROOT, pattern=pattern, **options).data
    return short(f"{match.file}:{match.line_number}" for match in found.matches)


def test_grep_skips_what_ripgrep_skips(file):
    assert grep(file) == ["a.py:2", "a.py:5", "src/b.rs:1", "src/deep/c.py:1", "src/kept.log:1"]
    from_below = file.grep_files(path=f"{ROOT}/src", pattern="needle").data
    assert (from_below.match_count, from_below.files_matched) == (3, 3)
    assert file.grep_files(path=f"{ROOT}/x.log", pattern="needle").data.match_count == 1
    assert file.grep_files(path=f"{ROOT}/src/binary", pattern="n").data.error_type == "decode_error"


def test_grep_options(file):
    assert grep(file, recursive=False, case_insensitive=True) == ["a.py:2", "a.py:4", "a.py:5"]
    assert grep(file, type="rust") == grep(file, include=["src/*.rs"]) == ["src/b.rs:1"]
    assert grep(file, include=["*.py"], exclude=["deep"]) == ["a.py:2", "a.py:5"]
    assert grep(file, "^needle$", exclude=["*.py", "*.log"]) == ["src/b.rs:1"]
    assert grep(file, include=["build/*", ".github/**"]) == [".github/e.yml:1", "build/d.py:1"]
    assert grep(file, include=["**/*"], exclude=["src"]) == ["a.py:2", "a.py:5", "x.log:1"]
    assert grep(file, "n.edle(", fixed_strings=True) == []
    assert grep(file, "two.*three", multiline=True) == ["a.py:2"]
    assert grep(file, max_file_size="10") == ["src/deep/c.py:1", "src/kept.log:1"]
    assert "max_file_size" in file.grep_files(path=ROOT, pattern="n", max_file_size="10").hint


def test_each_match_has_its_own_context(file):
    def contexts(**options):
        found = file.grep_files(path=ROOT, pattern="(?i)needle", type="py", **options).data
        return [(m.context_before, m.line_content, m.context_after) for m in found.matches]

    expected = [
        (["one"], "needle two", ["three", "NEEDLE four"]),
        (["three"], "NEEDLE four", ["needle five"]),
        (["NEEDLE four"], "needle five", []),
        ([], "needle", []),
    ]
    assert contexts(context_before=1, context_after=2) == expected
    for offset, one in enumerate(expected):
        assert contexts(context_before=1, context_after=2, offset=offset, max_results=1) == [one]
    assert contexts(context_before=1)[2] == (["NEEDLE four"], "needle five", None)


def test_grep_pages_cover_a_tree_once(sandbox, client):
    sandbox.sh("mkdir d{0..9}; for f in d{0..9}/{0..9}; do seq 3 > $f; done")
    everything = grep(client.file, ".")
    assert len(everything) == 300 and everything == sorted(everything)
    pages = [grep(client.file, ".", offset=at, max_results=70) for at in range(0, 300, 70)]
    assert sum(pages, []) == everything
    for limit, truncated in [(299, True), (300, False)]:
        found = client.file.grep_files(path=ROOT, pattern=".", max_results=limit).data
        assert found.truncated is truncated


def test_bad_patterns_name_their_field(file):
    for field, call in [
        ("pattern", lambda: grep(file, "(")),
        ("include", lambda: grep(file, include=["{a"])),
        ("type", lambda: grep(file, type="klingon")),
        ("max_results", lambda: grep(file, max_results=0)),
        ("max_file_size", lambda: grep(file, max_file_size="big")),
        ("regex", lambda: file.search_in_file(file=f"{ROOT}/a.py", regex="(")),
        ("pattern", lambda: file.glob_files(path=ROOT, pattern="[a")),
        ("glob", lambda: file.find_files(path=ROOT, glob="[a")),
        ("sort_by", lambda: file.list_path(path=ROOT, sort_by="luck")),
    ]:
        with pytest.raises(ApiError) as raised:
            call()
        assert raised.value.status_code == 422 and field in str(raised.value.body)


def test_search_counts_lines_from_zero(file):
    found = file.search_in_file(file=f"{ROOT}/a.py", regex=r"^needle \w+").data
    assert (found.matches, found.line_numbers) == (["needle two", "needle five"], [1, 4])
    assert file.search_in_file(file=f"{ROOT}/src/b.rs", regex="e$").data.matches == ["needle"]


def test_find_looks_at_every_depth(file):
    def find(glob):
        return short(file.find_files(path=ROOT, glob=glob).data.files)

    assert find("?.py") == find("**/?.py") == ["a.py", "build/d.py", "src/deep/c.py"]
    assert find("deep/*.py") == ["src/deep/c.py"]
    assert find("*.yml") == [".github/e.yml"]


def test_glob(file):
    def glob(pattern, **options):
        found = file.glob_files(path=ROOT, pattern=pattern, **options).data
        return short(match.path for match in found.files)

    assert glob("*.py") == glob("./a.py") == glob(f"{ROOT}/*.py") == ["a.py"]
    assert glob("**/?.{py,rs}", exclude=["build"]) == ["a.py", "src/b.rs", "src/deep/c.py"]
    assert glob("**/*.yml") == glob("missing/*") == []
    hidden = [".github/e.yml"]
    assert glob("**/*.yml", include_hidden=True) == glob(".github/*") == glob(".*/*") == hidden
    assert glob("[sb]*", files_only=False) == ["build", "src"]
    assert glob("src/", files_only=False) == ["src"]

    largest = file.glob_files(
        path=ROOT, pattern="**/?.*", sort_by="size", sort_desc=True, max_results=1
    ).data
    assert (largest.total_count, largest.truncated) == (5, True)
    assert [(match.name, match.size) for match in largest.files] == [("a.py", 45)]
    assert (
        file.glob_files(path=ROOT, pattern="*", include_metadata=False).data.files[0].size is None
    )


def test_list(sandbox, file):
    def names(**options):
        return [entry.name for entry in file.list_path(path=ROOT, **options).data.files]

    assert names() == [".git", ".github", ".gitignore", "a.py", "build", "src", "x.log"]
    assert names(show_hidden=False, sort_by="type") == ["build", "src", "x.log", "a.py"]
    nested = names(show_hidden=False, recursive=True, max_depth=2, file_types=[".rs"])
    assert nested == ["b.rs", "build", "deep", "loop", "src"]

    sandbox.sh("touch -d '2001-02-03 04:05:06 UTC' a.py")
    listing = file.list_path(path=ROOT, sort_by="modified", include_permissions=True).data
    assert (listing.total_count, listing.directory_count, listing.file_count) == (7, 4, 3)
    oldest = listing.files[0]
    assert (oldest.size, oldest.permissions, oldest.extension) == (45, "644", ".py")
    assert datetime.fromisoformat(oldest.modified_time).timestamp() == 981173106


def test_results_say_what_they_leave_out(sandbox, client):
    sandbox.sh("mkdir -m 0 closed; mkdir /tmp/many; cd /tmp/many; touch {1..10001}")
    assert "closed" in client.file.find_files(path=ROOT, glob="*").hint
    listing = client.file.list_path(path="/tmp/many").data
    assert (len(listing.files), listing.total_count, listing.truncated) == (10_000, 10_001, True)
    assert client.file.find_files(path="/tmp/many", glob="*").data.truncated
