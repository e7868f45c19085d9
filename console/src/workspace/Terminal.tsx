// Loaded on demand, with xterm.js.

import { effect } from "@preact/signals";
import { FitAddon } from "@xterm/addon-fit";
import { type ITheme, Terminal as Xterm } from "@xterm/xterm";
import { useEffect, useRef, useState } from "preact/hooks";
import { api, body, inSandbox, messageOf, ticketed, withId } from "../api/client";
import { route } from "../state/route";
import { isDark } from "../state/theme";
import { Button, Segments } from "../ui/controls";
import { sentence } from "../ui/format";
import type { Place } from "./place";

const OWN_SESSION = "console";
const COLOURS = ["black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];
// In ms. A sandbox that is stopping counts as running for a moment after its terminals close.
const RETRY = 700;
const AFTER_A_LOSS = 3000;

export default function Terminal({ id, conversation, log }: Place) {
  const hasTurns = log.version.value > 0 && log.hasTurns;
  const sessions: [string, string][] = [[OWN_SESSION, "Your shell"]];
  if (conversation?.agent === "belljar" && (hasTurns || conversation.title)) {
    sessions.unshift([`agent-${conversation.id}`, "Agent's shell"]);
  }
  const named = route.value.query.get("session");
  if (named && !sessions.some(([it]) => it === named)) sessions.unshift([named, named]);
  const [chosen, choose] = useState(named);
  const session = chosen ?? sessions[0]?.[0] ?? OWN_SESSION;
  const [problem, setProblem] = useState<string>();
  const [reads, setReads] = useState(localStorage.getItem("belljar.reader") === "true");
  const isAlone = !conversation;
  const host = useRef<HTMLDivElement>(null);
  const bar = useRef<HTMLDivElement>(null);
  const keyboard = useRef<(keys: string) => void>(undefined);

  useEffect(() => {
    const left = new AbortController();
    document.fonts.load('13px "JetBrains Mono"').then(() => {
      if (left.signal.aborted || !host.current) return;
      const terminal = open(host.current, reads, left.signal);
      terminal.attachCustomKeyEventHandler((event) => {
        const leaves = event.ctrlKey && event.key === "]";
        if (leaves) bar.current?.querySelector("button")?.focus();
        return !leaves;
      });
      if (isAlone) terminal.focus();
      keyboard.current = (keys) => terminal.input(keys);
      attach(terminal, id, session, setProblem, left.signal);
    });
    return () => left.abort();
  }, [id, session, reads, isAlone]);

  const toggleReader = () => {
    localStorage.setItem("belljar.reader", `${!reads}`);
    setReads(!reads);
  };
  return (
    <div class="fill">
      <div class="toolbar" ref={bar}>
        <Segments label="Shell" options={sessions} value={session} choose={choose} />
        <span class="grow muted small clip" role="status">
          {problem ?? (
            <span class="keys">
              <kbd>Ctrl</kbd> <kbd>]</kbd> leaves the terminal
            </span>
          )}
        </span>
        <span class="on-focus">
          <Button run={toggleReader} look="quiet" pressed={reads}>
            Screen reader mode
          </Button>
        </span>
        <Button run={() => keyboard.current?.("\x03")} look="quiet">
          Ctrl-C
        </Button>
      </div>
      <div class="terminal-box">
        <div ref={host} />
      </div>
    </div>
  );
}

function open(host: HTMLElement, screenReaderMode: boolean, signal: AbortSignal) {
  const terminal = new Xterm({
    fontFamily: '"JetBrains Mono", ui-monospace, monospace',
    fontSize: 13,
    lineHeight: 1.15,
    scrollback: 10_000,
    minimumContrastRatio: 4.5,
    screenReaderMode,
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  const unthemed = effect(() => {
    void isDark.value;
    // After the page has taken its own theme.
    queueMicrotask(() => {
      terminal.options.theme = colours();
    });
  });
  terminal.open(host);
  fit.fit();
  const observer = new ResizeObserver(() => fit.fit());
  observer.observe(host);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    unthemed();
    terminal.dispose();
  });
  return terminal;
}

