import { api, body, type Conversation, type Sandbox, withId } from "../api/client";
import { refresh } from "../state/fleet";
import type { Log } from "../state/log";

/** What a workspace's tabs are about. A conversation of the command line can outlast its sandbox. */
export type Place = { id: string; sandbox?: Sandbox; conversation?: Conversation; log: Log };

export const resume = (id: string) =>
  body(api.POST("/api/sandboxes/{id}/resume", withId(id))).finally(refresh);
