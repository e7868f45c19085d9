// Writes the API's types from its OpenAPI document.

import { readFileSync, writeFileSync } from "node:fs";
import generate, { astToString } from "openapi-typescript";

// The generator drops the properties beside a `$ref`, such as an event's `kind`.
function keepSiblings(_, value) {
  if (!value?.$ref || !value.properties) return value;
  const { $ref, ...rest } = value;
  return { allOf: [{ $ref }, rest] };
}

const document = JSON.parse(readFileSync("../docs/openapi.json", "utf8"), keepSiblings);
const types = await generate(document, { defaultNonNullable: false });
writeFileSync("src/api/schema.d.ts", astToString(types));
