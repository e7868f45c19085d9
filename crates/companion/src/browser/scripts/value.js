// Runs in the page's own world, on what a caller's script gave. Returns it as JSON text.
async function () {
  const result = await (typeof this === "function" ? this.call(undefined) : this);
  const within = [];
  const plain = (value) => {
    if (typeof value === "string") return value.toWellFormed();
    if (typeof value === "bigint") return String(value);
    if (value === null || typeof value !== "object") return value;
    if (within.includes(value)) return "[circular]";
    if (value === globalThis) return "[window]";
    if (value instanceof Node) return value.outerHTML ?? value.textContent;
    if (value instanceof Error || value instanceof RegExp) return String(value);
    if (typeof value.toJSON === "function") return plain(value.toJSON());
    within.push(value);
    const entries = () => (value instanceof Map ? [...value] : Object.entries(value));
    const copy =
      Symbol.iterator in value && !(value instanceof Map)
        ? Array.from(value, plain)
        : Object.fromEntries(entries().map(([key, inner]) => [key, plain(inner)]));
    within.pop();
    return copy;
  };
  return JSON.stringify(plain(result)) ?? "null";
}
