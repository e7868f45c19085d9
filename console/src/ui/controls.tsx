import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../api/client";
import { sentence } from "./format";
import { Icon, type IconName } from "./Icon";
import { toast } from "./overlays";
import { Note } from "./states";

type ButtonProps = {
  /** While its promise is open the button is busy. A failure is shown. */
  run: () => unknown;
  icon?: IconName;
  look?: "primary" | "danger" | "quiet";
  /** For a button that shows only its icon. */
  label?: string;
  disabled?: boolean;
  pressed?: boolean;
  children?: ComponentChildren;
};

export async function attempt(run: () => unknown) {
  try {
    await run();
  } catch (error) {
    toast(sentence(messageOf(error)), { isError: true });
  }
}

export function Button({ run, icon, look, label, disabled, pressed, children }: ButtonProps) {
  const [isBusy, setBusy] = useState(false);
  const click = async () => {
    if (isBusy) return;
    setBusy(true);
    await attempt(run);
    setBusy(false);
  };
  return (
    <button
      type="button"
      class={`button ${look ?? (children ? "" : "quiet")} ${children ? "" : "square"}`}
      aria-label={label}
      aria-busy={isBusy}
      aria-pressed={pressed}
      title={label}
      disabled={disabled}
      onClick={click}
    >
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

export type Values = (name: string) => string;

type FormProps = {
  submit: (value: Values, form: HTMLFormElement) => unknown;
  action: string;
  look?: "primary" | "danger";
  cancel?: () => void;
  children?: ComponentChildren;
};

/** A refusal is shown in the form, which keeps what was typed. */
export function Form({ submit, action, look = "primary", cancel, children }: FormProps) {
  const [state, setState] = useState<{ isBusy?: boolean; error?: string }>({});
  const element = useRef<HTMLFormElement>(null);
  // A dialog can open before its form has loaded.
  useLayoutEffect(() => {
    const first = element.current?.querySelector<HTMLElement>(
      ".field :is(input, textarea, select)",
    );
    if (element.current?.closest("dialog")) first?.focus();
  }, []);
  const send = async (form: HTMLFormElement) => {
    const data = new FormData(form);
    setState({ isBusy: true });
    try {
      await submit((name) => `${data.get(name) ?? ""}`.trim(), form);
      setState({});
    } catch (error) {
      setState({ error: sentence(messageOf(error)) });
    }
  };
  return (
    <form
      ref={element}
      class="form"
      onSubmit={(event) => {
        event.preventDefault();
        if (!state.isBusy) send(event.currentTarget);
      }}
    >
      {children}
      {state.error && <Note tone="bad">{state.error}</Note>}
      <div class="row end">
        {cancel && <Button run={cancel}>Cancel</Button>}
        <button type="submit" class={`button ${look}`} aria-busy={state.isBusy}>
          {action}
        </button>
      </div>
    </form>
  );
}

type FieldProps = { label: string; hint?: ComponentChildren; name?: string };

function Field(props: FieldProps & { control: (shared: object) => ComponentChildren }) {
  const [{ label, hint, name }, id] = [props, useId()];
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {props.control({ id, name, "aria-describedby": hint ? `${id}-hint` : undefined })}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

type InputProps = FieldProps & {
  initial?: string | null;
  placeholder?: string;
  required?: boolean;
  type?: "password" | "datetime-local";
  /** Makes it a text area. */
  rows?: number;
  mono?: boolean;
  onInput?: (value: string) => void;
};

export function Input({ initial, placeholder, required, type, rows, mono, ...field }: InputProps) {
  const own = {
    class: mono ? "mono" : undefined,
    defaultValue: initial ?? "",
    placeholder,
    required,
    autocomplete: "off",
    autocapitalize: "off" as const,
    spellcheck: !mono,
    onInput: (event: { currentTarget: { value: string } }) =>
      field.onInput?.(event.currentTarget.value),
  };
  const control = (shared: object) =>
    rows ? (
      <textarea {...shared} {...own} rows={rows} />
    ) : (
      <input {...shared} {...own} type={(type ?? "text") as "text"} />
    );
  return <Field {...field} control={control} />;
}

type SelectProps = FieldProps & {
  /** Each is a value, or a value and its text. */
  options: readonly (string | readonly [string, string])[];
  initial?: string;
  onChange?: (value: string) => void;
};

export function Select({ options, initial, onChange, ...field }: SelectProps) {
  const [chosen, setChosen] = useState(initial);
  const pairs = options.map((it) => (typeof it === "string" ? ([it, it] as const) : it));
  const control = (shared: object) => (
    <select
      {...shared}
      value={chosen ?? pairs[0]?.[0]}
      onChange={({ currentTarget: { value } }) => {
        setChosen(value);
        onChange?.(value);
      }}
    >
      {pairs.map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  );
  return <Field {...field} control={control} />;
}

export function Check({ name, children }: { name: string; children: ComponentChildren }) {
  return (
    <label class="check">
      <input type="checkbox" name={name} />
      <span>{children}</span>
    </label>
  );
}

type SegmentsProps = {
  label: string;
  options: (readonly [string, string])[];
  value: string;
  choose: (value: string) => void;
};

export function Segments({ label, options, value, choose }: SegmentsProps) {
  return (
    <div class="segments" role="group" aria-label={label}>
      {options.map(([it, text]) => (
        <button key={it} type="button" aria-pressed={it === value} onClick={() => choose(it)}>
          {text}
        </button>
      ))}
    </div>
  );
}

export function download(content: Blob | string, name: string) {
  const href = typeof content === "string" ? content : URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  if (href !== content) setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
