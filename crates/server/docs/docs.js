// Draws the API's documentation from its OpenAPI document. Text only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const spec = await (await fetch("/openapi.json")).json();
const MAX_SHOWN = 100_000;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

/** Descriptions mark code with backticks. */
function prose(text = "") {
  return text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

/** Follows a reference, and drops the `null` of an optional value. */
function resolve(schema) {
  const { $ref, anyOf, ...own } = schema;
  if ($ref) return { ...resolve(spec.components.schemas[$ref.split("/").pop()]), ...own };
  const choices = anyOf?.filter((choice) => choice.type !== "null");
  if (choices?.length === 1) return { ...resolve(choices[0]), ...own };
  return choices ? { oneOf: choices, ...own } : own;
}

function typeName(schema) {
  if ("const" in schema) return JSON.stringify(schema.const);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.oneOf) return [...new Set(schema.oneOf.map(resolve).map(typeName))].join(" | ");
  if (schema.items) return `list of ${typeName(resolve(schema.items))}`;
  if (schema.additionalProperties) return `map of ${typeName(resolve(schema.additionalProperties))}`;
  const types = [schema.type ?? "any"].flat();
  return types.filter((type) => type !== "null" || types.length === 1).join(" | ");
}

/** The nested list of an object's fields. `depth` ends recursive types. */
function fields(schema, depth = 0) {
  if (depth > 6) return null;
  const inner = schema.items || schema.additionalProperties;
  if (inner) return fields(resolve(inner), depth + 1);
  if (schema.oneOf && !schema.properties) {
    const lists = schema.oneOf.map((choice) => fields(resolve(choice), depth + 1)).filter(Boolean);
    return element("div", {}, lists.flatMap((list, index) => [index > 0 && "or", list]));
  }
  if (!schema.properties) return null;
  const required = (name) => Boolean(schema.required?.includes(name));
  const names = Object.keys(schema.properties).sort((a, b) => required(b) - required(a));
  const rows = names.map((name) => {
    const field = resolve(schema.properties[name]);
    const simpleDefault = field.default !== undefined && typeof field.default !== "object";
    const fallback = simpleDefault ? ` = ${JSON.stringify(field.default)}` : "";
    return element(
      "li",
      {},
      element("code", {}, name),
      element("span", { className: "type" }, typeName(field) + fallback),
      required(name) && element("span", { className: "required" }, "required"),
      element("div", {}, prose(field.description)),
      fields(field, depth + 1),
    );
  });
  return element("ul", { className: "fields" }, rows);
}

function contentSection(title, content = {}) {
  return Object.entries(content).flatMap(([mediaType, { schema }]) => [
    element("h3", {}, title, element("span", { className: "type" }, mediaType)),
    fields(resolve(schema)),
  ]);
}

function parameterSections(parameters = []) {
  const places = Object.groupBy(parameters, (parameter) => parameter.in);
  return Object.entries(places).flatMap(([place, list]) => {
    const entries = list.map(({ name, schema, description }) => [name, { description, ...schema }]);
    const required = list.filter((parameter) => parameter.required).map(({ name }) => name);
    const properties = Object.fromEntries(entries);
    return [element("h3", {}, `In the ${place}`), fields({ properties, required })];
  });
}

function exampleBody(schema) {
  const blanks = { boolean: false, integer: 0, number: 0 };
  const blank = (name) => blanks[resolve(schema.properties[name]).type] ?? "";
  const entries = (schema.required ?? []).map((name) => [name, blank(name)]);
  return JSON.stringify(Object.fromEntries(entries), null, 2);
}

async function send(method, path, body) {
  const headers = { Authorization: `Bearer ${byId("key").value.trim()}` };
  if (body) headers["Content-Type"] = "application/json";
  const response = await fetch(location.origin + path, { method, headers, body });
  let text = await response.text();
  if (text && response.headers.get("Content-Type") === "application/json") {
    text = JSON.stringify(JSON.parse(text), null, 2);
  }
  const cut = text.length > MAX_SHOWN ? "\n(the rest is not shown)" : "";
  return `${response.status} ${response.statusText}\n${text.slice(0, MAX_SHOWN)}${cut}`;
}

/** A form that makes the call, for operations that take JSON and give one whole answer. */
function trial(method, path, operation, status, reply) {
  const json = operation.requestBody?.content["application/json"];
  const streams = status === "101" || reply.content?.["text/event-stream"];
  if (streams || (operation.requestBody && !json)) return [];
  const needed = operation.parameters?.filter((one) => one.in === "query" && one.required) ?? [];
  const query = needed.map(({ name }, index) => `${index ? "&" : "?"}${name}=`).join("");
  const target = element("input", { value: path + query, ariaLabel: "Path" });
  const body =
    json && element("textarea", { value: exampleBody(json.schema), rows: 5, ariaLabel: "Body" });
  const result = element("pre", { role: "status" });
  const onsubmit = async (event) => {
    event.preventDefault();
    const sandbox = operation.servers && byId("sandbox").value.trim();
    const prefix = sandbox ? `/s/${encodeURIComponent(sandbox)}` : "";
    const url = prefix + target.value.replace(/^\/?/, "/");
    result.textContent = "Waiting…";
    result.textContent = await send(method.toUpperCase(), url, body?.value).catch(String);
  };
  const controls = [target, body, element("button", {}, "Send"), result];
  return [element("h3", {}, "Try it"), element("form", { className: "try", onsubmit }, controls)];
}

function describe({ method, path, operation }) {
  const [status, reply] = Object.entries(operation.responses).find(([key]) => key !== "default");
  return element(
    "details",
    { id: operation.operationId },
    element(
      "summary",
      {},
      element("b", { className: method }, method),
      element("code", {}, path),
      element("span", {}, prose(operation.description)),
    ),
    parameterSections(operation.parameters),
    contentSection("Body", operation.requestBody?.content),
    reply.content
      ? contentSection(`Reply ${status}`, reply.content)
      : element("h3", {}, `Reply ${status}`),
    trial(method, path, operation, status, reply),
  );
}

const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
  Object.entries(methods).reverse().map(([method, operation]) => ({ method, path, operation })),
);
const groups = Object.groupBy(operations, ({ operation }) => operation.tags[0]);
const sections = spec.tags.map(({ name }) =>
  element("section", {}, element("h2", {}, name), groups[name].map(describe)),
);
const errors = contentSection("Any failure", spec.components.responses.Error.content);
byId("version").append(spec.info.version);
byId("about").append(...prose(spec.info.description));
byId("groups").append(...sections, element("section", {}, element("h2", {}, "Errors"), errors));

byId("filter").oninput = ({ target }) => {
  const words = target.value.toLowerCase().split(/\s+/);
  for (const section of sections) {
    for (const summary of section.querySelectorAll("summary")) {
      const text = summary.textContent.toLowerCase();
      summary.parentElement.hidden = !words.every((word) => text.includes(word));
    }
    section.hidden = !section.querySelector("details:not([hidden])");
  }
};

const linked = byId(location.hash.slice(1));
if (linked) {
  linked.open = true;
  linked.scrollIntoView();
}
