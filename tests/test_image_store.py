"""Pulling, loading, listing and removing images. Hostile layers aim only at the test's folders."""

import gzip
import json
import os
import pty
import signal
import stat
import struct
import tarfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import PIPE

import pytest

from harness import PATIENCE, eventually
from oci import BASIC, PASSWORD, USER, Image, Registry, busybox, digest, entry, link, load, tar
from world import OTHER, WEB, World, in_background, listen


@pytest.fixture(scope="module")
def registry():
    with Registry() as registry:
        yield registry


@pytest.fixture
def closing():
    with ExitStack() as stack:
        yield stack


def small(text="x", **options):
    return Image([tar(entry("file", text))], **options)


def zstd(content):
    """One frame of raw blocks."""
    blocks = [content[at : at + 65536] for at in range(0, len(content), 65536)]
    heads = (struct.pack("<I", len(it) << 3 | (it is blocks[-1]))[:3] for it in blocks)
    return b"\x28\xb5\x2f\xfd\x00\x38" + b"".join(a + b for a, b in zip(heads, blocks, strict=True))


def listed(belljar):
    return json.loads(belljar.run("image", "ls", "--json").stdout)


def files(belljar, image):
    return belljar.home / "images/ready" / image.id.removeprefix("sha256:") / "files"


def is_empty(belljar):
    return not listed(belljar) and not list(belljar.home.glob("images/work/*"))


def log_in(belljar, text):
    (belljar.user_home / ".docker").mkdir(exist_ok=True)
    (belljar.user_home / ".docker/config.json").write_text(text)


def test_run_pulls_once_and_then_needs_no_registry(each_user):
    ours = busybox(entry("made-for", "this machine"), compress=gzip.compress)
    with Registry() as registry:
        name = registry.push("team/app:1", ours, small(architecture="s390x"))
        first = each_user.run("run", "--image", name, "--", "cat", "/made-for")
    again = each_user.run("run", "--image", name, "--", "cat", "/made-for")
    assert (first.stdout, again.stdout) == ("this machine",) * 2, first.stderr + again.stderr
    assert [(it["id"], it["names"]) for it in listed(each_user)] == [(ours.id, [name])]
    assert "cannot be reached" in each_user.run("image", "pull", name).stderr


def test_a_sandbox_stays_on_its_image_when_the_tag_moves(belljar, registry):
    old, new = busybox(entry("version", "1")), busybox(entry("version", "2"))
    name = registry.push("moving:latest", old).removesuffix(":latest")
    server = belljar.serve()
    sandbox = server.create(image=name)
    registry.push("moving:latest", new)
    assert belljar.run("image", "pull", name).stdout == new.id + "\n"
    sandbox.stop()
    belljar.run("gc")
    fork = belljar.run("fork", sandbox.id).stdout.strip()
    for id, version in [
        (sandbox.id, "1"),
        (fork, "1"),
        (server.create(image=name).id, "2"),
    ]:
        assert belljar.run("exec", id, "--", "cat", "/version").stdout == version

    assert "stay for: sandbox" in belljar.run("image", "rm", name).stderr
    assert belljar.run("rm", sandbox.id, fork).returncode == 0
    assert old.id[7:19] in belljar.run("gc", "--dry-run").stdout
    assert files(belljar, old).exists()
    belljar.run("gc")
    assert [it["id"] for it in listed(belljar)] == [new.id]
    assert not list(belljar.home.glob("images/work/*"))


def test_names_are_listed_and_removed(belljar):
    image = small()
    loaded = load(belljar, image.saved("docker.io/library/a:1", "b:2", "c:3"))
    assert loaded.stdout == b"a:1\nb:2\nc:3\n", loaded.stderr
    assert belljar.run("image", "ls").stdout.splitlines()[1].split()[:2] == ["a:1", image.id[7:19]]
    assert belljar.run("image", "rm", "library/a:1").returncode == 0
    assert listed(belljar)[0]["names"] == ["b:2", "c:3"]
    assert belljar.run("image", "rm", image.id[7:19]).returncode == 0
    assert is_empty(belljar)
    assert 'there is no image "b:2"' in belljar.run("image", "rm", "b:2").stderr

    load(belljar, image.saved("a:1"))
    belljar.run("gc", "--unused-for", "1d")
    assert listed(belljar)
    belljar.run("gc", "--unused-for", "0s")
    assert is_empty(belljar)


