// Server-sent events that go on where they left off. `EventSource` cannot send the sign-in's header.

import { type Event, isCode, send } from "./client";

export type Delta = { type: "thought" | "reply"; text: string };
export type Listener = {
  /** What arrived together, in order. No event comes twice. */
  receive: (updates: (Event | Delta)[]) => void;
  connected?: (isConnected: boolean) => void;
};

/** The server sends a comment every 15 quiet seconds. */
const SILENCE = 45_000;
const LONGEST_PAUSE = 3000;

/** Follows `url` from after the `seq` `after` until `signal` aborts, or what it names is gone. */
export async function follow(url: string, listener: Listener, signal: AbortSignal, after?: number) {
  let last = after;
  for (let pause = 200; !signal.aborted; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
    const silent = new AbortController();
    let watchdog = setTimeout(() => silent.abort(), SILENCE);
    try {
      const headers = last === undefined ? undefined : { "Last-Event-ID": `${last}` };
      const either = AbortSignal.any([signal, silent.signal]);
      const reply = await send(new Request(url, { headers, signal: either }));
      listener.connected?.(true);
      pause = 100;
      for await (const frames of read(reply)) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => silent.abort(), SILENCE);
        const updates = [];
        for (const { id, data } of frames) {
          if (id) last = Number(id);
          if (data) updates.push(JSON.parse(data));
        }
        if (updates.length && !signal.aborted) listener.receive(updates);
      }
    } catch (error) {
      if (isCode(error, "not_found") || isCode(error, "unauthorized")) return;
    } finally {
      clearTimeout(watchdog);
    }
    if (signal.aborted) return;
    listener.connected?.(false);
    await new Promise((done) => setTimeout(done, pause));
  }
}

async function* read(reply: Response) {
  const reader = reply.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
    const frames = (rest + piece.value).split("\n\n");
    rest = frames.pop() ?? "";
    yield frames.map((frame) => {
      const lines = frame.split("\n");
      const field = (name: string) => lines.find((it) => it.startsWith(name))?.slice(name.length);
      return { id: field("id: "), data: field("data: ") };
    });
  }
}
