import { useState } from "preact/hooks";
import { api, body, items, type Schema, withId } from "../api/client";
import { go, route, to } from "../state/route";
import { confirm } from "../ui/confirm";
import { Button, Form, Input, type Values } from "../ui/controls";
import { ago, duration, moment, sentence, spent, visible } from "../ui/format";
import { useLoad, useTick } from "../ui/hooks";
import { closeDialog, openDialog } from "../ui/overlays";
import { Await, Badge, Empty, Note, Page, Section, type Tone } from "../ui/states";

type Automation = Schema["Automation"];
type Run = Schema["AutomationRun"];
type Reload = () => unknown;

const EXAMPLE = `description: Runs the tests each night
trigger:
  source: cron
  schedule: "0 3 * * *"
prompt: |
  Run the tests, and explain any failure.
budget: { steps: 50, time: 30m }
`;
const TONES: Record<Run["status"], Tone> = {
  queued: "plain",
  running: "info",
  waiting: "warn",
  succeeded: "good",
  failed: "bad",
  skipped: "plain",
  cancelled: "plain",
};

function when({ definition: { trigger }, next_run, hook }: Automation) {
  const facts = [sentence(trigger.source), trigger.schedule, `${trigger.events ?? ""}`, hook];
  return [...facts, next_run && `next ${moment(next_run)}`].filter(Boolean).join(" · ");
}

function edit(reload: Reload, old?: Automation) {
  const submit = async (value: Values) => {
    const name = old?.name ?? value("name");
    const taken = await items(api.GET("/api/automations"));
    if (!old && taken.some((it) => it.name === name)) throw new Error("that name is taken");
    await api.PUT("/api/automations/{id}", {
      ...withId(name),
      headers: { "Content-Type": "application/yaml" },
      body: `${value("text")}\n` as never,
      bodySerializer: String,
    });
    await reload();
    closeDialog();
    go("automations", name);
  };
  openDialog(
    old ? `Edit ${old.name}` : "New automation",
    <Form submit={submit} action="Save" cancel={closeDialog}>
      {!old && <Input label="Name" name="name" required mono placeholder="nightly-tests" />}
      <Input
        label="Definition"
        name="text"
        rows={14}
        mono
        initial={old ? (old.text ?? JSON.stringify(old.definition, null, 2)) : EXAMPLE}
        hint="YAML. The source is github, slack, linear, webhook, cron or manual."
      />
    </Form>,
  );
}

export function Automations() {
  const name = route.value.path[1];
  // Runs are not in the log, so nothing announces them.
  const tick = useTick(2000);
  const all = useLoad("", () => items(api.GET("/api/automations")), tick);
  const one = all.value?.find((it) => it.name === name);
  if (one) return <One it={one} tick={tick} reload={all.reload} />;
  const create = (
    <Button run={() => edit(all.reload)} icon="plus" look="primary">
      New automation
    </Button>
  );
  return (
    <Page
      title="Automations"
      about="Agents and commands that start by themselves."
      actions={create}
    >
      <div class="card">
        <Await it={all}>
          {(automations) =>
            automations.length ? (
              <ul class="list places">
                {automations.map((it) => (
                  <li key={it.name}>
                    <a href={to("automations", it.name)}>
                      <span class="grow">
                        <strong>{it.name}</strong>
                        <span class="muted small clip">{when(it)}</span>
                      </span>
                      {it.definition.enabled === false && <Badge>off</Badge>}
                      {it.warnings.length > 0 && <Badge tone="warn">needs attention</Badge>}
                      {it.last_run && (
                        <Badge tone={TONES[it.last_run.status]}>{it.last_run.status}</Badge>
                      )}
                    </a>
                  </li>
                ))}
              </ul>
            ) : (
              <Empty icon="bolt" title="No automations">
                Review each pull request, answer in Slack, or run the tests every night.
              </Empty>
            )
          }
        </Await>
      </div>
      {!!all.value?.length && <Runs tick={tick} />}
    </Page>
  );
}

