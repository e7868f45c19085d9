import { useState } from "preact/hooks";
import { api, body, isCode } from "../api/client";
import type { operations } from "../api/schema";
import { Button, download } from "../ui/controls";
import { visible } from "../ui/format";
import { useLoad, useModule } from "../ui/hooks";
import { Await, Empty, Note } from "../ui/states";
import type { DiffProps } from "./Diff";
import { applyDraft, undoChanges } from "./history";
import type { Place } from "./place";

export type Compared = NonNullable<operations["checkpoints.patch"]["parameters"]["query"]>;

export async function patchOf(id: string, query: Compared) {
  const params = { path: { id }, query: { text_only: true, ...query } };
  return (await body(api.GET("/api/sandboxes/{id}/patch", { params, parseAs: "text" }))) ?? "";
}

export function Diff(props: DiffProps) {
  return <Await it={useModule(() => import("./Diff"))}>{(it) => <it.default {...props} />}</Await>;
}

export function Changes(place: Place) {
  const { id, sandbox, conversation, log } = place;
  const [applied, setApplied] = useState(0);
  const checkpoint = log.checkpoint.value;
  const isDraft = !!sandbox?.draft;
  const since = conversation?.shared ? log.checkpointBefore(0) : "start";
  const own = { since, sandbox: id };
  const query: Compared = isDraft ? { unapplied: true } : own;
  const load = async () => {
    if (!isDraft && !since) return null;
    try {
      const listed = body(api.GET("/api/sandboxes/{id}/diff", { params: { path: { id }, query } }));
      const [patch, { paths, sensitive }] = await Promise.all([patchOf(id, query), listed]);
      return paths.length ? { patch, sensitive } : null;
    } catch (error) {
      if (isCode(error, "not_found") && !checkpoint) return null;
      throw error;
    }
  };
  const changes = useLoad(id, load, `${checkpoint} ${applied}`);
  const apply = (paths: string[]) => applyDraft(place, paths, () => setApplied(applied + 1));
  const undo = (paths: string[]) =>
    undoChanges(place, { ...own, paths }, paths.length ? "Undo this file?" : "Undo all changes?");
  const save = async () => {
    const params = { path: { id }, query };
    const patch = body(api.GET("/api/sandboxes/{id}/patch", { params, parseAs: "blob" }));
    download(await patch, `${id}.patch`);
  };
  const actions = (path: string) => (
    <>
      <Button run={() => undo([path])} icon="undo" label={`Undo ${path}`} />
      {isDraft && <Button run={() => apply([path])} icon="check" label={`Apply ${path}`} />}
    </>
  );
  return (
    <Await it={changes}>
      {(it) =>
        it ? (
          <div class="fill">
            <div class="toolbar">
              <span class="grow muted small clip">
                {isDraft
                  ? "Not in the project until you apply it"
                  : "What this sandbox has changed"}
              </span>
              <Button run={save} icon="download" label="Download as a patch" />
              <Button run={() => undo([])} icon="undo">
                Undo all
              </Button>
              {isDraft && (
                <Button run={() => apply([])} icon="check" look="primary">
                  Apply
                </Button>
              )}
            </div>
            {it.sensitive.length > 0 && (
              <Note tone="warn">
                Tools on your machine run or obey <code>{visible(it.sensitive.join(", "))}</code>
              </Note>
            )}
            <Diff patch={it.patch} actions={actions} />
          </div>
        ) : (
          <Empty icon="diff" title={isDraft ? "Nothing to apply" : "No changes"}>
            {isDraft
              ? "The project has all that this draft has."
              : "What the sandbox does to its workspace shows here, ready to review or undo."}
          </Empty>
        )
      }
    </Await>
  );
}
