"""/v1/util/convert_to_markdown, and the editor's view of documents."""

import base64
import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import documents
from mcp_calls import call, failure
from world import World, events

PAGE = """<!doctype html><html><head><title>Tab &amp; title</title>
<style>p { color: red }</style><script>hidden()</script></head><body>
<h2>News</h2><p>See <a href="../next page?a=1">the <b>next</b> one</a>.<script>hidden()</script>
<img alt="Logo" src="/logo.png"> <img alt="Dot" src="data:image/png;base64,AAAA"></p>
<ul><li>one<li>two</ul><pre>a  &lt; b</pre>
<table><thead><tr><th rowspan=2>Name<th colspan=2>Size<tr><th>w<th>h</thead>
<tr><td>a|b<td>1<td>2</table>"""
TABLE = "| Name | Price |\n| --- | --- |\n| Müller, J | 1,5 |\n"


@pytest.fixture(scope="module")
def web():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = {
                "/moved": (302, {"Location": "/site/news/"}, b""),
                "/site/news/": (200, {"Content-Encoding": "gzip"}, gzip.compress(PAGE.encode())),
                "/latin": (200, {"Content-Type": "text/html; charset=ISO-8859-1"}, b"<p>caf\xe9"),
                "/report": (200, {}, documents.pdf("From the web")),
                "/huge": (200, {"Content-Length": str(65 << 20)}, b""),
            }.get(self.path, (404, {}, b"<p>Not here"))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module")
def box(server, web):
    with server.create(host_ports=[web]) as sandbox:
        yield sandbox


def put(box, name, content):
    assert box.sdk.file.upload_file(file=content, path=f"/workspace/{name}").success
    return f"/workspace/{name}"


def convert(box, uri):
    return box.sdk.util.convert_to_markdown(uri=uri).data


def refusal(box, uri):
    reply = box.http.post("/v1/util/convert_to_markdown", json={"uri": uri})
    return reply.status_code, reply.json()["message"]


def test_a_web_page(box, web):
    assert convert(box, f"http://user:hunter2@localhost:{web}/moved") == (
        "# Tab & title\n\n## News\n\n"
        f"See [the **next** one](http://localhost:{web}/site/next%20page?a=1). "
        f"![Logo](http://localhost:{web}/logo.png) ![Dot](data:)\n\n"
        "- one\n- two\n\n```\na  < b\n```\n\n"
        "| Name | Size |  |\n| --- | --- | --- |\n|  | w | h |\n| a\\|b | 1 | 2 |\n"
    )
    assert "hunter2" not in box.server.http.get("/api/events", params={"sandbox": box.id}).text


def test_downloads(box, web):
    assert convert(box, f"http://localhost:{web}/latin") == "café\n"
    assert "From the web" in convert(box, f"http://127.0.0.1:{web}/report")
    status, message = refusal(box, f"http://localhost:{web}/none")
    assert status == 400 and "404 Not Found" in message
    assert refusal(box, f"http://localhost:{web}/huge")[0] == 413


@pytest.mark.own_network
def test_downloads_follow_the_network_rules_and_the_hosts_trust(belljar):
    world = World(belljar)
    authority = str(world.serve_https())
    rules = {"mode": "allow-list", "allow": ["web.test"], "otherwise": "deny"}
    policy = {"extends": "dev", "network": rules}
    server = belljar.serve()
    assert "certificate" in refusal(server.create(policy=policy), "https://web.test/hello")[1]
    server.stop()

    sandbox = belljar.serve(env={"SSL_CERT_FILE": authority}).create(policy=policy)
    assert convert(sandbox, "https://web.test/hello") == "hello\n"
    status, message = refusal(sandbox, "http://other.test/hello")
    assert status == 400 and "the policy allows no connection" in message
    assert len(world.requests) == 1
    assert {event["host"] for event in events(belljar, "connection")} == {"web.test"}


def test_the_ways_to_name_a_document(box):
    put(box, "a b.html", b'<meta charset="windows-1252"><h1>caf\xe9</h1>')
    encoded = base64.b64encode("<h1>café</h1>".encode()).decode()
    for uri in [
        "file:///workspace/a%20b.html",
        "/home/gem/a b.html",
        "a b.html",
        f"data:text/html;base64,{encoded}",
        "data:text/html,<h1 style='color: #fff'>café</h1>",
    ]:
        assert convert(box, uri) == "# café\n", uri
    assert "Inline" in convert(
        box, "data:;base64," + base64.b64encode(documents.pdf("Inline")).decode()
    )


