"""An installation of Belljar beside an engine."""

import json
from typing import Any

from harness import Belljar, Sandbox, Server

from . import images
from .engines import Engine


class Dock:
    def __init__(self, engine: Engine, belljar: Belljar, settings: str = "") -> None:
        self.engine, self.belljar = engine, belljar
        self.image = engine.load(images.busybox())
        belljar.env |= engine.env | {"BELLJAR_PROFILE": "off"}
        self.configure(settings)

    def configure(self, settings: str = "") -> None:
        """`settings` continue the runtime's table."""
        name = self.engine.runtime
        self.belljar.configure(
            f'[sandbox]\nruntime = "{name}"\n[runtimes.{name}]\nkind = "{name}"\n'
            f'image = "{self.image}"\n{settings}'
        )

    def ok(self, *args: Any, **options: Any) -> str:
        done = self.belljar.run(*args, **options)
        assert done.returncode == 0, done.stderr
        return str(done.stdout)

    def sh(self, script: str, *flags: Any, **options: Any) -> str:
        """Under `belljar run`, on the installation's project."""
        return self.ok("run", *flags, "--", "sh", "-ec", script, **options)

    def refusal(self, *flags: Any, **options: Any) -> str:
        """Why `belljar create` fails. It must leave nothing."""
        before = self.ok("ls"), self.containers()
        done = self.belljar.run("create", *flags, **options)
        assert done.returncode != 0
        assert (self.ok("ls"), self.containers()) == before
        return str(done.stderr)

    def containers(self, part: str = "") -> list[str]:
        names = self.engine.docker("ps", "--all", "--format={{.Names}}").split()
        return sorted(name for name in names if part in name)

    def volumes(self, part: str = "") -> list[str]:
        names = self.engine.docker("volume", "ls", "--quiet").split()
        return sorted(name for name in names if part in name)

    def inspect(self, sandbox: Sandbox) -> Any:
        [name] = self.containers(sandbox.id)
        return json.loads(self.engine.docker("inspect", "--type=container", name))[0]

    def serve(self) -> Server:
        """Its default sandbox is native, so that the engine has only what a test makes."""
        server = self.belljar.serve("--runtime", "native")
        create = server.create
        server.create = lambda **spec: create(runtime=self.engine.runtime, **spec)
        return server
