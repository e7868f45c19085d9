import { h } from "preact";
import type { Judgement } from "../api/client";
import { commandLine, visible } from "./format";
import { Badge, Ticks } from "./states";

/** The part of a reason that is addressed to the agent. */
const ADVICE = " Tell the user why it is needed, or do without it.";

/**
 * The policy's reason, then each simple command with its rule and what it would touch. `subject` is
 * shown nearby, and so is not repeated.
 */
export function Judged({ judgement, subject }: { judgement: Judgement; subject?: string | null }) {
  const quoted = `\`${subject}\``;
  const reason = judgement.reason.replace(ADVICE, "");
  const commands = judgement.commands.map(({ argv, verdict, rule, effects }) =>
    h(
      "li",
      null,
      argv.length > 0 && commandLine(argv) !== subject && (
        <div class="row top">
          <Badge of={verdict} />
          <code class="grow">{visible(commandLine(argv))}</code>
          {rule && <span class="muted small">rule {rule}</span>}
        </div>
      ),
      effects
        .filter((it) => it.target)
        .map((it) => (
          <div key={`${it.kind} ${it.target}`} class={`effect ${it.verdict}`}>
            <span>{it.kind}</span>
            <code>{visible(it.target ?? "")}</code>
          </div>
        )),
    ),
  );
  return (
    <>
      {reason && (
        <p class="muted small block">
          <Ticks
            text={visible(reason.startsWith(quoted) ? reason.replace(quoted, "This") : reason)}
          />
        </p>
      )}
      <ul class="judged" aria-label="Parsed command">
        {commands}
      </ul>
    </>
  );
}