@pytest.mark.parametrize("auth", ["htpasswd", "token"])
def test_dockers_logins_are_used(belljar, auth):
    helper = belljar.mkdir("bin") / "docker-credential-test"
    belljar.env["PATH"] += f":{helper.parent}"
    with Registry(auth) as registry:
        name, host = registry.push("private:1", small()), registry.host
        answer = json.dumps({"Username": USER, "Secret": PASSWORD})
        helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{answer}'")
        helper.chmod(0o755)

        def pull(settings, start=""):
            log_in(belljar, start + json.dumps(settings) + "\r\n")
            return belljar.run("image", "pull", name)

        assert "docker login" in pull({}).stderr
        assert "docker login" in pull({"auths": {"other.test": {"auth": BASIC}}}).stderr
        assert "helper does not start" in pull({"credsStore": "missing"}).stderr
        assert is_empty(belljar)
        assert pull({"auths": {host: {"auth": BASIC}}}, "\ufeff").returncode == 0
        assert pull({"credHelpers": {host: "test"}}).returncode == 0
        assert pull({"auths": {host: {}}, "credsStore": "test"}).returncode == 0
        if auth == "token":
            name = registry.push("public/app:1", small("y"))
            assert pull({"credsStore": "missing"}).returncode == 0


def test_what_a_registry_sends_is_verified(belljar, registry):
    image, other = small("verified"), small("replaced")
    name = registry.push("verified:1", image)
    manifest, (config, layer) = image.parts()
    by_digest = f"{registry.host}/verified@{digest(manifest)}"
    for content, forged in [
        (layer, other.layers[0]),
        (config, other.config),
        (manifest, manifest + b" "),
    ]:
        registry.stored(content).write_bytes(forged)
        refused = belljar.run("image", "pull", by_digest)
        assert refused.returncode == 1 and "digest" in refused.stderr.lower(), refused.stderr
        assert is_empty(belljar)
        registry.stored(content).write_bytes(content)
    assert belljar.run("image", "pull", by_digest, name).stdout == (image.id + "\n") * 2


def test_bad_names_and_foreign_images_are_refused(belljar, registry):
    server = belljar.serve()
    foreign = small(architecture="s390x")
    for name, reason in [
        (f"{registry.host}/Upper", "lower-case"),
        (f"{registry.host}/missing", "no such image"),
        (registry.push("foreign:1", foreign), "only for: linux/s390x"),
        (
            registry.push("foreign:2", foreign, small(architecture="ppc64le")),
            "ppc64le, linux/s390x",
        ),
    ]:
        reply = server.http.post("/api/sandboxes", json={"image": name})
        assert reply.status_code == 422 and reason in reply.text, reply.text
    assert is_empty(belljar)


def test_pulls_at_once_download_once(belljar, registry):
    image = busybox(entry("at-once"))
    name = registry.push("at-once:1", image)
    pulls = [belljar.popen("image", "pull", name, stdout=PIPE) for _ in range(4)]
    assert [pull.communicate(timeout=PATIENCE)[0] for pull in pulls] == [image.id + "\n"] * 4
    request = f'"GET /v2/at-once/blobs/{digest(image.layers[1])} '
    assert eventually(lambda: registry.log.count(request)) == 1


