"""Input: what actions wait for, how elements are named, and what a failure says."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from web import OTHER_SITE, SITE

# Keeps the id of each element that a real click reaches.
CLICKS = """<script>clicks = [];
addEventListener("click", e => e.isTrusted && clicks.push(e.composedPath()[0].id))</script>"""
COVER = '<div id=cover style="position:fixed; inset:0; z-index:9">Accept cookies?</div>'
FORM = """<form><label>Name <input id=name value=old></label>
<textarea id=notes placeholder=Notes></textarea> <input id=day type=date> <input id=age type=number>
<div id=rich contenteditable>old <b>text</b></div>
<select id=size><option value=s>Small<option value=m>Medium<option value=l>Large</select>
<label><input id=terms type=checkbox style="display:none">Terms</label>
<input id=yes type=radio name=r><input id=no type=radio name=r></form>"""


def test_fields_are_filled_with_real_input(web):
    web.show(FORM + "<script>real = []; oninput = e => real.push(e.isTrusted)</script>")
    web.page.fill(selector="label=Name", text="Zoë 世界 😀")
    web.page.fill(selector="placeholder=Notes", text="one\ntwo")
    web.page.fill(selector="#rich", text="new")
    assert all(web.js("real")) and len(web.js("real")) >= 3
    web.page.fill(selector="#day", text="2027-01-31")
    values = "[...document.querySelectorAll('#name, #notes, #day')].map(it => it.value)"
    assert web.js(values) == ["Zoë 世界 😀", "one\ntwo", "2027-01-31"]
    assert web.js("rich.innerText") == "new"
    web.page.fill(index=0, text="")
    web.do("fill", selector="#notes", text="!", append=True)
    assert web.js(values)[:2] == ["", "one\ntwo!"]
    assert "only a number" in web.why("fill", selector="#age", text="ten")
    assert "no value for" in web.why("fill", selector="#day", text="soon")
    assert "not a field that takes text" in web.why("fill", selector="#yes", text="x")
    assert web.js("day.value") == "2027-01-31"


def test_text_that_a_field_cuts_is_reported(web):
    web.show("<input id=pin maxlength=4><input id=count type=number maxlength=1>")
    assert not web.do("fill", selector="#pin", text="1234").get("hint")
    assert not web.do("fill", selector="#count", text="12").get("hint")
    for reply in [
        web.do("fill", selector="#pin", text="5", append=True),
        web.do("fill_form", items=[{"selector": "#pin", "value": "98765"}]),
    ]:
        assert '<input id="pin"> takes at most 4 characters' in reply["hint"]
    assert web.js("[pin.value, count.value]") == ["9876", "12"]


def test_names_of_dom_properties_hide_nothing(web):
    names = """shadowRoot getAttribute hasAttribute children firstChild nextSibling nodeType
        localName parentElement parentNode assignedSlot getRootNode ariaLabel closest matches
        documentElement body createTreeWalker querySelectorAll elementFromPoint"""
    fields = "".join(f"<input name={name}><img name={name}>" for name in names.split())
    web.show(f"{CLICKS}<form>Before {fields}<button id=go type=button>Go</button></form>After")
    snapshot = web.snapshot()
    assert all(f'textbox "{name}"' in snapshot for name in names.split()), snapshot
    assert "Before" in snapshot and "After" in snapshot
    web.page.fill(selector="form >> [name=shadowRoot] >> nth=0", text="filled")
    assert '= "filled"' in web.snapshot()
    web.page.click(selector="text=Go")
    assert web.js("clicks") == ["go"]


def test_text_never_goes_to_a_field_that_takes_the_focus_away(web):
    web.show("<input id=shown><input id=secret type=password onfocus='shown.focus()'>")
    assert '<input id="shown"> has' in web.why("fill", selector="#secret", text="hunter2")
    assert web.js("shown.value") == ""


def test_lists_and_boxes(web):
    web.show(FORM)
    for choice, value in [({"value": "m"}, "m"), ({"label": "Large"}, "l"), ({"index": 0}, "s")]:
        web.page.select_option(selector="#size", **choice)
        assert web.js("size.value") == value
    assert '"Small", "Medium", "Large"' in web.why("select_option", selector="#size", value="xl")
    for _ in range(2):
        web.page.check(selector="#terms")
        assert web.js("terms.checked") is True
    web.page.uncheck(selector="text=Terms")
    assert web.js("terms.checked") is False
    web.page.check(selector="#yes")
    assert "radio button" in web.why("uncheck", selector="#yes")
    web.js("no.onclick = () => false")
    assert "did not change" in web.why("check", selector="#no")


def test_a_form_is_filled_in_one_call(web):
    web.show(FORM)
    values = {"#age": 41, "#size": "Large", "#terms": True}
    items = [{"selector": selector, "value": value} for selector, value in values.items()]
    web.page.fill_form(items=[*items, {"index": 1, "text": "hi"}])
    assert web.js("[age.value, size.value, terms.checked, notes.value]") == ["41", "l", True, "hi"]
    reason = web.why("fill_form", items=[items[0], {"selector": "#gone", "value": "x"}])
    assert "#gone: nothing matches" in reason and "1 items before it were set" in reason


def test_keys(web):
    web.show(
        "<input id=a><input id=b><script>keys = []; onkeydown = e => keys.push(e.key)</script>"
    )
    web.page.click(selector="#a")
    web.page.type_text(text="Hi, é😀", delay=1)
    web.page.press_key(key="Backspace")
    assert web.js("a.value") == "Hi, é"
    assert web.js("keys") == ["H", "i", ",", " ", "Backspace"]
    web.page.hot_key(keys=["ctrl", "a"])
    web.page.press_key(key="Shift+1")
    web.page.press_key(key="Tab")
    assert web.js("[a.value, document.activeElement.id]") == ["!", "b"]
    assert '"Entr" is no key' in web.why("press_key", 422, key="Entr")


def test_the_pointer(web):
    web.show("""<style>body { margin: 0 } #menu a { display: none } #menu:hover a { display: block }
        </style><div id=pad style="height:100px"></div><div id=menu>Menu<a href=#in>Item</a></div>
        <script>seen = [];
        for (const type of ["click", "dblclick", "contextmenu"]) pad.addEventListener(type, e => {
          seen.push([type, e.clientX, e.clientY]); e.preventDefault() })</script>""")
    web.page.click(x=10, y=20, click_count=2)
    web.page.click(x=30, y=40, button="right")
    twice = [["click", 10, 20]] * 2
    assert web.js("seen") == [*twice, ["dblclick", 10, 20], ["contextmenu", 30, 40]]
    assert "not visible" in web.why("click", selector="text=Item")
    web.page.hover(selector="#menu")
    assert web.page.click(selector="text=Item").data["url"].endswith("#in")
    web.page.hover(x=5, y=5)
    assert web.js("pad.matches(':hover')")
    assert "both x and y" in web.why("click", 422, x=1)
    assert "selector or an index" in web.why("click", 422)


SELECTORS = {
    "#save": "save",
    "//button[2]": "as",
    "xpath=//li[2]/a": "two",
    "text=Save": "save",
    "text=ave AS": "as",
    '"Save as"': "as",
    "text=/^Save.as$/": "as",
    "text=Don't": "dont",
    'role=button[name="Close"]': "close",
    "role=link >> nth=-1": "two",
    "li:has-text('Second') a": "two",
    "button:text-is('Save') + button": "as",
    "ul >> text=Edit >> nth=0": "one",
    ".twin": "shown",
    "data-testid=x": "close",
    "#deep": "deep",
    "x-card button": "deep",
    "role=button[name=Deep]": "deep",
}


def test_selectors(web):
    web.show(f"""{CLICKS}<button id=save>Save</button><button id=as>Save as</button>
        <button id=close aria-label=Close data-testid=x>×</button><button id=dont>Don't</button>
        <ul><li>First <a id=one href=#>Edit</a><li>Second <a id=two href=#>Edit</a></ul>
        <b class=twin hidden>a</b><b class=twin id=shown>a</b>
        <x-card><template shadowrootmode=open><button id=deep>Deep</button></template></x-card>""")
    for selector in SELECTORS:
        web.page.click(selector=selector)
    assert dict(zip(SELECTORS, web.js("clicks"), strict=True)) == SELECTORS
    several = web.why("click", selector="text=Edit", timeout=30)
    assert "2 elements match" in several and 'nth=1 is <a id="two"> "Edit"' in several
    assert "not a valid selector" in web.why("click", selector="a[", timeout=30)
    assert "no element 99" in web.why("click", index=99)


@pytest.mark.parametrize(
    ("html", "reason", "remedy"),
    [
        ("", "nothing matches", "document.body.innerHTML = '<button id=b>B</button>'"),
        ("<button id=b hidden>B</button>", "is not visible", "b.hidden = false"),
        ("<fieldset id=f disabled><button id=b>B", "is disabled", "f.disabled = false"),
        (f"<button id=b>B</button>{COVER}", '"cover"> "Accept cookies?"', "cover.remove()"),
        (
            "<style>#b { pointer-events: none }</style><button id=b>B</button>",
            "takes no pointer events",
            "document.styleSheets[0].deleteRule(0)",
        ),
        (
            "<button id=b>B</button><script>a = b.animate({translate: '90px'}, 1e6)</script>",
            "still moving",
            "a.finish()",
        ),
    ],
    ids=["absent", "hidden", "disabled", "covered", "restyled without an event", "moving"],
)
def test_a_click_waits_and_says_for_what(web, html, reason, remedy):
    web.show(CLICKS + html)
    assert reason in web.why("click", selector="#b")
    assert web.js("clicks") == []
    web.js(f"void setTimeout(() => {{ {remedy} }}, 100)")
    web.page.click(selector="#b")
    assert web.js("clicks") == ["b"]


def test_a_press_never_lands_on_what_appears_under_the_pointer(web):
    web.show(f"""{CLICKS}<div style="height:300px"></div><button id=b>B</button>{COVER}
        <script>cover.hidden = true; b.onpointerover = () => cover.hidden = false</script>""")
    assert "is covered by" in web.why("click", selector="#b")
    assert web.js("clicks") == []


def test_an_element_is_scrolled_clear_of_a_fixed_bar(web):
    web.show(f"""{CLICKS}<html style="scroll-behavior:smooth"><body style="height:9000px">
        <div style="position:fixed; inset:0 0 30% 0; z-index:9">Bar</div>
        <button id=b style="position:absolute; top:4000px">B</button>""")
    web.page.click(selector="#b")
    assert web.js("clicks") == ["b"]


def test_a_field_behind_a_modal_dialog_is_not_mistaken_for_the_one_in_it(web):
    web.show("<input id=a><dialog id=d><input id=b></dialog><script>d.showModal()</script>")
    assert "cannot take the focus" in web.why("fill", selector="#a", text="x")
    assert web.js("a.value + b.value") == ""


def test_parallel_fills_do_not_mix(web):
    web.show("".join(f"<input id=f{n}>" for n in range(8)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: web.page.fill(selector=f"#f{n}", text=str(n)), range(8)))
    assert web.js("[...document.querySelectorAll('input')].map(it => it.value)") == [*"01234567"]


def test_frames_of_any_origin(web):
    inner = web.url("<button onclick=\"this.textContent = 'Paid'\">Pay</button>")
    middle = web.url(
        f"<input id=card><div style='height:900px'></div><iframe src={inner}></iframe>", OTHER_SITE
    )
    twin = "<iframe id={} srcdoc='<input class=twin>'></iframe>"
    web.show(f"""<div style="height:2000px"></div>
        <iframe id=pay src={middle} style="border:9px solid; padding:20px; height:300px"></iframe>
        {twin.format("one")}{twin.format("two")}
        <iframe sandbox srcdoc='<input id=inert type=checkbox>'></iframe>""")
    web.page.fill(selector="#card", text="4242")
    web.page.click(selector="#pay >> iframe >> text=Pay")
    web.page.wait(type="selector", selector="text=Paid")
    assert "elements in 2 frames match" in web.why("fill", selector=".twin", text="x")
    web.page.fill(selector="#two >> .twin", text="second")
    web.page.check(selector="#inert")
    snapshot = web.snapshot()
    assert '= "4242"' in snapshot and '= "second"' in snapshot and "checkbox(checked)" in snapshot
    assert "Paid" in web.page.get_text().data
    paid = web.ref("Paid")
    web.js(f"document.body.insertAdjacentHTML('beforeend', {COVER!r})")
    assert "its frame is covered by" in web.why("click", selector=paid)


def test_a_click_waits_for_the_page_that_it_leads_to(web):
    target = web.url("<title>Next</title>Arrived")
    web.show(f"""<a href={target}>Go</a> <a href="{target}?gate=slow">Slow</a>
        <a href="/x?status=204">Empty</a> <form action=/echo method=post><input name=q></form>""")
    assert web.page.click(selector="text=Go").data["url"] == target
    assert web.page.get_text().data == "Arrived"
    web.page.back()
    assert web.page.click(selector="text=Empty").hint is None
    web.page.fill(selector="input", text="a b")
    assert web.page.press_key(key="Enter").data["url"] == f"{SITE}/echo"
    assert '"body": "q=a+b"' in web.page.get_text().data
    web.page.back()
    assert "still loading" in web.do("click", selector="text=Slow", timeout=3)["hint"]
    web.open_gate("slow")
    web.page.wait(type="url", url="gate=slow")


def test_dialogs(web):
    web.show("""<button id=a onclick="alert('Saved'); log.push('on')">A</button>
        <button id=c onclick="log.push(confirm('Delete?'))">C</button>
        <button id=p onclick="log.push(prompt('Name?'))">P</button>
        <script>log = []; onbeforeunload = e => e.preventDefault()</script>""")
    assert 'alert "Saved"' in web.page.click(selector="#a").hint
    assert 'confirm dialog "Delete?"' in web.page.click(selector="#c").hint
    assert "Delete?" in web.sandbox.http.get("/v1/browser/page/text").json()["message"]
    web.do("dialog", accept=True)
    web.page.click(selector="#p")
    web.do("dialog", accept=True, text="Ada")
    web.page.click(selector="#c")
    unanswered = web.page.evaluate(expression="log")
    assert unanswered.data == ["on", True, "Ada", False] and "dismissed" in unanswered.hint
    assert "no dialog" in web.why("dialog", accept=True)
    assert web.page.navigate(url=web.url("<title>Left</title>")).data["title"] == "Left"


def test_a_pop_up_becomes_current_until_it_closes(web):
    popup = web.url("<button onclick=\"opener.answer = 'yes'; window.close()\">Allow</button>")
    home = web.show(f"""<button onclick="open('{popup}', 'p', 'width=300')">Sign in</button>
        <a href={popup} target=_blank>Tab</a>""")
    opened = web.page.click(selector="text=Sign in")
    assert opened.data["url"] == popup and "the current tab is now 1" in opened.hint
    web.page.click(selector="text=Allow")
    eventually(lambda: len(web.sdk.browser_tabs.list().data) == 1)
    assert web.js("[location.href, answer]") == [home, "yes"]
    assert web.page.click(selector="text=Tab").data["url"] == popup


def test_a_link_for_another_program_does_not_shut_out_input(web):
    web.show(f"{CLICKS}<a id=a href=tel:123>Call</a><a id=b href=/redirect?to=tel:1>B</a>")
    assert '"tel:123" is for another program' in web.page.click(selector="#a").hint
    web.page.click(selector="#b")
    assert web.js("clicks") == ["a", "b"]
    eventually(lambda: "browser's own" in web.send("click", selector="#a").json()["message"])
    web.sdk.browser_tabs.close(0)


def test_uploads(web):
    web.sandbox.sh("echo one > a.txt; echo two > b.txt")
    web.show("""<input id=many type=file multiple hidden><input id=one type=file hidden>
        <button onclick="one.click()">Attach</button>""")
    files = ["/workspace/a.txt", "/home/gem/b.txt"]
    web.page.upload_file(selector="#many", files=files)
    assert web.js("Promise.all([...many.files].map(it => it.text()))") == ["one\n", "two\n"]
    assert "asks for a file" in web.page.click(selector="text=Attach").hint
    web.page.upload_file(selector="text=Attach", files=files[1:])
    assert web.js("one.files[0].name") == "b.txt"
    assert "takes one file" in web.why("upload_file", selector="#one", files=files)
    assert "No such file" in web.why("upload_file", 422, selector="#one", files=["/workspace/c"])


def test_scrolling(web):
    web.show("<body style='height:9000px'><p id=p style='position:absolute; top:5000px'>x")
    assert web.page.scroll().data["y"] == 300
    assert web.page.scroll(direction="up", amount=100).data["y"] == 200
    assert web.page.scroll_to(y=1000).data["y"] == web.js("scrollY") == 1000
    web.page.scroll_to_element(selector="#p")
    assert web.js("p.getBoundingClientRect().top < innerHeight")
    web.show("""<div id=pane style="position:fixed; inset:0; overflow:auto">
        <div style="height:9000px"></div></div>""")
    assert web.page.scroll(amount=50).data["y"] == web.js("pane.scrollTop") == 50
