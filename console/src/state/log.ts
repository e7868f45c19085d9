// One conversation's or sandbox's events, folded as they arrive into a chat and a timeline.

import { batch, signal } from "@preact/signals";
import type { Event, EventOf } from "../api/client";
import { type Delta, follow } from "../api/stream";

type Entry = EventOf<"conversation">;
export type EntryOf<Type extends Entry["type"]> = Extract<Entry, { type: Type }>;

/** A row of the timeline: an action with what came of it, or an event that belongs to none. */
export type Step = {
  event: Event;
  parts: Event[];
  result?: EventOf<"result">;
  changes: EventOf<"changes">[];
  /** The `seq` of the agent's step or the message, to just before which a rewind goes. */
  cut?: number;
  rewound?: boolean;
};

export type Said = { entry: Entry; outcome?: EntryOf<"outcome">; step?: Step; changed?: boolean };

/** In ms. */
const LEAST_PAUSE = 30;

export class Log {
  steps: Step[] = [];
  chat: Said[] = [];
  plan: EntryOf<"plan">["items"] = [];
  /** Each checkpoint, with the `seq` of the step that led to it. */
  changes: { checkpoint: string; step: number }[] = [];
  hasTurns = false;
  /** The `seq` of the latest event that has arrived. */
  last: number;
  /** The `seq` of the latest event, for what shows the lists above. */
  readonly version = signal(0);
  /** The latest checkpoint, for what shows files. */
  readonly checkpoint = signal("");
  readonly draft = signal({ thought: "", reply: "" });
  readonly isOpen = signal(false);

  private writing = { thought: "", reply: "" };
  private timer?: ReturnType<typeof setTimeout>;
  private announcedAt = 0;
  private cut?: number;
  private changesBeforeTurn = 0;
  private readonly actions = new Map<number, Step>();
  /** By a terminal's action, the last line that was typed there. */
  private readonly typed = new Map<number, Step>();
  private readonly calls = new Map<string, Said>();

  /** It holds the events after the `seq` `start`. */
  constructor(
    private readonly url: string,
    readonly start = 0,
  ) {
    this.last = start;
  }

  /** Without the earlier events, what an undo or a fork would reach is not known. */
  get isPartial() {
    return this.start > 0;
  }

  /** A hidden tab gives up its connection, and catches up when it is shown. */
  follow(signal: AbortSignal, received: () => void) {
    let shown = new AbortController();
    const receive = (updates: (Event | Delta)[]) => {
      this.receive(updates);
      received();
    };
    const connected = (is: boolean) => {
      this.isOpen.value ||= is;
      this.writing = { thought: "", reply: "" };
    };
    const update = () => {
      shown.abort();
      shown = new AbortController();
      const either = AbortSignal.any([signal, shown.signal]);
      if (!document.hidden) follow(this.url, { receive, connected }, either, this.last);
    };
    document.addEventListener("visibilitychange", update, { signal });
    update();
  }

  /** The checkpoint that holds the files as they were before `seq`, unless none changed since. */
  checkpointBefore(seq: number) {
    const first = this.changes.find((it) => it.step >= seq);
    return first && `${Number(first.checkpoint) - 1}`;
  }

  private receive(updates: (Event | Delta)[]) {
    const draft = this.writing;
    for (const update of updates) {
      if (!("seq" in update)) {
        draft[update.type] += update.text;
        continue;
      }
      this.last = update.seq;
      if (update.kind !== "conversation") {
        this.addEvent(update);
        continue;
      }
      this.addEntry(update);
      if (update.type === "thought" || update.type === "reply") draft[update.type] = "";
      if (update.type === "notice" || update.type === "turn_ended")
        draft.thought = draft.reply = "";
    }
    this.announce();
  }

  /** A flood of events is shown a few times a second, and more rarely as the lists grow. */
  private announce() {
    const pause = this.announcedAt + LEAST_PAUSE + this.steps.length / 200 - performance.now();
    this.timer ??= setTimeout(() => {
      [this.timer, this.announcedAt] = [undefined, performance.now()];
      batch(() => {
        this.draft.value = { ...this.writing };
        this.checkpoint.value = this.changes.at(-1)?.checkpoint ?? "";
        this.version.value = this.last;
      });
    }, pause);
  }

  private addEvent(event: Event) {
    const owner = this.ownerOf(event);
    if (event.kind === "changes" && event.cause === "start") return;
    if (!owner && (event.kind === "result" || event.kind === "transfer")) return;
    const step = owner ?? this.addStep(event, event.actor.startsWith("agent:"));
    if (event.kind === "action") {
      this.actions.set(event.seq, step);
      const call = this.chat.at(-1);
      if (step.cut && call?.entry.type === "call" && !call.outcome) call.step ??= step;
    } else if (event.kind === "input" && !owner && event.action) {
      this.typed.set(event.action, step);
    } else if (event.kind === "changes") {
      step.changes.push(event);
      this.changes.push({ checkpoint: event.checkpoint, step: step.event.seq });
    } else if (event.kind === "result") step.result = event;
    else if (owner) step.parts.push(event);
  }

  /** A terminal, or a program such as an agent, is one action with many steps in it. */
  private ownerOf(event: Event) {
    const step = event.kind === "action" ? undefined : this.actions.get(event.action ?? 0);
    if (step?.event.kind !== "action" || event.kind === "result") return step;
    if (step.event.operation === "process.run") return undefined;
    if (step.event.operation !== "shell.attach") return step;
    return event.kind === "input" ? undefined : this.typed.get(step.event.seq);
  }

  private addStep(event: Event, isTheAgents: boolean) {
    const step: Step = { event, parts: [], changes: [], cut: isTheAgents ? this.cut : undefined };
    this.steps.push(step);
    return step;
  }

  private addEntry(entry: Entry) {
    const said: Said = { entry };
    switch (entry.type) {
      case "heard":
      case "usage":
      case "nudge":
        return;
      case "step":
        this.cut = entry.seq;
        return;
      case "turn_started":
        this.hasTurns = true;
        this.changesBeforeTurn = this.changes.length;
        return;
      case "plan":
        this.plan = entry.items;
        return;
      case "outcome": {
        const call = this.calls.get(entry.call);
        if (call) call.outcome = entry;
        return;
      }
      case "message":
        this.cut = entry.seq;
        said.step = this.addStep(entry, true);
        break;
      case "call":
        this.calls.set(entry.call, said);
        break;
      case "turn_ended":
        said.changed = this.changes.length > this.changesBeforeTurn;
        break;
      case "rewound":
        this.chat = this.chat.filter((it) => it.entry.seq < entry.to);
        this.plan = [];
        for (const step of this.steps) step.rewound ||= (step.cut ?? 0) >= entry.to;
        break;
      case "forked":
        // What a fork copied is out of a rewind's reach.
        for (const step of this.steps) step.cut = undefined;
        break;
    }
    this.chat.push(said);
  }
}
