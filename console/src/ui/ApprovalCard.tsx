import { useRef } from "preact/hooks";
import { type Approval, api, type Schema, withId } from "../api/client";
import { conversationIn, refresh, sandboxes } from "../state/fleet";
import { to } from "../state/route";
import { Button } from "./controls";
import { count, visible } from "./format";
import { useGlanced, useTick } from "./hooks";
import { Icon } from "./Icon";
import { Judged } from "./Judged";
import { HostMark } from "./runtimes";
import { Badge } from "./states";

const VERBS = {
  command: "Run a command",
  process: "Start a program",
  file: "Use a file",
  connection: "Make a connection",
  tool: "Call a tool",
};

export async function answer(id: string, choice: Schema["Choice"], note?: string) {
  const body = { choice, note: note?.trim() || undefined };
  await api.POST("/api/approvals/{id}", { ...withId(id), body }).finally(refresh);
}

export function PlaceLink({ sandbox }: { sandbox: string }) {
  const conversation = conversationIn(sandbox);
  const href = conversation ? to("conversations", conversation.id) : to("sandboxes", sandbox);
  return (
    <a class="clip" href={href}>
      {conversation?.title || sandbox}
    </a>
  );
}

/** Leads to the first of these in the inbox. */
export function Waiting({ requests }: { requests: Approval[] }) {
  return requests[0] ? (
    <a class="callout" href={to("approvals", requests[0].id)}>
      <Icon name="inbox" />
      <span class="grow">{count(requests.length, "request waits", "requests wait")} for you</span>
      Review <Icon name="chevron" />
    </a>
  ) : null;
}

function Countdown({ until }: { until: string }) {
  useTick(1000);
  const left = Math.max(0, Math.floor((+new Date(until) - Date.now()) / 1000));
  return (
    <span class="muted small figure">
      Denied in {Math.floor(left / 60)}:{`${left % 60}`.padStart(2, "0")}
    </span>
  );
}

type Props = {
  approval: Approval;
  isCurrent?: boolean;
  /** Its index in the inbox, if it is shown there. */
  position?: number;
};

export function ApprovalCard({ approval, isCurrent, position }: Props) {
  const { id, about, subject, folder, judgement, sandbox } = approval;
  const note = useRef<HTMLInputElement>(null);
  const choose = (choice: Schema["Choice"]) => () => answer(id, choice, note.current?.value);
  // It may just have taken another's place under the pointer.
  const disabled = !useGlanced(`${id} ${position}`);
  const key = (name: string) => isCurrent && <kbd>{name}</kbd>;
  return (
    <article
      id={`request-${id}`}
      class={`approval ${isCurrent ? "current" : ""}`}
      aria-label={`Request: ${visible(subject.slice(0, 100))}`}
      tabIndex={-1}
    >
      <header class="row wrap">
        <strong>{VERBS[about]}?</strong>
        <Badge of={judgement.risk}>{judgement.risk} risk</Badge>
        <HostMark kind={sandboxes.value.find(({ id }) => id === sandbox)?.runtime_kind} />
        <span class="grow row small origin">
          {position !== undefined && <PlaceLink sandbox={sandbox} />}
        </span>
        <Countdown until={approval.expires_at} />
      </header>
      <div class="asked">
        <pre class="subject">{visible(subject)}</pre>
        {folder && <span class="muted small block">in {visible(folder)}</span>}
      </div>
      <Judged {...{ judgement, subject }} />
      {judgement.catch_all && judgement.risk !== "high" && (
        <p class="muted small">
          Approving for this sandbox also allows other uses of these programs, at no greater risk.
        </p>
      )}
      <footer>
        <input
          ref={note}
          aria-label="Note to the agent"
          placeholder="Note to the agent (optional)"
          maxLength={1000}
        />
        <div class="row">
          <Button run={choose("deny")} disabled={disabled}>
            Deny{key("N")}
          </Button>
          <Button run={choose("sandbox")} disabled={disabled}>
            For this sandbox{key("S")}
          </Button>
          <Button run={choose("once")} disabled={disabled} look="primary">
            Approve once{key("Y")}
          </Button>
        </div>
      </footer>
    </article>
  );
}
