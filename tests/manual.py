"""Reads the manual: its code blocks, its links and the `belljar` commands that it shows."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
FENCE = re.compile(r"^(?:<!-- needs: ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.M | re.S)


@dataclass
class Block:
    # What it needs from outside, if it cannot be run here.
    needs: str
    language: str
    text: str

    @property
    def script(self) -> str:
        """Its shell commands. One of a transcript may fail, if what it then prints is shown."""
        if self.language != "console":
            return self.text if self.language in ("sh", "bash") else ""
        commands = re.findall(r"^\$ (.*)\n(?=([^$]?))", self.text, re.M)
        return "".join(
            f"{{ {command}\n}} || true\n" if output else f"{command}\n"
            for command, output in commands
        )

    @property
    def output(self) -> list[str]:
        """A pattern for each line of a transcript's output."""
        lines = self.text.splitlines() if self.language == "console" else []
        shown = [line.split() for line in lines if line.strip() and not line.startswith("$ ")]
        return [r"\s+".join(map(re.escape, words)).replace(r"\.\.\.", ".*") for words in shown]


def blocks(page: Path) -> list[Block]:
    return [Block(*found) for found in FENCE.findall(page.read_text())]


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def links(page: Path) -> list[str]:
    """Those that lead into the repository."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(page: Path) -> list[list[str]]:
    """The words after each `belljar`, up to those that belong to another program."""
    texts = re.findall(r"`(belljar [^`]+)`", prose(page))
    texts += [block.script.replace("\\\n", " ") for block in blocks(page)]
    unquoted = re.sub(r"'[^'\n]*'|\"[^\"\n]*\"", "TEXT", "\n".join(texts))
    found = re.findall(r"(?:^|[|({&] ?)belljar (.*?)(?= -- | [|#&>]|[);]|$)", unquoted, re.M)
    return [re.sub(r"[\[\],]", " ", words).split() for words in found]
