import { useState } from "preact/hooks";
import { api, body, type Event } from "../api/client";
import { conversationIn, sandboxes } from "../state/fleet";
import { route } from "../state/route";
import { Button, download, Input, Select } from "../ui/controls";
import { moment, summary, verdictOf, visible } from "../ui/format";
import { useLoad, useSettled } from "../ui/hooks";
import { Await, Badge, Empty, Page } from "../ui/states";

type Filter = Partial<Record<"text" | "kind" | "verdict" | "sandbox" | "since" | "until", string>>;

const KINDS: Event["kind"][] = [
  "action",
  "result",
  "process",
  "input",
  "changes",
  "approval",
  "connection",
  "lookup",
  "secret",
  "conversation",
  "sandbox",
  "policy",
  "notice",
];

const read = (query: Filter & { after?: number; limit?: number; order?: "desc" }) =>
  body(api.GET("/api/events", { params: { query } }));

async function exportAll(filter: Filter) {
  const parts = [];
  for (let after: number | undefined = 0; after !== undefined; ) {
    const { items, next } = await read({ ...filter, after, limit: 1000 });
    parts.push(new Blob(items.map((it) => `${JSON.stringify(it)}\n`)));
    after = next ? Number(next) : undefined;
  }
  download(new Blob(parts), "belljar-audit.jsonl");
}

export function Audit() {
  const [typed, setTyped] = useState<Filter>({
    sandbox: route.value.query.get("sandbox") ?? undefined,
  });
  const filter = useSettled(typed, 200);
  const set = (name: keyof Filter) => (value: string) =>
    setTyped((old) => ({ ...old, [name]: value || undefined }));
  const setTime = (name: keyof Filter) => (value: string) =>
    set(name)(value && new Date(value).toISOString());
  const key = JSON.stringify(filter);
  const found = useLoad(key, () => read({ ...filter, order: "desc" }));
  const places = sandboxes.value.map(({ id }) => [id, conversationIn(id)?.title || id] as const);
  const actions = (
    <>
      <Button run={found.reload} icon="reload" label="Look again" />
      <Button run={() => exportAll(typed)} icon="download">
        Export
      </Button>
    </>
  );
  return (
    <Page
      title="Audit"
      about="Everything that was recorded, with secrets redacted."
      actions={actions}
    >
      <search class="filters">
        <Input label="Search" placeholder="Any text" onInput={set("text")} />
        <Select
          label="Sandbox"
          options={[["", "All"], ...places]}
          initial={typed.sandbox}
          onChange={set("sandbox")}
        />
        <Select label="Kind" options={[["", "All"], ...KINDS]} onChange={set("kind")} />
        <Select
          label="Verdict"
          options={[["", "Any"], ["ask,deny", "Stopped"], "allow", "defer", "ask", "deny"]}
          onChange={set("verdict")}
        />
        <Input label="From" type="datetime-local" onInput={setTime("since")} />
        <Input label="To" type="datetime-local" onInput={setTime("until")} />
      </search>
      <div class="card">
        <Await it={found}>
          {(page) => <Found key={`${key}${page.items[0]?.seq}`} first={page} filter={filter} />}
        </Await>
      </div>
    </Page>
  );
}

function Found({ first, filter }: { first: Awaited<ReturnType<typeof read>>; filter: Filter }) {
  const [{ items, next }, setPage] = useState(first);
  const more = async () => {
    const page = await read({ ...filter, order: "desc", after: Number(next) });
    setPage({ ...page, items: [...items, ...page.items] });
  };
  if (!items.length && !next) {
    return (
      <Empty icon="search" title="No events match">
        Try fewer filters. Redacted values never match.
      </Empty>
    );
  }
  return (
    <div class="events">
      {items.map((event) => (
        <Line key={event.seq} event={event} />
      ))}
      {next && (
        <Button run={more} look="quiet">
          Show older events
        </Button>
      )}
    </div>
  );
}

function Line({ event }: { event: Event }) {
  const [isOpen, setOpen] = useState(false);
  const verdict = verdictOf(event);
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <time class="muted small figure">{moment(event.time)}</time>
        <span class="kind small">{event.kind}</span>
        <code class="grow clip">{summary(event)}</code>
        {verdict && <Badge of={verdict} />}
        <span class="muted small clip place wide-only">{event.sandbox}</span>
      </summary>
      {isOpen && (
        <pre class="output" tabIndex={0}>
          {visible(JSON.stringify(event, null, 2))}
        </pre>
      )}
    </details>
  );
}
