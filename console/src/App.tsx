// The frame around every screen.

import type { FunctionComponent } from "preact";
import { useEffect, useErrorBoundary } from "preact/hooks";
import { messageOf } from "./api/client";
import { Approvals } from "./screens/Approvals";
import { Audit } from "./screens/Audit";
import { Automations } from "./screens/Automations";
import { Home } from "./screens/Home";
import { Policies } from "./screens/Policies";
import { newConversation } from "./screens/Start";
import { Settings } from "./settings/Settings";
import { approvals, conversations, refresh, server, trouble, watch } from "./state/fleet";
import { route, to } from "./state/route";
import { Button } from "./ui/controls";
import { count } from "./ui/format";
import { Icon, type IconName } from "./ui/Icon";
import { Overlays } from "./ui/overlays";
import { Failure, Loading, stateOf } from "./ui/states";
import { Workspace } from "./workspace/Workspace";

const SCREENS: [path: string, title: string, IconName, FunctionComponent][] = [
  ["", "Home", "home", Home],
  ["approvals", "Approvals", "inbox", Approvals],
  ["automations", "Automations", "bolt", Automations],
  ["audit", "Audit", "list", Audit],
  ["policies", "Policies", "shield", Policies],
  ["settings", "Settings", "sliders", Settings],
];
const RECENT = 12;

export function App() {
  useEffect(() => {
    const left = new AbortController();
    watch(left.signal);
    return () => left.abort();
  }, []);
  const [first = "", id] = route.value.path;
  const isWorkspace = first === "conversations" || first === "sandboxes";
  const [, screenTitle, , Screen = Home] = SCREENS.find(([path]) => path === first) ?? [];
  const talk = conversations.value.find((it) => isWorkspace && it.id === id);
  const title = (isWorkspace ? talk?.title || id : screenTitle) ?? "Home";
  const waiting = approvals.value.length;
  useEffect(() => {
    document.title = `${waiting ? `(${waiting}) ` : ""}${title} · Belljar`;
  }, [title, waiting]);

  return (
    <div class="app">
      <span class="on-focus skip">
        <Button run={() => document.querySelector("main")?.focus()}>Skip to the content</Button>
      </span>
      <nav class="sidebar" aria-label="Main">
        <span class="brand">
          <Icon name="jar" />
          Belljar
        </span>
        <div class="screens">
          {SCREENS.map(([path, title, icon]) => (
            <a key={path} href={to(path)} aria-current={path === first && "page"}>
              <Icon name={icon} />
              <span class="grow">{title}</span>
              {path === "approvals" && waiting > 0 && <span class="tag">{waiting}</span>}
            </a>
          ))}
        </div>
        <div class="recent">
          <div class="row">
            <span class="grow muted small">Conversations</span>
            <Button run={newConversation} icon="plus" label="Start a conversation" />
          </div>
          {conversations.value.slice(0, RECENT).map((it) => (
            <a key={it.id} href={to("conversations", it.id)} aria-current={it === talk && "page"}>
              <span class={`dot ${stateOf(it)[0]}`} role="img" aria-label={stateOf(it)[1]} />
              <span class="clip">{it.title || "Untitled"}</span>
            </a>
          ))}
        </div>
      </nav>
      <main tabIndex={-1}>
        {server.value && trouble.value && (
          <p class="offline" role="alert">
            <span class="dot warn" />
            Reconnecting. What you see may be out of date.
          </p>
        )}
        {server.value?.keyless && (
          <p class="offline">
            <span class="dot warn" />
            Keyless: whoever reaches this port can use the default sandbox.
          </p>
        )}
        {server.value ? (
          <Guarded key={isWorkspace ? id : first} Screen={isWorkspace ? Workspace : Screen} />
        ) : trouble.value ? (
          <Failure error={trouble.value} retry={refresh} />
        ) : (
          <Loading />
        )}
        <span class="unseen" role="status">
          {waiting > 0 && `${count(waiting, "request waits", "requests wait")} for approval`}
        </span>
        <Overlays />
      </main>
    </div>
  );
}

/** A screen that fails leaves the others within reach. */
function Guarded({ Screen }: { Screen: FunctionComponent }) {
  const [error, retry] = useErrorBoundary(reportError);
  return error ? <Failure error={messageOf(error)} retry={retry} /> : <Screen />;
}
