"""A model server on loopback that answers by a script, in OpenAI's, Anthropic's and Gemini's
streaming protocols. It needs only the standard library.

    with ScriptedModel(steps(shell("ls"), Answer("Done."))) as model:
        belljar.run("agent", "look", env=model.env("anthropic"))

A script is a function from a `Request` to an `Answer`. Like the providers, the server answers 400
to a history in which a tool call has no result, or more than one.
"""

import contextlib
import itertools
import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

PROTOCOLS = ["openai", "anthropic", "gemini"]
KEY = "made-up-key-for-the-scripted-model"
SIGNATURE = "c2lnbmVkLWJ5LXRoZS1zY3JpcHQ="

Json = dict[str, Any]
_numbers = itertools.count()


@dataclass
class Call:
    name: str
    # Text is sent as it is, so it can be malformed.
    arguments: Json | str


@dataclass
class Answer:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thought: str = ""
    # "length" and "refusal" stand for each protocol's own word.
    stop: str = ""
    input_tokens: int = 100
    cached_tokens: int = 0
    # The stream ends after the calls and before its stop reason: "cleanly", or by a "hang-up".
    cut: str = ""
    # OpenAI's number for the first call. Some gateways count the text, and send each call whole.
    first_index: int = 0
    # The second half of the stream is sent once this is set.
    hold: threading.Event | None = None
    # Any other status makes `text` the error's message.
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    error: Json = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    body: Json
    # By `time.perf_counter`, before its body was read.
    arrived: float

    @property
    def protocol(self) -> str:
        if "GenerateContent" in self.path:
            return "gemini"
        if self.path.endswith("/responses"):
            return "responses"
        return "anthropic" if "/messages" in self.path else "openai"

    @cached_property
    def parts(self) -> list[tuple[str, str, str]]:
        """The history as (kind, call's id, text). A kind is a role, "call" or "result"."""
        return list(_READERS[self.protocol](self.body))

    def texts(self, kind: str) -> list[str]:
        return [text for found, _, text in self.parts if found == kind]

    @property
    def results(self) -> list[str]:
        return self.texts("result")

    @property
    def tools(self) -> list[str]:
        tools = self.body.get("tools", [])
        declared = [each for tool in tools for each in tool.get("functionDeclarations", [tool])]
        return [tool.get("function", tool).get("name") for tool in declared]

    def fault(self) -> str | None:
        waiting: list[str] = []
        for kind, call, _ in self.parts:
            if kind == "call":
                waiting.append(call)
            elif kind == "result" and call in waiting:
                waiting.remove(call)
            elif kind == "result":
                return f"the result {call} has no call"
            elif kind == "user" and waiting:
                break
        return f"the calls {waiting} have no result" if waiting else None


Script = Callable[[Request], Answer]


def shell(command: str, text: str = "", **arguments: Any) -> Answer:
    """The built-in agent's call of its shell."""
    return Answer(text, [Call("sandbox_execute_bash", {"cmd": command, **arguments})])


def steps(*answers: Answer) -> Script:
    """Gives the answers in turn, whatever is asked."""
    left = list(answers)
    return lambda _: left.pop(0) if left else Answer("the script has ended", status=400)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return str(content or "")


def _read_openai(body: Json) -> Iterator[tuple[str, str, str]]:
    for message in body["messages"]:
        if message["role"] == "tool":
            yield "result", message["tool_call_id"], _text(message["content"])
        else:
            yield message["role"], "", _text(message.get("content"))
        for call in message.get("tool_calls") or []:
            yield "call", call["id"], call["function"]["arguments"]


def _read_anthropic(body: Json) -> Iterator[tuple[str, str, str]]:
    yield "system", "", _text(body.get("system"))
    for message in body["messages"]:
        content = message["content"]
        parts: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for part in parts:
            if part["type"] == "tool_use":
                yield "call", part["id"], json.dumps(dict(part["input"]))
            elif part["type"] == "tool_result":
                yield "result", part["tool_use_id"], _text(part.get("content"))
            elif part["type"] == "text":
                yield message["role"], "", part["text"]


