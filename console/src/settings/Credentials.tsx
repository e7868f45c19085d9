// Secrets that sandboxes use, and keys that reach a sandbox.

import { useState } from "preact/hooks";
import { api, body, items, type Schema, withId, withName } from "../api/client";
import { conversationIn, sandboxes } from "../state/fleet";
import { confirm } from "../ui/confirm";
import { Button, Form, Input, Select, type Values } from "../ui/controls";
import { moment } from "../ui/format";
import { useLoad } from "../ui/hooks";
import { closeDialog, openDialog } from "../ui/overlays";
import { Await, Empty, Note, Section } from "../ui/states";

const listed = (text: string) => text.split(/[\s,]+/).filter(Boolean);

export function Secrets() {
  const secrets = useLoad("", () => items(api.GET("/api/secrets")));
  const edit = (old?: Schema["SecretInfo"]) => {
    const submit = async (value: Values) => {
      const secret = { value: value("value"), hosts: listed(value("hosts")) };
      await api.PUT("/api/secrets/{name}", {
        ...withName(old?.name ?? value("name")),
        body: secret,
      });
      await secrets.reload();
      closeDialog();
    };
    openDialog(
      old ? `Replace ${old.name}` : "Add a secret",
      <Form submit={submit} action="Save" cancel={closeDialog}>
        {!old && <Input label="Name" name="name" mono required placeholder="GITHUB_TOKEN" />}
        <Input
          label="Value"
          name="value"
          type="password"
          required
          hint="It is never shown again."
        />
        <Input
          label="Hosts that may receive it"
          name="hosts"
          mono
          initial={old?.hosts.join(", ")}
          placeholder="api.example.com, *.example.org"
          hint="Well-known names, such as GITHUB_TOKEN, need none."
        />
      </Form>,
    );
  };
  const remove = (name: string) =>
    confirm(`Remove ${name}?`, {
      text: "Running sandboxes lose it at once.",
      action: "Remove",
      run: () => api.DELETE("/api/secrets/{name}", withName(name)).then(secrets.reload),
    });
  return (
    <Section
      title="Secrets"
      about="A sandbox gets a placeholder. The value is added to its requests as they leave."
      actions={
        <Button run={() => edit()} icon="plus">
          Add a secret
        </Button>
      }
    >
      <div class="card">
        <Await it={secrets}>
          {(all) =>
            all.length ? (
              <ul class="list">
                {all.map((it) => (
                  <li key={it.name}>
                    <span class="grow">
                      <code>{it.name}</code>
                      <span class="muted small clip">{it.hosts.join(", ")}</span>
                    </span>
                    <Button run={() => edit(it)}>Replace</Button>
                    <Button run={() => remove(it.name)} icon="trash" label={`Remove ${it.name}`} />
                  </li>
                ))}
              </ul>
            ) : (
              <Empty icon="key" title="No secrets">
                Let an agent push to GitHub or call an API without ever seeing the token.
              </Empty>
            )
          }
        </Await>
      </div>
    </Section>
  );
}

export function Keys() {
  const [id, setId] = useState(sandboxes.value[0]?.id ?? "");
  const [made, setMade] = useState<{ sandbox: string; key: string }>();
  const keys = useLoad(id, async () =>
    id ? items(api.GET("/api/sandboxes/{id}/keys", withId(id))) : [],
  );
  const create = async () => {
    setMade(await body(api.POST("/api/sandboxes/{id}/keys", { ...withId(id), body: {} })));
    await keys.reload();
  };
  const revoke = (key_id: string) =>
    confirm(`Revoke key ${key_id}?`, {
      text: "Whatever uses it loses access, and so do its tickets.",
      action: "Revoke",
      run: async () => {
        await api.DELETE("/api/sandboxes/{id}/keys/{key_id}", { params: { path: { id, key_id } } });
        setMade(undefined);
        await keys.reload();
      },
    });
  return (
    <Section title="Keys" about="A scoped key reaches one sandbox, and can approve nothing.">
      <div class="row bottom">
        <Select
          label="Sandbox"
          options={sandboxes.value.map(({ id }) => [id, conversationIn(id)?.title || id])}
          onChange={setId}
        />
        <Button run={create} icon="plus" disabled={!id}>
          Make a key
        </Button>
      </div>
      {made?.sandbox === id && (
        <Note tone="good">
          Copy it now; it is not shown again. Its base URL is{" "}
          <code>{`${location.origin}/s/${id}`}</code>
          <code class="block whole">{made.key}</code>
        </Note>
      )}
      <div class="card">
        <Await it={keys}>
          {(all) =>
            all.length ? (
              <ul class="list">
                {all.map((it) => (
                  <li key={it.id}>
                    <code class="grow">{it.id}</code>
                    <span class="muted small">{moment(it.created_at)}</span>
                    <Button run={() => revoke(it.id)}>Revoke</Button>
                  </li>
                ))}
              </ul>
            ) : (
              <Empty icon="key" title="This sandbox has no keys">
                Give one to an SDK or MCP client in place of the server's own key.
              </Empty>
            )
          }
        </Await>
      </div>
    </Section>
  );
}
