// The page as text, as HTML for Markdown, and searched.

const MOST_FOUND = 200;
/** Characters shown on each side of a found text. */
const AROUND = 60;

/** Each block's visible text, with the nodes that it came from. A frame is a block by itself. */
function textBlocks() {
  const blocks = [];
  let open = { text: "", nodes: [] };
  const end = () => {
    if (open.text.trim()) blocks.push(open);
    open = { text: "", nodes: [] };
  };
  const visit = (element) => {
    const style = getComputedStyle(element);
    if (style.display === "none") return;
    const flows = /^(inline|contents|table-cell|ruby)/.test(style.display) && element.localName !== "br";
    if (!flows) end();
    if (frameIds.has(element) && isVisible(element)) {
      end();
      blocks.push({ frame: element, text: frameMark(element) });
    }
    for (const child of drawnChildren(element, style)) {
      if (dom(child).nodeType === Node.ELEMENT_NODE) visit(child);
      else if (dom(child).nodeType === Node.TEXT_NODE && style.visibility === "visible") {
        let text = child.data.replaceAll("\x01", "");
        if (style.whiteSpaceCollapse === "collapse") {
          text = text.replace(/[ \t\r\n]+/g, " ");
          if (!open.text || /\s/.test(open.text.at(-1))) text = text.replace(/^ /, "");
        }
        open.nodes.push({ start: open.text.length, element });
        open.text += text;
      }
    }
    if (style.display === "table-cell") open.text += "\t";
    if (!flows) end();
  };
  if (wholePage()) visit(wholePage());
  end();
  return blocks;
}

const pageText = () => textBlocks().map(({ text }) => text.trimEnd()).join("\n");

function findText({ keyword }) {
  const words = keyword.trim().split(/\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pattern = new RegExp(words.join("\\s+"), "gi");
  const found = [];
  for (const { frame, text, nodes } of textBlocks()) {
    if (frame) found.push({ frame: frameIds.get(frame) });
    for (const { index, 0: match } of frame ? [] : text.matchAll(pattern)) {
      if (found.length >= MOST_FOUND) return found;
      found.push({
        text: tidy(text.slice(Math.max(0, index - AROUND), index + match.length + AROUND)),
        selector: refOf((nodes.findLast(({ start }) => start <= index) ?? nodes[0]).element),
      });
    }
  }
  return found;
}

function html({ outer }) {
  const root = document.documentElement;
  if (!outer) return root?.innerHTML ?? "";
  const doctype = document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "";
  return doctype + (root?.outerHTML ?? "");
}

const escapeHtml = (text) => text.replace(/[&<>"]/g, (letter) => `&#${letter.charCodeAt(0)};`);
/** Deeper elements give only their text, so that no page overflows the converter's stack. */
const DEEPEST = 100;

function visibleHtml(node, depth = 0) {
  if (dom(node).nodeType === Node.TEXT_NODE) return escapeHtml(node.data);
  if (dom(node).nodeType !== Node.ELEMENT_NODE) return "";
  const [tag, style] = [dom(node).localName, getComputedStyle(node)];
  const apart = ["navigation", "complementary", "search"].includes(roleOf(node));
  if (style.display === "none" || style.visibility !== "visible" || apart || tag === "svg") return "";
  if (depth > DEEPEST) return escapeHtml(dom(node).textContent);
  const values = { href: node.href, src: node.currentSrc, alt: node.alt, start: dom(node).getAttribute("start") };
  if (tag === "code") values.class = node.className;
  const attributes = Object.entries(values)
    .filter(([, value]) => value && typeof value === "string" && !/^(data|javascript):/.test(value))
    .map(([name, value]) => ` ${name}="${escapeHtml(value)}"`);
  const inner = drawnChildren(node, style).map((child) => visibleHtml(child, depth + 1)).join("");
  const name = FRAMES.has(tag) || FIELDS.has(tag) ? "span" : tag;
  return `<${name}${attributes.join("")}>${tag === "br" || tag === "img" ? "" : `${inner}</${name}>`}`;
}

/** The part that the page marks as its content, or else all of it but its navigation. */
function article() {
  const only = (css) => {
    const found = queryAll(document, css).filter(isVisible);
    return found.length === 1 ? found[0] : null;
  };
  const root = only("main, [role=main]") ?? only("article") ?? wholePage();
  return root ? visibleHtml(root) : "";
}

/** Each kind's visible sign, and the field that holds its token once it is solved. */
const CAPTCHAS = [
  ["hcaptcha", "iframe[src*='hcaptcha.com'], .h-captcha:not(button, input)", "[name='h-captcha-response']"],
  [
    "recaptcha",
    "iframe[src*='/recaptcha/']:not([src*='size=invisible']), .g-recaptcha:not(button, input, [data-size=invisible])",
    "[name='g-recaptcha-response']",
  ],
  ["turnstile", "iframe[src*='challenges.cloudflare.com'], .cf-turnstile", "[name='cf-turnstile-response']"],
  ["cloudflare", "#challenge-form, #challenge-stage, #challenge-running"],
  ["arkose", "iframe[src*='arkoselabs.com'], iframe[src*='funcaptcha.com']"],
  ["datadome", "iframe[src*='captcha-delivery.com']"],
  ["geetest", ".geetest_holder, .geetest_box", "[name='geetest_validate']"],
  ["perimeterx", "#px-captcha"],
  ["aws-waf", "awswaf-captcha"],
  ["image", "img:is([src*=captcha i], [id*=captcha i], [alt*=captcha i]):is(form *)"],
];

function captcha() {
  // Providers park a closed challenge far above the page.
  const showing = (element) => isVisible(element) && dom(element).getBoundingClientRect().bottom + scrollY > 0;
  const unsolved = ([, sign, token]) =>
    queryAll(document, sign).some(showing) && !(token && queryAll(document, token).some((field) => field.value));
  return CAPTCHAS.find(unsolved)?.[0] ?? null;
}
