import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { api, withId } from "../api/client";
import { approvals, refresh } from "../state/fleet";
import type { EntryOf, Log, Said } from "../state/log";
import { to } from "../state/route";
import { ApprovalCard, Waiting } from "../ui/ApprovalCard";
import { Button } from "../ui/controls";
import { count, counted, duration, sentence, spent, visible } from "../ui/format";
import { Icon } from "../ui/Icon";
import { Markdown } from "../ui/Markdown";
import { Badge, Empty, Loading, Note } from "../ui/states";
import { undoFrom } from "./history";
import type { Place } from "./place";

const PAGE = 200;
const STOPS = {
  finished: "Finished",
  interrupted: "Interrupted",
  paused: "Paused",
  step_budget: "Reached its step limit",
  cost_budget: "Reached its cost limit",
  time_budget: "Reached its time limit",
  stuck: "Stopped, as it kept repeating itself",
  refused: "The model declined",
  failed: "Failed",
};

export function Requests({ sandbox, isBrief }: { sandbox: string; isBrief?: boolean }) {
  const [first, ...rest] = approvals.value.filter((it) => it.sandbox === sandbox);
  if (first && isBrief) return <Waiting requests={[first, ...rest]} />;
  return first ? (
    <div class="requests">
      <ApprovalCard key={first.id} approval={first} />
      {rest.length > 0 && <a href={to("approvals")}>{rest.length} more in the inbox</a>}
    </div>
  ) : null;
}

export function Chat(place: Place) {
  const { id, log, conversation } = place;
  const [shown, setShown] = useState(PAGE);
  const scroller = useRef<HTMLDivElement>(null);
  const sticks = useRef(true);
  useLayoutEffect(() => {
    const box = scroller.current as HTMLDivElement;
    const observer = new ResizeObserver(() => sticks.current && box.scrollTo(0, box.scrollHeight));
    for (const it of [box, ...box.children]) observer.observe(it);
    return () => observer.disconnect();
  }, []);
  const isEmpty = log.version.value === 0 || !log.chat.length;
  const isNew = isEmpty && !conversation?.title;
  // Growth also scrolls, so only a move upwards lets go of the end.
  const lastTop = useRef(0);
  const scrolled = ({ scrollTop, scrollHeight, clientHeight }: HTMLElement) => {
    const isAtEnd = scrollHeight - scrollTop - clientHeight < 40;
    sticks.current = isAtEnd || (sticks.current && scrollTop >= lastTop.current);
    lastTop.current = scrollTop;
  };
  return (
    <section class="chat" aria-label="Chat">
      <div class="scroll" ref={scroller} tabIndex={0} onScroll={(it) => scrolled(it.currentTarget)}>
        <div class="transcript">
          {log.chat.length > shown && (
            <Button run={() => setShown(shown + PAGE)} look="quiet">
              Show earlier
            </Button>
          )}
          {isNew && (
            <Empty icon="chat" title="What should the agent do?">
              It works in the sandbox, and asks before anything risky.
            </Empty>
          )}
          {isEmpty && !isNew && <Loading />}
          <div role="log" aria-label="Messages">
            {log.chat.slice(-shown).map((said) => (
              <Item key={said.entry.seq} {...{ place, said }} />
            ))}
          </div>
          {conversation?.status === "running" && <Writing log={log} />}
        </div>
      </div>
      {log.plan.length > 0 && <Plan items={log.plan} />}
      <Requests sandbox={id} />
      <Composer {...place} />
    </section>
  );
}

function Writing({ log }: { log: Log }) {
  const { thought, reply } = log.draft.value;
  if (reply) return <Markdown text={reply} />;
  return (
    <p class="row muted small writing">
      <span class="dot busy" />
      <span class="clip">{thought.trim().split("\n").at(-1) || "Working"}</span>
    </p>
  );
}

