// The snapshot: visible text as it flows, with controls in brackets where they stand.

/** The roles that get a line of their own, above what they hold. */
const SECTIONS = new Map(
  Object.entries({
    alert: "alert", alertdialog: "dialog", complementary: "aside", dialog: "dialog", form: "form",
    grid: "table", listbox: "listbox", main: "main", menu: "menu", menubar: "menu",
    navigation: "nav", radiogroup: "group", search: "search", table: "table", tablist: "tabs",
    toolbar: "toolbar", tree: "tree", treegrid: "table",
  }),
);
/** The most characters of several lines that are joined into a cell or a control. */
const JOINED = 200;
const LISTED_OPTIONS = 30;
// Noncharacters, which stand in for what `defuse` and `tidy` must leave alone.
const [OWN_BRACKET, KEPT_SPACE] = ["\ufdd0", "\ufdd1"];

/** So that a page's text cannot pass for a control. */
const defuse = (text) => text.replaceAll("[@", "[\\@");
const quoted = (text) => defuse(JSON.stringify(text.replaceAll(OWN_BRACKET, "")));

class Lines {
  done = [];
  open = "";

  write(text) {
    this.open += text.replaceAll(OWN_BRACKET, "");
  }

  end() {
    const line = this.open && tidy(this.open);
    if (line.replaceAll(KEPT_SPACE, "")) this.done.push(defuse(line).replaceAll(OWN_BRACKET, "["));
    this.open = "";
  }

  /** Writes text that is already defused, on the open line. */
  inline(text) {
    this.open += text.replaceAll("[@", `${OWN_BRACKET}@`);
  }

  block(lines, indent = "") {
    this.end();
    for (const line of lines) this.done.push(indent + line);
  }
}

/** As one line, unless that would be hard to read. */
function joined(lines) {
  if (lines.some((line) => line.includes("\x01"))) return null;
  const line = lines.map((each) => each.trim()).join(" ");
  return lines.length < 2 || line.length <= JOINED ? line : null;
}

function generatedText(element, side) {
  const { content, display } = getComputedStyle(element, side);
  if (content === "none" || display === "none" || content.includes("url(")) return "";
  const text = [...content.split(" / ")[0].matchAll(/"((?:\\.|[^"])*)"/g)].map(([, part]) => part).join("");
  return /[\p{L}\p{N}]/u.test(text) ? text : "";
}

function valueOf(element) {
  if (element.localName === "select") {
    const labels = (options) => [...options].map((option) => quoted(tidy(option.label)));
    const others = labels([...element.options].filter((option) => !option.selected));
    const more = others.length > LISTED_OPTIONS ? ` and ${others.length - LISTED_OPTIONS} more` : "";
    const offered = others.length ? ` or ${others.slice(0, LISTED_OPTIONS).join(" ")}${more}` : "";
    return `= ${labels(element.selectedOptions).join(" ") || "none"}${offered}`;
  }
  let value = dom(element).ariaValueText ?? dom(element).ariaValueNow;
  if (element.type === "file") value = [...(element.files ?? [])].map((file) => file.name).join(", ");
  else if (element.type === "password") value = element.value && "••••";
  else if (element.localName === "textarea" || TYPED.has(element.type) || PICKED.has(element.type)) {
    value = element.value;
  }
  // The caption of such a button, if it goes by another name.
  if (element.localName === "input" && /^(button|reset|submit)$/.test(element.type)) {
    value = labelOf(element).includes(tidy(element.value)) ? "" : element.value;
  }
  return value ? `= ${quoted(String(value))}` : "";
}

/** Whether the field's name has every word that its label shows. */
function saysAll(label, field) {
  const name = labelOf(field);
  const unspoken = [...label.querySelectorAll("[aria-hidden=true], [aria-label]")];
  const says = (part) => !/[\p{L}\p{N}]/u.test(dom(part).innerText ?? "") || name.includes(tidy(dom(part).innerText));
  return name.includes(tidy(spokenText(label))) && unspoken.every(says);
}

class Outline {
  /** The controls, in order. */
  controls = [];
  numbers = new Map();

  constructor({ viewport, urls }) {
    Object.assign(this, { viewport, urls });
  }

  static of(root, options) {
    const outline = new Outline(options);
    outline.lines = outline.gather((out) => root && outline.element(root, out, {}));
    return outline;
  }

  gather(write) {
    const out = new Lines();
    write(out);
    out.end();
    return out.done;
  }

