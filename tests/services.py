"""Stand-ins for GitHub, Slack and Linear on one loopback port, with real git remotes behind
`git http-backend`. They refuse what the services document that they refuse."""

import base64
import functools
import json
import re
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from harness import REPOSITORY, SYSTEM_PATH

PACKAGES = REPOSITORY / "target/webhooks/node_modules"
REPO = "Codertocat/Hello-World"
TOKENS = {
    "GITHUB_TOKEN": "made-up-github-token",
    "SLACK_BOT_TOKEN": "made-up-slack-token",
    "LINEAR_API_KEY": "lin_api_made-up-key",
}
# Far fewer than the services allow, so that paging is needed.
PAGE = 2
GIT_ENV = {"PATH": SYSTEM_PATH, "GIT_CONFIG_GLOBAL": "/dev/null"}


def git(folder, *args):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=t@localhost", "-C", folder, *args]
    return subprocess.check_output(command, env=GIT_ENV, text=True).strip()


@functools.cache
def linear_fields(name):
    """The fields of a type in Linear's SDK."""
    for file in (PACKAGES / "@linear/sdk/dist").glob("*.d.mts"):
        if found := re.search(rf"^type {name} = {{(.*?)^}};", file.read_text(), re.S | re.M):
            return set(re.findall(r"^  (\w+)\??:", found[1], re.M))
    raise AssertionError(f"Linear's SDK has no {name}")


