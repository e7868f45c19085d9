"""The pages on which browsers are measured, and a server for them."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .contenders import Stage

FIELDS = {
    "Name": "Ada Lovelace",
    "Email": "ada@example.com",
    "Street": "12 St James's Square",
    "City": "London",
    "Note": "Leave it with the porter",
}
RESULT = f"Ordered: {', '.join(FIELDS.values())}"
ROWS = [(f"Order {1000 + n}", f"Customer {n * 37 % 211}", f"{n * 13 % 500}.50") for n in range(200)]
SECTIONS = [
    (
        f"Chapter {n}",
        f"A bell jar of size {n} keeps dust off an instrument, and lets it be seen.",
        f"Figure {n}",
    )
    for n in range(30)
]

HEAD = '<!doctype html><html lang="en"><meta charset="utf-8"><link rel="icon" href="data:,">'
FORM = f"""{HEAD}<title>Order</title><main><h1>Order</h1><form id="form">
{"".join(f'<p><label>{name} <input id="{name}"></label>' for name in FIELDS)}
<p><button id="send">Send</button></form><p id="outcome" role="status"></p></main><script>
form.onsubmit = (event) => {{
  event.preventDefault();
  const values = [...form.querySelectorAll("input")].map((field) => field.value);
  outcome.textContent = "Ordered: " + values.join(", ");
}};
</script>"""
ROW = '<tr><td><a href="#order">{}</a><td>{}<td>{}<td><button>Cancel</button>'
TABLE = f"""{HEAD}<title>Orders</title><main><h1>Orders</h1><table>
<tr><th>Order<th>Customer<th>Total<th>Action
{"".join(ROW.format(*row) for row in ROWS)}</table></main>"""
SECTION = '<section><h2>{}</h2><div><p>{} <a href="#figure">{}</a></p></div></section>'
ARTICLE = f"""{HEAD}<title>Jars</title><nav><ul>
{"".join(f'<li><a href="#{n}">Part {n}</a>' for n in range(10))}</ul></nav><main>
{"".join(SECTION.format(*section) for section in SECTIONS)}</main>"""

PAGES = {"/form": FORM, "/table": TABLE, "/article": ARTICLE}
# What a snapshot of each must hold, and how often.
KEPT: dict[str, dict[str, int]] = {
    "/form": dict.fromkeys([*FIELDS, "Send"], 1),
    "/table": {cell: 1 for row in ROWS for cell in row} | {"Cancel": len(ROWS)},
    "/article": {text: 1 for section in SECTIONS for text in section} | {"Part ": 10},
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        page = PAGES.get(self.path, "").encode()
        self.send_response(200 if page else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_: object) -> None:
        pass


def serve(stage: Stage) -> int:
    """Returns the port."""
    server = stage.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stage.cleanup.callback(server.shutdown)
    return server.server_port
