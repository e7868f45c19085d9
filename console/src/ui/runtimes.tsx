import { server } from "../state/fleet";
import { Badge } from "./states";

/** Goes wherever a sandbox or runtime without isolation is shown. */
export function HostMark({ kind }: { kind?: string | null }) {
  return kind === "host" ? <Badge tone="bad">no isolation</Badge> : null;
}

export function runtimeHas(name: string | undefined, capability: string) {
  const runtime = server.value?.runtimes.find((it) => it.name === name);
  return !!runtime?.capabilities.some((it) => it === capability);
}
