"""Prints the licences of the crates in Belljar's executables, from `cargo metadata` on stdin."""

import json
import re
import sys
from pathlib import Path
from typing import Any

NOTICE = re.compile(r"(LICEN[CS]E|COPYING|COPYRIGHT|NOTICE|UNLICENSE)", re.IGNORECASE)
PREFACE = """\
Belljar contains the crates below. The console's own are served at /console/licences.txt.
Each crate's source is at the address beside it. This software is based in part on the work of the
Independent JPEG Group.

Its guest is linked statically with the GNU C Library (LGPL-2.1-or-later). To link it with another
version, build Belljar from its source on a system that has that one.
"""


def shipped(metadata: Any) -> list[Any]:
    """Without what only tests and build scripts use."""
    nodes = {node["id"]: node for node in metadata["resolve"]["nodes"]}
    found, waiting = set(), list(metadata["workspace_members"])
    while waiting:
        for edge in nodes[waiting.pop()]["deps"]:
            if edge["pkg"] not in found and any(not it["kind"] for it in edge["dep_kinds"]):
                found.add(edge["pkg"])
                waiting.append(edge["pkg"])
    return [it for it in metadata["packages"] if it["id"] in found and it["source"]]


def main() -> None:
    print(PREFACE)
    users: dict[str, list[str]] = {}
    for crate in shipped(json.load(sys.stdin)):
        print(crate["name"], crate["version"], crate["license"], crate["repository"] or "")
        for path in sorted(Path(crate["manifest_path"]).parent.iterdir()):
            if NOTICE.match(path.name) and path.is_file():
                users.setdefault(path.read_text(errors="replace"), []).append(crate["name"])
    for text, names in users.items():
        print(f"\n{'=' * 80}\n{', '.join(names)}\n\n{text}")


if __name__ == "__main__":
    main()