def test_a_pull_shows_progress_and_can_be_interrupted(belljar, closing):
    image = Image([tar(entry("first")), tar(entry("held", "back"))])
    release = threading.Event()

    def registry(path, _):
        if path.endswith(digest(image.layers[1])):
            release.wait()
        return part(image, path)

    host = closing.enter_context(scripted(registry))
    name = f"{host}/killed:1"
    screen, terminal = pty.openpty()
    pull = belljar.popen("run", "--image", name, "--", "true", stderr=terminal)
    try:
        shown = b""
        while b"pulling the image, 10" not in shown:
            shown += os.read(screen, 1000)
        eventually(lambda: list(belljar.home.glob("images/work/*/*/files/first")))
        pull.send_signal(signal.SIGINT)
        assert pull.wait(PATIENCE) == -signal.SIGINT
    finally:
        pull.kill()
        release.set()
        os.close(screen)
        os.close(terminal)
    assert not listed(belljar)
    assert "an unfinished image" in belljar.run("gc", "--dry-run").stdout
    assert belljar.run("image", "pull", name).returncode == 0
    assert (files(belljar, image) / "held").read_text() == "back"
    assert not list(belljar.home.glob("images/work/*"))


@pytest.mark.own_network
def test_other_hosts_need_tls_and_go_through_the_proxy(belljar):
    world = World(belljar)
    authority, reached = world.serve_https(), []
    world.serve_proxy(OTHER, 3128)
    listen(OTHER, 3129, reached.append)
    certificate = [authority.with_name(name) for name in ["web.pem", "web.key"]]
    with Registry(address=WEB) as plain, Registry(address=WEB, tls=certificate) as secure:
        assert (
            "cannot be reached" in belljar.run("image", "pull", plain.push("a:1", small())).stderr
        )
        secure.push("a:1", small())
        name = f"web.test:{secure.port}/a:1"
        assert "certificate" in belljar.run("image", "pull", name).stderr
        env = {"SSL_CERT_FILE": str(authority), "HTTPS_PROXY": f"http://{OTHER}:3128"}
        assert belljar.run("image", "pull", name, env=env).stdout == small().id + "\n"
        assert set(world.tunnels) == {(f"web.test:{secure.port}", None)}
    with Registry() as local:
        env = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], f"http://{OTHER}:3129")
        assert belljar.run("image", "pull", local.push("a:1", small()), env=env).returncode == 0
        assert not reached


def test_archives_load_in_every_form(belljar):
    forms = {
        "saved": small("saved").saved("saved:1"),
        "gzip": gzip.compress(small("gzip", compress=gzip.compress).saved("gzip:1")),
        "zstd": zstd(small("zstd", compress=zstd).layout("zstd:1")),
        "layout": small("layout").layout("layout:1"),
    }
    for name, archive in forms.items():
        (belljar.workspace / name).write_bytes(archive)
        assert belljar.run("image", "load", name).stdout == f"{name}:1\n"
        assert (files(belljar, small(name)) / "file").read_text() == name

    (belljar.workspace / "bare").write_bytes(small().layout("latest"))
    with tarfile.open(belljar.workspace / "bare") as archive:
        for member in archive:
            (path := belljar.workspace / "folder" / member.name).parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(archive.extractfile(member).read())
    assert belljar.run("image", "load", "folder").stdout == small().id + "\n"
    assert belljar.run("image", "load", "folder", "--name", "named").stdout == "named:latest\n"


def test_bad_archives_are_refused(belljar):
    whole = small("original").saved("a:1")
    for archive, reason in [
        (b"", "not a tar file"),
        (tar(entry("file")), "neither from `docker save` nor an OCI layout"),
        (whole.replace(b"original", b"tampered"), "should have the digest"),
        (whole.replace(b'"Env": []', b'"Env":[] '), "should have the digest"),
        (whole[:3000], "cannot load"),
        (tar(entry("manifest.json", "{")), "manifest.json"),
    ]:
        refused = load(belljar, archive)
        assert refused.returncode == 1 and reason in refused.stderr.decode(), refused.stderr
    assert is_empty(belljar)


