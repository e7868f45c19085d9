// How a screen looks when it is empty, loading or in trouble, and the marks of a state.

import { type ComponentChildren, Fragment } from "preact";
import type { Conversation, Sandbox } from "../api/client";
import { sentence, words } from "./format";
import type { Loaded } from "./hooks";
import { Icon, type IconName } from "./Icon";

export type Tone = "good" | "warn" | "bad" | "info" | "plain";
type Children = { children?: ComponentChildren };

/** The server writes `code` between backticks. */
export function Ticks({ text }: { text: string }) {
  return <>{text.split("`").map((it, at) => (at % 2 ? <code key={it}>{it}</code> : it))}</>;
}

export function Note({ tone = "info", children }: Children & { tone?: Tone }) {
  return (
    <div class={`note ${tone}`} role={tone === "bad" ? "alert" : undefined}>
      <Icon name={tone === "info" ? "info" : tone === "good" ? "check" : "alert"} />
      <div>{typeof children === "string" ? <Ticks text={children} /> : children}</div>
    </div>
  );
}

type EmptyProps = Children & { icon: IconName; title: string; action?: ComponentChildren };

export function Empty({ icon, title, children, action }: EmptyProps) {
  return (
    <div class="empty">
      <span class="emblem">
        <Icon name={icon} />
      </span>
      <strong>{title}</strong>
      {children && <p>{children}</p>}
      {action}
    </div>
  );
}

export function Loading() {
  return (
    <div class="loading" role="status" aria-label="Loading">
      <span />
      <span />
      <span />
    </div>
  );
}

export function Failure({ error, retry }: { error: string; retry: () => void }) {
  const again = (
    <button type="button" class="button" onClick={retry}>
      Try again
    </button>
  );
  return (
    <div class="fill" role="alert">
      <Empty icon="alert" title="That did not load" action={again}>
        <Ticks text={sentence(error)} />
      </Empty>
    </div>
  );
}

export function Await<T>(props: { it: Loaded<T>; children: (value: T) => ComponentChildren }) {
  const { value, error, reload } = props.it;
  if (error) return <Failure error={error} retry={reload} />;
  return value === undefined ? <Loading /> : <Fragment key="">{props.children(value)}</Fragment>;
}

const TONES: Record<string, Tone> = {
  allow: "good",
  approved: "good",
  added: "good",
  ready: "good",
  good: "good",
  defer: "info",
  modified: "info",
  ask: "warn",
  medium: "warn",
  limited: "warn",
  deny: "bad",
  denied: "bad",
  deleted: "bad",
  high: "bad",
  failed: "bad",
  bad: "bad",
};

/** A verdict, risk or state, in its colour. */
export function Badge({ of, tone, children }: Children & { of?: string; tone?: Tone }) {
  return <span class={`badge ${tone ?? TONES[of ?? ""] ?? "plain"}`}>{children ?? of}</span>;
}

export function stateOf(it: Conversation | Sandbox): [Tone | "busy", string] {
  if ("state" in it) return it.state === "running" ? ["good", "Running"] : ["plain", "Stopped"];
  if (it.status === "running") return ["busy", "Working"];
  if (it.status === "waiting") return ["warn", "Needs you"];
  if (it.status === "paused") return ["info", "Paused"];
  if (it.stop === "finished") return ["good", "Finished"];
  if (!it.stop || it.stop === "interrupted") return ["plain", sentence(it.stop ?? "idle")];
  return ["bad", sentence(words(it.stop).replace("budget", "limit"))];
}

export function Status({ of }: { of: Conversation | Sandbox }) {
  const [tone, text] = stateOf(of);
  return (
    <span class="status">
      <span class={`dot ${tone}`} />
      {text}
    </span>
  );
}

type PageProps = Children & { title: string; about?: string; actions?: ComponentChildren };

export function Page({ title, about, actions, children }: PageProps) {
  return (
    <div class="page">
      <header class="page-head">
        <div class="grow">
          <h1>{title}</h1>
          {about && <p>{about}</p>}
        </div>
        <div class="row wrap">{actions}</div>
      </header>
      {children}
    </div>
  );
}

export function Section({ title, about, actions, children }: PageProps) {
  return (
    <section class="section">
      <header class="row">
        <div class="grow">
          <h2>{title}</h2>
          {about && (
            <p class="muted">
              <Ticks text={about} />
            </p>
          )}
        </div>
        {actions}
      </header>
      {children}
    </section>
  );
}
