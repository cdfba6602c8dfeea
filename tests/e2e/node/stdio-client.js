// Usage: stdio-client.js CALLS_JSON COMMAND ARGUMENT...
// Starts an MCP server on stdio with the official client, makes the calls, and prints what that client returned.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [calls, command, ...args] = process.argv.slice(2);
const host = new Client({ name: "e2e", version: "1" });
await host.connect(new StdioClientTransport({ command, args, env: process.env }));

const seen = { tools: (await host.listTools()).tools.map(({ name }) => name), results: [] };
for (const call of JSON.parse(calls)) seen.results.push(await host.callTool(call));
await host.close();
console.log(JSON.stringify(seen));