class Services(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.folder = f"http://127.0.0.1:{self.server_port}", folder
        self.remote, self.clone = folder / f"{REPO}.git", folder / "clone"
        self.lists, self.slack, self.linear = {}, [], []
        # Each is taken by the next post: "limit" refuses it, "lose" takes it and answers 502.
        # "invalid" refuses it as GitHub does a review of a commit that the pull request has lost.
        self.faults = []
        self.posts = 0
        git(folder, "init", "-q", "--bare", "-b", "master", self.remote)
        git(folder, "init", "-q", "-b", "master", self.clone)
        self.commit({"calc.py": "def add(a, b):\n    return a + b\n"}, "refs/heads/master")
        wrong = {"calc.py": "def add(a, b):\n    return a - b\n"}
        self.head = self.commit(wrong, "refs/heads/changes", "refs/pull/2/head")

    def commit(self, files, *refs):
        for name, text in files.items():
            (self.clone / name).write_text(text)
        git(self.clone, "add", "-A")
        git(self.clone, "commit", "-qm", "Change")
        git(self.clone, "push", "-q", self.remote, *(f"HEAD:{ref}" for ref in refs))
        return git(self.clone, "rev-parse", "HEAD")

    def items(self, path):
        return self.lists.setdefault(f"/repos/{REPO}/{path}", [])

    def settings(self):
        return f"""[automations]
            public_url = "https://belljar.example.com"
            github_url = "{self.url}"
            github_api_url = "{self.url}/api/v3"
            slack_api_url = "{self.url}/slack"
            linear_api_url = "{self.url}/linear"
        """

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if ".git/" in url.path:
            return self.git(url, raw)
        self.body = json.loads(raw) if raw else None
        service, _, path = url.path.removeprefix("/api").removeprefix("/").partition("/")
        handler, authorization = {
            "v3": (self.github, f"Bearer {TOKENS['GITHUB_TOKEN']}"),
            "slack": (self.slack, f"Bearer {TOKENS['SLACK_BOT_TOKEN']}"),
            "linear": (self.linear, TOKENS["LINEAR_API_KEY"]),
        }[service]
        if self.headers["Authorization"] != authorization or not self.headers["User-Agent"]:
            return self.answer(401, {"message": "Bad credentials"})
        writes = self.body and not self.body.get("query", "").startswith("query")
        self.server.posts += bool(writes)
        fault = self.server.faults.pop(0) if writes and self.server.faults else None
        if fault == "limit":
            return self.answer(*LIMITS[service])
        if fault == "invalid":
            return self.answer(422, {"message": "Unprocessable Entity"})
        reply = handler(f"/{path}")
        return self.answer(*((502, {}) if fault == "lose" else reply))

    do_POST = do_GET

    def answer(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def git(self, url, raw):
        basic = base64.b64encode(f"x-access-token:{TOKENS['GITHUB_TOKEN']}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {basic}":
            return self.answer(401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'})
        env = GIT_ENV | {
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "REMOTE_USER": "bot",
            "REQUEST_METHOD": self.command,
        }
        done = subprocess.run(["git", "http-backend"], input=raw, env=env, capture_output=True)
        head, _, data = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self.answer(int(headers.pop("Status", "200")[:3]), data, headers)

    def github(self, path):
        services, here = self.server, {"repo": {"id": 1}}
        fixed = {
            "/user": {"login": "the-bot"},
            f"/repos/{REPO}": {"default_branch": "master"},
            f"/repos/{REPO}/pulls/2": {
                "head": here | {"ref": "changes"},
                "base": here | {"ref": "master"},
            },
        }
        if path in fixed:
            return 200, fixed[path]
        if user := re.search(r"/collaborators/(.+)/permission$", path):
            # Everyone can read a public repository.
            return 200, {"permission": "write" if user[1] in ("Codertocat", "the-bot") else "read"}
        items = services.lists.setdefault(path, [])
        if path.endswith("/files"):
            items = [{"filename": f"{name}.png"} for name in "abc"]
            items.append({"filename": "calc.py", "patch": "@@ -1,2 +1,2 @@\n a\n-b\n+c"})
        if self.body is None:
            if "head" in self.query:
                items = [it for it in items if f"Codertocat:{it['head']}" == self.query["head"]]
            page = int(self.query.get("page", 1))
            link = f'<{services.url}/api/v3{path}?page={page + 1}>; rel="next"'
            more = {"Link": link} if len(items) > page * PAGE else {}
            return 200, items[(page - 1) * PAGE : page * PAGE], more
        notes = self.body.get("comments", [])
        if len(self.body["body"]) > 65536 or any(note["line"] > 2 for note in notes):
            return 422, {"message": "Validation Failed"}
        if path.endswith("/pulls"):
            git(services.remote, "rev-parse", self.body["head"], self.body["base"])
        number = 1000 + len(items)
        items.append(self.body | {"number": number, "html_url": f"{services.url}{path}/{number}"})
        return 201, items[-1]

    def slack(self, method):
        messages = self.server.slack
        if method == "/chat.postMessage":
            messages.append(self.body)
            return 200, {"ok": True, "channel": self.body["channel"], "ts": f"{len(messages)}.0"}
        assert method == "/conversations.replies" and self.query["include_all_metadata"] == "true"
        thread = [it for it in messages if it.get("thread_ts") == self.query["ts"]]
        start = int(self.query.get("cursor", "at=0").removeprefix("at="))
        cursor = f"at={start + PAGE}" if len(thread) > start + PAGE else ""
        page = {"messages": thread[start : start + PAGE]}
        return 200, {"ok": True, "response_metadata": {"next_cursor": cursor}} | page

    def linear(self, _):
        variables, comments = self.body["variables"], self.server.linear
        comment = {"comment": {"url": "https://linear.app/acme/issue/ENG-1#comment"}}
        if new := variables.get("input"):
            assert set(new) <= linear_fields("CommentCreateInput")
            assert uuid.UUID(new["id"]).version == 4
            if all(other["id"] != new["id"] for other in comments):
                comments.append(new)
                return 200, {"data": {"commentCreate": {"success": True} | comment}}
        elif any(other["id"] == variables["id"] for other in comments):
            return 200, {"data": comment}
        return 200, {"data": None, "errors": [{"message": "No such entity, or one too many"}]}


LIMITS = {
    "v3": (403, {"message": "You have exceeded a secondary rate limit"}, {"Retry-After": 1}),
    "slack": (429, {"ok": False, "error": "ratelimited"}, {"Retry-After": 1}),
    "linear": (
        400,
        {"errors": [{"message": "Rate limit exceeded", "extensions": {"code": "RATELIMITED"}}]},
        {"X-RateLimit-Requests-Remaining": 0, "X-RateLimit-Requests-Reset": 1},
    ),
}