def test_pdf(box):
    path = put(box, "no-extension", documents.pdf("Grüße\naus Köln", "Déjà vu", ""))
    reply = box.sdk.util.convert_to_markdown(uri=path)
    assert reply.data == (
        "## Page 1\n\nGrüße\naus Köln\n\n## Page 2\n\nDéjà vu\n\n"
        "## Page 3\n\n[This page has no text.]\n"
    )
    assert "OCR" in reply.hint
    assert "Open" in convert(box, put(box, "open.pdf", documents.pdf("Open", password="")))
    assert "Late" in convert(box, put(box, "late.pdf", b"\xef\xbb\xbf\n" + documents.pdf("Late")))
    locked = put(box, "locked.pdf", documents.pdf("Locked", password="secret"))
    assert refusal(box, locked) == (400, "the PDF needs a password")


def test_word_and_powerpoint(box):
    text = convert(box, put(box, "a.docx", documents.word()))
    for part in ["# Bericht für 2026\n", "R&D is **on time**", "first", "| 東京 | 7 |"]:
        assert part in text
    text = convert(box, put(box, "a.pptx", documents.slides()))
    assert "## Slide 2: Risks & costs\n\nAbout the risks & costs\n\n> Note: Speak slowly\n" in text


def test_spreadsheets(box):
    assert convert(box, put(box, "a.xlsx", documents.workbook())) == (
        "## Sales\n\n| Item | Price | When |\n| --- | --- | --- |\n"
        "| a\\|b | 0.3 | 2026-03-01 |\n"
        "| two<br>lines | 12345678901 | 2026-03-01 08:30:00 |\n"
        "| TRUE |  | 30:00:00 |\n"
        "| Total | =SUM(B2:B3) |  |\n\n"
        "## Empty\n\n[This sheet is empty.]\n\n## Notes\n\n| aside |\n| --- |\n"
    )
    old = convert(box, put(box, "a.xls", documents.old_workbook()))
    assert old == "## Old\n\n| Größe |\n| --- |\n| 1.5 |\n"


def test_csv_as_people_save_it(box):
    for form in [
        'Name,Price\n"Müller, J","1,5"'.encode(),
        "Name;Price\r\n\r\nMüller, J;1,5\r\n;\r\n".encode("utf-8-sig"),
        "Name\tPrice\r\nMüller, J\t1,5\r\n".encode("utf-16"),
        "sep=|\nName|Price\nMüller, J|1,5\n".encode(),
    ]:
        assert convert(box, put(box, "a.CSV", form)) == TABLE, form
    assert "| 1 | 2 | 3 |" in convert(box, put(box, "a.csv", b"Title\na,b,c\n1,2,3\n"))
    reply = box.sdk.util.convert_to_markdown(uri=put(box, "a.csv", b"caf\xe9\n"))
    assert "not UTF-8" in reply.hint


def test_a_notebook(box):
    assert convert(box, put(box, "a.ipynb", documents.notebook())) == (
        "# Sums\n\n````python\n# ```\n1 + 1\n````\n\n```output\nhi\n```\n\n```output\n2\n```\n"
    )


def test_what_cannot_be_converted_is_refused_with_its_cause(box):
    box.sh("mkfifo pipe; truncate -s 65M large; yes | head -c 17M > long")
    for uri, status, cause in [
        ("none.pdf", 404, "/workspace/none.pdf"),
        ("pipe", 400, "not a regular file"),
        ("/workspace", 400, "not a regular file"),
        ("large", 413, "64 MiB"),
        ("long", 413, "16 MiB"),
        (put(box, "vast.xlsx", documents.vast_workbook()), 413, "memory"),
        (put(box, "cut.pdf", documents.pdf("x")[:300]), 400, "PDF"),
        (put(box, "cut.docx", documents.word()[:3000]), 400, "not a readable"),
        (put(box, "deep.html", b"<div>" * 2000), 400, "web page"),
        (put(box, "a.png", b"\x89PNG\r\n\x1a\n\0\0"), 400, "cannot be converted"),
        (put(box, "bad.ipynb", b"[]"), 400, "notebook"),
        ("gopher://localhost/", 422, "uri: expected"),
        ("data:;base64,!", 422, "uri: "),
    ]:
        answer = refusal(box, uri)
        assert answer[0] == status and cause in answer[1], (uri, answer)
    assert convert(box, "data:,still here") == "still here"


