// Runs one job with the official Stripe package. Its input comes as JSON on stdin, and its result goes to stdout.
import { readFileSync } from "node:fs";
import yaml from "js-yaml";
import Stripe from "stripe";

const jobs = {
  sign: (events) => events.map((options) => Stripe.webhooks.generateTestHeaderString(options)),

  accepts: ({ secret, signed }) =>
    signed.map(([payload, header]) => {
      try {
        return Boolean(Stripe.webhooks.constructEvent(payload, header, secret));
      } catch {
        return false;
      }
    }),

  checkout: ({ key, port, parameters }) =>
    new Stripe(key, { host: "127.0.0.1", port, protocol: "http", telemetry: false }).checkout.sessions.create(
      parameters,
      { idempotencyKey: crypto.randomUUID() },
    ),

  describe: ({ file, path }) => yaml.load(readFileSync(file, "utf8")).paths[path].post.requestBody.content,
};

console.log(JSON.stringify(await jobs[process.argv[2]](JSON.parse(readFileSync(0, "utf8")))));
