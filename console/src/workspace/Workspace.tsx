// A conversation beside its sandbox's tabs, or a sandbox alone.

import type { FunctionComponent } from "preact";
import { conversations, sandboxes } from "../state/fleet";
import { route, to } from "../state/route";
import { useLog } from "../state/useLog";
import { Button } from "../ui/controls";
import { isNarrow, useModule } from "../ui/hooks";
import { Icon, type IconName } from "../ui/Icon";
import { Await, Empty } from "../ui/states";
import { Tabs } from "../ui/Tabs";
import { Changes } from "./Changes";
import { Chat, Requests } from "./Chat";
import { Files } from "./Files";
import { Browser, Editor, Previews } from "./Frames";
import { Header } from "./Header";
import { type Place, resume, stopping } from "./place";
import { Timeline } from "./Timeline";

type Tab = { name: string; icon: IconName; Pane: FunctionComponent<Place>; wakes?: boolean };

const CHAT: Tab = { name: "Chat", icon: "chat", Pane: Chat };
const TERMINAL: Tab = { name: "Terminal", icon: "terminal", Pane: Terminal, wakes: true };
const TIMELINE: Tab = { name: "Timeline", icon: "clock", Pane: Timeline };
const TABS: Tab[] = [
  TERMINAL,
  TIMELINE,
  { name: "Changes", icon: "diff", Pane: Changes },
  { name: "Files", icon: "folder", Pane: Files, wakes: true },
  { name: "Browser", icon: "globe", Pane: Browser, wakes: true },
  { name: "Previews", icon: "window", Pane: Previews, wakes: true },
  { name: "Editor", icon: "code", Pane: Editor, wakes: true },
];

function Terminal(place: Place) {
  return (
    <Await it={useModule(() => import("./Terminal"))}>{(it) => <it.default {...place} />}</Await>
  );
}

export function Workspace() {
  const [kind = "", name = "", wanted] = route.value.path;
  const conversation =
    kind === "conversations" ? conversations.value.find((it) => it.id === name) : undefined;
  const id = conversation?.sandbox ?? name;
  const sandbox = sandboxes.value.find((it) => it.id === id);
  const feed = conversation
    ? `/api/conversations/${conversation.id}/events?follow=true`
    : sandbox && `/api/events?follow=true&limit=1000&sandbox=${sandbox.id}`;
  const { whole, shown } = useLog(feed, id);

  if (!feed) {
    const home = (
      <a class="button" href={to()}>
        Go home
      </a>
    );
    return (
      <Empty icon="search" title="This is no longer here" action={home}>
        It may have been deleted. Its events are still in the audit log.
      </Empty>
    );
  }
  const place = { id, sandbox, conversation, log: whole };
  const tabs = conversation && isNarrow.value ? [CHAT, ...TABS] : TABS;
  // Other agents run their commands in no shell that could be watched.
  const usual = conversation && conversation.agent !== "belljar" ? TIMELINE : TERMINAL;
  const tab =
    tabs.find((it) => it.name.toLowerCase() === wanted) ?? (tabs.includes(CHAT) ? CHAT : usual);
  const isSplit = conversation && !isNarrow.value;
  return (
    <div class="workspace">
      <Header {...place} />
      <div class={isSplit ? "split" : "fill"}>
        {isSplit && <Chat {...place} log={shown} />}
        <section class="panes" aria-label="Sandbox">
          <Tabs label="Views" current={tab.name}>
            {tabs.map((it) => (
              <a
                key={it.name}
                href={to(kind, name, it.name.toLowerCase())}
                aria-current={it === tab}
              >
                <Icon name={it.icon} />
                {it.name}
              </a>
            ))}
          </Tabs>
          {tab.wakes && (sandbox?.state !== "running" || stopping.value === id) ? (
            <Stopped {...place} />
          ) : (
            <tab.Pane {...place} log={tab === CHAT || tab === TIMELINE ? shown : whole} />
          )}
          {!isSplit && tab !== CHAT && <Requests sandbox={id} isBrief={isNarrow.value} />}
        </section>
      </div>
    </div>
  );
}

/** Merely looking at a sandbox must not start it. */
function Stopped({ id, sandbox }: Place) {
  const action = sandbox && (
    <Button run={() => resume(id)} icon="play" look="primary">
      Resume the sandbox
    </Button>
  );
  return (
    <Empty icon="pause" title="The sandbox is not running" action={action}>
      {sandbox ? "Its files and packages are kept." : "The next message starts it again."}
    </Empty>
  );
}
