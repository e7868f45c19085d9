"""Makes images in memory, writes them as archives, and pushes them to a real registry."""

import base64
import datetime
import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from conformance import Place
from harness import PATIENCE, REPOSITORY, eventually
from slow import images

USER, PASSWORD = "tester", "made-up-password"
HTPASSWD = f"{USER}:$2b$04$fP6mcASZ6zqB0Vtoe8YrleHBDpIEbNQTpH3fmazJNpuU3ypKcMdAW\n"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"


def digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def describe(kind, content, **more):
    return {"mediaType": kind, "digest": digest(content), "size": len(content), **more}


def entry(name, content="", kind=tarfile.REGTYPE, mode=0o755, **fields):
    info, content = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
    info.type, info.mode, info.size = kind, mode, len(content)
    for key, value in fields.items():
        setattr(info, key, value)
    return info, content


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, kind=kind, linkname=str(target))


def tar(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


@dataclass
class Image:
    """`layers` are uncompressed; `compress` makes their blobs."""

    layers: list[bytes]
    env: list[str] = field(default_factory=list)
    architecture: str = images.ARCHITECTURE
    compress: object = bytes

    @property
    def config(self):
        root = {"type": "layers", "diff_ids": [digest(layer) for layer in self.layers]}
        fields = {"architecture": self.architecture, "os": "linux", "rootfs": root}
        return json.dumps({**fields, "config": {"Env": self.env}}).encode()

    @property
    def id(self):
        return digest(self.config)

    def parts(self):
        """Its manifest, and the blobs that this names."""
        layers = [self.compress(layer) for layer in self.layers]
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": describe("application/vnd.oci.image.config.v1+json", self.config),
            "layers": [describe("application/vnd.oci.image.layer.v1.tar", it) for it in layers],
        }
        return json.dumps(manifest).encode(), [self.config, *layers]

    def saved(self, *names):
        """As `docker save` writes it."""
        config = self.id.removeprefix("sha256:") + ".json"
        layers = [entry(f"{at}/layer.tar", self.compress(it)) for at, it in enumerate(self.layers)]
        listed = {"Config": config, "RepoTags": names, "Layers": [it.name for it, _ in layers]}
        return tar(
            *layers, entry(config, self.config), entry("manifest.json", json.dumps([listed]))
        )

    def layout(self, name):
        """As a tar file with an OCI layout."""
        manifest, blobs = self.parts()
        listed = describe(
            MANIFEST, manifest, annotations={"org.opencontainers.image.ref.name": name}
        )
        return tar(
            entry("oci-layout", '{"imageLayoutVersion": "1.0.0"}'),
            entry("index.json", json.dumps({"schemaVersion": 2, "manifests": [listed]})),
            *(entry("blobs/" + digest(it).replace(":", "/"), it) for it in [manifest, *blobs]),
        )


def busybox(*entries, **options):
    """With one more layer, of `entries`."""
    return Image([images.busybox().layers[0].read_bytes(), tar(*entries)], **options)


def load(belljar, archive, *args):
    return belljar.run("image", "load", *args, input=archive, text=False)


@dataclass
class ImagePlace(Place):
    """The native runtime, on an image that each installation loads."""

    image: images.Image = field(default_factory=images.busybox)

    def install(self):
        belljar = super().install()
        self.spec["image"] = self.image.name
        with self.image.archive.open("rb") as archive:
            loaded = belljar.run("image", "load", stdin=archive, timeout=None)
        assert loaded.returncode == 0, loaded.stderr
        return belljar


