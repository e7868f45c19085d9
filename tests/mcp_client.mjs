// Uses the official TypeScript client on each transport, and prints what each was told.
// Arguments: the folder where npm installed it, a sandbox's URL, its key, the belljar binary.

import { createRequire } from "node:module";

const [packages, base, key, belljar] = process.argv.slice(2);
const require = createRequire(`${packages}/`);
const sdk = (name) => require(`@modelcontextprotocol/sdk/client/${name}.js`);
const options = { requestInit: { headers: { Authorization: `Bearer ${key}` } } };

const transports = {
  http: new (sdk("streamableHttp").StreamableHTTPClientTransport)(new URL(`${base}/mcp`), options),
  sse: new (sdk("sse").SSEClientTransport)(new URL(`${base}/mcp/sse?api_key=${key}`)),
  ws: new (sdk("websocket").WebSocketClientTransport)(
    new URL(`${base.replace("http", "ws")}/mcp?api_key=${key}`),
  ),
  stdio: new (sdk("stdio").StdioClientTransport)({
    command: belljar,
    args: ["mcp"],
    env: process.env,
  }),
};

for (const [name, transport] of Object.entries(transports)) {
  const client = new (sdk("index").Client)({ name: "test", version: "1" });
  await client.connect(transport);
  const { tools } = await client.listTools();
  const tool = tools.find((tool) => tool.name === "sandbox_execute_bash");
  const result = await client.callTool({ name: tool.name, arguments: { cmd: `echo ${name}` } });
  process.stdout.write(result.structuredContent.output);
  await client.close();
}
