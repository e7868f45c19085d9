// Runs JavaScript cells. The argument is "session", "once" or "describe".
//
// Requests are lines of JSON on descriptor 3, and the answers on 4 are shaped like Jupyter's
// messages. A byte on 5 interrupts; a second thread waits for it, as this one may be in a loop.
"use strict";
const fs = require("node:fs");
const inspector = require("node:inspector");
const Module = require("node:module");
const net = require("node:net");
const path = require("node:path");
const threads = require("node:worker_threads");
const { pathToFileURL } = require("node:url");
const util = require("node:util");
const vm = require("node:vm");

const [REQUESTS, ANSWERS, INTERRUPTS] = [3, 4, 5];
const MAX_TEXT = 100_000;
// How long this thread may take to heed an interrupt before its code is stopped, in milliseconds.
const PATIENCE = 200;
const NAME = String.raw`[\p{ID_Continue}$]+`;
// The keyword, with the rest of its declaration if it begins one.
const IMPORT = new RegExp(
  String.raw`(?<![.\p{ID_Continue}$])import\b(?:(?=\s*[(.])|\s*(?:(?<main>${NAME})\s*,?\s*)??` +
    String.raw`(?:\*\s*as\s+(?<all>${NAME})|\{(?<some>[^}]*)\})?\s*(?:from\s*)?` +
    String.raw`(?<from>"[^"\n]*"|'[^'\n]*')(?:\s*with\s*(?<attributes>\{[^}]*\}))?)`,
  "gu",
);

const prefixes = [process.env.NPM_CONFIG_PREFIX, path.resolve(process.execPath, "../..")];
const globalFolders = prefixes.filter(Boolean).map((at) => path.join(at, "lib/node_modules"));
const moduleFolders = ["/workspace/node_modules", ...globalFolders];

function packagesIn(folder) {
  const list = (at) => (fs.existsSync(at) ? fs.readdirSync(at).sort() : []);
  const scoped = (name) => list(path.join(folder, name)).map((inner) => `${name}/${inner}`);
  return list(folder)
    .flatMap((name) => (name.startsWith("@") ? scoped(name) : name))
    .flatMap((name) => {
      try {
        const { version } = JSON.parse(fs.readFileSync(path.join(folder, name, "package.json")));
        return { name, version: String(version ?? "") };
      } catch {
        return [];
      }
    });
}

function describe() {
  const all = globalFolders.flatMap(packagesIn);
  const facts = {
    version: process.versions.node,
    global_folder: globalFolders[0],
    packages: packagesIn(moduleFolders[0]),
    global: all.filter((one, at) => all.findIndex((other) => other.name === one.name) === at),
  };
  write(1, JSON.stringify(facts));
}

function write(descriptor, chunk, encoding) {
  const bytes = typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk;
  for (let done = 0; done < bytes.length; ) done += fs.writeSync(descriptor, bytes, done);
}

// A stream that is stopped in the middle of a write takes no other, so these keep no state.
function writeDirectly(stream) {
  stream._handle.setBlocking(true);
  stream.write = (chunk, ...rest) => {
    write(stream.fd, chunk, rest.find((one) => typeof one === "string"));
    // Not on a later tick: an endless loop would pile those up.
    rest.find((one) => typeof one === "function")?.(null);
    return true;
  };
}

function send(parent, kind, content) {
  write(ANSWERS, JSON.stringify({ parent, kind, content }, wellFormed) + "\n");
}

function wellFormed(_, value) {
  return typeof value === "string" ? Buffer.from(value.slice(0, MAX_TEXT)).toString() : value;
}

function sendError(parent, error) {
  const isOurs = (line) => /^\s+at /.test(line) && /node:inspector|repl\.cjs/.test(line);
  const isBare = util.types.isNativeError(error) && !/\n\s+at /.test(error.stack);
  const lines = (isBare ? String(error.stack) : util.inspect(error)).split("\n");
  const end = lines.findIndex(isOurs);
  const traceback = lines.filter((line, at) => end < 0 || at < end || !/^\s+at /.test(line));
  const [ename, evalue] = util.types.isNativeError(error)
    ? [String(error.name), String(error.message)]
    : ["Uncaught", lines[0]];
  send(parent, "error", { ename, evalue, traceback });
}

