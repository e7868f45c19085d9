import { useState } from "preact/hooks";
import { api, body, items, type Schema, withName } from "../api/client";
import { server } from "../state/fleet";
import { go, route, to } from "../state/route";
import { confirm } from "../ui/confirm";
import { Button, Form, Input, type Values } from "../ui/controls";
import { sentence } from "../ui/format";
import { useLoad, useSettled } from "../ui/hooks";
import { Judged } from "../ui/Judged";
import { closeDialog, openDialog, toast } from "../ui/overlays";
import { Await, Badge, Note, Page } from "../ui/states";
import { Tabs } from "../ui/Tabs";

const MEANINGS = {
  allow: "It would run.",
  defer: "It would start, and each of its processes would be judged.",
  ask: "It would wait for approval.",
  deny: "It would be refused.",
};
const template = (base: string) => `extends: ${base}
# The first rule that matches decides. Those of ${base} follow yours.
rules:
  - name: ask-before-push
    match: { command: git push }
    action: ask
`;
/** Edits that are not saved yet, by policy. They outlast a look at another screen. */
const edits = new Map<string, string>();
addEventListener("beforeunload", (event) => edits.size && event.preventDefault());

const save = (name: string, text: string) =>
  api.PUT("/api/policies/{name}", { ...withName(name), body: { text } });

export function Policies() {
  const all = useLoad("", () => items(api.GET("/api/policies")));
  const [command, setCommand] = useState("git push --force origin main");
  const name = route.value.path[1] ?? server.value?.default_policy;
  const policy = all.value?.find((it) => it.name === name) ?? all.value?.[0];
  const create = async (value: Values) => {
    if (all.value?.some((it) => it.name === value("name"))) throw new Error("that name is taken");
    await save(value("name"), policy?.built_in ? template(policy.name) : (policy?.text ?? ""));
    await all.reload();
    go("policies", value("name"));
  };
  const form = (
    <Form submit={create} action="Create" cancel={closeDialog}>
      <Input label="Name" name="name" required mono hint={`It starts from ${policy?.name}.`} />
    </Form>
  );
  const actions = (
    <Button run={() => openDialog("New policy", form)} icon="plus" look="primary">
      New policy
    </Button>
  );
  return (
    <Page
      title="Policies"
      about="What runs, what asks first, and what is refused."
      actions={actions}
    >
      <Await it={all}>
        {(policies) => (
          <>
            <Tabs label="Policies" current={policy?.name}>
              {policies.map((it) => (
                <a key={it.name} href={to("policies", it.name)} aria-current={it === policy}>
                  {it.name}
                  {it.name === server.value?.default_policy && <Badge>default</Badge>}
                </a>
              ))}
            </Tabs>
            {policy && (
              <Editor key={policy.name} {...{ policy, command, setCommand }} reload={all.reload} />
            )}
          </>
        )}
      </Await>
    </Page>
  );
}

type EditorProps = {
  policy: Schema["PolicyInfo"];
  command: string;
  setCommand: (command: string) => void;
  reload: () => unknown;
};

function Editor({ policy, command, setCommand, reload }: EditorProps) {
  const { name, built_in } = policy;
  const [text, setText] = useState(edits.get(name) ?? policy.text);
  const edit = (value: string) => {
    if (value === policy.text) edits.delete(name);
    else edits.set(name, value);
    setText(value);
  };
  const trial = { command, ...(built_in ? { policy: name } : { text }) };
  const judge = () => body(api.POST("/api/verdicts", { body: trial }));
  const { value: judgement, error } = useLoad("", judge, useSettled(JSON.stringify(trial), 120));
  const store = async () => {
    await save(name, text);
    edits.delete(name);
    await reload();
    toast(`Saved ${name}. It applies from the next action.`);
  };
  const remove = () =>
    confirm(`Delete ${name}?`, {
      text: "Its file is removed.",
      action: "Delete",
      run: async () => {
        await api.DELETE("/api/policies/{name}", withName(name));
        edits.delete(name);
        await reload();
      },
    });
  return (
    <div class="policy">
      <div class="card">
        <div class="toolbar">
          <span class="grow muted small">
            {built_in ? "Built in. Make a new policy to extend it." : `policies/${name}.yaml`}
          </span>
          {!built_in && <Button run={remove} icon="trash" label="Delete this policy" />}
          {!built_in && (
            <Button run={store} look="primary" disabled={text === policy.text}>
              Save
            </Button>
          )}
        </div>
        <textarea
          class="source mono"
          aria-label="The policy, as YAML"
          readOnly={built_in}
          spellcheck={false}
          autocapitalize="off"
          value={text}
          onInput={({ currentTarget }) => edit(currentTarget.value)}
        />
      </div>
      <div class="card padded stack">
        <Input
          label="Try a command"
          hint="Nothing runs. The text beside it is used, saved or not."
          rows={2}
          mono
          initial={command}
          onInput={setCommand}
        />
        <div class="stack" role="status" aria-label="Verdict">
          {error && (
            <Note tone="bad">
              <pre>{sentence(error.replace(/^text: /, ""))}</pre>
            </Note>
          )}
          {judgement && command.trim() && (
            <>
              <p class="row wrap">
                <Badge of={judgement.verdict} />
                <strong>{MEANINGS[judgement.verdict]}</strong>
              </p>
              <Judged judgement={judgement} subject={command.trim()} />
            </>
          )}
        </div>
      </div>
    </div>
  );
}
