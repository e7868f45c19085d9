// Shows a sandbox's screen with noVNC. Every address is relative, so that any prefix works.

import RFB from "./novnc/core/rfb.js";

const $ = (id) => document.getElementById(id);
const sandbox = new URL("..", location);
const options = new URLSearchParams(location.search);
// Links made for noVNC's own page have their credentials in the socket's `path`.
const inPath = new URLSearchParams(options.get("path")?.split("?")[1]);
const given = (name) => options.get(name) ?? inPath.get(name);

let key = given("api_key");
const ticket = given("ticket");
let screen;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.needsKey = status === 401 || status === 403;
  }
}

function address(path, pass) {
  const url = new URL(path, sandbox);
  if (pass) url.searchParams.set("ticket", pass);
  return url;
}

async function call(method, path) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const reply = await fetch(address(path, key ? null : ticket), { method, headers });
  const body = await reply.json();
  if (!reply.ok) throw new Refusal(reply.status, body.message);
  return body;
}

async function connect() {
  $("again").hidden = true;
  $("status").textContent = "Connecting…";
  try {
    // A refused WebSocket tells a page nothing, and this call gives the reason.
    await call("GET", "v1/browser/info");
    const url = address("websockify", key ? (await call("POST", "tickets")).ticket : ticket);
    url.protocol = url.protocol.replace("http", "ws");
    screen = new RFB($("screen"), url.href);
  } catch (error) {
    const unknown = key ? "That key does not open this sandbox." : "Enter a key to see the screen.";
    return offerAgain(error.needsKey ? unknown : error.message, error.needsKey);
  }
  screen.addEventListener("connect", () => {
    apply();
    screen.focus();
  });
  screen.addEventListener("disconnect", () => offerAgain("The connection has ended.", false));
  screen.addEventListener("clipboard", ({ detail }) => ($("copied").value = detail.text));
  screen.viewOnly = $("watch").checked;
}

function offerAgain(reason, needsKey) {
  screen = undefined;
  $("status").textContent = "Not connected";
  $("reason").textContent = reason;
  $("ask").hidden = !needsKey;
  $("again").hidden = false;
  if (needsKey) $("key").select();
}

function apply() {
  if (!screen) return;
  screen.viewOnly = $("watch").checked;
  screen.scaleViewport = $("fit").checked;
  $("status").textContent = screen.viewOnly ? "Watching" : "Sharing the mouse and keyboard";
}

document.body.classList.toggle("framed", parent !== window);
$("watch").checked = ["true", "1"].includes(options.get("view_only"));
$("fit").checked = options.get("resize") !== "off";
$("watch").onchange = $("fit").onchange = apply;
$("copied").oninput = () => screen?.clipboardPasteFrom($("copied").value);
$("again").onsubmit = (event) => {
  event.preventDefault();
  key = $("key").value.trim() || key;
  connect();
};

for (const name of ["api_key", "ticket", "path"]) options.delete(name);
history.replaceState(null, "", `?${options}`);
connect();
