import { useRef, useState } from "preact/hooks";
import { api, body, type Conversation, items, type Sandbox } from "../api/client";
import { approvals, conversations, sandboxes, server } from "../state/fleet";
import { to } from "../state/route";
import { Waiting } from "../ui/ApprovalCard";
import { Button } from "../ui/controls";
import { ago, baseName, bytes, count, policyName, spent } from "../ui/format";
import { useLoad, useTick } from "../ui/hooks";
import { Icon, type IconName } from "../ui/Icon";
import { HostMark } from "../ui/runtimes";
import { Badge, Empty, Page, Section, Status } from "../ui/states";
import { agentName, newConversation, newSandbox } from "./Start";

type Use = { memory: number; cpu?: number };
const SHOWN = 25;

/** By sandbox. A processor share is that since the sample before. */
function useUsage() {
  const before = useRef({ time: 0, cpu: new Map<string, number>() });
  const measure = async () => {
    const [samples, time] = [await items(api.GET("/api/usage")), performance.now()];
    const last = before.current;
    before.current = { time, cpu: new Map(samples.map((it) => [it.sandbox, it.cpu_usec])) };
    return new Map<string, Use>(
      samples.map(({ sandbox, memory_bytes: memory, cpu_usec }) => {
        const used = Math.max(0, cpu_usec - (last.cpu.get(sandbox) ?? cpu_usec));
        return [sandbox, { memory, cpu: used / 10 / (time - last.time) }];
      }),
    );
  };
  return useLoad("", measure, useTick(2000)).value;
}

export function Home() {
  const usage = useUsage();
  const model = useLoad("", () => body(api.GET("/api/model"))).value;
  const talks = conversations.value;
  const owned = new Set(talks.filter((it) => !it.shared).map((it) => it.sandbox));
  const boxes = sandboxes.value.filter((it) => !owned.has(it.id));
  const actions = (
    <>
      <Button run={newSandbox}>New sandbox</Button>
      <Button run={newConversation} icon="plus" look="primary">
        New conversation
      </Button>
    </>
  );
  return (
    <Page title="Home" about={overview(talks, usage)} actions={actions}>
      <Waiting requests={approvals.value} />
      {!talks.length && model && <Welcome model={model.model} />}
      {talks.length > 0 && (
        <Section title="Conversations">
          <Places all={talks} usage={usage} />
        </Section>
      )}
      <Section title="Sandboxes" about="Those that belong to no conversation.">
        {boxes.length ? (
          <Places all={boxes} usage={usage} />
        ) : (
          <div class="card">
            <Empty icon="box" title="No other sandboxes" />
          </div>
        )}
      </Section>
    </Page>
  );
}

function overview(talks: Conversation[], usage?: Map<string, Use>) {
  const working = talks.filter((it) => it.status === "running" || it.status === "waiting").length;
  const running = sandboxes.value.filter((it) => it.state === "running").length;
  const memory = [...(usage?.values() ?? [])].reduce((sum, it) => sum + it.memory, 0);
  const cost = talks.reduce((sum, it) => sum + (it.usage.cost ?? 0), 0);
  const facts = [
    working && `${count(working, "agent")} at work`,
    `${count(running, "sandbox", "sandboxes")} running`,
    memory && `${bytes(memory)} in use`,
    cost && `$${cost.toFixed(2)} spent`,
  ];
  return facts.filter(Boolean).join(" · ");
}

function Welcome({ model }: { model?: string | null }) {
  const first = sandboxes.value.find((it) => it.id === server.value?.default_sandbox);
  const heading = (icon: IconName, title: string) => (
    <>
      <span class="emblem">
        <Icon name={icon} />
      </span>
      <h2>{title}</h2>
    </>
  );
  return (
    <div class="welcome">
      <div class="card padded stack">
        {heading("terminal", "Try a sandbox")}
        <p class="muted">
          A shell in which every command is judged, recorded and can be undone. It needs no model.
        </p>
        {first ? (
          <a class="button" href={to("sandboxes", first.id, "terminal")}>
            Open a terminal
          </a>
        ) : (
          <Button run={newSandbox}>Open a terminal</Button>
        )}
      </div>
      <div class="card padded stack">
        {heading(model ? "chat" : "key", model ? "Give an agent a task" : "Connect a model")}
        <p class="muted">
          {model
            ? `Watch it work with ${model}, answer its requests, and keep only what you like.`
            : "Add a key from Anthropic, OpenAI or Google, or use a local model. No sandbox can read the key."}
        </p>
        {model ? (
          <Button run={newConversation}>Describe a task</Button>
        ) : (
          <a class="button" href={to("settings", "models")}>
            Add a model key
          </a>
        )}
      </div>
    </div>
  );
}

function Places({ all, usage }: { all: (Conversation | Sandbox)[]; usage?: Map<string, Use> }) {
  const [shown, setShown] = useState(SHOWN);
  return (
    <ul class="card list places">
      {all.slice(0, shown).map((it) => {
        const isTalk = "title" in it;
        const use = usage?.get(isTalk ? it.sandbox : it.id);
        const sandbox = isTalk ? sandboxes.value.find(({ id }) => id === it.sandbox) : it;
        const facts = isTalk
          ? [agentName(it.agent), ago(it.updated_at, Date.now())]
          : [it.runtime, `${policyName(it.policy)} policy`];
        return (
          <li key={it.id}>
            <a href={to(isTalk ? "conversations" : "sandboxes", it.id)}>
              <span class="grow">
                <span class="row">
                  <strong class="clip">{isTalk ? it.title || "Untitled" : it.id}</strong>
                  {it.draft && <Badge tone="info">draft</Badge>}
                  <HostMark kind={sandbox?.runtime_kind} />
                </span>
                <span class="muted small clip">
                  {[it.workspace ? baseName(it.workspace) : "Own workspace", ...facts].join(" · ")}
                </span>
              </span>
              <span class="muted small figure use wide-only">
                {use && `${Math.round(use.cpu ?? 0)}% CPU · ${bytes(use.memory)}`}
              </span>
              <span class="small figure cost wide-only">{isTalk && spent(it.usage)}</span>
              <Status of={it} />
            </a>
          </li>
        );
      })}
      {all.length > shown && (
        <li>
          <Button run={() => setShown(all.length)} look="quiet">
            Show all {all.length}
          </Button>
        </li>
      )}
    </ul>
  );
}
