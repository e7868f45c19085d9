// The one dialog, and passing messages.

import { signal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { Icon } from "./Icon";

type Toast = { text: string; isError?: boolean; action?: [string, () => unknown] };

const dialog = signal<{ title: string; content: ComponentChildren }>();
const toasts = signal<Toast[]>([]);

export function openDialog(title: string, content: ComponentChildren) {
  dialog.value = { title, content };
}

export function closeDialog() {
  dialog.value = undefined;
}
addEventListener("hashchange", closeDialog);

export function toast(text: string, more: Omit<Toast, "text"> = {}) {
  const it = { text, ...more };
  toasts.value = [...toasts.value.filter((old) => old.text !== text).slice(-2), it];
  setTimeout(() => dismiss(it), more.isError || more.action ? 12_000 : 4000);
}

function dismiss(it: Toast) {
  toasts.value = toasts.value.filter((other) => other !== it);
}

export function Overlays() {
  const [element, open] = [useRef<HTMLDialogElement>(null), dialog.value];
  useLayoutEffect(() => {
    if (open) element.current?.showModal();
    else element.current?.close();
  }, [open, element]);
  return (
    <>
      <dialog
        ref={element}
        aria-labelledby="dialog-title"
        onClose={({ currentTarget }) => currentTarget.open || closeDialog()}
      >
        {open && (
          <div key={open.title}>
            <h2 id="dialog-title">{open.title}</h2>
            {open.content}
          </div>
        )}
      </dialog>
      <div class="toasts" role="status">
        {toasts.value.map((it) => (
          <div key={it.text} class="toast">
            <Icon name={it.isError ? "alert" : "check"} />
            <span class="grow">{it.text}</span>
            {it.action && (
              <button
                type="button"
                onClick={() => {
                  dismiss(it);
                  it.action?.[1]();
                }}
              >
                {it.action[0]}
              </button>
            )}
            <button type="button" aria-label="Dismiss" onClick={() => dismiss(it)}>
              <Icon name="close" />
            </button>
          </div>
        ))}
      </div>
    </>
  );
}
