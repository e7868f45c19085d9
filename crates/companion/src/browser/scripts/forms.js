// Readies fields for the driver's input.

/** Those whose value a person picks, and so no key can set reliably. */
const PICKED = new Set(["color", "date", "datetime-local", "month", "range", "time", "week"]);
const TYPED = new Set(["email", "number", "password", "search", "tel", "text", "url"]);

function fieldOf(element) {
  if (FIELDS.has(element.localName) || dom(element).isContentEditable) return element;
  const inner = dom(element).shadowRoot?.querySelectorAll("input, select, textarea");
  return dom(element).closest("label")?.control ?? (inner?.length === 1 ? inner[0] : element);
}

function requireUsable(field) {
  if (!isVisible(field)) throw new NotYet(`${describe(field)} is not visible`);
  if (isDisabled(field)) throw new NotYet(`${describe(field)} is disabled`);
}

function announce(field) {
  field.dispatchEvent(new Event("input", { bubbles: true, composed: true }));
  field.dispatchEvent(new Event("change", { bubbles: true }));
}

function pick(field, text) {
  const trial = field.cloneNode();
  trial.value = text.trim();
  if (trial.value.toLowerCase() !== text.trim().toLowerCase()) {
    throw new Failure(`the text is no value for ${describe(field)}`);
  }
  field.value = trial.value;
  announce(field);
}

/** Says so if `maxlength` will cut the text. A line break counts once, and an input drops the last. */
function overflow(field, text) {
  const lines = text.replaceAll("\r\n", "\n");
  const { length } = field.localName === "input" ? lines.replace(/[\r\n]+$/, "") : lines;
  if (field.type === "number" || field.maxLength < 0 || length <= field.maxLength) return null;
  return `${describe(field)} takes at most ${field.maxLength} characters, so the text was cut.`;
}

/** Focuses a field and selects what it holds. Returns what the driver is to insert, if anything. */
function fill(element, { text, append }) {
  const field = fieldOf(element);
  const type = field.localName === "input" ? field.type : null;
  const plain = field.localName === "textarea" || TYPED.has(type);
  if (!plain && !PICKED.has(type) && !field.isContentEditable) {
    throw new Failure(`${describe(field)} is not a field that takes text`);
  }
  requireUsable(field);
  if (field.readOnly || field.ariaReadOnly === "true") throw new NotYet(`${describe(field)} is read-only`);
  if (type === "number" && Number.isNaN(Number(text))) {
    throw new Failure(`${describe(field)} takes only a number`);
  }

  const host = plain ? field : (field.closest("[contenteditable]") ?? field);
  host.focus();
  if (!holds(focused(), host)) {
    throw new NotYet(`${describe(field)} cannot take the focus, which ${describe(focused())} has`);
  }
  if (focused() === document.body && !document.body.isContentEditable) {
    throw new NotYet(`${describe(field)} cannot take the focus`);
  }
  if (PICKED.has(type)) return pick(field, text);
  if (plain) {
    field.select();
    const insert = append ? field.value + text : text;
    return { insert, note: overflow(field, insert) };
  }
  getSelection().selectAllChildren(field);
  if (append) getSelection().collapseToEnd();
  return append && !text ? null : { insert: text };
}

function select(element, { values, label, index }) {
  const field = fieldOf(element);
  if (field.localName !== "select") {
    throw new Failure(`${describe(field)} is not a <select>; click it, and then its option`);
  }
  requireUsable(field);
  const options = [...field.options];
  const labelled = (text) => options.find((option) => tidy(option.label) === tidy(text));
  const chosen = values?.map((value) => options.find((option) => option.value === value) ?? labelled(value))
    ?? [label == null ? options[index] : labelled(label)];
  if (chosen.includes(undefined)) {
    const offered = options.map((option) => JSON.stringify(tidy(option.label))).join(", ");
    throw new NotYet(`${describe(field)} has no such option, only ${shorten(offered, 400)}`);
  }
  if (chosen.length > 1 && !field.multiple) throw new Failure(`${describe(field)} takes one option`);
  if (chosen.some((option) => option.matches(":disabled"))) throw new NotYet("that option is disabled");
  field.selectedIndex = -1;
  for (const option of chosen) option.selected = true;
  announce(field);
}

/** Aims at a box that is not yet as wanted. */
async function aimAtBox(element, { checked }) {
  const box = checkedState(element) === null ? fieldOf(element) : element;
  if (checkedState(box) === null) throw new Failure(`${describe(box)} is no checkbox or radio button`);
  if (checkedState(box) === checked) return null;
  if (!checked && roleOf(box) === "radio") {
    throw new Failure(`${describe(box)} is a radio button, which only choosing another clears`);
  }
  held = box;
  return aim(box, { presses: true });
}

/** Whether the held box is as wanted. One that the click took out of the page counts as such. */
function boxIs(checked) {
  if (held?.isConnected && checkedState(held) !== checked) {
    throw new NotYet(`the click did not change ${describe(held)}`);
  }
}

/** Fills or selects, or says that it is a box. */
function setField(element, { value }) {
  const field = fieldOf(element);
  if (field.localName === "select") return select(field, { values: [value].flat().map(String) });
  if (checkedState(element) !== null || checkedState(field) !== null) return { box: true };
  if (typeof value === "object") throw new Failure(`${describe(field)} takes text`);
  return fill(field, { text: String(value) });
}

/** Holds a file field, hidden or not. Anything else has to be clicked to ask for files. */
function holdFileField(element, { count }) {
  held = fieldOf(element);
  if (held.localName !== "input" || held.type !== "file") return false;
  if (isDisabled(held)) throw new NotYet(`${describe(held)} is disabled`);
  if (count > 1 && !held.multiple) throw new Failure(`${describe(held)} takes one file`);
  return true;
}
