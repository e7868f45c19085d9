"""Reading, writing, uploading and downloading, through AIO's SDK."""

import base64
import hashlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest
from agent_sandbox.core.api_error import ApiError

A = "/workspace/a"


def download(client, path):
    return b"".join(client.file.download_file(path=path))


def error_type(reply):
    assert reply.success is False, reply
    return reply.data.error_type


def test_text_comes_back_exactly(sandbox, client):
    text = "\ufeffone\r\n二\n\tthree\x00"
    written = client.file.write_file(file="/home/gem/new/folder/a", content=text)
    assert written.data.bytes_written == len(text.encode())
    assert client.file.read_file(file="/workspace/new/folder/a").data.content == text
    assert sandbox.sh("cd new/folder; ls -A; stat -c '%a %U' a") == "a\n644 agent\n"


def test_line_ranges(client):
    client.file.write_file(file=A, content="0\n1\n2\n3")

    def read(**lines):
        return client.file.read_file(file=A, **lines).data.content

    assert read(start_line=1, end_line=3) == "1\n2\n"
    assert read(start_line=2) == read(start_line=2, end_line=-1) == "2\n3"
    assert read(start_line=None, end_line=1) == "0\n"
    assert read(start_line=10**15) == ""
    with pytest.raises(ApiError, match="end_line"):
        read(start_line=2, end_line=1)


def test_encodings_and_appending(client):
    every_byte = bytes(range(256))
    wrapped = base64.encodebytes(every_byte).decode()
    client.file.write_file(file=A, content=wrapped, encoding="base64", trailing_newline=True)
    client.file.write_file(file=A, content="\xff", encoding="raw", append=True)
    client.file.write_file(
        file=A, content="é", append=True, leading_newline=True, trailing_newline=True
    )
    expected = every_byte + b"\xff" + "\né\n".encode()
    assert download(client, A) == expected

    for content, encoding in [("not base64!", "base64"), ("二", "raw")]:
        reply = client.file.write_file(file=A, content=content, encoding=encoding)
        assert error_type(reply) == "decode_error"
    assert error_type(client.file.read_file(file=A)) == "decode_error"
    assert download(client, A) == expected


def test_every_method_reports_a_missing_path(client):
    gone, file = "/workspace/gone", client.file
    for reply in [
        file.read_file(file=gone),
        file.replace_in_file(file=gone, old_str="a", new_str="b"),
        file.search_in_file(file=gone, regex="a"),
        file.find_files(path=gone, glob="*"),
        file.grep_files(path=gone, pattern="a"),
        file.glob_files(path=gone, pattern="*"),
        file.list_path(path=gone),
        file.str_replace_editor(command="view", path=gone),
    ]:
        assert error_type(reply) == "not_found"
        assert (reply.data.path, reply.data.errno_name) == (gone, "ENOENT")
        assert reply.data.exception_type == "FileNotFoundError"
        assert gone in reply.message
    assert file.watch_create(path=gone)["data"]["error_type"] == "not_found"
    with pytest.raises(ApiError) as raised:
        download(client, gone)
    assert raised.value.status_code == 404


@pytest.mark.unjudged
def test_bad_targets(client):
    client.file.write_file(file=A, content="a")
    for path in ["/workspace", "/workspace/b/", f"{A}/b", "/"]:
        assert error_type(client.file.write_file(file=path, content="")) == "invalid_target"
    assert error_type(client.file.read_file(file="/workspace")) == "invalid_target"
    assert error_type(client.file.upload_file(file=b"", path=f"{A}/b")) == "invalid_target"
    assert error_type(client.file.read_file(file="/" + "n" * 300)) == "invalid_path"
    with pytest.raises(ApiError, match="not an absolute path"):
        client.file.read_file(file="a")


