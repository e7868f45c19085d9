// Roles, names and states, after the parts of HTML-AAM and AccName that pages commonly use.

const TAG_ROLES = new Map(
  Object.entries({
    article: "article", aside: "complementary", button: "button", details: "group",
    dialog: "dialog", fieldset: "group", figure: "figure", footer: "contentinfo", form: "form",
    h1: "heading", h2: "heading", h3: "heading", h4: "heading", h5: "heading", h6: "heading",
    header: "banner", hr: "separator", img: "img", li: "listitem", main: "main", menu: "list",
    meter: "meter", nav: "navigation", ol: "list", option: "option", output: "status",
    p: "paragraph", progress: "progressbar", search: "search", section: "region",
    summary: "button", table: "table", td: "cell", textarea: "textbox", th: "columnheader",
    tr: "row", ul: "list",
  }),
);
const INPUT_ROLES = new Map(
  Object.entries({
    button: "button", checkbox: "checkbox", file: "button", image: "button", number: "spinbutton",
    radio: "radio", range: "slider", reset: "button", search: "searchbox", submit: "button",
  }),
);
const CONTROLS = new Set([
  "button", "checkbox", "combobox", "link", "menuitem", "menuitemcheckbox", "menuitemradio",
  "option", "radio", "searchbox", "slider", "spinbutton", "switch", "tab", "textbox", "treeitem",
]);
const NAMED_BY_CONTENT = new Set([
  "button", "cell", "checkbox", "clickable", "columnheader", "gridcell", "heading", "link",
  "menuitem", "menuitemcheckbox", "menuitemradio", "option", "radio", "row", "rowheader", "switch",
  "tab", "tooltip", "treeitem",
]);
const FIELDS = new Set(["input", "select", "textarea"]);

function roleOf(element) {
  const given = dom(element).getAttribute("role")?.trim().split(/\s+/)[0];
  if (given && given !== "none" && given !== "presentation") return given;
  switch (element.localName) {
    case "a":
    case "area":
      return dom(element).hasAttribute("href") ? "link" : null;
    case "input":
      return INPUT_ROLES.get(element.type) ?? (element.list ? "combobox" : "textbox");
    case "select":
      return element.multiple || element.size > 1 ? "listbox" : "combobox";
  }
  const editable = dom(element).hasAttribute("contenteditable") && dom(element).isContentEditable;
  return editable ? "textbox" : (TAG_ROLES.get(element.localName) ?? null);
}

/**
 * Its role if a person can act on it. Scripts' handlers cannot be seen, so it is "clickable" by its
 * cursor, or merely "focusable".
 */
function controlRole(element, role, style, inheritsPointer) {
  if (CONTROLS.has(role) || FIELDS.has(element.localName)) return role;
  if (element.localName === "label" && element.control) return null;
  if (element === document.body || element === wholePage() || FRAMES.has(element.localName)) return null;
  const clickable =
    (style.cursor === "pointer" && !inheritsPointer) ||
    dom(element).hasAttribute("onclick") ||
    dom(element).hasAttribute("controls");
  if (clickable) return "clickable";
  return dom(element).hasAttribute("tabindex") && dom(element).tabIndex >= 0 ? "focusable" : null;
}

/** The text that a screen reader would find in it, less what fields hold. */
function spokenText(node, isRoot = true) {
  if (dom(node).nodeType === Node.TEXT_NODE) return node.data;
  if (dom(node).nodeType !== Node.ELEMENT_NODE || FIELDS.has(node.localName)) return "";
  const style = getComputedStyle(node);
  if (!isRoot) {
    if (style.display === "none" && node.localName !== "title") return "";
    if (dom(node).ariaHidden === "true") return "";
    const label = dom(node).ariaLabel || dom(node).getAttribute("alt");
    if (label) return ` ${label} `;
  }
  const text = drawnChildren(node, style).map((child) => spokenText(child, false)).join("");
  return style.display === "inline" ? text : ` ${text} `;
}

/** For each root, its fields' labels. It holds for one call. */
const labelIndex = new Map();

/** As `element.labels`, which searches the whole document for each element. */
function labelsOf(element) {
  const root = dom(element).getRootNode();
  if (!labelIndex.has(root)) {
    labelIndex.set(root, Map.groupBy(dom(root).querySelectorAll("label"), (label) => label.control));
  }
  return labelIndex.get(root).get(element) ?? [];
}

/** The name that it is given from outside its content. */
function labelOf(element) {
  const ids = dom(element).getAttribute("aria-labelledby")?.split(/\s+/) ?? [];
  const named = ids.map((id) => dom(element).getRootNode().getElementById(id)).filter(Boolean);
  const textOf = (labels) => tidy(labels.map((label) => spokenText(label)).join(" "));
  const isButton = element.localName === "input" && /^(button|reset|submit)$/.test(element.type);
  return (
    textOf(named) ||
    tidy(dom(element).ariaLabel ?? "") ||
    textOf(labelsOf(element)) ||
    tidy(dom(element).getAttribute("alt") ?? "") ||
    (isButton ? tidy(element.value) || { reset: "Reset", submit: "Submit" }[element.type] || "" : "")
  );
}

function nameOf(element, role) {
  return (
    labelOf(element) ||
    (NAMED_BY_CONTENT.has(role) ? tidy(spokenText(element)) : "") ||
    tidy(dom(element).getAttribute("title") || dom(element).getAttribute("placeholder") || "")
  );
}

function isDisabled(element) {
  return dom(element).matches(":disabled") || dom(element).closest('[aria-disabled="true"]') !== null;
}

/** True, false or "mixed"; null if it is nothing that can be checked. */
function checkedState(element) {
  if (element.localName === "input" && /^(checkbox|radio)$/.test(element.type)) {
    return element.indeterminate ? "mixed" : element.checked;
  }
  if (dom(element).ariaChecked) return dom(element).ariaChecked === "mixed" ? "mixed" : dom(element).ariaChecked === "true";
  return /^(checkbox|radio|switch)$/.test(roleOf(element)) ? false : null;
}

function statesOf(element) {
  const checked = checkedState(element);
  const folds = element.localName === "summary" ? String(dom(element).parentElement?.open) : dom(element).ariaExpanded;
  return [
    checked && (checked === true ? "checked" : "mixed"),
    isDisabled(element) && "disabled",
    folds && (folds === "true" ? "expanded" : "collapsed"),
    (dom(element).ariaSelected === "true" || element.selected === true) && "selected",
    dom(element).ariaPressed === "true" && "pressed",
    dom(element).ariaCurrent && dom(element).ariaCurrent !== "false" && "current",
    (dom(element).required || dom(element).ariaRequired === "true") && "required",
    (dom(element).readOnly || dom(element).ariaReadOnly === "true") && "readonly",
    dom(element).ariaInvalid === "true" && "invalid",
  ].filter(Boolean);
}

const levelOf = (heading) => Number(dom(heading).ariaLevel ?? heading.localName[1]) || 2;
