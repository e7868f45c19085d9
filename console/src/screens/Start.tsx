// Starting a conversation, or a sandbox without an agent.

import { useState } from "preact/hooks";
import { api, body, items } from "../api/client";
import { refresh, server } from "../state/fleet";
import { go, to } from "../state/route";
import { Check, Form, Input, Select, type Values } from "../ui/controls";
import { useLoad } from "../ui/hooks";
import { closeDialog, openDialog } from "../ui/overlays";
import { runtimeHas } from "../ui/runtimes";
import { Await, Note } from "../ui/states";

const AGENTS: Record<string, string> = {
  belljar: "Belljar",
  claude: "Claude Code",
  codex: "Codex",
  gemini: "Gemini CLI",
};
export const agentName = (agent: string) => AGENTS[agent] ?? agent;

export const newConversation = () => openDialog("New conversation", <Start withAgent />);
export const newSandbox = () => openDialog("New sandbox", <Start />);

async function choices() {
  const [projects, policies, model, secrets] = await Promise.all([
    items(api.GET("/api/projects")),
    items(api.GET("/api/policies")),
    body(api.GET("/api/model")),
    items(api.GET("/api/secrets")),
  ]);
  return { projects, policies: policies.map((it) => it.name), model, secrets };
}

function Start({ withAgent }: { withAgent?: boolean }) {
  const { agents = [], runtimes = [], default_policy, projects: folder } = server.value ?? {};
  const [agent, setAgent] = useState(agents[0]);
  const [project, setProject] = useState("");
  const [runtime, setRuntime] = useState(runtimes[0]?.name);
  const submit = async (value: Values, form: HTMLFormElement) => {
    const mounts = runtimes.find((it) => it.name === runtime)?.capabilities.includes("project");
    const sandbox = {
      [mounts ? "workspace" : "upload"]: project || undefined,
      draft: mounts && !!value("draft"),
      runtime,
      image: value("image") || undefined,
      policy: value("policy"),
      secrets: new FormData(form).getAll("secret").map(String),
    };
    const start = { agent, sandbox, message: value("message") || undefined };
    const { id } = await (withAgent
      ? body(api.POST("/api/conversations", { body: start }))
      : body(api.POST("/api/sandboxes", { body: sandbox })));
    await refresh();
    go(withAgent ? "conversations" : "sandboxes", id);
  };
  return (
    <Await it={useLoad("", choices)}>
      {({ projects, policies, model, secrets }) => (
        <Form submit={submit} action="Start" cancel={closeDialog}>
          {withAgent && (
            <Input label="Task" name="message" rows={4} placeholder="What should the agent do?" />
          )}
          <div class="pair">
            <Select
              label="Project"
              options={[["", "Empty workspace"], ...projects]}
              onChange={setProject}
              hint={folder ? undefined : "Start the server with --projects to offer your folders."}
            />
            {withAgent && (
              <Select
                label="Agent"
                options={agents.map((it) => [it, agentName(it)])}
                onChange={setAgent}
                hint={agent === "belljar" ? model.model : "It is installed on first use."}
              />
            )}
            <Select
              label="Runtime"
              options={runtimes.map(({ name, kind }) => [
                name,
                kind === "host" ? `${name} (no isolation)` : name,
              ])}
              onChange={setRuntime}
            />
            {runtimeHas(runtime, "image") && (
              <Input label="Image" name="image" placeholder="The runtime's default" />
            )}
            <Select
              label="Policy"
              name="policy"
              options={[...new Set([`${default_policy}`, ...policies])]}
            />
          </div>
          {!runtimeHas(runtime, "isolation") && (
            <Note tone="bad">
              Programs on this runtime can read and change all that the server's user can.
            </Note>
          )}
          {project && runtimeHas(runtime, "drafts") && (
            <Check name="draft">Work in a draft, which changes the project only when applied</Check>
          )}
          {secrets.length > 0 && (
            <fieldset class="row wrap">
              <legend>Secrets that it may use</legend>
              {secrets.map(({ name }) => (
                <label key={name} class="check">
                  <input type="checkbox" name="secret" value={name} />
                  <code>{name}</code>
                </label>
              ))}
            </fieldset>
          )}
          {withAgent && agent === "belljar" && !model.model && (
            <Note tone="warn">
              This agent needs a model. <a href={to("settings", "models")}>Add a key</a>
            </Note>
          )}
        </Form>
      )}
    </Await>
  );
}
