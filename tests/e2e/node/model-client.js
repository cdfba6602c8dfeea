// Usage: model-client.js HUB_URL CALLS_JSON, with PAY_TOKEN in the environment.
// Makes each call with the official SDK of its API, then prints what the SDKs returned or threw.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [hubUrl, calls] = process.argv.slice(2);

async function chat(client, request) {
  const reply = await client.chat.completions.create(request);
  if (!request.stream) return reply.choices[0].message.content;
  return (await Array.fromAsync(reply, (chunk) => chunk.choices[0].delta.content)).join("");
}

async function responses(client, request) {
  const reply = await client.responses.create(request);
  if (!request.stream) return reply.output_text;
  const deltas = (await Array.fromAsync(reply)).filter((event) => event.type === "response.output_text.delta");
  return deltas.map((event) => event.delta).join("");
}

async function messages(client, { stream, ...request }) {
  if (stream) return client.messages.stream(request).finalText();
  return (await client.messages.create(request)).content[0].text;
}

async function embeddings(client, request) {
  return (await client.embeddings.create(request)).data.map((item) => item.embedding.length);
}

async function models(client, { model }) {
  return Array.fromAsync(model ? [await client.models.retrieve(model)] : client.models.list(), (found) => found.id);
}

const APIS = {
  chat: [OpenAI, chat],
  responses: [OpenAI, responses],
  embeddings: [OpenAI, embeddings],
  "openai-models": [OpenAI, models],
  messages: [Anthropic, messages],
  "anthropic-models": [Anthropic, models],
};

async function make(api, request, token, timeoutSeconds) {
  const [Sdk, action] = APIS[api];
  const client = new Sdk({
    baseURL: Sdk === OpenAI ? `${hubUrl}/llm/v1` : `${hubUrl}/llm`,
    apiKey: token ?? process.env.PAY_TOKEN,
    timeout: timeoutSeconds ? timeoutSeconds * 1000 : undefined,
  });
  try {
    return await action(client, request);
  } catch (error) {
    if (!error.status) throw error;
    const fields = Sdk === OpenAI ? error.error : error.error.error;
    return { raised: error.constructor.name, status: error.status, ...fields };
  }
}

const results = [];
for (const call of JSON.parse(calls)) {
  results.push(await make(...call));
}
console.log(JSON.stringify(results));
