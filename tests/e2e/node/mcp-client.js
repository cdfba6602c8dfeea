// Usage: mcp-client.js 1.x|2.x|2.x-auto URL CALLS_JSON, with an optional PAY_TOKEN in the environment.
// Lists the tools and makes the calls with an official MCP client, then prints what that client returned.
const [generation, url, calls] = process.argv.slice(2);

const { Client, StreamableHTTPClientTransport } =
  generation === "1.x"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const headers = process.env.PAY_TOKEN ? { Authorization: `Bearer ${process.env.PAY_TOKEN}` } : {};
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } });
const options = generation === "2.x-auto" ? { versionNegotiation: { mode: "auto" } } : {};
const client = new Client({ name: "e2e", version: "1" }, options);

await client.connect(transport);
const { tools } = await client.listTools();
const results = [];
for (const call of JSON.parse(calls)) {
  results.push(await client.callTool(call));
}
console.log(JSON.stringify({ protocolVersion: transport.protocolVersion, tools, results }));
await client.close();
