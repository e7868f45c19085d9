// What the driver calls. `belljarSignal` is its way back, which only this world has.

/** The element that one call leaves for the next. */
let held = null;

const signal = (what) => globalThis.belljarSignal?.(what);

const OWN_SCHEMES = /^(about|blob|chrome[\w-]*|data|file|filesystem|https?|javascript|view-source):/;
const STIRRING = ["animationend", "change", "input", "load", "toggle", "transitionend"];
const changes = new MutationObserver(changed);

function changed() {
  changes.disconnect();
  for (const type of STIRRING) document.removeEventListener(type, changed, true);
  signal("changed");
}

/** Signals the next change, once. */
function watch() {
  const everything = { subtree: true, childList: true, attributes: true, characterData: true };
  for (const root of rootsIn(document)) changes.observe(root, everything);
  for (const type of STIRRING) document.addEventListener(type, changed, true);
}

if (window === top) document.addEventListener("visibilitychange", () => signal("visibility"));
globalThis.navigation?.addEventListener("navigate", (event) => {
  if (event.downloadRequest !== null) signal("download");
  // Chromium would ask about another program, in a dialog that shuts out all input to the page.
  else if (event.cancelable && !OWN_SCHEMES.test(event.destination.url)) {
    event.preventDefault();
    signal(`external ${event.destination.url.slice(0, 200)}`);
  }
});

function measure(element) {
  reveal(element);
  const { x, y, width, height } = dom(element).getBoundingClientRect();
  return { x, y, width, height };
}

const TASKS = {
  aim, aimAtBox, fill, holdFileField, measure, reveal, select, setField,
  hold: (element) => void (held = element),
};

/** Does `task` to the element that `selector` means. */
async function act(selector, task, options) {
  const { found, owner, rest } = search(selector);
  if (owner) return { within: { frame: frameIds.get(owner) ?? null, rest } };
  if (!found.length) {
    watch();
    return "nothing";
  }
  if (task === "see") {
    watch();
    return { done: found.some(isVisible) };
  }
  return { done: (await TASKS[task](single(found), options)) ?? null };
}

/** 0 if nothing here matches, 1 if only something hidden does, and otherwise 2. */
function weigh(selector) {
  watch();
  const { found = [], owner } = search(selector);
  return owner || found.some(isVisible) ? 2 : Math.min(found.length, 1);
}

function storage(items) {
  for (const { name, value } of items) localStorage.setItem(name, value);
  return Array.from({ length: localStorage.length }, (_, at) => localStorage.key(at))
    .map((name) => ({ name, value: localStorage.getItem(name) }));
}

/** For calls that give out references, which start at the driver's next number. */
const numbering = (read) => (next, options) => {
  refs.next = next;
  return { found: read(options), next: refs.next, title: document.title };
};

const CALLS = {
  act, article, boxIs, captcha, html, outOfFrame, scroll, storage, watch, weigh,
  controls: numbering(controls),
  findText: numbering(findText),
  outline: numbering(outline),
  text: numbering(pageText),
  drawn: async () => void (await nextFrame()),
  scrolled: () => ({ x: scrollX, y: scrollY }),
  title: () => document.title,
};

/** The protocol carries no half of a surrogate pair. */
const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

globalThis.belljar = {
  adopt,
  release,
  held: () => held,
  async call(name, ...values) {
    let answer;
    labelIndex.clear();
    try {
      const result = await CALLS[name](...values);
      answer = name === "act" ? result : { done: result ?? null };
    } catch (error) {
      if (error instanceof NotYet) watch();
      answer = error instanceof NotYet ? { not_yet: error.message } : { failed: error.message };
    }
    return JSON.stringify(answer, wellFormed);
  },
};
