import { signal } from "@preact/signals";
import { api, body, type Conversation, type Sandbox, withId } from "../api/client";
import { refresh } from "../state/fleet";
import type { Log } from "../state/log";

/** What a workspace's tabs are about. A conversation of the command line can outlast its sandbox. */
export type Place = { id: string; sandbox?: Sandbox; conversation?: Conversation; log: Log };

export const resume = (id: string) =>
  body(api.POST("/api/sandboxes/{id}/resume", withId(id))).finally(refresh);

/** The sandbox that is being stopped. Its tabs let go first, as their next call would resume it. */
export const stopping = signal<string>();

export async function stop(id: string) {
  stopping.value = id;
  try {
    await api.POST("/api/sandboxes/{id}/stop", withId(id)).finally(refresh);
  } finally {
    stopping.value = undefined;
  }
}
