// Undoing, forking and applying. Whatever overwrites files first shows what it would do.

import { api, body, type ReplyOf, type Schema, withId } from "../api/client";
import { refresh } from "../state/fleet";
import type { Step } from "../state/log";
import { go } from "../state/route";
import { attempt, Check, Form, type Values } from "../ui/controls";
import { counted, visible } from "../ui/format";
import { closeDialog, openDialog, toast } from "../ui/overlays";
import { Badge, Note, type Tone } from "../ui/states";
import type { Place } from "./place";

type Outcome = Partial<ReplyOf<"checkpoints.undo"> & ReplyOf<"sandboxes.apply">>;
type Undo = { changes?: Schema["Selection"]; redo?: boolean; force?: boolean; dry_run?: boolean };
const LISTED = 100;

const undo = (id: string, call: Undo) =>
  body(api.POST("/api/sandboxes/{id}/undo", { ...withId(id), body: call }));

export async function undoChanges({ id }: Place, changes: Schema["Selection"], title: string) {
  const redo = () => attempt(async () => report("Redone", await undo(id, { redo: true })));
  ask(title, await undo(id, { changes, dry_run: true }), {
    text: "These files go back. Your own edits stay, and the undo can itself be taken back.",
    action: "Undo",
    run: async (force) => report("Undone", await undo(id, { changes, force }), redo),
  });
}

/** Takes back `step` and all after it. If it is the agent's, the conversation goes back too. */
export async function undoFrom(place: Place, step: Step) {
  const { id, conversation, log } = place;
  const since = log.checkpointBefore(step.cut ?? step.event.seq);
  const changes = { since, sandbox: id };
  const to = conversation && step.cut;
  if (!conversation || !to) {
    if (!since) return toast("No file has changed since then.");
    return undoChanges(place, changes, "Undo from this step on?");
  }
  ask("Rewind to before this?", since ? await undo(id, { changes, dry_run: true }) : {}, {
    text: "The conversation and its files go back together. The agent stops, and forgets what came after.",
    action: "Rewind",
    run: async (force) => {
      const call = { ...withId(conversation.id), body: { to, force } };
      report("Rewound", await body(api.POST("/api/conversations/{id}/rewind", call)));
    },
  });
}

/** As things stand, or as they were before `step`. */
export async function fork({ id, conversation, log }: Place, step?: Step) {
  const withAgent = conversation && (!step || step.cut);
  const checkpoint = step && log.checkpointBefore(step.event.seq);
  const made = await (withAgent
    ? body(
        api.POST("/api/conversations/{id}/fork", {
          ...withId(conversation.id),
          body: { before: step?.cut },
        }),
      )
    : body(api.POST("/api/sandboxes/{id}/fork", { ...withId(id), body: { checkpoint } })));
  await refresh();
  go(withAgent ? "conversations" : "sandboxes", made.id);
  toast("You are now in the fork. The original is as it was.");
}

export async function applyDraft({ id }: Place, paths: string[], done: () => void) {
  const apply = (more: { force?: boolean; dry_run?: boolean }) =>
    body(api.POST("/api/sandboxes/{id}/apply", { ...withId(id), body: { paths, ...more } }));
  ask("Apply to the project?", await apply({ dry_run: true }), {
    text: "These changes are merged into the project. An undo there takes them back.",
    action: "Apply",
    run: async (force) => {
      report("Applied", await apply({ force }));
      done();
    },
  });
}

type Question = { text: string; action: string; run: (force: boolean) => Promise<void> };

function ask(title: string, trial: Outcome, { text, action, run }: Question) {
  const submit = (value: Values) => run(!!value("force"));
  openDialog(
    title,
    <Form submit={submit} action={action} cancel={closeDialog}>
      <p>{text}</p>
      <Effects outcome={trial} />
      {!!trial.conflicts?.length && <Check name="force">Overwrite those files too</Check>}
    </Form>,
  );
}

function report(verb: string, outcome: Outcome, redo?: () => unknown) {
  const { changes, conflicts, problems, notices, references } = outcome;
  refresh();
  if ([conflicts, problems, notices, references].some((it) => it?.length)) {
    const details = (
      <Form submit={closeDialog} action="Close">
        <Effects outcome={outcome} />
      </Form>
    );
    return openDialog(`${verb}, with remarks`, details);
  }
  closeDialog();
  const files = changes ? counted(changes.counts) : "";
  toast(`${verb}: ${files}.`, { action: redo && ["Redo", redo] });
}

function Effects({ outcome }: { outcome: Outcome }) {
  const { changes, conflicts, problems, ended, irreversible, merged, notices } = outcome;
  const paths = changes?.paths ?? [];
  const remarks: [Tone, string, string[] | undefined][] = [
    ["warn", "Also changed by someone else, and so left alone", conflicts],
    ["warn", "Tools on your machine run or obey these; read them first", changes?.sensitive],
    ["warn", "Nothing can take these back", irreversible],
    ["warn", "Not written", problems?.map((it) => `${it.path}: ${it.reason}`)],
    ["warn", "The git guard", notices],
    ["info", "Merged with the project's own changes", merged],
    ["info", "Commits arrive as", outcome.references],
    ["info", "These processes end", ended],
  ];
  return (
    <>
      <ul class="card list paths" tabIndex={0} aria-label="Files">
        {paths.slice(0, LISTED).map(({ path, change }) => (
          <li key={path}>
            <code class="grow">{visible(path)}</code>
            <Badge of={change} />
          </li>
        ))}
        {changes && paths.length > LISTED && (
          <li class="muted">In all: {counted(changes.counts)}</li>
        )}
        {!paths.length && <li class="muted">No file changes.</li>}
      </ul>
      {remarks.map(
        ([tone, title, all]) =>
          !!all?.length && (
            <Note key={title} tone={tone}>
              <strong class="block">{title}</strong>
              {visible(all.slice(0, LISTED).join(", "))}
            </Note>
          ),
      )}
    </>
  );
}
