"""An agent's whole loop on a real project from PyPI, through AIO's SDK."""

import hashlib
import re
import subprocess
import sys

from harness import REPOSITORY

PACKAGE = "toposort-1.10"
SHA256 = "bfbb479c53d0a696ea7402601f4e693c97b0367837c8898bc6471adfca37a6bd"
FOLDER = f"/workspace/{PACKAGE}"


def source_package():
    archive = REPOSITORY / f"target/downloads/{PACKAGE}.tar.gz"
    if not archive.exists():
        name, version = PACKAGE.split("-")
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        options = ["--no-binary", name, "--dest", archive.parent, f"{name}=={version}"]
        subprocess.run([*download, *options], check=True)
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == SHA256
    return archive


def test_upload_test_edit_fail_undo(client):
    with source_package().open("rb") as archive:
        uploaded = client.file.upload_file(file=archive).data.file_path
    shell = client.shell.exec_command(command=f"tar xf {uploaded} && cd {FOLDER}").data
    assert shell.exit_code == 0, shell.output

    def run_tests():
        command = "PYTHONPATH=src python3 -B test/test_toposort.py"
        return client.shell.exec_command(id=shell.session_id, command=command).data

    passed = run_tests()
    assert passed.exit_code == 0, passed.output
    assert int(re.search(r"Ran (\d+) tests", passed.output)[1]) >= 10

    line = "raise CircularDependencyError(data)"
    [found] = client.file.grep_files(path=FOLDER, pattern=line, fixed_strings=True).data.matches
    edit = client.file.str_replace_editor
    assert edit(command="str_replace", path=found.file, old_str=line, new_str="return").success
    failed = run_tests()
    assert failed.exit_code == 1
    assert "FAIL: test_cycle" in failed.output

    assert edit(command="undo_edit", path=found.file).success
    assert run_tests().exit_code == 0


def test_deerflows_folder_needs_no_approval(client):
    made = client.shell.exec_command(
        command="mkdir -p /mnt/user-data/outputs && echo a > /mnt/user-data/outputs/a"
    )
    assert made.data.exit_code == 0, made.data.output
    assert client.file.write_file(file="/mnt/user-data/uploads/b", content="b").success
