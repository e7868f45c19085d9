// What every screen shows of the whole server, kept current by one stream for all of a browser's tabs.

import { batch, signal } from "@preact/signals";
import {
  type Approval,
  api,
  body,
  type Conversation,
  type Event,
  messageOf,
  pages,
  type ReplyOf,
  type Sandbox,
} from "../api/client";
import { follow } from "../api/stream";
import { go } from "./route";

export const server = signal<ReplyOf<"server.describe">>();
export const conversations = signal<Conversation[]>([]);
export const sandboxes = signal<Sandbox[]>([]);
/** Those that wait, oldest first. */
export const approvals = signal<Approval[]>([]);
/** Why the lists are not current. */
export const trouble = signal<string>();

const FEED = "/api/events?follow=true&kind=approval,sandbox,conversation";
// In ms.
const BETWEEN_LOADS = 200;
const SETTLING = 700;
const UNANNOUNCED = 10_000;
let running: Promise<void> = Promise.resolve();
let queued: Promise<void> | undefined;

/** Resolves once the lists are as new as this call. Calls that come together share one load. */
export function refresh(): Promise<void> {
  queued ??= running.then(() => {
    queued = undefined;
    const loaded = load();
    running = loaded.then(() => new Promise((done) => setTimeout(done, BETWEEN_LOADS)));
    return loaded;
  });
  return queued;
}

async function load() {
  try {
    const [about, talks, boxes, requests] = await Promise.all([
      server.peek() ?? body(api.GET("/api/server")),
      pages((query) => api.GET("/api/conversations", { params: { query } })),
      pages((query) => api.GET("/api/sandboxes", { params: { query } })),
      pages((query) => api.GET("/api/approvals", { params: { query } })),
    ]);
    batch(() => {
      server.value = about;
      conversations.value = talks;
      sandboxes.value = boxes;
      approvals.value = requests.sort(
        (a, b) => +new Date(a.requested_at) - +new Date(b.requested_at),
      );
      trouble.value = undefined;
    });
  } catch (error) {
    trouble.value = messageOf(error);
  }
}

/** A browser has six connections to a server, so one tab holds the stream and tells the others. */
export function watch(signal: AbortSignal) {
  const tabs = new BroadcastChannel("belljar");
  let afterwards: ReturnType<typeof setTimeout> | undefined;
  // An event is recorded before the state that it tells of, so the first look can be too early.
  const look = () => {
    refresh();
    clearTimeout(afterwards);
    afterwards = setTimeout(refresh, SETTLING);
  };
  tabs.onmessage = look;
  const changed = () => {
    tabs.postMessage(null);
    look();
  };
  const receive = (updates: object[]) => {
    for (const event of updates as Event[]) {
      if (event.kind === "approval" && event.approval.state === "pending") notify(event.approval);
    }
    changed();
  };
  const lead = () => follow(FEED, { receive, connected: changed }, signal);
  // Only secure origins have locks.
  if (navigator.locks) navigator.locks.request("feed", { signal }, lead).catch(() => {});
  else lead();
  addEventListener("focus", refresh, { signal });
  // A few changes have no event, such as the end of a sandbox whose owner was killed.
  const timer = setInterval(() => document.hidden || refresh(), UNANNOUNCED);
  signal.addEventListener("abort", () => {
    tabs.close();
    clearInterval(timer);
  });
  refresh();
}

function notify({ id, subject, judgement }: Approval) {
  if (globalThis.Notification?.permission !== "granted" || document.hasFocus()) return;
  try {
    const title = `Approval needed: ${judgement.risk} risk`;
    new Notification(title, { body: subject.slice(0, 200), tag: id }).onclick = () => {
      focus();
      go("approvals");
    };
  } catch {
    // Phones allow only service workers to notify. The tab's title still counts the requests.
  }
}

export const conversationIn = (sandbox: string) =>
  conversations.value.find((it) => it.sandbox === sandbox);
export const hasComponent = (name: string) =>
  server.value?.components.some((it) => it.name === name && it.installed);
