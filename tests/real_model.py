"""The built-in agent against a real llama.cpp server. `scripts/test-llama` runs this.

The model is too small to do a task. These tests show that the two understand each other.
"""

import json
import os
import socket
import subprocess

import httpx
import pytest

from harness import eventually

CONTEXT = 8192


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["LLAMA_MODEL"], "--offline"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--api-key", "made-up-key"]
    command += ["--ctx-size", str(CONTEXT), "--parallel", "1", "--temp", "0", "--predict", "120"]
    env = {"HOME": str(tmp_path_factory.mktemp("llama"))}
    url = f"http://127.0.0.1:{port}/v1"

    def is_ready():
        assert server.poll() is None
        try:
            return httpx.get(f"{url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen(command, env=env) as server:
        try:
            eventually(is_ready)
            yield {
                "BELLJAR_MODEL": "openai/smollm2",
                "BELLJAR_MODEL_URL": url,
                "BELLJAR_MODEL_KEY": "made-up-key",
            }
        finally:
            server.kill()


def converse(belljar, model, *args, **options):
    """The conversation's entries, by type."""
    done = belljar.run(
        "agent", "--json", *args, env=model, timeout=280, start_new_session=True, **options
    )
    entries = {}
    for event in map(json.loads, done.stdout.splitlines()):
        entries.setdefault(event.get("type"), []).append(event)
    print(done.stdout, done.stderr)
    return entries


def test_answers_with_tools_on_offer(belljar, model):
    entries = converse(belljar, model, "--max-steps", "1", "What is the capital of France?")
    assert "Paris" in entries["reply"][0]["text"]
    usage = entries["turn_ended"][0]["usage"]
    assert usage["input_tokens"] > 100 and usage["output_tokens"] > 0


def test_its_command_runs_in_json_mode(belljar, model):
    task = 'Run the command "ls".'
    entries = converse(belljar, model, "--json-mode", "--max-steps", "2", task)
    call, outcome = entries["call"][0], entries["outcome"][0]
    assert call["call"] == outcome["call"]
    assert call["arguments"]["cmd"] in [event.get("command") for event in entries[None]]
    assert entries["usage"][1]["cached_tokens"] > 0


def test_a_full_context_is_recognized(belljar, model):
    entries = converse(belljar, model, "--json-mode", "-", input="word " * 2 * CONTEXT)
    assert "do not fit the model's context" in entries["turn_ended"][0]["error"]