  inView(node) {
    if (!this.viewport) return true;
    const range = document.createRange();
    range.selectNode(node);
    return isOnScreen(range.getBoundingClientRect());
  }

  children(element, style, out, around) {
    const shown = style.visibility === "visible" && !around.mute;
    const inner = { mute: around.mute, pointer: style.cursor === "pointer" };
    const generates = shown && this.inView(element);
    if (generates) out.write(generatedText(element, "::before"));
    for (const child of drawnChildren(element, style)) {
      if (dom(child).nodeType === Node.ELEMENT_NODE) this.element(child, out, inner);
      else if (dom(child).nodeType === Node.TEXT_NODE && shown && this.inView(child)) {
        this.text(child.data, style, out);
      }
    }
    if (generates) out.write(generatedText(element, "::after"));
  }

  text(text, style, out) {
    if (style.whiteSpaceCollapse === "collapse") return out.write(text);
    for (const [at, line] of text.split("\n").entries()) {
      if (at) out.end();
      // Indentation matters in code.
      const keeps = !out.open && style.whiteSpaceCollapse !== "preserve-breaks";
      out.write(keeps ? line.replace(/^[ \t]+/, (indent) => KEPT_SPACE.repeat(indent.length)) : line);
    }
  }

  element(element, out, around) {
    const style = getComputedStyle(element);
    const { display } = style;
    if (display === "none") return;
    if (element.localName === "br") return out.end();
    const flows = display === "inline" || display === "contents";
    const apart = () => (display.startsWith("inline") ? out.write(" ") : out.end());
    if (!flows) apart();

    const role = roleOf(element);
    const shown = style.visibility === "visible" && this.inView(element);
    const control = shown && controlRole(element, role, style, around.pointer);
    if (control) {
      const before = this.controls.length;
      const content = this.gather((inner) => this.content(element, role, style, inner, {}));
      if (!this.isWrapping(element, control, content, before)) {
        this.control(element, control === "focusable" ? "clickable" : control, content, out, before);
      } else if (content.length === 1 && joined(content) !== null) out.inline(content[0]);
      else out.block(content);
    } else if (element.localName === "label" && element.control) {
      this.label(element, style, out, around, shown);
    } else {
      this.content(element, role, style, out, around);
    }
    if (!flows) apart();
  }

