import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { api, body, inSandbox, type Schema, send, ticketed } from "../api/client";
import { attempt, Button, download } from "../ui/controls";
import { ago, baseName, bytes, count, visible } from "../ui/format";
import { useLoad } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { toast } from "../ui/overlays";
import { Rows } from "../ui/Rows";
import { Await, Empty, Note } from "../ui/states";
import type { Place } from "./place";

type Listed = Schema["ListedFile"];

const LARGEST_SHOWN = 4 << 20;
const WIDEST = 2000;
/** Not SVG: opened from its own address, it would run as a page of the console. */
const PICTURE = /\.(png|jpe?g|gif|webp|avif)$/i;

async function list(id: string, path: string) {
  const call = api.POST("/v1/file/list", { ...inSandbox(id), body: { path, sort_by: "name" } });
  const { data } = await body(call);
  if (!("files" in data)) throw new Error(data.message);
  data.files.sort((a, b) => Number(b.is_directory) - Number(a.is_directory));
  return data;
}

async function upload(id: string, path: string, file: File) {
  const form = new FormData();
  form.set("path", path);
  form.set("file", file);
  const url = `${inSandbox(id).baseUrl}/v1/file/upload`;
  const reply = await (await send(new Request(url, { method: "POST", body: form }))).json();
  if (!reply.success) throw new Error(reply.message);
}

export function Files(place: Place) {
  return place.sandbox?.runtime_kind === "host" ? (
    <OnHost {...place} />
  ) : (
    <Folders {...place} start="/workspace" />
  );
}

/** There the workspace is at a path of its own. */
function OnHost(place: Place) {
  const context = useLoad(place.id, () => body(api.GET("/v1/sandbox", inSandbox(place.id))));
  return <Await it={context}>{(it) => <Folders {...place} start={it.home_dir} />}</Await>;
}

function Folders({ id, log, start }: Place & { start: string }) {
  const [folder, setFolder] = useState(start);
  const [open, setOpen] = useState<Listed>();
  const revision = log.checkpoint.value;
  const listing = useLoad(folder, () => list(id, folder), revision);
  const picker = useRef<HTMLInputElement>(null);
  const enter = (path: string) => {
    setOpen(undefined);
    setFolder(path);
  };
  const store = (files: File[]) =>
    attempt(async () => {
      for (const file of files) await upload(id, `${folder}/${file.name}`, file);
      toast(`Uploaded ${count(files.length, "file")}.`);
    }).then(listing.reload);
  const save = async ({ path, name }: Listed) =>
    download(await ticketed(id, "/v1/file/download", { path }), name);
  const drop = (event: DragEvent) => {
    event.preventDefault();
    if (event.dataTransfer?.files.length) store([...event.dataTransfer.files]);
  };

  const crumbs = folder.split("/").map((_, at, all) => all.slice(0, at + 1).join("/"));
  const row = (files: Listed[]) => (index: number) => {
    const it = files[index] as Listed;
    return (
      <div key={it.path} class="entry">
        <button
          type="button"
          class="grow row"
          onClick={() => (it.is_directory ? enter(it.path) : setOpen(it))}
        >
          <Icon name={it.is_directory ? "folder" : "file"} />
          <span class="grow clip">{visible(it.name)}</span>
          <span class="muted small figure">{it.size != null && bytes(it.size)}</span>
          <span class="muted small figure cost wide-only">
            {it.modified_time && ago(it.modified_time, Date.now())}
          </span>
        </button>
      </div>
    );
  };
  return (
    <section class="fill" aria-label="Files" onDragOver={(it) => it.preventDefault()} onDrop={drop}>
      <div class="toolbar">
        <nav class="grow crumbs" aria-label="Folder">
          {crumbs.slice(1).map((path) => (
            <button key={path} type="button" onClick={() => enter(path)}>
              {visible(baseName(path))}
            </button>
          ))}
          {open && <strong class="clip">{visible(open.name)}</strong>}
        </nav>
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ currentTarget }) => {
            store([...(currentTarget.files ?? [])]);
            currentTarget.value = "";
          }}
        />
        {open ? (
          <Button run={() => save(open)} icon="download">
            Download
          </Button>
        ) : (
          <Button run={() => picker.current?.click()} icon="upload">
            Upload
          </Button>
        )}
      </div>
      {open ? (
        <Viewer {...{ id, revision }} file={open} />
      ) : (
        <Await it={listing}>
          {({ files, truncated }) =>
            files.length ? (
              <>
                {truncated && <Note>{`Only the first ${files.length} entries are listed.`}</Note>}
                <Rows key={folder} count={files.length} rowHeight={36} row={row(files)} />
              </>
            ) : (
              <Empty icon="folder" title="This folder is empty">
                Drop files here to upload them.
              </Empty>
            )
          }
        </Await>
      )}
    </section>
  );
}

function Viewer({ id, file, revision }: { id: string; file: Listed; revision: string }) {
  const load = async () => {
    if ((file.size ?? 0) > LARGEST_SHOWN) return null;
    const params = { query: { path: file.path } };
    const call = api.GET("/v1/file/download", { ...inSandbox(id), params, parseAs: "arrayBuffer" });
    const content = (await body(call)) ?? new ArrayBuffer(0);
    if (PICTURE.test(file.name)) return new Blob([content], { type: "image/png" });
    return new Uint8Array(content).includes(0) ? null : new TextDecoder().decode(content);
  };
  return (
    <Await it={useLoad(file.path, load, revision)}>
      {(content) =>
        content === null ? (
          <Empty icon="file" title="This file cannot be shown">
            It is binary, or over {bytes(LARGEST_SHOWN)}. Download it instead.
          </Empty>
        ) : typeof content === "string" ? (
          <Text text={content} />
        ) : (
          <Picture content={content} name={file.name} />
        )
      }
    </Await>
  );
}

function Text({ text }: { text: string }) {
  const lines = useMemo(() => text.replace(/\r?\n$/, "").split(/\r?\n/), [text]);
  const row = (index: number) => {
    const line = lines[index] ?? "";
    return (
      <div key={index} class="line">
        <span class="number">{index + 1}</span>
        <span class="sign" />
        {visible(line.slice(0, WIDEST)) + (line.length > WIDEST ? " …" : "")}
      </div>
    );
  };
  return (
    <Rows
      class="lines"
      role="group"
      aria-label="Content"
      count={lines.length}
      rowHeight={22}
      row={row}
    />
  );
}

function Picture({ content, name }: { content: Blob; name: string }) {
  const url = useMemo(() => URL.createObjectURL(content), [content]);
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  return (
    <div class="picture">
      <img src={url} alt={name} />
    </div>
  );
}
