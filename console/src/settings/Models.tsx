import { useState } from "preact/hooks";
import { api, body, type ReplyOf, withName } from "../api/client";
import { Form, Input, Select, type Values } from "../ui/controls";
import { sentence } from "../ui/format";
import { useLoad } from "../ui/hooks";
import { toast } from "../ui/overlays";
import { Await, Note, Section } from "../ui/states";

const PROVIDERS = [
  { id: "anthropic", title: "Anthropic", secret: "ANTHROPIC_API_KEY" },
  { id: "openai", title: "OpenAI", secret: "OPENAI_API_KEY" },
  { id: "gemini", title: "Google Gemini", secret: "GEMINI_API_KEY" },
  { id: "ollama", title: "Ollama, on the server's machine" },
  { id: "compatible", title: "A server with OpenAI's API", secret: "BELLJAR_MODEL_KEY" },
];

export function Models() {
  const model = useLoad("", () => body(api.GET("/api/model")));
  return (
    <Section title="Model" about="For new conversations with Belljar's own agent.">
      <Await it={model}>
        {(it) => (
          <div class="card padded stack slim">
            {it.model ? (
              <Note tone="good">{`New conversations use \`${it.model}\`.`}</Note>
            ) : (
              <Note>{it.chosen ? sentence(it.problem ?? "") : "No model is connected yet."}</Note>
            )}
            {it.fixed_by ? (
              <p class="muted">
                The server's <code>{it.fixed_by}</code> decides this. Unset it to choose here.
              </p>
            ) : (
              <Choice current={it} reload={model.reload} />
            )}
          </div>
        )}
      </Await>
    </Section>
  );
}

function Choice({
  current,
  reload,
}: {
  current: ReplyOf<"settings.model">;
  reload: () => unknown;
}) {
  const [prefix = "anthropic", ...rest] = (current.chosen ?? current.model)?.split("/") ?? [];
  const first = current.url ? "compatible" : prefix;
  const [id, setId] = useState(first);
  const { secret } = PROVIDERS.find((it) => it.id === id) ?? {};
  const isOwn = id === "compatible";
  const submit = async (value: Values, form: HTMLFormElement) => {
    const url = value("url") || undefined;
    const model = `${isOwn ? "openai" : id}/${value("model")}`;
    await api.PUT("/api/model", { body: { model, url } });
    if (secret && value("key")) {
      const stored = { value: value("key"), hosts: url ? [new URL(url).origin] : [] };
      await api.PUT("/api/secrets/{name}", { ...withName(secret), body: stored });
      (form.elements.namedItem("key") as HTMLInputElement).value = "";
    }
    await reload();
    toast("Saved.");
  };
  return (
    <Form submit={submit} action="Save">
      <Select
        label="Provider"
        options={PROVIDERS.map((it) => [it.id, it.title])}
        initial={first}
        onChange={setId}
      />
      {isOwn && (
        <Input
          label="Address"
          name="url"
          mono
          required
          initial={current.url}
          placeholder="http://localhost:8000/v1"
        />
      )}
      {secret && (
        <Input
          label="API key"
          name="key"
          type="password"
          hint={`Stored encrypted as ${secret}. Leave it empty to keep the present one.`}
        />
      )}
      <Input
        key={id}
        label="Model name"
        name="model"
        mono
        required
        initial={id === first && rest.length ? rest.join("/") : current.defaults[id]}
      />
    </Form>
  );
}