def _read_gemini(body: Json) -> Iterator[tuple[str, str, str]]:
    yield "system", "", _text(body.get("systemInstruction", {}).get("parts"))
    for message in body["contents"]:
        for part in message["parts"]:
            if call := part.get("functionCall"):
                yield "call", call["name"], json.dumps(dict(call["args"]))
            elif result := part.get("functionResponse"):
                response = result["response"]
                yield "result", result["name"], response.get("content", json.dumps(response))
            elif "text" in part:
                yield "user" if message["role"] == "user" else "assistant", "", part["text"]


def _read_responses(body: Json) -> Iterator[tuple[str, str, str]]:
    yield "system", "", _text(body.get("instructions"))
    for item in body["input"]:
        if item.get("type") == "function_call":
            yield "call", item["call_id"], item["arguments"]
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"], _text(item["output"])
        elif "role" in item:
            yield item["role"], "", _text(item.get("content"))


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _arguments(call: Call) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def _data(value: Json) -> str:
    return f"data: {json.dumps(value)}\n\n"


def _write_openai(answer: Answer) -> Iterator[str]:
    base = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0, "model": "script"}

    def chunk(delta: Json, finish: str | None = None) -> str:
        return _data(base | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk({"reasoning_content": half}) for half in _halves(answer.thought))
    yield from (chunk({"content": half}) for half in _halves(answer.text))
    for index, call in enumerate(answer.calls, answer.first_index):
        start = {"index": index, "id": f"call_{next(_numbers)}", "type": "function"}
        whole = _arguments(call)
        first, *rest = [whole] if answer.first_index else ["", *_halves(whole)]
        yield chunk({"tool_calls": [start | {"function": {"name": call.name, "arguments": first}}]})
        for half in rest:
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    if not answer.cut:
        words = {"length": "length", "refusal": "content_filter"}
        yield chunk({}, words.get(answer.stop, "tool_calls" if answer.calls else "stop"))
        usage = {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": 10,
            "total_tokens": answer.input_tokens + 10,
            "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
        }
        yield _data(base | {"choices": [], "usage": usage})
        yield "data: [DONE]\n\n"


