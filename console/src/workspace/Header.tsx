import { api, body, withId } from "../api/client";
import { agentName } from "../screens/Start";
import { refresh } from "../state/fleet";
import { go } from "../state/route";
import { confirm } from "../ui/confirm";
import { Button, download } from "../ui/controls";
import { baseName, policyName, spent } from "../ui/format";
import { toast } from "../ui/overlays";
import { HostMark, runtimeHas } from "../ui/runtimes";
import { Badge, Status } from "../ui/states";
import { fork } from "./history";
import { type Place, stop } from "./place";

export function Header(place: Place) {
  const { id, sandbox, conversation } = place;
  const it = conversation ?? sandbox;
  const facts = [
    it?.workspace ? baseName(it.workspace) : "Own workspace",
    conversation && (conversation.model ?? agentName(conversation.agent)),
    sandbox && `${policyName(sandbox.policy)} policy`,
    sandbox?.runtime,
    sandbox?.image,
    conversation && spent(conversation.usage),
  ];
  const isWorking = conversation?.status === "running" || conversation?.status === "waiting";
  const steer = (action: "pause" | "resume") => () =>
    api.POST(`/api/conversations/{id}/${action}`, withId(conversation?.id ?? "")).finally(refresh);
  const pause = () => {
    toast("The agent pauses once its present call has ended.");
    return steer("pause")();
  };
  const save = async (id: string) => {
    const call = api.GET("/api/conversations/{id}/export", { ...withId(id), parseAs: "blob" });
    download(await body(call), `conversation-${id}.jsonl`);
  };
  const remove = () =>
    confirm(`Delete this ${conversation ? "conversation" : "sandbox"}?`, {
      text: conversation?.shared
        ? "Its sandbox stays, and so do its events in the audit log."
        : "The sandbox's own files go with it. A mounted project and the audit log stay.",
      action: "Delete",
      forced: "Delete anyway",
      run: async (force) => {
        const params = { path: { id: it?.id ?? "" }, query: { force } };
        await api.DELETE(conversation ? "/api/conversations/{id}" : "/api/sandboxes/{id}", {
          params,
        });
        go();
        await refresh();
      },
    });
  return (
    <header class="workspace-head">
      <div class="grow">
        <div class="row">
          <h1 class="clip">{conversation ? conversation.title || "Untitled" : id}</h1>
          {it?.draft && <Badge tone="info">draft</Badge>}
          <HostMark kind={sandbox?.runtime_kind} />
        </div>
        <p class="muted small clip">{facts.filter(Boolean).join(" · ")}</p>
      </div>
      <div class="row tight">
        <span role="status" class="state">
          {it && <Status of={it} />}
        </span>
        {isWorking && <Button run={pause} icon="pause" label="Pause the agent" />}
        {conversation?.status === "paused" && (
          <Button run={steer("resume")} icon="play" look="primary">
            Resume
          </Button>
        )}
        {!isWorking && sandbox?.state === "running" && (
          <Button run={() => stop(id)} icon="stop" label="Stop the sandbox" />
        )}
        {runtimeHas(sandbox?.runtime, "drafts") && (
          <Button run={() => fork(place)} icon="fork" label="Fork" disabled={isWorking} />
        )}
        {conversation && (
          <Button run={() => save(conversation.id)} icon="download" label="Export its events" />
        )}
        <Button run={remove} icon="trash" label="Delete" />
      </div>
    </header>
  );
}