def test_a_write_keeps_what_the_file_was(sandbox, client):
    sandbox.sh(
        "echo old | tee script > linked; chmod 751 script; ln linked twin;"
        "ln -s script link; ln -s missing dangling;"
        "mkdir closed; echo a long old text > closed/file; chmod 555 closed"
    )
    for name in ["link", "linked", "dangling", "closed/file"]:
        assert client.file.write_file(file=f"/workspace/{name}", content="new\n").success
    assert sandbox.sh("cat script twin missing closed/file") == "new\n" * 4
    assert sandbox.sh("stat -c %a script; readlink link dangling") == "751\nscript\nmissing\n"
    assert sandbox.sh("find . -name '.belljar*'") == ""


def test_a_host_file_keeps_its_owner_and_attributes(each_user):
    plain, noted = each_user.workspace / "plain", each_user.workspace / "noted"
    for file in [plain, noted]:
        file.write_text("old")
    each_user.own(each_user.workspace)
    os.setxattr(noted, "user.note", b"kept")
    server = each_user.serve("--workspace", each_user.workspace)
    with plain.open() as opened_earlier:
        for file in [plain, noted, each_user.workspace / "new"]:
            assert server.sdk.file.write_file(file=str(file), content="new").success
            assert (file.read_text(), file.stat().st_uid) == ("new", each_user.uid)
        assert opened_earlier.read() == "old"
    assert os.getxattr(noted, "user.note") == b"kept"


@pytest.mark.unjudged
def test_a_mounted_file_is_written_through(belljar):
    folder = belljar.mkdir("projects/files")
    for name in "ab":
        (folder / name).write_text("old text")
    mounts = [
        {"source": str(folder / "a"), "target": "/mnt/a", "writable": True},
        {"source": str(folder / "b"), "target": "/mnt/b"},
    ]
    sandbox = belljar.serve().create(mounts=mounts)
    assert sandbox.sdk.file.write_file(file="/mnt/a", content="new").success
    refused = sandbox.sdk.file.write_file(file="/mnt/b", content="new")
    assert error_type(refused) == "read_only_filesystem"
    assert [(folder / name).read_text() for name in "ab"] == ["new", "old text"]
    assert sandbox.sh("find /mnt -name '.belljar*'") == ""


def test_permissions_hold_without_sudo(sandbox, client):
    sandbox.sh("echo secret > a; chmod 0 a")
    for sudo in [False, True, False]:
        replies = [
            client.file.read_file(file=A, sudo=sudo),
            client.file.search_in_file(file=A, regex="s", sudo=sudo),
            client.file.replace_in_file(file=A, old_str="s", new_str="S", sudo=sudo),
            client.file.write_file(file=A, content="!", append=True, sudo=sudo),
        ]
        assert [reply.success for reply in replies] == [sudo] * 4
    assert error_type(client.file.write_file(file=A, content="")) == "permission_denied"
    assert sandbox.sh("stat -c %a a; chmod 400 a; cat a") == "0\nSecret\n!"
    assert not client.file.read_file(file="/etc/shadow", sudo=True).success


def test_special_files_neither_hang_nor_reach_the_guest(sandbox, client):
    sandbox.sh("mkfifo pipe; ln -s /proc/self/fd/0 link")
    private = ["/proc/self/mem", "/proc/1/environ", "/proc/thread-self/maps", "/proc/1/exe"]
    descriptors = [f"/proc/self/fd/{number}" for number in range(12)]
    for path in ["/workspace/pipe", "/workspace/link", "/dev/zero", *private, *descriptors]:
        for reply in [
            client.file.read_file(file=path, sudo=True),
            client.file.write_file(file=path, content="x", sudo=True),
            client.file.write_file(file=path, content="x", sudo=True, append=True),
            client.file.grep_files(path=path, pattern="."),
            client.file.str_replace_editor(command="view", path=path),
            client.file.upload_file(file=b"x", path=path),
        ]:
            assert reply.success is False, path
        assert sandbox.http.get("/v1/file/download", params={"path": path}).is_client_error
    assert sandbox.sh("test -p pipe && readlink link") == "/proc/self/fd/0\n"
    assert "MemTotal" in client.file.read_file(file="/proc/meminfo").data.content
    assert b"MemTotal" in download(client, "/proc/meminfo")


