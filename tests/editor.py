"""An editor that drives `belljar acp` through the protocol's official Python library."""

import asyncio
import contextlib

import acp
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock

from harness import PATIENCE


class Editor:
    """Answers each request for permission by the option whose kind is `answer`. None never does."""

    def __init__(self, belljar):
        self.belljar, self.updates, self.asked, self.answer = belljar, [], [], "allow_once"

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call.title)
        if self.answer is None:
            await asyncio.Event().wait()
        (chosen,) = [option.option_id for option in options if option.kind == self.answer]
        outcome = AllowedOutcome(outcome="selected", option_id=chosen)
        return RequestPermissionResponse(outcome=outcome)

    async def open(self):
        self.session = (await self.agent.new_session(cwd=str(self.belljar.workspace))).session_id
        return self.session

    async def say(self, text, *more):
        """Returns why the turn ended. `updates` and `asked` then hold only that turn's."""
        self.updates, self.asked = [], []
        blocks = [TextContentBlock(type="text", text=text), *more]
        return (await self.agent.prompt(session_id=self.session, prompt=blocks)).stop_reason

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))


@contextlib.asynccontextmanager
async def editing(belljar, *flags, env=None):
    editor = Editor(belljar)
    options = {"env": belljar.env | (env or {}), "cwd": "/", "transport_kwargs": {"stderr": None}}
    command = [str(belljar.binary), "acp", *map(str, flags)]
    async with acp.spawn_agent_process(editor, *command, **options) as (editor.agent, process):
        editor.welcome = await editor.agent.initialize(protocol_version=1)
        yield editor
        process.stdin.close()
        assert await asyncio.wait_for(process.wait(), PATIENCE) == 0


async def until(probe):
    async with asyncio.timeout(PATIENCE):
        while not probe():
            await asyncio.sleep(0.02)