def test_layers_replace_and_remove_what_is_below(each_user):
    lower = tar(
        entry("locked", kind=tarfile.DIRTYPE, mode=0),
        *(
            entry(name, "old")
            for name in ["locked/gone", "opaque/old", "opaque/sub/old", "a/b", "c"]
        ),
        entry("usr/lib/one", "linked", mtime=1234),
        link("lib", "/usr/lib"),
    )
    upper = tar(
        entry("locked/.wh.gone"),
        entry("opaque/sub/new"),
        entry("opaque/.wh..wh..opq"),
        entry(".wh.missing"),
        entry("a", "a file now"),
        entry("c", kind=tarfile.DIRTYPE),
        link("lib/two", "lib/one", tarfile.LNKTYPE),
    )
    image = Image([lower, upper])
    assert load(each_user, image.saved("a:1")).returncode == 0
    root = files(each_user, image)
    assert sorted(str(path.relative_to(root)) for path in root.rglob("*")) == [
        *["a", "c", "lib", "locked", "opaque", "opaque/sub", "opaque/sub/new"],
        *["usr", "usr/lib", "usr/lib/one", "usr/lib/two"],
    ]
    assert (root / "a").read_text() == "a file now" and (root / "c").is_dir()
    linked = (root / "usr/lib/two").stat()
    assert (linked.st_nlink, linked.st_mtime) == (2, 1234)
    assert each_user.run("image", "rm", "a:1").returncode == 0 and is_empty(each_user)


def test_no_layer_reaches_outside(each_user):
    victim = each_user.mkdir("victim")
    (victim / "keep").write_text("kept")
    each_user.own(victim)
    # From the root of an image in the making.
    climb = "../../../../../../victim"

    def state():
        found = [(path, path.lstat()) for path in [victim, *victim.iterdir()]]
        return [(path, it.st_ctime_ns, it.st_nlink) for path, it in found]

    before = state()
    hard = tarfile.LNKTYPE
    attacks = [
        ([entry(f"{climb}/keep", "x")], False),
        ([entry(f"{victim}/keep", "x")], True),
        ([entry(f"{climb}/.wh.keep")], False),
        ([link("hard", f"{climb}/keep", hard)], False),
        ([link("hard", victim / "keep", hard)], False),
        ([entry("sub/file"), entry("sub/.wh..")], False),
        ([link("out", victim / "keep"), entry("out", "x")], True),
        ([link("out", victim / "keep"), link("hard", "out", hard), entry("hard", "x")], True),
    ]
    for out in [link("out", victim), link("out", climb)]:
        attacks += [
            ([out, entry("out/keep", "x")], False),
            ([out, entry("out/.wh.keep")], True),
            ([out, entry("out/.wh..wh..opq")], False),
            ([out, link("hard", "out/keep", hard)], False),
            ([out, entry("out", kind=tarfile.DIRTYPE, mode=0o777)], True),
            ([out, entry(".wh.out")], True),
        ]
    for entries, loads in attacks:
        outcome = load(each_user, Image([tar(it) for it in entries]).saved("a:1"))
        assert outcome.returncode == (0 if loads else 1), (entries, outcome.stderr)
        assert state() == before, entries
    each_user.run("image", "rm", "a:1")
    each_user.run("gc")
    assert is_empty(each_user) and state() == before