def test_a_large_file_is_read_by_range(sandbox, client):
    sandbox.sh("seq 0 3000000 > a")
    refused = client.file.read_file(file=A)
    assert not refused.success and "16.0 MiB" in refused.message
    assert client.file.read_file(file=A, start_line=3_000_000).data.content == "3000000\n"


def test_a_full_disk_leaves_the_old_file(server):
    with server.create(limits={"scratch": "1M"}) as sandbox:
        file, big = sandbox.sdk.file, "x" * (2 << 20)
        file.write_file(file="/tmp/a", content="old")
        for reply in [
            file.write_file(file="/tmp/a", content=big),
            file.write_file(file="/tmp/a", content=big, append=True),
            file.replace_in_file(file="/tmp/a", old_str="o", new_str=big),
            file.upload_file(file=big.encode() * 10, path="/tmp/a"),
        ]:
            assert error_type(reply) == "no_space_left"
        assert sandbox.sh("ls -A /tmp; cat /tmp/a") == "a\nold"


def test_readers_never_see_half_a_file(client):
    versions = [letter * 300_000 for letter in "ab"]
    client.file.write_file(file=A, content=versions[0])

    def write_then_read(number):
        assert client.file.write_file(file=A, content=versions[number % 2]).success
        return client.file.read_file(file=A).data.content in versions

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_then_read, range(24)))


@pytest.mark.parametrize("size", [0, 1, 256 << 10, (20 << 20) + 1])
def test_transfers_are_exact(sandbox, client, size):
    content = os.urandom(size)
    uploaded = client.file.upload_file(file=content, path="/workspace/in/a").data
    assert (uploaded.file_path, uploaded.file_size) == ("/workspace/in/a", size)
    assert sandbox.sh("sha256sum in/a").split()[0] == hashlib.sha256(content).hexdigest()
    reply = sandbox.http.get("/v1/file/download", params={"path": "/workspace/in/a"})
    assert reply.headers["content-length"] == str(size)
    assert reply.content == content


def test_an_upload_to_a_folder_keeps_only_its_last_name(client):
    def upload(name, **path):
        return client.file.upload_file(file=(name, b"x"), **path).data.file_path

    assert upload("a b.txt") == "/tmp/a b.txt"
    assert upload("../../up", path="/workspace/") == "/workspace/up"
    assert upload("a", path="/workspace/new/") == "/workspace/new/a"


@pytest.mark.parametrize("ending", ["hang-up", "kill"])
def test_a_cut_upload_changes_nothing(belljar, ending):
    (belljar.workspace / "a").write_text("old")
    server = belljar.serve("--workspace", belljar.workspace)
    url = urlsplit(server.url)
    head = (
        f"POST /v1/file/upload HTTP/1.1\r\nHost: {url.netloc}\r\n"
        f"Authorization: Bearer {server.key}\r\nContent-Length: 99999999\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        f'--b\r\nContent-Disposition: form-data; name="path"\r\n\r\n{A}\r\n'
        '--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    )
    with socket.create_connection((url.hostname, url.port)) as connection:
        # More than all buffers hold, so the guest has begun to write.
        connection.sendall(head.encode() + b"x" * (40 << 20))
        assert os.listdir(belljar.workspace) == ["a"]
        if ending == "kill":
            server.kill()
            server.start()
    assert server.sh("ls -A; cat a") == "a\nold"
    server.stop()
    assert [(file.name, file.read_text()) for file in belljar.workspace.iterdir()] == [("a", "old")]


def test_a_download_can_insist_on_an_unchanged_file(sandbox):
    sandbox.sh("truncate -s 100M a")

    def fetch(policy):
        query = {"path": A, "change_policy": policy}
        with sandbox.http.stream("GET", "/v1/file/download", params=query) as reply:
            promised = int(reply.headers["content-length"])
            sandbox.sh("echo more >> a")
            return sum(map(len, reply.iter_raw())) == promised

    assert fetch("ignore")
    with pytest.raises(httpx.TransportError):
        fetch("abort")
