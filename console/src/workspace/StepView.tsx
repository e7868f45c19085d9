// All that is known of one step, and what can be done from there.

import { useState } from "preact/hooks";
import type { Event } from "../api/client";
import type { Step } from "../state/log";
import { Button, Segments } from "../ui/controls";
import { counted, duration, moment, summary, verdictOf, visible, words } from "../ui/format";
import { useLoad } from "../ui/hooks";
import { Judged } from "../ui/Judged";
import { Await, Badge, Empty, Loading } from "../ui/states";
import { type Compared, Diff, patchOf } from "./Changes";
import { fork, undoChanges, undoFrom } from "./history";
import type { Place } from "./place";

const LISTED = 200;
const GROUPS: [string, Event["kind"][]][] = [
  ["Approvals", ["approval"]],
  ["Processes", ["process"]],
  ["Connections", ["lookup", "connection", "transfer", "secret", "signature"]],
  ["Typed and noted", ["input", "notice"]],
];

export function StepView({ place, step }: { place: Place; step: Step }) {
  const [view, setView] = useState("details");
  // Steps grow in place.
  void place.log.version.value;
  const { event, changes, rewound } = step;
  const own = changes[0] && { step: changes[0].checkpoint };
  const since = place.log.checkpointBefore(0);
  const reached = place.log.changes.findLast((it) => it.step <= event.seq);
  const soFar = reached && { since, until: reached.checkpoint };
  return (
    <section class="fill step-view" aria-label="The chosen step">
      <div class="toolbar wrap">
        <Segments
          label="View"
          options={[
            ["details", "Details"],
            ["step", "Its diff"],
            ["all", "Diff so far"],
          ]}
          value={view}
          choose={setView}
        />
        <span class="grow" />
        {place.log.isPartial ? (
          <span class="muted small" role="status">
            Reading earlier steps…
          </span>
        ) : rewound ? (
          <Badge>rewound</Badge>
        ) : (
          <div class="row tight">
            {own && (
              <Button run={() => undoChanges(place, own, "Undo this step alone?")} look="quiet">
                Undo this step
              </Button>
            )}
            <Button run={() => undoFrom(place, step)} icon="undo" look="quiet">
              Undo from here
            </Button>
            <Button run={() => fork(place, step)} icon="fork" look="quiet">
              Fork
            </Button>
          </div>
        )}
      </div>
      {view === "details" ? (
        <Details step={step} showDiff={() => setView("step")} />
      ) : place.log.isPartial && view === "all" ? (
        <Loading />
      ) : (
        <StepDiff id={place.id} query={view === "step" ? own : soFar} revision={changes.length} />
      )}
    </section>
  );
}

function StepDiff({ id, query, revision }: { id: string; query?: Compared; revision: number }) {
  const patch = useLoad(
    JSON.stringify(query ?? {}),
    async () => (query ? patchOf(id, query) : ""),
    revision,
  );
  return (
    <Await it={patch}>
      {(text) => (text ? <Diff patch={text} /> : <Empty icon="diff" title="No file changed" />)}
    </Await>
  );
}

function Details({ step, showDiff }: { step: Step; showDiff: () => void }) {
  const { event, result, parts, changes } = step;
  const action = event.kind === "action" ? event : undefined;
  const facts = [
    moment(event.time),
    `by ${event.actor.replace(/^agent:.*/, "the agent").replace(/^(ticket:)?console$/, "a person, in the console")}`,
    result && (result.exit_code == null ? words(result.status) : `exit ${result.exit_code}`),
    result ? duration(result.duration_ms) : action && "no result yet",
    result?.folder && `in ${visible(result.folder)}`,
  ];
  const whole = action?.command ?? ("text" in event ? event.text : summary(event));
  return (
    <div class="scroll details" tabIndex={0}>
      <div>
        <pre class="subject">{visible(whole)}</pre>
        <p class="muted small">{facts.filter(Boolean).join(" · ")}</p>
      </div>
      {action?.reason && (
        <div>
          <h2>Verdict</h2>
          <Judged judgement={action} subject={action.command} />
        </div>
      )}
      {result?.output && (
        <div>
          <h2>Output</h2>
          <pre class="output" tabIndex={0}>
            {result.output}
          </pre>
        </div>
      )}
      {changes.map(({ seq, counts, paths }) => (
        <div key={seq}>
          <h2>Files: {counted(counts)}</h2>
          {paths.map(({ path, change }) => (
            <button key={path} type="button" class="row part" onClick={showDiff}>
              <code class="grow clip">{visible(path)}</code>
              <Badge of={change} />
            </button>
          ))}
        </div>
      ))}
      {GROUPS.map(([title, kinds]) => {
        const all = parts.filter((it) => kinds.includes(it.kind));
        return (
          all.length > 0 && (
            <div key={title}>
              <h2>{title}</h2>
              {all.slice(0, LISTED).map((it) => (
                <p key={it.seq} class="row part">
                  <code class="grow clip">{summary(it)}</code>
                  {verdictOf(it) && <Badge of={verdictOf(it)} />}
                </p>
              ))}
              {all.length > LISTED && (
                <p class="muted small">{all.length - LISTED} more are in the audit log.</p>
              )}
            </div>
          )
        );
      })}
    </div>
  );
}
