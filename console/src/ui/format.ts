import type { Event, Schema } from "../api/client";

const DAY = 86_400_000;
const clockFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dayFormat = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const compactFormat = new Intl.NumberFormat("en", { notation: "compact" });

export const clock = (time: string) => clockFormat.format(new Date(time));
export const moment = (time: string) => `${dayFormat.format(new Date(time))}, ${clock(time)}`;
export const count = (n: number, noun: string, many = `${noun}s`) =>
  `${n.toLocaleString("en")} ${n === 1 ? noun : many}`;
export const baseName = (path: string) => path.split("/").findLast(Boolean) ?? "/";
export const words = (name: string) => name.replaceAll("_", " ");
export const sentence = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

export function duration(ms: number) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function ago(time: string, now: number) {
  const passed = now - +new Date(time);
  if (passed < 60_000) return "just now";
  if (passed < 3_600_000) return `${Math.floor(passed / 60_000)} min ago`;
  return passed < DAY
    ? `${Math.floor(passed / 3_600_000)} h ago`
    : dayFormat.format(new Date(time));
}

export function bytes(size: number) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  const scaled = size / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Dollars where the model's prices are known, and else tokens, if the agent tells those. */
export function spent({ cost, input_tokens, output_tokens }: Schema["Usage"]) {
  if (cost != null) return `$${cost.toFixed(cost > 0 && cost < 0.01 ? 4 : 2)}`;
  const tokens = input_tokens + output_tokens;
  return tokens ? `${compactFormat.format(tokens)} tokens` : "";
}

export function counted(counts: Schema["Counts"]) {
  const kinds = Object.entries(counts).filter(([, n]) => n);
  return kinds.map(([kind, n]) => `${n.toLocaleString("en")} ${kind}`).join(", ") || "no changes";
}

export const policyName = (policy: Schema["PolicyChoice"]) =>
  typeof policy === "string" ? baseName(policy) : "inline";

/** Spells out the characters that could hide or reorder what a person is about to judge. */
export const visible = (text: string) =>
  text.replace(
    /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );

export const commandLine = (argv: string[]) =>
  argv.map((word) => (/^[^\s'"]+$/.test(word) ? word : JSON.stringify(word))).join(" ");

export function verdictOf(event: Event) {
  return "verdict" in event ? (event.verdict ?? undefined) : undefined;
}

/** One line that tells what happened. */
export function summary(event: Event): string {
  return visible(
    describe(event)
      .slice(0, 500)
      .trim()
      .replace(/\s*[\r\n]\s*/g, " ↵ "),
  );
}

function describe(event: Event): string {
  switch (event.kind) {
    case "action": {
      const given = (event.parameters ?? {}) as Record<string, unknown>;
      const subject = given.file ?? given.path ?? given.url ?? given.selector ?? given.tool ?? "";
      if (event.operation === "checkpoint.undo") return given.dry_run ? "Preview an undo" : "Undo";
      return event.command ?? `${event.operation} ${subject}`;
    }
    case "result":
      return `${words(event.status)}${event.exit_code ? `, exit ${event.exit_code}` : ""} in ${duration(event.duration_ms)}`;
    case "process":
      return commandLine(event.argv);
    case "lookup":
      return `look up ${event.name}`;
    case "connection":
      return `${event.host}:${event.port}${event.reason ? `: ${event.reason}` : ""}`;
    case "transfer":
      return `${event.destination}: ${event.error ?? `${bytes(event.sent)} out, ${bytes(event.received)} in`}`;
    case "signature":
      return `sign with ${event.key}`;
    case "secret":
      return `${event.name} for ${event.request} at ${event.destination}`;
    case "changes": {
      const who = { outside: "Edits on the host", undo: "Undo", background: "In the background" };
      return `${who[event.cause as keyof typeof who] ?? "Files"}: ${counted(event.counts)}`;
    }
    case "approval": {
      const { state, answer, subject } = event.approval;
      return `${state === "pending" ? "asked" : state}${answer ? ` by ${answer.by}` : ""}: ${subject}`;
    }
    case "conversation":
      return "text" in event ? event.text : "title" in event ? event.title : words(event.type);
    case "sandbox":
      return `Sandbox ${event.change}`;
    case "policy":
      return event.error ?? `Policy ${baseName(event.source)} loaded`;
    case "dropped":
      return `An event (${event.was}) that retention has dropped`;
    default:
      return "text" in event ? event.text : sentence(event.kind);
  }
}
