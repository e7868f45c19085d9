import { useEffect, useLayoutEffect, useMemo, useState } from "preact/hooks";
import type { Event } from "../api/client";
import type { Step } from "../state/log";
import { route } from "../state/route";
import { Button, Segments } from "../ui/controls";
import { clock, duration, summary, verdictOf } from "../ui/format";
import { Icon, type IconName } from "../ui/Icon";
import { Rows } from "../ui/Rows";
import { Badge, Empty, Loading } from "../ui/states";
import type { Place } from "./place";
import { StepView } from "./StepView";

const REPLAY_PACE = 900;
const ICONS: Partial<Record<Event["kind"], IconName>> = {
  conversation: "chat",
  process: "terminal",
  input: "terminal",
  changes: "diff",
  approval: "inbox",
  connection: "globe",
  lookup: "globe",
  secret: "key",
  sandbox: "box",
  policy: "shield",
};

const isStopped = (event: Event) => ["ask", "deny"].includes(verdictOf(event) ?? "");
const CHORES =
  /^(shell\.(create|attach|restore|kill)|checkpoint\.|file\.read \/workspace\/AGENTS\.md$)/;

/** Opening a shell, or this console's own look at files, tells nothing of the task. */
function isChore({ event }: Step) {
  if (event.kind !== "action") return event.kind === "sandbox" || event.kind === "policy";
  if (event.command || isStopped(event)) return false;
  if (event.actor.endsWith("console") && /^file\.(list|download)/.test(event.operation))
    return true;
  return CHORES.test(event.operation === "file.read" ? summary(event) : event.operation);
}

const FILTERS: Record<string, (step: Step) => boolean> = {
  steps: (step) => step.changes.length > 0 || !isChore(step),
  changes: (step) => step.changes.length > 0,
  stopped: (step) => isStopped(step.event) || step.parts.some(isStopped),
  all: () => true,
};

export function Timeline(place: Place) {
  const { log } = place;
  const [filter, setFilter] = useState("steps");
  const version = log.version.value;
  const steps = useMemo(
    () => (version ? log.steps.filter(FILTERS[filter] ?? Boolean) : []),
    [log, version, filter],
  );
  // Without a choice it follows the latest step.
  const [chosen, setChosen] = useState<number>();
  const linked = route.value.query.get("step");
  useLayoutEffect(() => setChosen(linked ? Number(linked) : undefined), [linked]);
  const last = steps.length - 1;
  const index = useMemo(
    () =>
      chosen
        ? Math.max(
            0,
            steps.findLastIndex((it) => it.event.seq <= chosen),
          )
        : last,
    [steps, chosen, last],
  );
  const reveal = useMemo(() => ({ index }), [index]);
  const choose = (at: number) =>
    setChosen(at >= last ? undefined : steps[Math.max(0, at)]?.event.seq);

  const [isPlaying, setPlaying] = useState(false);
  const next = steps[index + 1]?.event.seq;
  useEffect(() => {
    if (!isPlaying) return;
    if (!next) {
      setChosen(undefined);
      return setPlaying(false);
    }
    const timer = setTimeout(() => setChosen(next), REPLAY_PACE);
    return () => clearTimeout(timer);
  }, [isPlaying, next]);
  const play = () => {
    if (!isPlaying && index === last) choose(0);
    setPlaying(!isPlaying);
  };
  const press = (event: KeyboardEvent) => {
    const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -last, End: last };
    const move = moves[event.key as keyof typeof moves];
    if (move === undefined) return;
    event.preventDefault();
    choose(index + move);
  };

  const step = steps[index];
  const row = (at: number) => (
    <Row key={at} step={steps[at] as Step} {...{ at, index, choose }} size={steps.length} />
  );
  return (
    <div class="fill timeline">
      <div class="toolbar wrap">
        <div class="row grow scrubber">
          <Button
            run={play}
            icon={isPlaying ? "pause" : "play"}
            label={isPlaying ? "Pause the replay" : "Replay"}
            disabled={last < 1}
          />
          <input
            type="range"
            class="grow"
            aria-label="Step"
            aria-valuetext={step && summary(step.event)}
            style={{ "--played": `${last > 0 ? (100 * index) / last : 0}%` }}
            min={0}
            max={Math.max(0, last)}
            value={index}
            disabled={last < 1}
            onInput={({ currentTarget }) => choose(currentTarget.valueAsNumber)}
          />
          <span class="muted small figure">
            {(index + 1).toLocaleString("en")} / {steps.length.toLocaleString("en")}
          </span>
        </div>
        <Segments
          label="Show"
          options={[
            ["steps", "Steps"],
            ["changes", "Changes"],
            ["stopped", "Stopped"],
            ["all", "All"],
          ]}
          value={filter}
          choose={setFilter}
        />
      </div>
      {step ? (
        <>
          <Rows
            class="steps"
            role="listbox"
            aria-label="Steps"
            aria-activedescendant={`step-${index}`}
            onKeyDown={press}
            count={steps.length}
            rowHeight={34}
            {...{ row, reveal }}
          />
          <StepView {...{ place, step }} />
        </>
      ) : log.isOpen.value && !log.isPartial ? (
        <Empty
          icon="clock"
          title={filter === "steps" ? "Nothing has happened yet" : "No such steps"}
        >
          Each action shows here with its verdict, its output and the files that it changed.
        </Empty>
      ) : (
        <Loading />
      )}
    </div>
  );
}

type RowProps = {
  step: Step;
  at: number;
  index: number;
  size: number;
  choose: (at: number) => void;
};

function Row({ step, at, index, size, choose }: RowProps) {
  const { event, result, changes, rewound } = step;
  const verdict = verdictOf(step.parts.find(isStopped) ?? event);
  const isFile = event.kind === "action" && event.operation.startsWith("file.");
  const icon =
    ICONS[event.kind] ?? (isFile ? "file" : event.kind === "action" ? "terminal" : "info");
  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents lint/a11y/useFocusableInteractive: the list has the keys.
    <div
      id={`step-${at}`}
      class={`step ${event.kind} ${rewound ? "rewound" : ""}`}
      role="option"
      aria-selected={at === index}
      aria-posinset={at + 1}
      aria-setsize={size}
      onClick={() => choose(at)}
    >
      <time class="muted small figure wide-only">{clock(event.time)}</time>
      <Icon name={icon} />
      <span class="grow clip what">{summary(event)}</span>
      {changes.length > 0 && <Badge tone="info">changed</Badge>}
      {!!result?.exit_code && <Badge tone="bad">exit {result.exit_code}</Badge>}
      {verdict && <Badge of={verdict} />}
      <span class="muted small figure took">{result && duration(result.duration_ms)}</span>
    </div>
  );
}