def _write_anthropic(answer: Answer) -> Iterator[str]:
    def event(kind: str, **fields: Any) -> str:
        return f"event: {kind}\n" + _data({"type": kind, **fields})

    usage = {
        "input_tokens": answer.input_tokens - answer.cached_tokens,
        "cache_read_input_tokens": answer.cached_tokens,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{next(_numbers)}", "type": "message", "role": "assistant"}
    rest: Json = {"model": "script", "content": [], "stop_reason": None, "usage": usage}
    yield event("message_start", message=message | rest)
    blocks: list[tuple[Json, list[Json]]] = []
    if answer.thought:
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(answer.thought)]
        deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        blocks.append(({"type": "thinking", "thinking": ""}, deltas))
    if answer.text:
        deltas = [{"type": "text_delta", "text": half} for half in _halves(answer.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call in answer.calls:
        start = {"type": "tool_use", "id": f"toolu_{next(_numbers)}", "name": call.name}
        halves = _halves(_arguments(call))
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        blocks.append(({**start, "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield event("content_block_start", index=index, content_block=block)
        yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield event("content_block_stop", index=index)
    if not answer.cut:
        words = {"length": "max_tokens", "refusal": "refusal"}
        stop = words.get(answer.stop, "tool_use" if answer.calls else "end_turn")
        yield event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": 10})
        yield event("message_stop")


def _write_gemini(answer: Answer) -> Iterator[str]:
    def chunk(parts: list[Json], finish: Json | None = None) -> str:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **(finish or {})}
        usage = {
            "promptTokenCount": answer.input_tokens,
            "cachedContentTokenCount": answer.cached_tokens,
            "candidatesTokenCount": 10,
            "totalTokenCount": answer.input_tokens + 10,
        }
        return _data({"candidates": [candidate], "usageMetadata": usage})

    yield from (chunk([{"text": half, "thought": True}]) for half in _halves(answer.thought))
    yield from (chunk([{"text": half}]) for half in _halves(answer.text))
    # Gemini parses the arguments itself, and sends no call if it cannot.
    is_malformed = any(isinstance(call.arguments, str) for call in answer.calls)
    if answer.calls and not is_malformed:
        parts: list[Json] = [
            {"functionCall": {"name": call.name, "args": call.arguments}} for call in answer.calls
        ]
        if answer.thought:
            parts[0]["thoughtSignature"] = SIGNATURE
        yield chunk(parts)
    if not answer.cut:
        words = {"length": "MAX_TOKENS", "refusal": "SAFETY"}
        stop = words.get(answer.stop, "MALFORMED_FUNCTION_CALL" if is_malformed else "STOP")
        yield chunk([{"text": ""}], {"finishReason": stop})


def _write_responses(answer: Answer) -> Iterator[str]:
    """OpenAI's Responses protocol, which Codex speaks."""

    def event(kind: str, **fields: Any) -> str:
        return f"event: response.{kind}\n" + _data({"type": f"response.{kind}", **fields})

    response = {"id": f"resp_{next(_numbers)}", "model": "script"}
    output: list[Json] = []
    yield event("created", response=response | {"status": "in_progress"})
    if answer.text:
        message = {"type": "message", "role": "assistant", "id": f"msg_{next(_numbers)}"}
        yield event("output_item.added", output_index=0, item=message | {"content": []})
        yield from (event("output_text.delta", delta=half) for half in _halves(answer.text))
        output.append(message | {"content": [{"type": "output_text", "text": answer.text}]})
        yield event("output_item.done", output_index=0, item=output[-1])
    for index, call in enumerate(answer.calls, len(output)):
        item = {"type": "function_call", "call_id": f"call_{next(_numbers)}", "name": call.name}
        output.append(item | {"arguments": _arguments(call)})
        yield event("output_item.done", output_index=index, item=output[-1])
    tokens = answer.input_tokens
    usage = {"input_tokens": tokens, "output_tokens": 10, "total_tokens": tokens + 10}
    end = {"status": "completed", "output": output, "usage": usage}
    yield event("completed", response=response | end)


_READERS = {"openai": _read_openai, "anthropic": _read_anthropic, "gemini": _read_gemini}
_WRITERS = {"openai": _write_openai, "anthropic": _write_anthropic, "gemini": _write_gemini}
_READERS["responses"], _WRITERS["responses"] = _read_responses, _write_responses


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "ScriptedModel"

    def do_POST(self) -> None:
        arrived = time.perf_counter()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, body, arrived)
        if self.server.remembers:
            self.server.requests.append(request)
        fault = request.fault()
        answer = Answer(fault, status=400) if fault else self.server.script(request)
        if answer.status == 200:
            media, text = "text/event-stream", "".join(_WRITERS[request.protocol](answer))
        else:
            error = {"message": answer.text, **answer.error}
            media, text = "application/json", json.dumps({"type": "error", "error": error})
        self.close_connection = answer.cut == "hang-up"
        length = len(text.encode()) + self.close_connection
        fields = {"Content-Type": media, "Content-Length": length, **answer.headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        head = f"HTTP/1.1 {answer.status} Scripted\r\n{head}\r\n"
        if answer.hold:
            first, text = _halves(text)
            self.wfile.write((head + first).encode())
            head = ""
            answer.hold.wait()
        self.wfile.write((head + text).encode())

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class ScriptedModel(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, script: Script, *, remembers: bool = True) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.remembers = script, remembers
        self.requests: list[Request] = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def env(self, protocol: str = "openai") -> dict[str, str]:
        """Points the built-in agent at this server."""
        return {
            "BELLJAR_MODEL": f"{protocol}/script",
            "BELLJAR_MODEL_URL": self.url + ("/v1beta" if protocol == "gemini" else "/v1"),
            "BELLJAR_MODEL_KEY": KEY,
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
