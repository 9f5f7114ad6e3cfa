// Makes one call twice, with npm's MCP client and a timeout shorter than the run.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, headers, job, timeout] = JSON.parse(process.argv[2]);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
const call = (options) => client.callTool({ name: "execute", arguments: job }, undefined, options);

const error = await call({ timeout }).catch((error) => error.message);
await client.ping(); // The cancellation, which was sent before this, has then arrived.
let notices = 0;
const result = await call({ timeout, resetTimeoutOnProgress: true, onprogress: () => notices++ });
console.log(JSON.stringify({ error, notices, result: result.structuredContent }));
await client.close();