class Registry:
    """Docker's registry. `auth` is None, `htpasswd` or `token`; `tls` has a certificate and key."""

    def __init__(self, auth=None, address="127.0.0.1", tls=None):
        self.folder, self._issuer = Path(tempfile.mkdtemp(prefix="registry-")), None
        self.storage, self._log = self.folder / "storage", self.folder / "log"
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}},
            "http": {"addr": f"{address}:0"},
        }
        if tls:
            settings["http"]["tls"] = {"certificate": str(tls[0]), "key": str(tls[1])}
        if auth == "htpasswd":
            (self.folder / "users").write_text(HTPASSWD)
            settings["auth"] = {auth: {"realm": "test", "path": str(self.folder / "users")}}
        elif auth == "token":
            self._issuer = Issuer(self.folder)
            settings["auth"] = {auth: self._issuer.settings}
        (self.folder / "settings").write_text(json.dumps(settings))
        program = (
            shutil.which("docker-registry") or REPOSITORY / "target/servers/usr/bin/docker-registry"
        )
        with self._log.open("w") as log:
            command = [program, "serve", self.folder / "settings"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={})
        listening = eventually(lambda: re.search(r"listening on ([\d.]+:(\d+))\D", self.log))
        self.host, self.port = listening[1], int(listening[2])
        url = f"{'https' if tls else 'http'}://{self.host}/v2/"
        self._http = httpx.Client(base_url=url, trust_env=False, verify=False, timeout=PATIENCE)

    @property
    def log(self):
        return self._log.read_text()

    def push(self, name, image, *foreign):
        """Behind an index, if there are `foreign` images. Returns its name with the registry's."""
        repository, tag = name.split(":")
        scope = f"repository:{repository}:pull,push"
        login = f"Bearer {self._issuer.token(scope)}" if self._issuer else f"Basic {BASIC}"
        self._http.headers["Authorization"] = login

        def put(reference, kind, content):
            path = f"{repository}/manifests/{reference}"
            self._http.put(path, content=content, headers={"Content-Type": kind}).raise_for_status()

        listed = []
        for each in [*foreign, image]:
            manifest, blobs = each.parts()
            for blob in blobs:
                place = self._http.post(f"{repository}/blobs/uploads/").headers["Location"]
                self._http.put(f"{place}&digest={digest(blob)}", content=blob).raise_for_status()
            put(digest(manifest) if foreign else tag, MANIFEST, manifest)
            platform = {"os": "linux", "architecture": each.architecture}
            listed.append(describe(MANIFEST, manifest, platform=platform))
        if foreign:
            put(
                tag,
                INDEX,
                json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": listed}),
            )
        return f"{self.host}/{name}"

    def stored(self, content):
        """The file in which it keeps a blob."""
        name = digest(content).removeprefix("sha256:")
        return self.storage / f"docker/registry/v2/blobs/sha256/{name[:2]}/{name}/data"

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._http.close()
        if self._issuer:
            self._issuer.server.shutdown()
        shutil.rmtree(self.folder)


class Issuer:
    """Hands out tokens: to the user for all, and to anyone for repositories under `public/`."""

    def __init__(self, folder):
        issuer, self._key = self, ec.generate_private_key(ec.SECP256R1())
        name, now = x509.Name.from_rfc4514_string("CN=issuer"), datetime.datetime.now(datetime.UTC)
        day = datetime.timedelta(days=1)
        fields = (name, name, self._key.public_key(), 1, now - day, now + day)
        certificate = x509.CertificateBuilder(*fields).sign(self._key, hashes.SHA256())
        self._chain = [
            base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()
        ]
        (folder / "issuer.pem").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                [scope] = parse_qs(urlsplit(self.path).query)["scope"]
                allowed = self.headers["Authorization"] == f"Basic {BASIC}" or ":public/" in scope
                self.send_response(200 if allowed else 401)
                self.end_headers()
                self.wfile.write(json.dumps({"token": allowed and issuer.token(scope)}).encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        self.settings = {
            "realm": f"http://127.0.0.1:{self.server.server_port}/token",
            "service": "registry",
            "issuer": "issuer",
            "rootcertbundle": str(folder / "issuer.pem"),
        }

    def token(self, scope):
        kind, name, actions = scope.split(":")
        claims = {"iss": "issuer", "aud": "registry", "exp": int(time.time()) + 3600}
        claims["access"] = [{"type": kind, "name": name, "actions": actions.split(",")}]
        return jwt.encode(claims, self._key, "ES256", {"x5c": self._chain})
