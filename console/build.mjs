// Bundles the console into the folder that is named, with each file as NAME.gz.

import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const folder = process.argv[2];
if (!folder) throw new Error("usage: node build.mjs FOLDER");

const { outputFiles, metafile } = await build({
  entryPoints: ["src/main.tsx", "src/styles/style.css", "src/icon.svg"],
  outdir: "bundle",
  write: false,
  metafile: true,
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  target: "es2022",
  entryNames: "[name]-[hash]",
  loader: { ".woff2": "file", ".svg": "copy" },
});

const files = new Map(outputFiles.map((file) => [basename(file.path), file.contents]));
const named = (start) => `/console/${[...files.keys()].find((name) => name.startsWith(start))}`;
const main = Object.values(metafile.outputs).find((it) => it.entryPoint === "src/main.tsx");
const preloads = main.imports
  .filter(({ kind }) => kind === "import-statement")
  .map(({ path }) => `<link rel="modulepreload" href="/console/${basename(path)}">`);
const page = readFileSync("src/index.html", "utf8")
  .replace(/\.\/(main|style|icon)\.\w+/g, (_, name) => named(`${name}-`))
  .replace("</head>", `${preloads.join("")}</head>`);
files.set("index.html", page);

// The licences of what is bundled go wherever it goes.
const inputs = Object.keys(metafile.inputs);
const packages = new Set(inputs.flatMap((it) => it.match(/node_modules\/(@[^/]+\/)?[^/]+/g) ?? []));
const licence = (path) =>
  `${path.slice("node_modules/".length)}\n\n${readFileSync(`${path}/LICENSE`)}`;
files.set("licences.txt", [...packages].sort().map(licence).join("\n\n"));

mkdirSync(folder, { recursive: true });
for (const name of readdirSync(folder)) if (name.endsWith(".gz")) rmSync(join(folder, name));
for (const [name, content] of files) {
  writeFileSync(join(folder, `${name}.gz`), gzipSync(content, { level: 9 }));
}
