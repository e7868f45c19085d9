import { useState } from "preact/hooks";
import { api, body, inSandbox, items, type Schema, withName } from "../api/client";
import { server } from "../state/fleet";
import { confirm } from "../ui/confirm";
import { Button, Form, Input, Segments, type Values } from "../ui/controls";
import { count } from "../ui/format";
import { useLoad } from "../ui/hooks";
import { closeDialog, openDialog } from "../ui/overlays";
import { Await, Badge, Empty, Section } from "../ui/states";

const lines = (text: string) => text.split("\n").flatMap((line) => line.trim() || []);

function pairs(text: string, separator: string) {
  const entries = lines(text).map((line, index) => {
    const at = line.indexOf(separator);
    if (at < 1) throw new Error(`line ${index + 1} is not NAME${separator}VALUE`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
  return Object.fromEntries(entries);
}

export function McpServers() {
  const servers = useLoad("", () => items(api.GET("/api/mcp-servers")));
  const [states, setStates] = useState<Schema["McpStatus"][]>([]);
  const test = async () => {
    const where = inSandbox(server.value?.default_sandbox ?? "");
    setStates((await body(api.POST("/v1/mcp/reload", where))).data);
  };
  const remove = (name: string) =>
    confirm(`Remove ${name}?`, {
      text: "Its entry is taken out of mcp.json.",
      action: "Remove",
      run: () => api.DELETE("/api/mcp-servers/{name}", withName(name)).then(servers.reload),
    });
  const taken = servers.value?.map((it) => it.name) ?? [];
  const add = () => openDialog("Add an MCP server", <Add taken={taken} done={servers.reload} />);
  return (
    <Section
      title="MCP servers"
      about="Their tools are offered in every sandbox, and each call is judged and recorded."
      actions={
        <Button run={add} icon="plus">
          Add a server
        </Button>
      }
    >
      <div class="card">
        <Await it={servers}>
          {(all) =>
            all.length ? (
              <ul class="list">
                {all.map(({ name, command, host, disabled }) => {
                  const it = states.find((state) => state.name === name);
                  return (
                    <li key={name}>
                      <span class="grow">
                        <strong>{name}</strong>
                        <span class="muted small block">{it?.problem ?? command ?? host}</span>
                      </span>
                      {disabled && <Badge>disabled</Badge>}
                      {it && (
                        <Badge of={it.state}>
                          {it.state === "ready" ? count(it.tools.length, "tool") : it.state}
                        </Badge>
                      )}
                      <Button run={() => remove(name)} icon="trash" label={`Remove ${name}`} />
                    </li>
                  );
                })}
                <li>
                  <Button run={test} icon="play">
                    Try them in the default sandbox
                  </Button>
                </li>
              </ul>
            ) : (
              <Empty icon="bolt" title="No MCP servers">
                Add a program that runs in the sandbox, or a remote server.
              </Empty>
            )
          }
        </Await>
      </div>
    </Section>
  );
}

function Add({ taken, done }: { taken: string[]; done: () => unknown }) {
  const [kind, setKind] = useState("command");
  const submit = async (value: Values) => {
    if (taken.includes(value("name"))) throw new Error("that name is taken");
    const entry =
      kind === "url"
        ? { url: value("url"), headers: pairs(value("headers"), ":") }
        : { command: value("command"), args: lines(value("args")), env: pairs(value("env"), "=") };
    await api.PUT("/api/mcp-servers/{name}", { ...withName(value("name")), body: entry });
    await done();
    closeDialog();
  };
  return (
    <Form submit={submit} action="Add" cancel={closeDialog}>
      <Input label="Name" name="name" required />
      <Segments
        label="Kind"
        options={[
          ["command", "Program"],
          ["url", "Remote"],
        ]}
        value={kind}
        choose={setKind}
      />
      {kind === "url" ? (
        <div key="url" class="form">
          <Input label="Address" name="url" mono required placeholder="https://example.com/mcp" />
          <Input
            label="Headers"
            name="headers"
            mono
            rows={2}
            hint="NAME: VALUE, one on a line. They never enter a sandbox."
          />
        </div>
      ) : (
        <div key="command" class="form">
          <Input label="Program" name="command" mono required placeholder="npx" />
          <Input label="Arguments" name="args" mono rows={2} hint="One on a line." />
          <Input
            label="Variables"
            name="env"
            mono
            rows={2}
            hint="NAME=VALUE, one on a line. The sandbox can read them."
          />
        </div>
      )}
    </Form>
  );
}