def test_nothing_privileged_is_unpacked(each_user):
    marks = {"SCHILY.xattr.user.overlay.opaque": "y", "SCHILY.xattr.trusted.test": "y"}
    layer = tar(
        entry("setuid", "x", mode=0o6755, uid=123, pax_headers=marks),
        entry("setgid", kind=tarfile.DIRTYPE, mode=0o2775, pax_headers=marks),
        entry("null", kind=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("pipe", kind=tarfile.FIFOTYPE),
    )
    assert load(each_user, Image([layer]).saved("a:1")).returncode == 0
    found = list(files(each_user, Image([layer])).iterdir())
    modes = {path.name: stat.S_IMODE(path.lstat().st_mode) for path in found}
    assert modes == {"setuid": 0o755, "setgid": 0o775}
    assert not any(path.lstat().st_uid in (0, 123) or os.listxattr(path) for path in found)


def test_limits_refuse_before_the_disk_fills(belljar):
    huge, _ = entry("huge", size=65 << 30)
    for layer, reason in [
        (huge.tobuf(tarfile.GNU_FORMAT), "over 64 GiB"),
        (tar(entry("a", pax_headers={"comment": "x" * (2 << 20)})), "over 1 MiB"),
        (tar(entry("a/" * 300 + "b")), "folders deep"),
        (
            tar(entry("a/" * 150 + "b"), link("in", "a/" * 150), entry("in/" + "a/" * 150 + "b")),
            "deep",
        ),
    ]:
        assert reason in load(belljar, Image([layer]).saved("a:1")).stderr.decode()
    assert is_empty(belljar)


def test_archives_cannot_fill_the_memory(belljar):
    listed = json.dumps([{"Config": "config"}] * 257)
    for archive, reason in [
        (tar(entry("a", pax_headers={"comment": "x" * (65 << 20)})), "larger than 64 MiB"),
        (tar(entry("config", Image([]).config), entry("manifest.json", listed)), "over 256 images"),
        (small(env=["A=b"] * 4097).saved("a:1"), "over 4096 variables"),
    ]:
        assert reason in load(belljar, archive).stderr.decode()


@contextmanager
def scripted(answer):
    """Yields its host. `answer(path, authorization)` gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self.path, self.headers["Authorization"])
            self.send_response(status)
            for pair in headers.items():
                self.send_header(*pair)
            self.end_headers()
            self.wfile.write(body)

        def handle(self):
            with suppress(ConnectionError):
                # The first try is with TLS.
                if self.rfile.peek(1).startswith(b"G"):
                    super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        in_background(server)
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def challenge(realm):
    return 401, {"WWW-Authenticate": f'Bearer realm="{realm}"'}, b""


def part(image, path):
    manifest, blobs = image.parts()
    return 200, {}, next((it for it in blobs if path.endswith(digest(it))), manifest)


def test_a_login_follows_no_redirect(belljar):
    image, shown = small(), []

    def storage(path, authorization):
        shown.append(authorization)
        if path.startswith("/v2/"):
            return 307, {"Location": f"/again{path}"}, b""
        return challenge(f"http://{other}/token") if "/asks/" in path else part(image, path)

    def registry(path, authorization):
        if authorization != f"Basic {BASIC}":
            return 401, {"WWW-Authenticate": 'Basic realm="test"'}, b""
        return 307, {"Location": f"http://{other}{path}"}, b""

    with scripted(storage) as other, scripted(registry) as host:
        log_in(belljar, json.dumps({"auths": {host: {"auth": BASIC}}}))
        assert belljar.run("image", "pull", f"{host}/a").stdout == image.id + "\n"
        assert "docker login" in belljar.run("image", "pull", f"{host}/asks").stderr
    assert set(shown) == {None}


def test_an_expired_token_is_renewed(belljar):
    image, unused = small(), []

    def registry(path, authorization):
        if path.startswith("/token"):
            unused.append("Bearer once")
            return 200, {}, b'{"access_token": "once"}'
        if authorization not in unused:
            return challenge(f"http://{host}/token")
        unused.clear()
        return part(image, path)

    with scripted(registry) as host:
        assert belljar.run("image", "pull", f"{host}/a").stdout == image.id + "\n"


@pytest.mark.own_network
def test_a_registry_cannot_point_to_another_host_without_tls(belljar):
    World(belljar)
    reached, plain = [], f"http://{OTHER}:8000/"
    listen(OTHER, 8000, reached.append)
    for answer in [challenge(plain), (307, {"Location": plain}, b"")]:
        with scripted(lambda *_, answer=answer: answer) as host:
            assert "has no TLS" in belljar.run("image", "pull", f"{host}/a").stderr
    assert not reached


@pytest.mark.parametrize(("status", "has_tokens"), [(200, False), (500, False), (200, True)])
def test_a_registrys_answers_are_limited(belljar, status, has_tokens):
    def registry(path, _):
        if has_tokens and path == "/v2/":
            return challenge(f"http://{host}/token")
        return status, {}, b" " * (9 << 20)

    with scripted(registry) as host:
        assert "larger than 8 MiB" in belljar.run("image", "pull", f"{host}/a").stderr
