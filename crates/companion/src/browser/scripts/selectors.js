// Playwright's selectors, and references.

/** Splits `text` at each `separator` that is outside quotes and brackets. */
function splitOutside(text, separator) {
  const parts = [];
  let [start, depth, quote] = [0, 0, null];
  for (let at = 0; at < text.length; at++) {
    const letter = text[at];
    if (letter === "\\") at++;
    else if (quote) quote = letter === quote ? null : quote;
    // An apostrophe within a word, as in `text=Don't`, opens nothing.
    else if ("\"'".includes(letter) && !/\w/.test(text[at - 1] ?? "")) quote = letter;
    else if ("([".includes(letter)) depth++;
    else if (")]".includes(letter)) depth = Math.max(0, depth - 1);
    else if (!depth && text.startsWith(separator, at)) {
      parts.push(text.slice(start, at));
      start = at + separator.length;
      at = start - 1;
    }
  }
  return [...parts, text.slice(start)].map((part) => part.trim());
}

const unquote = (text) => /^(["'])(.*)\1$/s.exec(text)?.[2].replace(/\\(.)/gs, "$1");

/** A /pattern/, an exact "text", or else any part of a text in any case. */
function textTest(source, { exact } = {}) {
  const pattern = /^\/(.*)\/([imsu]*)$/s.exec(source);
  if (pattern) {
    const expression = new RegExp(pattern[1], pattern[2]);
    return (text) => expression.test(text);
  }
  const wanted = tidy(unquote(source) ?? source);
  if (exact ?? unquote(source) !== undefined) return (text) => text === wanted;
  return (text) => text.toLowerCase().includes(wanted.toLowerCase());
}

function contentOf(node, known = new Map()) {
  if (dom(node).nodeType === Node.TEXT_NODE) return node.data;
  if (dom(node).nodeType !== Node.ELEMENT_NODE || UNDRAWN.has(node.localName)) return "";
  if (node.localName === "input") return /^(button|reset|submit)$/.test(node.type) ? node.value : "";
  if (!known.has(node)) {
    known.set(node, childrenOf(node).map((child) => contentOf(child, known)).join(""));
  }
  return known.get(node);
}

/** Those whose text passes, and none of whose children's does. */
function innermost(elements, test) {
  const known = new Map();
  const passes = (node) => dom(node).nodeType === Node.ELEMENT_NODE && test(tidy(contentOf(node, known)));
  return elements.filter((element) => passes(element) && !childrenOf(element).some(passes));
}

/** Exact matches if there are any, so that "Save" is no rival of "Save as". */
function preferExact(source, search) {
  const exact = search(textTest(source, { exact: true })).filter(isVisible);
  return exact.length ? exact : search(textTest(source));
}

const EXTENSION = /:(?:(has-text|text-is|text)\(\s*("(?:\\.|[^"])*"|'(?:\\.|[^'])*')\s*\)|visible\b)/;

function byCss(root, css) {
  const extension = EXTENSION.exec(css);
  if (!extension) {
    const found = queryAll(root, /^[>+~]/.test(css) ? `:scope ${css}` : css);
    const steps = splitOutside(css, " ").filter(Boolean);
    if (found.length || steps.length < 2 || /[>+~,]/.test(css)) return found;
    // A descendant may be behind a shadow root, which CSS itself does not cross.
    return steps.reduce((roots, step) => roots.flatMap((each) => queryAll(each, step)), [root]);
  }
  const alternatives = splitOutside(css, ",");
  if (alternatives.length > 1) return alternatives.flatMap((each) => byCss(root, each));

  const [whole, kind, text] = extension;
  const before = css.slice(0, extension.index);
  const candidates = byCss(root, /(^|[\s>+~])$/.test(before) ? `${before}*` : before);
  const test = kind && textTest(text, { exact: kind === "text-is" });
  const passes = kind ? (element) => test(tidy(contentOf(element))) : isVisible;
  const found = kind?.startsWith("text") ? innermost(candidates, test) : candidates.filter(passes);
  const after = css.slice(extension.index + whole.length);
  if (!after) return found;
  return found.flatMap((element) => {
    let position = 0;
    for (let earlier = element; earlier; earlier = dom(earlier).previousElementSibling) position++;
    return byCss(dom(element).parentNode, `:scope > :nth-child(${position})${after}`);
  });
}

function byXPath(root, path) {
  const relative = path.startsWith("/") && root !== document ? `.${path}` : path;
  const found = document.evaluate(relative, root, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE);
  const nodes = Array.from({ length: found.snapshotLength }, (_, at) => found.snapshotItem(at));
  return nodes.map((node) => (dom(node).nodeType === Node.TEXT_NODE ? dom(node).parentElement : node))
    .filter((node) => dom(node).nodeType === Node.ELEMENT_NODE);
}

const ROLE_FILTER = /\[\s*([\w-]+)\s*(?:=\s*("(?:\\.|[^"])*"|'(?:\\.|[^'])*'|\/(?:\\.|[^/])*\/\w*|[^\]\s]+)\s*([is])?)?\s*\]/g;
const ROLE_STATES = ["checked", "disabled", "expanded", "pressed", "selected"];

function byRole(root, source) {
  const role = source.replace(ROLE_FILTER, "").trim();
  if (!/^[a-z]+$/.test(role)) throw new SyntaxError('write it as role=button[name="Save"]');
  let found = queryAll(root, "*").filter((element) => roleOf(element) === role);
  for (const [, key, value = "true", flag] of source.matchAll(ROLE_FILTER)) {
    const among = found;
    const named = (test) => among.filter((element) => test(nameOf(element, role)));
    if (key === "name") {
      found = flag === "s" ? named(textTest(value, { exact: true })) : preferExact(unquote(value) ?? value, named);
    } else if (key === "level") {
      found = among.filter((element) => levelOf(element) === Number(value));
    } else if (ROLE_STATES.includes(key)) {
      found = among.filter((element) => String(statesOf(element).includes(key)) === value);
    } else {
      throw new SyntaxError(`a role takes name, level, ${ROLE_STATES.join(", ")}, but not ${key}`);
    }
  }
  return found;
}

const byProperty = (css, read) => (root, source) =>
  preferExact(source, (test) => queryAll(root, css).filter((element) => test(read(element))));
const byAttribute = (name) => (root, value) =>
  queryAll(root, `[${name}="${CSS.escape(unquote(value) ?? value)}"]`);

const ENGINES = {
  css: byCss,
  xpath: byXPath,
  role: byRole,
  text: (root, source) => {
    const candidates = root === document ? queryAll(root, "*") : [root, ...queryAll(root, "*")];
    return preferExact(source, (test) => innermost(candidates, test));
  },
  label: byProperty("input, select, textarea, [aria-label], [aria-labelledby]", labelOf),
  placeholder: byProperty("[placeholder]", (element) => tidy(dom(element).getAttribute("placeholder"))),
  id: byAttribute("id"),
  "data-testid": byAttribute("data-testid"),
  ref: (_, number) => [refs.byNumber.get(Number(number))?.deref()].filter((it) => it?.isConnected),
};

function parseStep(step) {
  const named = /^([\w-]+)\s*=\s*(.*)$/s.exec(step);
  if (named) return named.slice(1);
  if (/^@\d+$/.test(step)) return ["ref", step.slice(1)];
  if (/^\(*(\/|\.\.|\.\/)/.test(step)) return ["xpath", step];
  return [unquote(step) === undefined ? "css" : "text", step];
}

/** The elements that match, or the frame in which the rest of the selector is to be sought. */
function search(selector) {
  const steps = splitOutside(selector, ">>");
  let found = [document];
  for (const [at, step] of steps.entries()) {
    const [engine, source] = parseStep(step);
    if (engine === "nth") {
      found = [found.at(Number(source))].filter((element) => element instanceof Element);
    } else if (engine === "visible") {
      found = found.filter((element) => isVisible(element) === (source !== "false"));
    } else if (found.length && found.every((element) => FRAMES.has(element.localName))) {
      return { owner: single(found), rest: steps.slice(at).join(" >> ") };
    } else {
      try {
        if (!Object.hasOwn(ENGINES, engine)) {
          throw new SyntaxError(`before "=" can be ${Object.keys(ENGINES).join(", ")} or nth`);
        }
        found = [...new Set(found.flatMap((root) => ENGINES[engine](root, source)))];
      } catch (error) {
        const cause = error.message.replace(/^Failed to execute[^:]*: /, "");
        throw new Failure(`it is not a valid selector: ${cause}`);
      }
    }
  }
  return { found };
}

/** The one that is meant. Hidden twins, such as a menu for small screens, do not count. */
function single(found) {
  if (found.length === 1) return found[0];
  const visible = found.filter(isVisible);
  if (visible.length === 1) return visible[0];
  if (!visible.length) throw new NotYet(`${found.length} elements match, and none is visible`);
  const listed = visible.slice(0, 5).map((element) => `nth=${found.indexOf(element)} is ${describe(element)}`);
  throw new Failure(
    `${visible.length} elements match. Narrow the selector, or add " >> nth=N": ${listed.join("; ")}`,
  );
}
