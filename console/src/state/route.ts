// The screen is named by the address's fragment, so that it collides with no route of the API.

import { signal } from "@preact/signals";

function parse() {
  const [path = "", query] = location.hash.replace(/^#\/?/, "").split("?");
  const decoded = (part: string) => new URLSearchParams(`it=${part}`).get("it") ?? "";
  return { path: path.split("/").map(decoded), query: new URLSearchParams(query) };
}

export const route = signal(parse());
addEventListener("hashchange", () => {
  route.value = parse();
});

export const to = (...path: string[]) => `#/${path.map(encodeURIComponent).join("/")}`;

export function go(...path: string[]) {
  location.hash = to(...path);
}
