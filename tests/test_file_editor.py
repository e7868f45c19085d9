"""The editor and plain replacement, through AIO's SDK."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from agent_sandbox.core.api_error import ApiError

PATH = "/workspace/a"
BOM = b"\xef\xbb\xbf"


class Editor:
    def __init__(self, client):
        self.file = client.file

    def __call__(self, command, path=PATH, **options):
        return self.file.str_replace_editor(command=command, path=path, **options)

    def refuses(self, command, **options):
        with pytest.raises(ApiError) as raised:
            self(command, **options)
        assert raised.value.status_code in (400, 422)
        return str(raised.value.body)

    @property
    def content(self):
        return b"".join(self.file.download_file(path=PATH))

    @content.setter
    def content(self, content):
        assert self.file.upload_file(file=content, path=PATH).success


@pytest.fixture
def editor(client):
    return Editor(client)


def test_each_step_can_be_undone(sandbox, editor):
    assert editor("create", file_text="one\ntwo\n").data.prev_exist is False
    edited = editor("str_replace", old_str="two", new_str="2").data
    assert (edited.old_content, edited.new_content) == ("one\ntwo\n", "one\n2\n")
    assert "     2\t2\n" in edited.output
    editor("insert", insert_line=1, new_str="half")
    editor("str_replace", old_str="one\n")
    editor("create", path="/workspace/other", file_text="")
    for expected in [b"half\n2\n", b"one\nhalf\n2\n", b"one\n2\n", b"one\ntwo\n"]:
        assert editor.content == expected
        assert editor("undo_edit", path="/home/gem/a").success
    assert sandbox.sh("ls") == "other\n"


def test_undo_never_loses_a_later_change(sandbox, editor):
    editor.content = b"a\n"
    assert "no edit" in editor.refuses("undo_edit")
    editor("str_replace", old_str="a", new_str="b")
    sandbox.sh("echo later >> a")
    assert "has changed" in editor.refuses("undo_edit")
    assert editor.content == b"b\nlater\n"


def test_undo_forgets_the_oldest_steps(client, editor):
    editor.content = b"a" * (6 << 20)
    for old, new in ["ab", "bc", "cd"]:
        client.file.replace_in_file(file=PATH, old_str=old * 1024, new_str=new * 1024)
    assert editor("undo_edit").success and editor("undo_edit").success
    assert "no edit" in editor.refuses("undo_edit")
    assert editor.content == b"b" * (6 << 20)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc\n", b"top\na\nB\nx\nc\n"),
        (b"a\r\nb\r\nc", b"top\r\na\r\nB\r\nx\r\nc"),
        (BOM + b"a\r\nb\r\nc\r\n", BOM + b"top\r\na\r\nB\r\nx\r\nc\r\n"),
        (b"z\na\r\nb\r\nc\n", b"top\nz\na\r\nB\r\nx\r\nc\n"),
        (b"caf\xe9\na\nb\n\xff\r", b"top\ncaf\xe9\na\nB\nx\n\xff\r"),
    ],
)
def test_untouched_bytes_stay(sandbox, editor, before, after):
    editor.content = before
    sandbox.sh("chmod 750 a; ln -s a link")
    editor("str_replace", path="/workspace/link", old_str="a\nb", new_str="a\nB\nx")
    editor("insert", insert_line=0, new_str="top")
    assert editor.content == after
    assert sandbox.sh("stat -c %a a; readlink link") == "750\na\n"
    editor("undo_edit")
    editor("undo_edit")
    assert editor.content == before


def test_a_match_must_be_unique_unless_told(editor):
    editor.content = b"x\ny\nx\nx\n"
    assert "[1, 3, 4]" in editor.refuses("str_replace", old_str="x", new_str="X")
    assert "not found" in editor.refuses("str_replace", old_str="z", new_str="X")
    for mode, result in [("FIRST", "X y x x"), ("LAST", "x y x X"), ("ALL", "X y X X")]:
        editor("str_replace", old_str="x", new_str="X", replace_mode=mode)
        assert editor.content.decode().split() == result.split()
        editor("undo_edit")


def test_replace_counts(client, editor):
    editor.content = b"a.\r\na.\r\nab"
    replace = client.file.replace_in_file
    assert replace(file=PATH, old_str=".\n", new_str="$1\n").data.replaced_count == 2
    assert replace(file=PATH, old_str="z", new_str="").data.replaced_count == 0
    assert editor.content == b"a$1\r\na$1\r\nab"


def test_bad_commands_name_their_field(sandbox, editor):
    editor.content = b"a\n"
    assert "file_text" in editor.refuses("create")
    assert "old_str" in editor.refuses("str_replace", old_str="", new_str="x")
    assert "new_str" in editor.refuses("insert", insert_line=0)
    assert "insert_line" in editor.refuses("insert", insert_line=2, new_str="x")
    for lines in [[1], [0, 1], [2, 3], [1, -2]]:
        assert "view_range" in editor.refuses("view", view_range=lines)
    assert editor("create", file_text="").data.error_type == "already_exists"
    sandbox.sh("chmod 444 a")
    assert editor("str_replace", old_str="a").data.error_type == "permission_denied"
    assert editor.content == b"a\n"


def test_view(sandbox, editor):
    editor.content = BOM + b"a\r\nb\r\nc"
    assert editor("view").data.output == "     1\ta\n     2\tb\n     3\tc\n"
    for lines in [[2, -1], [2, 3], [2, 99]]:
        assert editor("view", view_range=lines).data.output == "     2\tb\n     3\tc\n"

    sandbox.sh("seq 100000 > a; mkdir -p d/e/f .hidden/g")
    *_, last, note = editor("view").data.output.splitlines()
    assert f"view_range [{int(last.split()[0]) + 1}, 100000]" in note
    listed = editor("view", path="/workspace").data.output.splitlines()[1:]
    assert listed == [PATH, "/workspace/d/", "/workspace/d/e/"]

    for binary in [b"PK\x03\x04\x00", b"%PDF-1.7\n", "text".encode("utf-16")]:
        editor.content = binary
        assert "binary" in editor("view").data.error


def test_concurrent_edits_all_land(sandbox, editor):
    editor.content = "".join(f"<{number}>\n" for number in range(40)).encode()
    sandbox.sh("ln -s a link")

    def edit(number):
        path = [PATH, "/workspace/link"][number % 2]
        return editor("str_replace", path=path, old_str=f"<{number}>", new_str="done").success

    with ThreadPoolExecutor(10) as pool:
        assert all(pool.map(edit, range(40)))
    assert editor.content == b"done\n" * 40