class Evaluator {
  #session = new inspector.Session();

  constructor() {
    this.#session.connect();
    globalThis.module = process.mainModule = new Module(".");
    globalThis.exports = globalThis.module.exports;
    for (const name of Module.builtinModules.filter((name) => /^[a-z][a-z0-9_]*$/.test(name))) {
      if (name in globalThis) continue;
      const set = (value) =>
        Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
      Object.defineProperty(globalThis, name, { get: () => require(name), set, configurable: true });
    }
  }

  // Resolves to `{ value }`, as a cell's value can itself be a promise.
  async run(code, name) {
    const expression = `${withoutImports(code)}\n//# sourceURL=${name}`;
    const options = { expression, replMode: true, awaitPromise: true, objectGroup: "cell" };
    const { result, exceptionDetails: failure } = await this.#post("Runtime.evaluate", options);
    const { value } = await this.#value(failure?.exception ?? result);
    if (!failure) return { value };
    if (value instanceof SyntaxError && !/\bcell-\d/.test(value.stack)) {
      const line = expression.split("\n")[failure.lineNumber] ?? "";
      value.stack = `${name}:${failure.lineNumber + 1}\n${line}\nSyntaxError: ${value.message}`;
    }
    throw value;
  }

  async #value({ objectId, value, unserializableValue }) {
    const { result } = await this.#post("Runtime.evaluate", {
      expression: "globalThis",
      objectGroup: "cell",
    });
    await this.#post("Runtime.callFunctionOn", {
      objectId: result.objectId,
      functionDeclaration: "function (value) { this[Symbol.for('belljar.value')] = value; }",
      arguments: [{ objectId, value, unserializableValue }],
    });
    this.#session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    const key = Symbol.for("belljar.value");
    const boxed = { value: globalThis[key] };
    delete globalThis[key];
    return boxed;
  }

  #post(method, options) {
    return new Promise((resolve, reject) =>
      this.#session.post(method, options, (error, answer) => (error ? reject(error) : resolve(answer))),
    );
  }
}

// Gives a cell what a file in the present folder would have, and the global packages too.
function enterFolder() {
  const [module, folder] = [process.mainModule, process.cwd()];
  module.filename = path.join(folder, "[cell]");
  // Node remembers a package.json that it did not find, and would miss a later installation.
  const holders = (name) => {
    const top = name.split("/", name.startsWith("@") ? 2 : 1).join("/");
    const holds = (at) => ["", ".js"].some((end) => fs.existsSync(path.join(at, top + end)));
    const all = [...Module._nodeModulePaths(folder), ...moduleFolders];
    return /^[./]/.test(name) ? [] : all.filter(holds);
  };
  const resolve = (name, options) => {
    module.paths = holders(name);
    return Module._resolveFilename(name, module, false, options);
  };
  const load = (name, options) => {
    const [beside, holder] = [new Module(""), holders(name)[0] ?? "/node_modules"];
    const filename = /^[.#]/.test(name) ? module.filename : path.join(holder, "../[cell]");
    beside._compile("module.exports = (name, options) => import(name, options)", filename);
    return beside.exports(name, options);
  };
  const meta = { url: pathToFileURL(module.filename).href, dirname: folder };
  Object.assign(globalThis, {
    require: Object.assign((name) => module.require(resolve(name)), require, { resolve, main: module }),
    $import: Object.assign(async (name, options) => load(String(name), options), { meta }),
    __filename: module.filename,
    __dirname: folder,
  });
}

// What the inspector evaluates cannot import, so each use of the keyword becomes one of `$import`.
// To tell those from the word in a string or comment, V8 is shown a reserved word in its place.
function withoutImports(code) {
  let found = [...code.matchAll(IMPORT)];
  if (found.length && compiles(code)) found = found.filter((one) => !one.groups.from);
  const rewritten = (textOf) =>
    found.reduceRight(
      (text, one) => text.slice(0, one.index) + textOf(one) + text.slice(one.index + one[0].length),
      code,
    );
  const marked = (one) => rewritten((other) => (other === one ? "enum" : asCall(other)));
  return rewritten((one) => (compiles(marked(one)) ? one[0] : asCall(one)));
}

function compiles(code) {
  try {
    return Boolean(new vm.Script(`async () => {${code}\n}`));
  } catch {
    return false;
  }
}

function asCall({ groups: { main, all, some, from, attributes } }) {
  if (!from) return "$import";
  const load = `await $import(${from}${attributes ? `, { with: ${attributes} }` : ""})`;
  const names = [main && `default: ${main}`, some?.replace(/\s+as\s+/g, ": ")].filter(Boolean);
  const bindings = [all, names.length && `{ ${names.join(", ")} }`].filter(Boolean);
  return bindings.map((binding) => `const ${binding} = ${load};`).join(" ") || `void ${load};`;
}

function prepare({ folder, files }) {
  if (folder) process.chdir(folder);
  enterFolder();
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(name), { recursive: true });
    fs.writeFileSync(name, content);
    delete require.cache[path.resolve(name)];
  }
  // The guest refills descriptor 0, a file in memory, for each cell.
  let stdin;
  const get = () => (stdin ??= fs.createReadStream(null, { fd: 0, autoClose: false }));
  Object.defineProperty(process, "stdin", { get, configurable: true });
}

