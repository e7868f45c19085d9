// The tree as it is drawn: through open shadow roots and slots.

const UNDRAWN = new Set(["head", "noscript", "script", "style", "template"]);
const FRAMES = new Set(["iframe", "frame", "object", "embed"]);

/** A reason to give up at once. */
class Failure extends Error {}
/** A reason to try again when the page has changed. */
class NotYet extends Error {}

const tidy = (text) => text.replace(/[\u200b\u00ad\ue000-\uf8ff]/g, "").replace(/[\s\0-\x1f]+/g, " ").trim();
const shorten = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

const BUILT_IN = {
  get(form, name) {
    const value = Reflect.get(HTMLFormElement.prototype, name, form);
    return typeof value === "function" ? value.bind(form) : value;
  },
};

/** For reading a node that may be a form, whose fields hide the properties that they are named after. */
const dom = (node) => (node instanceof HTMLFormElement ? new Proxy(node, BUILT_IN) : node);

function parentOf(node) {
  return dom(node).assignedSlot ?? dom(node).parentElement ?? dom(node).parentNode?.host ?? null;
}

function* ancestry(node) {
  for (; node; node = parentOf(node)) yield node;
}

function holds(outer, inner) {
  for (const node of ancestry(inner)) if (node === outer) return true;
  return false;
}

function childrenOf(element) {
  if (element.localName === "slot") {
    const assigned = element.assignedNodes?.();
    if (assigned?.length) return assigned;
  }
  const children = [];
  for (let child = dom(dom(element).shadowRoot ?? element).firstChild; child; child = dom(child).nextSibling) {
    children.push(child);
  }
  return children;
}

/** The children that can be seen if `element`, whose style is given, can. */
function drawnChildren(element, style) {
  const tag = element.localName;
  if (style.contentVisibility === "hidden" || FRAMES.has(tag)) return [];
  if (["audio", "canvas", "defs", "select", "symbol", "textarea", "video"].includes(tag)) return [];
  const children = childrenOf(element);
  const folded = tag === "details" && !element.open;
  return children.filter((child) =>
    folded ? child.localName === "summary" : !UNDRAWN.has(child.localName),
  );
}

/** `root`, and every open shadow root below it. */
function rootsIn(root) {
  const roots = dom(root).shadowRoot ? [root, dom(root).shadowRoot] : [root];
  for (const each of roots) {
    const walker = document.createTreeWalker(each, NodeFilter.SHOW_ELEMENT);
    while (walker.nextNode()) {
      if (dom(walker.currentNode).shadowRoot) roots.push(dom(walker.currentNode).shadowRoot);
    }
  }
  return roots;
}

const queryAll = (root, css) => rootsIn(root).flatMap((each) => [...dom(each).querySelectorAll(css)]);

/** The boxes that it takes up, or that its content does if it has none of its own. */
function boxesOf(element) {
  let boxes = dom(element).getClientRects();
  if (!boxes.length && getComputedStyle(element).display === "contents") {
    const range = document.createRange();
    range.selectNodeContents(element);
    boxes = range.getClientRects();
  }
  return [...boxes].filter((box) => box.width > 0 && box.height > 0);
}

function isVisible(element) {
  const { display, visibility } = getComputedStyle(element);
  const drawn = display === "contents" || dom(element).checkVisibility();
  return drawn && visibility === "visible" && boxesOf(element).length > 0;
}

const isOnScreen = (box) =>
  box.bottom > 0 && box.right > 0 && box.top < innerHeight && box.left < innerWidth;

function elementAt(x, y) {
  let element = document.elementFromPoint(x, y);
  for (let inner; (inner = dom(element)?.shadowRoot?.elementFromPoint(x, y)) && inner !== element; ) {
    element = inner;
  }
  return element;
}

function focused() {
  let element = document.activeElement;
  while (dom(element)?.shadowRoot?.activeElement) element = dom(element).shadowRoot.activeElement;
  return element;
}

/** For messages. It never holds a field's value. */
function describe(element) {
  if (!element) return "nothing";
  const attributes = ["id", "name", "type", "class"]
    .filter((name) => dom(element).getAttribute(name))
    .slice(0, 2)
    .map((name) => ` ${name}="${shorten(dom(element).getAttribute(name), 40)}"`);
  const editable = dom(element).isContentEditable || element.localName === "textarea";
  const text = editable ? "" : shorten(tidy(dom(element).innerText ?? ""), 40);
  return `<${dom(element).localName}${attributes.join("")}>${text && ` "${text}"`}`;
}

// References are numbered by the driver, so that none is ever used for two elements.
const refs = { next: 0, byElement: new WeakMap(), byNumber: new Map() };

function refOf(element) {
  if (!refs.byElement.has(element)) {
    refs.byElement.set(element, refs.next);
    refs.byNumber.set(refs.next++, new WeakRef(element));
  }
  return `@${refs.byElement.get(element)}`;
}

// The driver's names for the frames that this document holds.
const frameIds = new WeakMap();
const frameOwners = new Map();

function adopt(owner, id) {
  frameIds.set(owner, id);
  frameOwners.set(id, new WeakRef(owner));
}

/** Stands where the driver is to put what that frame holds. */
const frameMark = (element) => `\x01${frameIds.get(element)}`;
