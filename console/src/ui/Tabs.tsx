import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

type Props = { label: string; current?: string; children: ComponentChildren };

/** A row of links that scrolls sideways on a phone, with the current one kept in view. */
export function Tabs({ label, current, children }: Props) {
  const row = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    const link = row.current?.querySelector("[aria-current=true]");
    link?.scrollIntoView({ block: "nearest", inline: "center" });
  }, [current]);
  return (
    <nav class="tabs" aria-label={label} ref={row}>
      {children}
    </nav>
  );
}
