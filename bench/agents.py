"""The built-in agent beside the OpenHands SDK's, on a model that answers at once.

Times are taken at the model's server, and leave out the server's own.
"""

import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tests.scripted_model import KEY, Answer, Call, Request, ScriptedModel, shell

from .client import expect
from .contenders import Stage, run_program
from .measure import Result, medians, timed

STEPS = 40
LONG = 2000
# Two rounds of condensing.
WINDOW = 182
OPENHANDS = """
import os, sys
from openhands.sdk import LLM, Agent, Conversation, Tool
from openhands.tools.file_editor import FileEditorTool
from openhands.tools.terminal import TerminalTool

llm = LLM(model="openai/script", base_url=sys.argv[1], api_key=sys.argv[2], stream=True)
shell = Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})
agent = Agent(llm=llm, tools=[shell, Tool(name=FileEditorTool.name)])
conversation = Conversation(
    agent=agent,
    workspace=os.getcwd(),
    persistence_dir=os.environ["HOME"],
    visualizer=None,
    token_callbacks=[lambda chunk: None],
)
conversation.send_message("count")
conversation.run()
"""


class Counting:
    """Asks for `echo 1`, `echo 2` and so on, and notes how long each took the agent."""

    def __init__(self, steps: int) -> None:
        self.steps, self.asked_at = steps, time.perf_counter()
        self.first_result_at = 0.0
        self.gaps: list[float] = []
        self.asked = 0

    def __call__(self, request: Request) -> Answer:
        if not request.tools:
            return Answer("It has been counting.")
        if self.asked:
            expect(f"n{self.asked}\n" in request.results[-1], True)
            self.gaps.append(request.arrived - self.asked_at)
            self.first_result_at = self.first_result_at or request.arrived
        if self.asked == self.steps:
            return Answer("Done.")
        self.asked += 1
        command, self.asked_at = f"echo n{self.asked}", time.perf_counter()
        if "terminal" in request.tools:
            return Answer(calls=[Call("terminal", {"command": command, "security_risk": "LOW"})])
        return shell(command)


def compare(stage: Stage) -> Iterator[Result]:
    model = stage.cleanup.enter_context(ScriptedModel(Counting(0), remembers=False))
    quiet = {"DO_NOT_TRACK": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    env, project = stage.environment() | model.env() | quiet, stage.folder()
    python = stage.peers / "openhands/bin/python"
    agents: dict[str, Sequence[str | Path]] = {
        "Belljar": [stage.belljar, "agent", "--max-steps", str(2 * LONG), "count"],
        "OpenHands": [python, "-c", OPENHANDS, env["BELLJAR_MODEL_URL"], KEY],
    }
    gaps: dict[str, list[float]] = {name: [] for name in agents}

    def count(name: str, steps: int) -> Counting:
        model.script = counting = Counting(steps)
        run_program(agents[name], env, project)
        expect(len(counting.gaps), steps)
        return counting

    def first_result(name: str) -> float:
        start, counting = time.perf_counter(), count(name, STEPS)
        gaps[name] += counting.gaps[1:]
        return counting.first_result_at - start

    trials = {
        "Belljar": lambda: first_result("Belljar"),
        "OpenHands": lambda: first_result("OpenHands"),
    }
    yield timed("An agent's first tool result, from cold", medians(trials, 3), 1 / 20)
    each = {name: statistics.median(all_gaps) for name, all_gaps in gaps.items()}
    yield timed("An agent's step", each, 1 / 5)
    long = count("Belljar", LONG).gaps
    early, late = (statistics.median(part) for part in (long[1 : WINDOW + 1], long[-WINDOW:]))
    yield timed(f"An agent's step, after {LONG:,}", {"": late, "at first": early}, 1.25)