def test_the_policy_judges_the_path(server):
    rule = {"name": "mine", "match": {"effect": "read", "target_path": "mine"}, "action": "deny"}
    with server.create(policy={"extends": "dev", "rules": [rule]}) as sandbox:
        put(sandbox, "mine/a.txt", b"private")
        sandbox.sh("ln -s mine/a.txt link")
        for uri in ["mine/a.txt", "file:///workspace/%6Dine/a.txt", "/tmp/../workspace/link"]:
            status, message = refusal(sandbox, uri)
            assert status == 403 and "`mine`" in message, uri
        assert refusal(sandbox, "/proc/self/cwd/mine/a.txt")[0] in (400, 403)


@pytest.mark.parametrize("profile", ["strict", "read-only"])
def test_converting_counts_as_reading(server, profile):
    with server.create(policy=profile, unattended=True) as sandbox:
        assert convert(sandbox, "/etc/hostname") == "belljar\n"


@pytest.mark.parametrize("profile", ["strict", "read-only"])
def test_a_conversion_is_judged_again_as_it_was(belljar, profile):
    convert(belljar.serve().create(policy=profile, unattended=True), "/etc/hostname")
    tried = belljar.run("policy", "test", "--against-log", "--all", "--policy", profile)
    assert tried.stdout.startswith("0 of "), tried.stdout


def test_the_editor_views_parts_of_documents(box):
    def view(path, **options):
        return box.sdk.file.str_replace_editor(command="view", path=path, **options)

    path = put(box, "view.PDF", documents.pdf("one", "two", "three"))
    shown = view(path, page_range=[2, 2], enable_metadata=True).data
    assert shown.output == "     1\t## Page 2\n     2\t\n     3\ttwo\n"
    assert shown.metadata == {"format": "pdf", "total_pages": 3}
    assert view(path, view_range=[3, 3]).data.output == "     3\tone\n"
    assert view(path).data.metadata is None

    deck = put(box, "view.pptx", documents.slides())
    shown = view(deck, slide_range=[2, 9], enable_metadata=True).data
    assert "Slide 1" not in shown.output and "Slide 3: End" in shown.output
    assert shown.metadata["total_slides"] == 3

    book = put(box, "view.xlsx", documents.workbook())
    shown = view(book, sheet_name="Sales", row_range=[5, 5], enable_metadata=True).data
    assert [line.split("|")[1] for line in shown.output.splitlines()[2:]] == [
        " Item ",
        " --- ",
        " Total ",
    ]
    assert shown.metadata["sheet_names"] == ["Sales", "Empty", "Notes"]

    for where, options, cause in [
        (path, {"page_range": [4, 5]}, "page_range: [4, 5] is not within 1 to 3"),
        (book, {"sheet_name": "None"}, 'sheet_name: there is no "None" among ["Sales"'),
    ]:
        request = {"command": "view", "path": where} | options
        reply = box.http.post("/v1/file/str_replace_editor", json=request)
        assert reply.status_code == 400 and cause in reply.json()["message"]
    assert view("/workspace/none.pdf").data.error_type == "not_found"
    assert view(put(box, "bad.pdf", b"%PDF-1.7\n")).data.error_type == "decode_error"
    edit = box.sdk.file.str_replace_editor(command="insert", path=path, insert_line=0, new_str="x")
    assert "binary" in edit.data.error


def test_a_model_reads_a_long_document_in_pieces(box):
    tool = "sandbox_convert_to_markdown"
    path = put(box, "long.txt", ("é" * 50_000 + "end").encode())
    first = call(box, tool, uri=path)
    assert first.count("é") == 50_000 and first.endswith("Go on with offset 50000.")
    assert call(box, tool, uri=path, offset=50_000) == "end"
    assert "none.pdf" in failure(box, tool, uri="none.pdf")

    path = put(box, "model.pdf", documents.pdf("one", "two"))
    options = {"page_range": [2, 2], "enable_metadata": True}
    shown = call(box, "sandbox_str_replace_editor", command="view", path=path, **options)
    assert "\ttwo\n" in shown and '"total_pages":2' in shown