function One({ it, tick, reload }: { it: Automation; tick: number; reload: Reload }) {
  const [started, setStarted] = useState(0);
  const start = async (value: Values) => {
    const sample = { text: value("text") || undefined };
    await api.POST("/api/automations/{id}/runs", { ...withId(it.name), body: sample });
    setStarted(started + 1);
    closeDialog();
  };
  const starter = (
    <Form submit={start} action="Start" cancel={closeDialog}>
      <Input label="Text" name="text" rows={3} hint="Optional. It becomes {{ text }}." />
    </Form>
  );
  const remove = () =>
    confirm(`Delete ${it.name}?`, {
      text: "Its runs are cancelled, and their history stays.",
      action: "Delete",
      run: () => api.DELETE("/api/automations/{id}", withId(it.name)).then(reload),
    });
  const actions = (
    <>
      <Button run={remove} icon="trash" label="Delete this automation" />
      <Button run={() => edit(reload, it)}>Edit</Button>
      <Button run={() => openDialog(`Run ${it.name}`, starter)} icon="play" look="primary">
        Run now
      </Button>
    </>
  );
  return (
    <Page title={it.name} about={when(it)} actions={actions}>
      {it.definition.description && <p>{it.definition.description}</p>}
      {it.warnings.map((warning) => (
        <Note key={warning} tone="warn">
          {sentence(warning)}
        </Note>
      ))}
      <Runs automation={it.name} tick={tick + started} />
      <Section title="Definition">
        <pre class="card padded">{it.text ?? JSON.stringify(it.definition, null, 2)}</pre>
      </Section>
    </Page>
  );
}

function Runs({ automation, tick }: { automation?: string; tick: number }) {
  const [limit, setLimit] = useState(20);
  const load = () => body(api.GET("/api/runs", { params: { query: { automation, limit } } }));
  const runs = useLoad(automation ?? "", load, `${tick} ${limit}`);
  return (
    <Section title="Runs">
      <div class="card events">
        <Await it={runs}>
          {({ items, next }) => (
            <>
              {items.map((run) => (
                <RunLine key={run.id} run={run} reload={runs.reload} />
              ))}
              {!items.length && <Empty icon="clock" title="No runs yet" />}
              {next && limit < 1000 && (
                <Button run={() => setLimit(Math.min(1000, limit * 4))} look="quiet">
                  Show older runs
                </Button>
              )}
            </>
          )}
        </Await>
      </div>
    </Section>
  );
}

function RunLine({ run, reload }: { run: Run; reload: Reload }) {
  const { status, started_at, ended_at, conversation, sandbox } = run;
  const cancel = () => api.POST("/api/runs/{id}/cancel", withId(run.id)).then(reload);
  const links = [run.url ?? "", ...run.posted].filter((it) => /^https?:\/\//.test(it));
  const facts = [
    run.usage.steps > 0 && spent(run.usage),
    started_at && ended_at && duration(+new Date(ended_at) - +new Date(started_at)),
    ago(run.created_at, Date.now()),
  ];
  return (
    <details class="run">
      <summary>
        <Badge tone={TONES[status]}>{status}</Badge>
        <span class="grow clip">
          <strong>{run.automation}</strong>{" "}
          <span class="muted">{visible(run.title || run.event)}</span>
        </span>
        <span class="muted small figure">{facts.filter(Boolean).join(" · ")}</span>
      </summary>
      <div class="stack">
        {run.error && <Note tone="warn">{sentence(run.error)}</Note>}
        {run.answer && (
          <pre class="output" tabIndex={0}>
            {run.answer}
          </pre>
        )}
        <div class="row wrap small">
          {run.approval && <a href={to("approvals", run.approval)}>Answer its request</a>}
          {conversation && <a href={to("conversations", conversation)}>Open the conversation</a>}
          {sandbox && <a href={`${to("audit")}?sandbox=${sandbox}`}>Its audit log</a>}
          {links.map((href) => (
            <a key={href} href={href} target="_blank" rel="noreferrer" class="clip">
              {href}
            </a>
          ))}
          {!ended_at && <Button run={cancel}>Cancel the run</Button>}
        </div>
      </div>
    </details>
  );
}
