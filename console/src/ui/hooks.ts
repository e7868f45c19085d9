import { signal } from "@preact/signals";
import type { FunctionComponent } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../api/client";

export type Loaded<T> = { value?: T; error?: string; reload: () => void };

/**
 * Loads anew when `key` changes. When only `revision` does, the old value stays meanwhile, and
 * loads never overlap.
 */
export function useLoad<T>(key: string, load: () => Promise<T>, revision?: unknown): Loaded<T> {
  const [state, setState] = useState<{ key?: string; value?: T; error?: string }>({});
  const latest = useRef({ key, load, isBusy: false, isStale: false }).current;
  Object.assign(latest, { key, load });
  const reload = async () => {
    latest.isStale = true;
    if (latest.isBusy) return;
    latest.isBusy = true;
    while (latest.isStale) {
      latest.isStale = false;
      const { key, load } = latest;
      await load().then(
        (value) => setState({ key, value }),
        (error) => setState({ key, error: messageOf(error) }),
      );
    }
    latest.isBusy = false;
  };
  useEffect(() => void reload(), [key, revision]);
  return state.key === key ? { ...state, reload } : { reload };
}

/** A component that is fetched when it is first shown. */
export function useModule<Props>(load: () => Promise<{ default: FunctionComponent<Props> }>) {
  return useLoad("", load);
}

/** Rises by one every `period` ms while the tab is shown. */
export function useTick(period: number) {
  const [tick, setTick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => document.hidden || setTick((it) => it + 1), period);
    return () => clearInterval(timer);
  }, [period]);
  return tick;
}

/** `value`, once it has stayed the same for `delay` ms. */
export function useSettled<T>(value: T, delay: number) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), delay);
    return () => clearTimeout(timer);
  }, [value, delay]);
  return settled;
}

/** In ms. A key or click that was meant for one request must not answer the next. */
export const GLANCE = 500;

/** Whether what `key` names has been shown for long enough to be seen. */
export function useGlanced(key: string) {
  const [seen, setSeen] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(() => setSeen(key), GLANCE);
    return () => clearTimeout(timer);
  }, [key]);
  return seen === key;
}

const narrow = matchMedia("(max-width: 1000px)");
/** Whether the chat is one of the tabs, as there is no room beside them. */
export const isNarrow = signal(narrow.matches);
narrow.addEventListener("change", () => {
  isNarrow.value = narrow.matches;
});
