// The tabs that show a page: the sandbox's screen, its web servers and its editors. A sandbox's own
// pages are on host names of their own, and cannot navigate this one.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { api, body, inSandbox, ticketed } from "../api/client";
import { hasComponent } from "../state/fleet";
import { Button, Segments } from "../ui/controls";
import { useLoad, useTick } from "../ui/hooks";
import type { IconName } from "../ui/Icon";
import { Await, Empty } from "../ui/states";
import type { Place } from "./place";

const ALLOWED =
  "allow-scripts allow-same-origin allow-forms allow-popups allow-modals allow-downloads";

/** The sandbox's browser listens there, and serves no page. */
const DEVTOOLS_PORT = "9222";

type FrameProps = {
  id: string;
  path: string;
  title: string;
  needsStorage?: boolean;
  children?: ComponentChildren;
};

function Frame({ id, path, title, needsStorage, children }: FrameProps) {
  const frame = useRef<HTMLIFrameElement>(null);
  // The server's page on the way to a preview says so.
  const [lacksStorage, setLacksStorage] = useState(false);
  useLayoutEffect(() => {
    const hear = ({ source, data }: MessageEvent) => {
      if (source === frame.current?.contentWindow && data === "belljar:no-storage") {
        setLacksStorage(true);
      }
    };
    addEventListener("message", hear);
    return () => removeEventListener("message", hear);
  }, []);
  const url = useLoad(path, () => ticketed(id, path));
  const apart = async () => void window.open(await ticketed(id, path), "_blank", "noreferrer");
  const elsewhere = (
    <Button run={apart} icon="external" look="primary">
      Open {title}
    </Button>
  );
  return (
    <div class="fill">
      <div class="toolbar">
        <div class="grow row">{children ?? <span class="muted small">{title}</span>}</div>
        <Button run={url.reload} icon="reload" label="Reload" />
        <Button run={apart} icon="external" label="Open in a new tab" />
      </div>
      {needsStorage && lacksStorage ? (
        <Empty icon="code" title={`${title} needs a tab of its own`} action={elsewhere}>
          This browser blocks third-party cookies, and with them the storage that it needs here.
        </Empty>
      ) : (
        <Await it={url}>
          {(src) => (
            <iframe
              key={src}
              ref={frame}
              {...{ src, title }}
              sandbox={ALLOWED}
              allow="clipboard-write"
            />
          )}
        </Await>
      )}
    </div>
  );
}

function Missing({ icon, title, name }: { icon: IconName; title: string; name: string }) {
  return (
    <Empty {...{ icon, title }}>
      Run <code>belljar setup {name}</code> on the server, then reload this page.
    </Empty>
  );
}

export function Browser({ id }: Place) {
  if (!hasComponent("desktop") || !hasComponent("browser")) {
    return <Missing icon="globe" title="The desktop is not installed" name="browser desktop" />;
  }
  return <Frame id={id} path="/vnc/index.html" title="The sandbox's browser" />;
}

export function Previews({ id }: Place) {
  const listening = async () => {
    const about = await body(api.GET("/v1/sandbox", inSandbox(id)));
    return about.detail.system.occupied_ports.filter((port) => port !== DEVTOOLS_PORT);
  };
  const [chosen, choose] = useState("");
  return (
    <Await it={useLoad(id, listening, useTick(3000))}>
      {(ports) => {
        const port = chosen || ports[0];
        if (!port) {
          return (
            <Empty icon="window" title="No server is listening">
              Start one, such as <code>npm run dev</code>, and its page appears here.
            </Empty>
          );
        }
        const options = [...new Set([...ports, port])].map((it) => [it, `:${it}`] as const);
        return (
          <Frame id={id} path={`/proxy/${Number(port)}/`} title={`Preview of port ${port}`}>
            <Segments label="Port" value={port} {...{ options, choose }} />
          </Frame>
        );
      }}
    </Await>
  );
}

const EDITORS = [
  { component: "code-server", path: "/code-server/", title: "VS Code", needsStorage: true },
  { component: "jupyterlab", path: "/jupyter", title: "JupyterLab" },
];

/** By sandbox. An editor is large, so it starts only when it is asked for. */
const opened = new Map<string, string>();

export function Editor({ id }: Place) {
  const installed = EDITORS.filter((it) => hasComponent(it.component));
  const [editor, setEditor] = useState(opened.get(id));
  const choose = (component: string) => {
    opened.set(id, component);
    setEditor(component);
  };
  const shown = installed.find((it) => it.component === editor);
  if (shown) {
    const options = installed.map((it) => [it.component, it.title] as const);
    return (
      <Frame id={id} path={shown.path} title={shown.title} needsStorage={shown.needsStorage}>
        <Segments label="Editor" value={shown.component} {...{ options, choose }} />
      </Frame>
    );
  }
  if (!installed.length) {
    return <Missing icon="code" title="No editor is installed" name="code-server" />;
  }
  const buttons = installed.map((it) => (
    <Button key={it.path} run={() => choose(it.component)}>
      Open {it.title}
    </Button>
  ));
  return (
    <Empty icon="code" title="Edit beside the agent" action={<div class="row">{buttons}</div>}>
      An editor runs in the sandbox, and each save is a step that can be undone.
    </Empty>
  );
}
