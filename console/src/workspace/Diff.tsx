// Loaded on demand.

import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { count, visible } from "../ui/format";
import { Rows } from "../ui/Rows";
import { Badge } from "../ui/states";
import { type File, parse } from "./patch";

export type DiffProps = {
  patch: string;
  /** Adds a list of the files, with these buttons for each. */
  actions?: (path: string) => ComponentChildren;
};

const SIGNS = { add: "+", delete: "−", same: "" };

function Tally({ added, deleted }: Pick<File, "added" | "deleted">) {
  return (
    <span class="tally figure">
      {added > 0 && <ins>+{added}</ins>}
      {deleted > 0 && <del>−{deleted}</del>}
    </span>
  );
}

export default function Diff({ patch, actions }: DiffProps) {
  const { rows, files, widest } = useMemo(() => parse(patch), [patch]);
  const [reveal, setReveal] = useState<{ index: number; atTop: true }>();
  const total = (side: "added" | "deleted") => files.reduce((sum, it) => sum + it[side], 0);

  const line = (index: number) => {
    const row = rows[index];
    if (!row) return null;
    if (row.kind === "file") {
      return (
        <div key={index} class="line file">
          <span class="row">
            <strong>{visible(row.file.path)}</strong>
            {row.file.change !== "modified" && <Badge of={row.file.change} />}
          </span>
        </div>
      );
    }
    return (
      <div key={index} class={`line ${row.kind === "note" ? "remark" : row.kind}`}>
        <span class="number">{row.kind !== "note" && row.old}</span>
        <span class="number">{row.kind !== "note" && row.new}</span>
        <span class="sign">{row.kind !== "note" && SIGNS[row.kind]}</span>
        {visible(row.text)}
      </div>
    );
  };
  const entry = (index: number) => {
    const file = files[index] as File;
    return (
      <div key={index} class="entry">
        <button
          type="button"
          class="grow row"
          onClick={() => setReveal({ index: file.row, atTop: true })}
        >
          <code class="grow clip">{visible(file.path)}</code>
          <Tally {...file} />
        </button>
        {actions?.(file.path)}
      </div>
    );
  };
  return (
    <div class="fill diff">
      {actions && (
        <>
          <p class="row small summary">
            <strong class="grow">{count(files.length, "file")} changed</strong>
            <Tally added={total("added")} deleted={total("deleted")} />
          </p>
          <Rows
            class="index"
            role="group"
            aria-label="Changed files"
            count={files.length}
            rowHeight={32}
            row={entry}
          />
        </>
      )}
      <Rows
        class="lines"
        role="group"
        aria-label="Diff"
        count={rows.length}
        rowHeight={24}
        width={`${widest + 16}ch`}
        {...{ row: line, reveal }}
      />
    </div>
  );
}
