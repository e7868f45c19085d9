// Reads a patch in git's format into rows of one height each.

export type File = { path: string; change: string; added: number; deleted: number; row: number };
export type Row =
  | { kind: "file"; file: File }
  | { kind: "note"; text: string }
  | { kind: "add" | "delete" | "same"; text: string; old?: number; new?: number };

/** Longer lines are cut, as in a minified file. */
const WIDEST = 2000;

export function parse(patch: string) {
  const [rows, files]: [Row[], File[]] = [[], []];
  let [old, fresh, inHunks, widest] = [0, 0, false, 0];
  for (const line of patch.split("\n")) {
    const file = files.at(-1);
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (line.startsWith("diff --git ")) {
      // Both names are the same, so the second half is one of them.
      const names = line.slice("diff --git ".length);
      const path = unquoted(names.slice((names.length + 1) / 2)).slice("b/".length);
      const next = { path, change: "modified", added: 0, deleted: 0, row: rows.length };
      files.push(next);
      rows.push({ kind: "file", file: next });
      inHunks = false;
    } else if (hunk) {
      [old, fresh] = [Number(hunk[1]), Number(hunk[2])];
      if (inHunks) rows.push({ kind: "note", text: "⋯" });
      inHunks = true;
    } else if (file && inHunks && /^[-+ ]/.test(line)) {
      const cut = line.length > WIDEST ? ` … ${line.length - WIDEST} more characters` : "";
      const text = line.slice(1, WIDEST).replace(/\r$/, "").replaceAll("\t", "    ") + cut;
      widest = Math.max(widest, text.length);
      if (line[0] === "+") {
        rows.push({ kind: "add", text, new: fresh++ });
        file.added++;
      } else if (line[0] === "-") {
        rows.push({ kind: "delete", text, old: old++ });
        file.deleted++;
      } else rows.push({ kind: "same", text, old: old++, new: fresh++ });
    } else if (file && /^(new|deleted) file /.test(line)) {
      file.change = line.startsWith("new") ? "added" : "deleted";
    } else if (line && !/^(---|\+\+\+) /.test(line)) {
      rows.push({ kind: "note", text: line.replace(/^\\ /, "") });
    }
  }
  return { rows, files, widest };
}

/** Git quotes a name that has unusual bytes, and gives those in octal. */
function unquoted(name: string) {
  if (!name.startsWith('"')) return name;
  const pieces = name.slice(1, -1).match(/\\\d{3}|./g) ?? [];
  const byte = (it: string) => (it[1] ? Number.parseInt(it.slice(1), 8) : it.charCodeAt(0));
  return new TextDecoder().decode(Uint8Array.from(pieces, byte));
}
