import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { api, items } from "../api/client";
import { approvals, refresh } from "../state/fleet";
import { route } from "../state/route";
import { ApprovalCard, answer, PlaceLink } from "../ui/ApprovalCard";
import { attempt, Button } from "../ui/controls";
import { count, moment, visible } from "../ui/format";
import { GLANCE, useGlanced, useLoad } from "../ui/hooks";
import { Await, Badge, Empty, Page, Section } from "../ui/states";

const CHOICES = { y: "once", s: "sandbox", n: "deny" } as const;

/** Whether nothing covers it, and it is not scrolled away. */
function isInView(element: Element) {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  const middle = (Math.max(top, 0) + Math.min(bottom, innerHeight)) / 2;
  return element.contains(document.elementFromPoint((left + right) / 2, middle));
}

export function Approvals() {
  const waiting = approvals.value;
  const [chosen, setChosen] = useState(route.value.path[1]);
  const current = waiting.find((it) => it.id === chosen) ?? waiting[0];
  const shownAt = useRef({ id: "", time: 0 });
  if (shownAt.current.id !== current?.id) {
    shownAt.current = { id: current?.id ?? "", time: performance.now() };
  }

  useLayoutEffect(() => {
    document
      .getElementById(`request-${route.peek().path[1]}`)
      ?.scrollIntoView({ block: "nearest" });
  }, []);
  useLayoutEffect(() => {
    const press = (event: KeyboardEvent) => {
      const isTyping =
        event.target instanceof HTMLInputElement || document.querySelector("dialog[open]");
      if (!current || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
      const next = waiting[waiting.indexOf(current) + ({ j: 1, k: -1 }[event.key] ?? Number.NaN)];
      const choice = CHOICES[event.key as keyof typeof CHOICES];
      if (next) {
        setChosen(next.id);
        document.getElementById(`request-${next.id}`)?.focus();
      } else if (choice && !event.repeat && performance.now() - shownAt.current.time > GLANCE) {
        const card = document.getElementById(`request-${current.id}`) as HTMLElement;
        const asked = card.querySelector(".asked") as HTMLElement;
        if (isInView(asked)) {
          attempt(() => answer(current.id, choice, card.querySelector("input")?.value));
        } else {
          asked.scrollIntoView({ block: "center" });
          shownAt.current.time = performance.now();
        }
      }
    };
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  });

  const ids = waiting.filter((it) => it.judgement.risk === "low").map((it) => it.id);
  const areSeen = useGlanced(ids.join());
  const approveLow = () =>
    api.POST("/api/approvals/batch", { body: { ids, choice: "once" } }).finally(refresh);
  const actions = (
    <>
      <Notify />
      {ids.length > 1 && (
        <Button run={approveLow} icon="check" disabled={!areSeen}>
          Approve {count(ids.length, "low-risk request")}
        </Button>
      )}
    </>
  );
  return (
    <Page title="Approvals" about="What your policies have held for a decision." actions={actions}>
      <div class="stack">
        {waiting.map((it, position) => (
          <div key={it.id} onFocusIn={() => setChosen(it.id)}>
            <ApprovalCard approval={it} isCurrent={it === current} position={position} />
          </div>
        ))}
        {waiting.length > 1 && (
          <p class="muted small keys">
            <kbd>J</kbd> and <kbd>K</kbd> move between requests.
          </p>
        )}
        {!waiting.length && (
          <div class="card">
            <Empty icon="check" title="Nothing needs you">
              When an agent wants to do something risky, it waits here.
            </Empty>
          </div>
        )}
      </div>
      <Settled revision={waiting.map((it) => it.id).join()} />
    </Page>
  );
}

function Notify() {
  const [permission, setPermission] = useState(globalThis.Notification?.permission);
  const ask = async () => setPermission(await Notification.requestPermission());
  return permission === "default" ? (
    <Button run={ask} icon="bell">
      Notify me
    </Button>
  ) : null;
}

function Settled({ revision }: { revision: string }) {
  const query = { kind: "approval", order: "desc", limit: 40 } as const;
  const load = async () => {
    const events = await items(api.GET("/api/events", { params: { query } }));
    return events.flatMap((it) =>
      it.kind === "approval" && it.approval.state !== "pending" ? [it] : [],
    );
  };
  return (
    <Await it={useLoad("", load, revision)}>
      {(settled) =>
        settled.length > 0 && (
          <Section title="Recently settled">
            <ul class="card list">
              {settled.map(({ seq, time, approval }) => (
                <li key={seq}>
                  <Badge of={approval.state} />
                  <code class="grow clip">{visible(approval.subject)}</code>
                  <span class="small wide-only place row">
                    <PlaceLink sandbox={approval.sandbox} />
                  </span>
                  <span class="muted small figure wide-only">{moment(time)}</span>
                </li>
              ))}
            </ul>
          </Section>
        )
      }
    </Await>
  );
}