function colours(): ITheme {
  const style = getComputedStyle(document.documentElement);
  const colour = (name: string) => style.getPropertyValue(`--${name}`);
  const ansi = COLOURS.flatMap((name) => [
    [name, colour(`ansi-${name}`)],
    [`bright${sentence(name)}`, colour(name === "black" ? "muted" : `ansi-${name}`)],
  ]);
  return {
    ...Object.fromEntries(ansi),
    background: colour("surface"),
    foreground: colour("text"),
    cursor: colour("accent"),
    scrollbarSliderBackground: colour("hover"),
    selectionBackground: colour("selection"),
  };
}

/** Narrowing a session pushes its lines out of view, also if it has room. This brings them back. */
function fillScreen(terminal: Xterm) {
  const { cols, rows, buffer } = terminal;
  const { type, baseY, cursorY } = buffer.active;
  for (let row = cursorY + 1; row < rows; row++) {
    if (buffer.active.getLine(baseY + row)?.translateToString(true)) return;
  }
  if (type === "alternate" || !baseY) return;
  terminal.resize(cols, cursorY + 1);
  terminal.resize(cols, rows);
}

/** Keeps the terminal joined to its session. Each new connection redraws the screen. */
async function attach(
  terminal: Xterm,
  sandbox: string,
  session: string,
  tell: (problem?: string) => void,
  signal: AbortSignal,
) {
  let socket: WebSocket | undefined;
  let isRedraw = false;
  let pause = RETRY;
  const send = (message: string | Uint8Array<ArrayBuffer>) =>
    socket?.readyState === WebSocket.OPEN && socket.send(message);
  const resize = () =>
    send(JSON.stringify({ type: "resize", data: { cols: terminal.cols, rows: terminal.rows } }));
  terminal.onData((keys) => send(new TextEncoder().encode(keys)));
  terminal.onBinary((keys) => send(Uint8Array.from(keys, (key) => key.charCodeAt(0))));
  let resizing: ReturnType<typeof setTimeout> | undefined;
  terminal.onResize(() => {
    clearTimeout(resizing);
    resizing = setTimeout(resize, 30);
  });
  signal.addEventListener("abort", () => socket?.close());

  const receive = ({ data }: MessageEvent) => {
    if (typeof data !== "string") {
      terminal.write(new Uint8Array(data), isRedraw ? () => fillScreen(terminal) : undefined);
      isRedraw = false;
      return;
    }
    const message = JSON.parse(data);
    if (message.type === "ready") {
      // In order with the output, which `reset` would not be.
      terminal.write("\x1bc");
      isRedraw = true;
      pause = AFTER_A_LOSS;
      tell();
      resize();
    } else if (message.type === "error") {
      tell(message.code === "not_found" ? "Waiting for this shell…" : sentence(message.data));
    }
  };
  tell("Connecting…");
  while (!signal.aborted) {
    try {
      // Connecting would start a sandbox that someone has just stopped.
      const { state } = await body(api.GET("/api/sandboxes/{id}", withId(sandbox)));
      if (state !== "running") throw new Error("The sandbox has stopped.");
      if (session === OWN_SESSION) {
        await api.POST("/v1/shell/sessions/create", {
          ...inSandbox(sandbox),
          body: { id: session },
        });
      }
      const size = { cols: `${terminal.cols}`, rows: `${terminal.rows}` };
      const query = { session_id: session, protocol: "binary", ...size };
      const url = await ticketed(sandbox, "/v1/shell/ws", query);
      if (signal.aborted) return;
      const made = new WebSocket(url.replace("http", "ws"));
      socket = Object.assign(made, { binaryType: "arraybuffer", onmessage: receive });
      await new Promise((closed) => made.addEventListener("close", closed));
      if (pause === AFTER_A_LOSS && !signal.aborted) tell("Reconnecting…");
    } catch (error) {
      if (!signal.aborted) tell(messageOf(error));
    }
    await new Promise((done) => setTimeout(done, pause));
    pause = RETRY;
  }
}