  /** Whether a guessed control adds nothing to those that it holds, or is only decoration. */
  isWrapping(element, control, content, before) {
    const inner = this.controls.length - before;
    if (control === "focusable") {
      return inner > 0 || (!content.length && !nameOf(element, null) && !element.id);
    }
    return control === "clickable" && inner === 1 && /^\[@[^\]]*\]$/.test(content.join());
  }

  /** A field shows its label, so the label's text is not repeated. */
  label(label, style, out, around, shown) {
    const field = label.control;
    const drawn = field.checkVisibility({ visibilityProperty: true });
    if (!drawn && shown && /^(checkbox|radio|file)$/.test(field.type)) {
      this.control(field, roleOf(field), [], out);
      return this.children(label, style, out, { mute: saysAll(label, field) });
    }
    const isListed = FIELDS.has(field.localName) || field.localName === "button";
    const mute = isListed && drawn && this.inView(field) && saysAll(label, field);
    this.children(label, style, out, { mute: mute || around.mute });
  }

  /** It is listed `at` this place, ahead of those that it holds. */
  control(element, role, content, out, at = this.controls.length) {
    const tag = element.localName;
    const line = role === "textbox" && content.length > 1 ? null : joined(content);
    const placeholder = tidy(dom(element).getAttribute("placeholder") ?? "");
    const hint = () => tidy(dom(element).getAttribute("title") ?? "") || tidy(spokenText(element));
    const fallback = () => (FIELDS.has(tag) && dom(element).getAttribute("name")) || dom(element).getAttribute("id") || "";
    const label = labelOf(element) || (content.length ? "" : placeholder || hint() || fallback());
    const typed = tag === "input" && !dom(element).hasAttribute("role") && (PICKED.has(element.type) || /^(file|password)$/.test(element.type));
    const kind = tag === "select" ? "select" : typed ? element.type : role;
    const states = statesOf(element);
    const head = [
      `[${refOf(element)} ${kind.replace(/[^\w-]/g, "")}${states.length ? `(${states})` : ""}`,
      label && !line?.includes(label) && quoted(label),
      placeholder && placeholder !== label && !element.value && `e.g. ${quoted(placeholder)}`,
      valueOf(element),
      this.urls && typeof element.href === "string" && element.href && `<${defuse(element.href)}>`,
      line,
    ].filter(Boolean).join(" ");
    this.controls.splice(at, 0, { element, role });
    if (line !== null) return out.inline(`${head}]`);
    out.block([`${head}]:`]);
    out.block(content, " ");
  }

  content(element, role, style, out, around) {
    const tag = element.localName;
    const inside = () => this.gather((inner) => this.children(element, style, inner, around));
    const shown = () => style.visibility === "visible" && this.inView(element);
    if (frameIds.has(element)) {
      if (!shown() || !isVisible(element)) return;
      const name = nameOf(element, null);
      this.controls.push({ frame: frameIds.get(element) });
      out.block([`frame${name && ` ${quoted(name)}`}:`, ` ${frameMark(element)}`]);
    } else if (tag === "img" || tag === "canvas" || tag === "video") {
      const name = around.mute ? "" : nameOf(element, role);
      if (shown() && (name || tag !== "img")) out.write(` (${tag === "img" ? "image" : tag}${name && ` ${name}`}) `);
    } else if (tag === "progress" || tag === "meter") {
      if (shown()) out.write(` (${element.value} of ${element.max}) `);
    } else if (FIELDS.has(tag) || (tag === "title" && element instanceof SVGElement)) {
      // Its value or name is shown by its control.
    } else if (role === "row") {
      this.row(element, style, out, around);
    } else if (role === "heading" || role === "listitem") {
      const [first, ...rest] = inside();
      if (!first) return;
      const mark = role === "heading" ? "#".repeat(Math.min(levelOf(element), 6)) : this.bullet(element, style);
      const plain = role === "listitem" && style.listStyleType === "none";
      out.block([plain ? first : `${mark} ${first}`]);
      out.block(rest, " ");
    } else if (SECTIONS.has(role)) {
      const lines = inside();
      if (!lines.length) return;
      const name = labelOf(element);
      out.block([`${SECTIONS.get(role)}${name && ` ${quoted(name)}`}:`]);
      out.block(lines, " ");
    } else {
      this.children(element, style, out, around);
    }
  }

  /** Text refers to the items of a numbered list by their numbers. */
  bullet(item, style) {
    const list = item.parentElement;
    if (list?.localName !== "ol" || style.listStyleType !== "decimal" || style.display !== "list-item") return "-";
    if (!this.numbers.has(item)) {
      const items = [...list.children].filter((each) => getComputedStyle(each).display.includes("list-item"));
      let next = list.reversed && !list.hasAttribute("start") ? items.length : list.start;
      for (const each of items) {
        if (dom(each).hasAttribute("value")) next = each.value;
        this.numbers.set(each, next);
        next += list.reversed ? -1 : 1;
      }
    }
    return `${this.numbers.get(item)}.`;
  }

  row(row, style, out, around) {
    const inner = { mute: around.mute, pointer: style.cursor === "pointer" };
    const children = drawnChildren(row, style);
    if (children.some((child) => dom(child).nodeType === Node.TEXT_NODE && child.data.trim())) {
      return this.children(row, style, out, around);
    }
    const cells = children
      .filter((cell) => dom(cell).nodeType === Node.ELEMENT_NODE && getComputedStyle(cell).display !== "none")
      .map((cell) => this.gather((lines) => this.element(cell, lines, inner)));
    const texts = cells.map(joined);
    // A table that only lays a page out has cells too long for a row.
    if (texts.includes(null)) out.block(cells.flat());
    else if (texts.some(Boolean)) out.block([texts.join("|")]);
  }
}

/** Scripts put banners and dialogs beside the body too. */
const wholePage = () => document.documentElement;

function outline(options) {
  const { lines } = Outline.of(options.held ? held : wholePage(), options);
  return lines.join("\n").replaceAll(KEPT_SPACE, " ");
}

function controls() {
  return Outline.of(wholePage(), {}).controls.map(({ element, role, frame }) =>
    frame
      ? { frame }
      : {
          selector: refOf(element),
          tag: dom(element).localName,
          role,
          text: shorten(nameOf(element, NAMED_BY_CONTENT.has(role) || CONTROLS.has(role) ? role : "clickable"), 200),
          href: typeof element.href === "string" && element.href ? element.href : null,
        },
  );
}
