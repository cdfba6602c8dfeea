// Usage: oauth-client.js 1.x|2.x URL
// An official MCP client with no credential. It prints the consent URL and reads the URL that the browser came back to.
// Then it makes one call for each line of input, and prints the result with its current access token.
import { createInterface } from "node:readline";

const [generation, url] = process.argv.slice(2);
const modules =
  generation === "1.x" ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/auth.js"] : ["client"];
const { Client, StreamableHTTPClientTransport, UnauthorizedError } = Object.assign(
  {},
  ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))),
);

const input = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const say = (message) => console.log(JSON.stringify(message));
const redirectUrl = "http://127.0.0.1/callback";
const saved = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript agent", redirect_uris: [redirectUrl] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => (saved.verifier = verifier),
  redirectToAuthorization: (consent) => say({ consent }),
};
const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const newClient = () => new Client({ name: "e2e", version: "1" });

const first = newTransport();
try {
  await newClient().connect(first);
} catch (error) {
  if (!(error instanceof UnauthorizedError)) throw error;
  const returned = new URL((await input.next()).value).searchParams;
  await first.finishAuth(generation === "1.x" ? returned.get("code") : returned);
}

const client = newClient();
await client.connect(newTransport());
for await (const line of input) {
  const result = await client.callTool({ name: "call_service", arguments: JSON.parse(line) });
  say({ result, accessToken: saved.tokens.access_token });
}
await client.close();
