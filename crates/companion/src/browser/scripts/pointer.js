// Finds the point at which the pointer reaches an element, and makes sure that it did.

const CLICK_EVENTS = [
  "pointerdown", "mousedown", "pointerup", "mouseup", "click", "auxclick", "dblclick", "contextmenu",
];
const MOVES_NOTHING = /color|opacity|shadow|filter|background|outline|fill|stroke|offset|easing|composite/i;
/** Milliseconds for which a script that has set a style may still be animating. */
const RESTLESS = 120;

let restyledAt = -Infinity;
new MutationObserver(() => (restyledAt = performance.now())).observe(document, {
  subtree: true,
  attributeFilter: ["style", "transform", "x", "y", "cx", "cy"],
});

/** A frame that is off screen draws nothing, so a timer stands by. */
const nextFrame = () =>
  new Promise((resolve) => {
    requestAnimationFrame(resolve);
    setTimeout(resolve, 100);
  });

function movers() {
  const moves = (frame) => Object.keys(frame).some((property) => !MOVES_NOTHING.test(property));
  return document.getAnimations()
    .filter(({ playState, effect }) => playState === "running" && effect?.getKeyframes().some(moves));
}

/** Comparing frames takes two of them, so it is done only while something may be moving. */
async function requireStable(element) {
  const animations = movers();
  const carried = animations.some(
    ({ effect }) => !effect.pseudoElement && holds(effect.target, element) && effect.getComputedTiming().endTime < Infinity,
  );
  if (carried) throw new NotYet(`${describe(element)} is still moving`);
  if (!animations.length && performance.now() - restyledAt > RESTLESS) return;
  const place = () => JSON.stringify(dom(element).getBoundingClientRect());
  const before = place();
  for (let frames = 0; frames < 2; frames++) {
    await nextFrame();
    if (place() !== before) throw new NotYet(`${describe(element)} is still moving`);
  }
}

/** What may take the click for `element`: the button around it, or its label. */
function receiversOf(element) {
  const around = dom(element).closest("button, a[href], [role=button], [role=link]");
  return [FIELDS.has(element.localName) ? element : (around ?? element), ...labelsOf(element)];
}

/** A styled box is often hidden, or moved away, in favour of its label. */
function facesOf(element) {
  const labels = /^(checkbox|radio|file)$/.test(element.type) ? labelsOf(element) : [];
  return [element, ...labels].filter(isVisible);
}

function reachablePoint(faces, receivers) {
  let cover = null;
  for (const block of [null, "center", "end", "start"]) {
    for (const face of faces) {
      if (block) dom(face).scrollIntoView({ block, inline: "center", behavior: "instant" });
      for (const box of boxesOf(face).filter(isOnScreen)) {
        const x = (Math.max(box.left, 0) + Math.min(box.right, innerWidth)) / 2;
        const y = (Math.max(box.top, 0) + Math.min(box.bottom, innerHeight)) / 2;
        const hit = elementAt(x, y);
        if (receivers.some((receiver) => holds(receiver, hit))) return { x, y };
        cover = hit;
      }
    }
  }
  const [face] = faces;
  if (!cover) throw new NotYet(`${describe(face)} cannot be scrolled into view`);
  const inert = getComputedStyle(face).pointerEvents === "none";
  throw new NotYet(`${describe(face)} ${inert ? "takes no pointer events" : `is covered by ${describe(cover)}`}`);
}

async function aim(element, { presses }) {
  const faces = facesOf(element);
  if (!faces.length) throw new NotYet(`${describe(element)} is not visible`);
  if (presses && isDisabled(element)) throw new NotYet(`${describe(element)} is disabled`);
  await requireStable(faces[0]);
  const receivers = receiversOf(element);
  const point = reachablePoint(faces, receivers);
  if (presses) {
    guarded = { element, receivers };
    listenForClicks();
  }
  return point;
}

// The page can change between aiming and pressing. A press that lands elsewhere never reaches it.
let guarded = null;

function guardClick(event) {
  if (!guarded || !event.isTrusted) return;
  const path = event.composedPath();
  guarded.miss ??= guarded.receivers.some((receiver) => path.includes(receiver))
    ? ""
    : `${describe(guarded.element)} is covered by ${describe(path.find((it) => it instanceof Element))}`;
  if (guarded.miss) {
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}

function listenForClicks() {
  for (const type of CLICK_EVENTS) addEventListener(type, guardClick, true);
}
// Ahead of the page's own listeners. `document.open()` removes them, so `aim` repeats it.
listenForClicks();

/** A document that allows no scripts calls none of our listeners either. */
function canListen() {
  let heard = false;
  const target = document.createComment("");
  target.addEventListener("probe", () => (heard = true));
  target.dispatchEvent(new Event("probe"));
  return heard;
}

/** Ends the guard. Says why the press missed if it did, or false if it never came. */
function release() {
  const { element, miss } = guarded ?? {};
  guarded = null;
  if (element && miss === undefined && !FRAMES.has(element.localName) && canListen()) return false;
  return miss || null;
}

/** Turns a point in one of this document's frames into a point of its own. */
async function outOfFrame(id, { x, y }, { reach }) {
  const owner = frameOwners.get(id)?.deref();
  if (!owner) throw new NotYet("its frame has gone");
  const translate = () => {
    const [box, style] = [owner.getBoundingClientRect(), getComputedStyle(owner)];
    const scale = box.width / owner.offsetWidth || 1;
    return {
      x: box.left + (owner.clientLeft + parseFloat(style.paddingLeft) + x) * scale,
      y: box.top + (owner.clientTop + parseFloat(style.paddingTop) + y) * scale,
    };
  };
  if (!reach) return translate();
  // Chromium routes input to a frame by what it last drew.
  await nextFrame();
  await nextFrame();
  const point = translate();
  const hit = elementAt(point.x, point.y);
  if (hit === owner) return point;
  owner.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
  throw new NotYet(hit ? `its frame is covered by ${describe(hit)}` : "its frame is out of view");
}

const positionOf = (box) => ({
  x: Math.round(box.scrollLeft),
  y: Math.round(box.scrollTop),
  max_x: box.scrollWidth - box.clientWidth,
  max_y: box.scrollHeight - box.clientHeight,
});
const pageBox = () => document.scrollingElement ?? document.documentElement;

/** The page, or in an application that fills the window, its largest part that scrolls. */
function scroller(sideways) {
  const overflows = (box) => positionOf(box)[sideways ? "max_x" : "max_y"] > 1;
  if (overflows(pageBox())) return pageBox();
  const scrolls = (box) => /auto|scroll/.test(getComputedStyle(box)[sideways ? "overflowX" : "overflowY"]);
  const area = (box) => box.clientWidth * box.clientHeight;
  const boxes = queryAll(document, "*").filter((box) => overflows(box) && scrolls(box));
  return boxes.sort((one, other) => area(other) - area(one))[0] ?? pageBox();
}

function scroll({ left, top, relative }) {
  const box = scroller(left !== 0 && top === 0);
  box[relative ? "scrollBy" : "scrollTo"]({ left, top, behavior: "instant" });
  return positionOf(box);
}

function reveal(element) {
  if (!isVisible(element)) throw new NotYet(`${describe(element)} is not visible`);
  dom(element).scrollIntoView({ block: "center", inline: "nearest", behavior: "instant" });
  return positionOf(scroller(false));
}