function Item({ place, said }: { place: Place; said: Said }) {
  const { entry, step } = said;
  switch (entry.type) {
    case "message":
      return (
        <div class="message">
          {step?.cut && !place.log.isPartial && (
            <Button run={() => undoFrom(place, step)} icon="undo" label="Rewind to before this" />
          )}
          <p class="verbatim">{entry.text}</p>
        </div>
      );
    case "reply":
      return <Markdown text={entry.text} />;
    case "thought":
    case "condensed":
      return (
        <details class="thought">
          <summary>
            <Icon name="chevron" />
            {entry.type === "thought" ? "Thought" : "Earlier steps were summarized"}
          </summary>
          <Markdown text={entry.type === "thought" ? entry.text : entry.summary} />
        </details>
      );
    case "call":
      return <Call {...{ place, said, entry }} />;
    case "notice":
      return <Note>{sentence(entry.text)}</Note>;
    case "turn_ended":
      return (
        <>
          {entry.error && <Note tone="bad">{sentence(entry.error)}</Note>}
          <p class="divider">
            <span>
              {[STOPS[entry.stop], duration(entry.duration_ms), spent(entry.usage)]
                .filter(Boolean)
                .join(" · ")}
            </span>
            {said.changed && (
              <a href={to("conversations", entry.conversation, "changes")}>Review changes</a>
            )}
          </p>
        </>
      );
    case "rewound":
      return <p class="divider">Rewound to here</p>;
    case "forked":
      return (
        <p class="divider">
          <a href={to("conversations", entry.from)}>Forked from another conversation</a>
        </p>
      );
    default:
      return null;
  }
}

function Call({ place, said, entry }: { place: Place; said: Said; entry: EntryOf<"call"> }) {
  // Calls get their outcome in place.
  void place.log.version.value;
  const { outcome, step } = said;
  const [isOpen, setOpen] = useState(false);
  const exit = step?.result?.exit_code;
  const isRefused = step?.result?.status === "refused";
  const changes = step?.changes.at(-1);
  const timeline = to("conversations", place.conversation?.id ?? "", "timeline");
  return (
    <details class="call" onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        {outcome ? <Icon name="chevron" /> : <span class="dot busy" />}
        <code class="grow clip">{visible(entry.title)}</code>
        {changes && (
          <span class="changed" title={counted(changes.counts)}>
            <Icon name="diff" />
          </span>
        )}
        {(outcome?.failed || !!exit) && (
          <Badge tone="bad">{isRefused ? "refused" : exit ? `exit ${exit}` : "failed"}</Badge>
        )}
        {outcome && <span class="muted small figure">{duration(outcome.duration_ms)}</span>}
      </summary>
      {isOpen && (
        <>
          <pre class="output" tabIndex={0}>
            {outcome?.text ?? JSON.stringify(entry.arguments, null, 2)}
          </pre>
          {step && <a href={`${timeline}?step=${step.event.seq}`}>Show in the timeline</a>}
        </>
      )}
    </details>
  );
}

function Plan({ items }: { items: Log["plan"] }) {
  const done = items.filter((it) => it.status === "completed").length;
  return (
    <details class="thought plan">
      <summary>
        <Icon name="chevron" />
        Plan: {done} of {count(items.length, "item")} done
      </summary>
      {items.map(({ text, status }) => (
        <p key={text} class="row small">
          <span class="grow">{text}</span>
          <Badge tone={status === "completed" ? "good" : "plain"}>{status.replace("_", " ")}</Badge>
        </p>
      ))}
    </details>
  );
}

function Composer({ conversation }: Place) {
  const { id = "", status } = conversation ?? {};
  // What is half written outlasts a reload.
  const key = `belljar.message.${id}`;
  const [text, setText] = useState(sessionStorage.getItem(key) ?? "");
  const box = useRef<HTMLDivElement>(null);
  const write = (value: string) => {
    sessionStorage.setItem(key, value);
    setText(value);
  };
  const send = async () => {
    await api.POST("/api/conversations/{id}/messages", { ...withId(id), body: { text } });
    write((sessionStorage.getItem(key) ?? "").replace(text, ""));
    refresh();
  };
  const interrupt = () =>
    api.POST("/api/conversations/{id}/interrupt", withId(id)).finally(refresh);
  const press = (event: KeyboardEvent) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    box.current?.querySelector<HTMLElement>(".primary")?.click();
  };
  const isWorking = status === "running" || status === "waiting";
  return (
    <div class="composer" ref={box}>
      <textarea
        aria-label="Message"
        placeholder={isWorking ? "Steer the agent while it works" : "Send a message"}
        rows={1}
        value={text}
        onInput={({ currentTarget }) => write(currentTarget.value)}
        onKeyDown={press}
      />
      {isWorking && <Button run={interrupt} icon="stop" label="Interrupt" />}
      <Button run={send} icon="send" label="Send" look="primary" disabled={!text.trim()} />
    </div>
  );
}