function serve(lasts) {
  [process.stdout, process.stderr].forEach(writeDirectly);
  [process.argv.length, process.execArgv.length] = [1, 0];
  const evaluator = new Evaluator();
  let [count, current] = [0, undefined];

  function finish(id, status) {
    if (current !== id) return;
    current = undefined;
    if (lasts) send(id, "execute_reply", { status, execution_count: count });
    if (lasts) send(id, "status", { execution_state: "idle" });
    else if (status !== "ok") process.exit(1);
  }

  function fail(id, error) {
    if (current === id || !lasts) sendError(id, error);
    else console.error("Uncaught", error);
    current = lasts ? current : id;
    finish(id, "error");
  }

  async function run(request) {
    const id = (current = request.id);
    try {
      count += 1;
      prepare(request);
      const { value } = await evaluator.run(request.code, `cell-${count}`);
      if (value !== undefined && current === id && (lasts || isData(value))) {
        const data = { "text/plain": util.inspect(value) };
        send(id, "execute_result", { data, metadata: {}, execution_count: count });
      }
      // What is due already, such as a callback of the cell's last line, still belongs to it.
      setImmediate(finish, id, "ok");
    } catch (error) {
      // That error means that the code was stopped, and the interrupt is about to be heeded.
      if (error?.code !== "ERR_INSPECTOR_COMMAND") fail(id, error);
    }
  }

  process.on("uncaughtException", (error) => fail(current ?? "", error));
  const requests = new net.Socket({ fd: REQUESTS, writable: false });
  let pending = "";
  requests.setEncoding("utf8").on("data", (text) => {
    pending += text;
    if (!text.endsWith("\n")) return;
    const request = JSON.parse(pending);
    pending = "";
    if (!lasts) requests.destroy();
    setImmediate(run, request);
  });
  if (lasts) onInterrupt(() => current && finish(current, "error"));
  // With nothing left to do, Node would exit with 0 although the cell still awaits something.
  else process.on("beforeExit", () => current && fail(current, new Error("an await never ended")));
}

// A script's last statement is often a call that returns a timer, a server or a promise.
function isData(value) {
  if (typeof value !== "object" || value === null) return true;
  const isHandle = typeof value.on === "function" || typeof value.unref === "function";
  return !isHandle && !util.types.isPromise(value);
}

function onInterrupt(heed) {
  const heard = new Int32Array(new SharedArrayBuffer(4));
  new threads.Worker(__filename, { workerData: heard }).on("message", () => {
    Atomics.add(heard, 0, 1);
    Atomics.notify(heard, 0);
    heed();
  });
}

function awaitInterrupts({ parentPort, workerData: heard }) {
  const session = new inspector.Session();
  new net.Socket({ fd: INTERRUPTS, writable: false }).on("data", () => {
    const before = Atomics.load(heard, 0);
    parentPort.postMessage(null);
    if (Atomics.wait(heard, 0, before, PATIENCE) !== "timed-out") return;
    session.connectToMainThread();
    session.post("Runtime.terminateExecution");
    session.disconnect();
  });
}

if (!threads.isMainThread) awaitInterrupts(threads);
else if (process.argv[2] === "describe") describe();
else serve(process.argv[2] === "session");
