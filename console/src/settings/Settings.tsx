import { api, items, signOut } from "../api/client";
import { server } from "../state/fleet";
import { route, to } from "../state/route";
import { THEMES, theme } from "../state/theme";
import { Button, Segments } from "../ui/controls";
import { sentence, words } from "../ui/format";
import { useLoad } from "../ui/hooks";
import { HostMark } from "../ui/runtimes";
import { Await, Badge, Page, Section, Ticks } from "../ui/states";
import { Tabs } from "../ui/Tabs";
import { Keys, Secrets } from "./Credentials";
import { McpServers } from "./McpServers";
import { Models } from "./Models";

const PARTS = [
  ["models", "Models", Models],
  ["secrets", "Secrets", Secrets],
  ["mcp", "MCP servers", McpServers],
  ["runtimes", "Runtimes", Runtimes],
  ["keys", "Keys", Keys],
  ["browser", "This browser", Browser],
] as const;

export function Settings() {
  const [shown, , Part] = PARTS.find(([name]) => name === route.value.path[1]) ?? PARTS[0];
  return (
    <Page title="Settings" about={`Belljar ${server.value?.version}`}>
      <Tabs label="Settings" current={shown}>
        {PARTS.map(([name, title]) => (
          <a key={name} href={to("settings", name)} aria-current={name === shown}>
            {title}
          </a>
        ))}
      </Tabs>
      <Part />
    </Page>
  );
}

function Runtimes() {
  const { runtimes = [], components = [] } = server.value ?? {};
  const checks = useLoad("", () => items(api.GET("/api/checks")));
  return (
    <>
      <Section title="Runtimes" about="Where a sandbox can run, and what each place can do.">
        <ul class="card list">
          {runtimes.map(({ name, kind, capabilities }, at) => (
            <li key={name}>
              <span class="grow">
                <strong>{name}</strong>
                <span class="muted small block">
                  {sentence(capabilities.map(words).join(", "))}
                </span>
              </span>
              <HostMark kind={kind} />
              {at === 0 && <Badge tone="info">default</Badge>}
            </li>
          ))}
        </ul>
      </Section>
      <Section title="Checks" about="What `belljar doctor` finds on the server.">
        <div class="card">
          <Await it={checks}>
            {(all) => (
              <ul class="list">
                {all.map(({ topic, state, detail, remedy }) => (
                  <li key={topic + detail}>
                    <span class="grow">
                      <strong>{sentence(topic)}</strong>
                      <span class="muted small block">
                        <Ticks text={sentence(detail) + (remedy ? `. Remedy: ${remedy}` : "")} />
                      </span>
                    </span>
                    <Badge of={state} />
                  </li>
                ))}
              </ul>
            )}
          </Await>
        </div>
      </Section>
      <Section title="Components" about="Install one on the server with `belljar setup NAME`.">
        <ul class="card list">
          {components.map(({ name, purpose, installed }) => (
            <li key={name}>
              <span class="grow">
                <strong>{name}</strong>
                <span class="muted small block">
                  <Ticks text={sentence(purpose)} />
                </span>
              </span>
              <Badge tone={installed ? "good" : "plain"}>
                {installed ? "installed" : "not installed"}
              </Badge>
            </li>
          ))}
        </ul>
      </Section>
    </>
  );
}

function Browser() {
  return (
    <Section title="This browser">
      <ul class="card list">
        <li>
          <strong class="grow">Theme</strong>
          <Segments
            label="Theme"
            options={THEMES.map((it) => [it, sentence(it)])}
            value={theme.value}
            choose={(it) => {
              theme.value = it;
            }}
          />
        </li>
        <li>
          <span class="grow">
            <strong>Sign-in</strong>
            <span class="muted small block">
              It lasts 7 days, or until the API key is replaced.
            </span>
          </span>
          <Button run={signOut}>Sign out</Button>
        </li>
        <li>
          <a href="/docs">API reference</a>
          <a href="/console/licences.txt">Licences</a>
        </li>
      </ul>
    </Section>
  );
}
