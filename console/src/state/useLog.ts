// A long log takes a while to read from its start, so its latest part stands in until then.

import { useEffect, useMemo, useState } from "preact/hooks";
import { api, body } from "../api/client";
import { Log } from "./log";

/** In events. */
const LATEST = 500;

/** Follows `feed`, whose events are among those of `sandbox`. */
export function useLog(feed: string | undefined, sandbox: string) {
  const whole = useMemo(() => new Log(feed ?? ""), [feed]);
  const [standIn, setStandIn] = useState<{ whole: Log; latest: Log }>();
  useEffect(() => {
    if (!feed) return;
    const [left, caughtUp] = [new AbortController(), new AbortController()];
    let latest: Log | undefined;
    const choose = () => {
      if (!latest || caughtUp.signal.aborted) return;
      if (whole.last >= latest.last) {
        caughtUp.abort();
        setStandIn(undefined);
      } else if (latest.last > latest.start) {
        const next = { whole, latest };
        setStandIn((it) => (it?.latest === next.latest ? it : next));
      }
    };
    whole.follow(left.signal, choose);
    const query = { sandbox, order: "desc", limit: LATEST } as const;
    body(api.GET("/api/events", { params: { query } })).then(
      ({ next }) => {
        if (!next || whole.last >= Number(next)) return;
        latest = new Log(feed, Number(next));
        latest.follow(AbortSignal.any([left.signal, caughtUp.signal]), choose);
      },
      // The whole log still comes.
      () => {},
    );
    return () => left.abort();
  }, [whole, feed, sandbox]);
  return { whole, shown: standIn?.whole === whole ? standIn.latest : whole };
}
